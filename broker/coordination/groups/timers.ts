import type { Clock, Timer } from '../../../util/clock.ts';

/** At most one timer for each owner. All end when the signal aborts. */
export class Timers {
  readonly #clock: Clock;
  readonly #running = new Map<object, { timer: Timer; dueAt: number }>();

  constructor(clock: Clock, ended: AbortSignal) {
    this.#clock = clock;
    ended.addEventListener('abort', () => this.#running.forEach(({ timer }) => timer.cancel()));
  }

  dueAt(owner: object): number {
    return this.#running.get(owner)?.dueAt ?? Infinity;
  }

  set(owner: object, delayMs: number, callback: () => void): void {
    this.cancel(owner);
    const timer = this.#clock.after(delayMs, () => {
      this.#running.delete(owner);
      callback();
    });
    this.#running.set(owner, { timer, dueAt: this.#clock.elapsed() + delayMs });
  }

  cancel(owner: object): void {
    this.#running.get(owner)?.timer.cancel();
    this.#running.delete(owner);
  }
}
