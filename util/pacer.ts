import { sleep } from './clock.ts';
import type { Clock } from './clock.ts';

/** Shorter waits are saved up, and time spent elsewhere counts for no more than this. */
const SLACK_MS = 10;

/** Gives a function to await after each piece of work, which holds it to a rate. It rejects once the signal aborts. */
export function pacer(clock: Clock, bytesPerSecond: number, signal: AbortSignal): (bytes: number) => Promise<void> {
  let dueAt = clock.elapsed();
  return async (bytes) => {
    signal.throwIfAborted();
    const now = clock.elapsed();
    dueAt = Math.max(dueAt + (1000 * bytes) / bytesPerSecond, now - SLACK_MS);
    if (dueAt - now >= SLACK_MS) await sleep(clock, dueAt - now, signal);
  };
}
