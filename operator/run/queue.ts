import { backoffMs } from '../../util/backoff.ts';
import type { Clock, Timer } from '../../util/clock.ts';

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 60_000;

export interface QueueOptions {
  readonly clock: Clock;
  readonly workers: number;
  /** Resolves to how soon the key should be looked at again, if at all. */
  readonly work: (key: string) => Promise<number | undefined>;
  readonly failed: (key: string, error: unknown) => void;
}

/** Keys in order of arrival. One is never queued twice or worked on twice at once, so the keys bound its size. */
export class WorkQueue {
  readonly #options: QueueOptions;
  readonly #waiting = new Set<string>();
  readonly #running = new Map<string, Promise<void>>();
  /** Keys that changed while they were being worked on. */
  readonly #again = new Set<string>();
  readonly #timers = new Map<string, { dueAt: number; timer: Timer }>();
  readonly #failures = new Map<string, number>();
  #stopped = false;

  constructor(options: QueueOptions) {
    this.#options = options;
  }

  get depth(): number {
    return this.#waiting.size;
  }

  /** The earliest of the times asked for wins. */
  add(key: string, delayMs = 0): void {
    const { clock } = this.#options;
    if (this.#stopped || this.#waiting.has(key)) return;
    const dueAt = clock.elapsed() + delayMs;
    const earlier = this.#timers.get(key);
    if (earlier && earlier.dueAt <= dueAt) return;
    earlier?.timer.cancel();
    const timer = clock.after(delayMs, () => {
      this.#timers.delete(key);
      (this.#running.has(key) ? this.#again : this.#waiting).add(key);
      this.#fill();
    });
    this.#timers.set(key, { dueAt, timer });
  }

  /** Resolves once the work in hand is done. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#waiting.clear();
    for (const { timer } of this.#timers.values()) timer.cancel();
    await Promise.all(this.#running.values());
  }

  #fill(): void {
    for (const key of this.#waiting) {
      if (this.#running.size >= this.#options.workers) return;
      this.#waiting.delete(key);
      this.#running.set(key, this.#run(key));
    }
  }

  async #run(key: string): Promise<void> {
    let delayMs: number | undefined;
    try {
      delayMs = await this.#options.work(key);
      this.#failures.delete(key);
    } catch (error) {
      const failures = this.#failures.get(key) ?? 0;
      this.#failures.set(key, failures + 1);
      delayMs = backoffMs(failures, FIRST_RETRY_MS, LONGEST_RETRY_MS);
      this.#options.failed(key, error);
    }
    this.#running.delete(key);
    if (this.#again.delete(key)) delayMs = 0;
    if (delayMs !== undefined) this.add(key, delayMs);
    this.#fill();
  }
}
