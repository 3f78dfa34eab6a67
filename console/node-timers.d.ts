// Node's timers, which `util/clock.ts` uses only where it finds them.
declare const setImmediate: ((callback: () => void) => unknown) | undefined;
declare function clearImmediate(immediate: unknown): void;
