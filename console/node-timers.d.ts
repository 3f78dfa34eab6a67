// Node's timers, which `protocol/clock.ts` uses only where it finds them.
declare const setImmediate: ((callback: () => void) => unknown) | undefined;
declare function clearImmediate(immediate: unknown): void;
