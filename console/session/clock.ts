import { sleep, systemClock } from '../../util/clock.ts';
import type { Clock } from '../../util/clock.ts';

const turns = new MessageChannel();
const waiting = new Set<() => void>();

turns.port1.onmessage = () => {
  for (const callback of [...waiting]) if (waiting.delete(callback)) callback();
};

/** A consumer yields often, and a browser stretches each timeout of 0 to 4 ms, or to a second in a hidden tab. */
export const pageClock: Clock = {
  ...systemClock,
  after(delayMs, callback) {
    if (delayMs > 0) return systemClock.after(delayMs, callback);
    const own = (): void => callback();
    if (waiting.add(own).size === 1) turns.port2.postMessage(null);
    return { cancel: () => void waiting.delete(own) };
  },
};

const LONGEST_REST_MS = 4_000;

/** Repeats the step until the signal aborts, except while the tab is hidden. It rests longer after a costly one. */
export async function repeat(restMs: number, signal: AbortSignal, step: () => Promise<void>): Promise<void> {
  while (!signal.aborted) {
    const startedAt = pageClock.elapsed();
    if (!document.hidden) await step();
    const tookMs = pageClock.elapsed() - startedAt;
    await sleep(pageClock, Math.min(LONGEST_REST_MS, restMs + 3 * tookMs), signal).catch(() => {});
  }
}
