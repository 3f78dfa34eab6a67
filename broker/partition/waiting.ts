import type { Clock } from '../../util/clock.ts';
import type { Appended } from '../log/log.ts';
import type { Cancellation } from './leadership.ts';

// What waits here is bounded by each connection's limit on open requests.

/** Appended batches that wait, in order, for an offset to pass them. */
export class Acknowledgements {
  #queue: { appended: Appended; resolve: (appended: Appended) => void; reject: (error: Error) => void }[] = [];

  wait(appended: Appended): Promise<Appended> {
    return new Promise((resolve, reject) => this.#queue.push({ appended, resolve, reject }));
  }

  releaseBelow(offset: number): void {
    let count = 0;
    for (const { appended, resolve } of this.#queue) {
      if (appended.endOffset > offset) break;
      resolve(appended);
      count++;
    }
    if (count > 0) this.#queue.splice(0, count);
  }

  rejectAll(error: Error): void {
    const queue = this.#queue;
    this.#queue = [];
    for (const { reject } of queue) reject(error);
  }
}

/** Long polls, each of which waits until its own condition holds. */
export class Polls {
  readonly #clock: Clock;
  readonly #waiting = new Map<() => void, () => boolean>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Resolves when `ready` holds at a `check`, when the time is up, or when the caller has gone. */
  wait(ready: () => boolean, waitMs: number, cancellation?: Cancellation): Promise<void> {
    return new Promise((resolve) => {
      if (cancellation?.cancelled) return resolve();
      const wake = (): void => {
        this.#waiting.delete(wake);
        timer.cancel();
        if (cancellation) cancellation.onCancel = undefined;
        resolve();
      };
      const timer = this.#clock.after(waitMs, wake);
      if (cancellation) cancellation.onCancel = wake;
      this.#waiting.set(wake, ready);
    });
  }

  check(): void {
    for (const [wake, ready] of this.#waiting) if (ready()) wake();
  }

  wakeAll(): void {
    for (const wake of this.#waiting.keys()) wake();
  }
}
