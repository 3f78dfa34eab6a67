export interface Timer {
  cancel(): void;
}

/** All time comes through here, so that a simulation can replace it. */
export interface Clock {
  /** Milliseconds since 1970. It may jump: use it for timestamps, never for timeouts. */
  now(): number;
  /** Milliseconds since some fixed moment. It never goes back. */
  elapsed(): number;
  /** Calls back once after `delayMs`, however long that is. A delay of 0 means the next turn of the event loop. */
  after(delayMs: number, callback: () => void): Timer;
}

/** `setTimeout` fires at once for anything longer than this (24.8 days). */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after(delayMs, callback) {
    if (delayMs <= 0 && typeof setImmediate === 'function') {
      const immediate = setImmediate(callback);
      return { cancel: () => clearImmediate(immediate) };
    }
    const arm = (leftMs: number): ReturnType<typeof setTimeout> =>
      leftMs > LONGEST_TIMEOUT_MS
        ? setTimeout(() => (timeout = arm(leftMs - LONGEST_TIMEOUT_MS)), LONGEST_TIMEOUT_MS)
        : setTimeout(callback, leftMs);
    let timeout = arm(delayMs);
    return { cancel: () => clearTimeout(timeout) };
  },
};

/** Rejects with the signal's reason if it aborts first. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const timer = clock.after(delayMs, () => {
      signal?.removeEventListener('abort', abort);
      resolve();
    });
    const abort = (): void => {
      timer.cancel();
      reject(signal?.reason as Error);
    };
    signal?.addEventListener('abort', abort, { once: true });
  });
}

/** The promise's outcome, or `undefined` if it takes longer than `limitMs`. The work itself goes on. */
export function within<T>(clock: Clock, limitMs: number, promise: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(limitMs, () => resolve(undefined));
    promise.finally(() => timer.cancel()).then(resolve, reject);
  });
}
