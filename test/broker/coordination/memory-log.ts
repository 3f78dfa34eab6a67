import type { Leadership } from '../../../broker/partition/leadership.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { endOffset, stampBaseOffset } from '../../../protocol/records/batch.ts';

export const turn = () => new Promise((resolve) => setImmediate(resolve));

/** Weeks pass in no time on it. */
class ManualClock {
  #now = 0;
  readonly #timers = new Set<{ at: number; callback: () => void }>();
  wallShiftMs = 1_700_000_000_000;
  now = () => this.#now + this.wallShiftMs;
  elapsed = () => this.#now;
  after = (delayMs: number, callback: () => void) => {
    const timer = { at: this.#now + Math.max(0, delayMs), callback };
    this.#timers.add(timer);
    return { cancel: () => void this.#timers.delete(timer) };
  };

  get pending() {
    return this.#timers.size;
  }

  async advance(ms: number) {
    const until = this.#now + ms;
    for (;;) {
      await turn();
      const [next] = [...this.#timers].filter(({ at }) => at <= until).sort((a, b) => a.at - b.at);
      if (!next) break;
      this.#timers.delete(next);
      this.#now = next.at;
      next.callback();
    }
    this.#now = until;
  }
}

/** One partition in memory that brokers take turns to lead, with time and faults in the test's hands. */
export class MemoryLog {
  readonly clock = new ManualClock();
  readonly batches: Uint8Array[] = [];
  readonly errors: string[] = [];
  readonly system = {
    clock: this.clock,
    logger: { debug() {}, info() {}, warn() {}, error: (_: object, text: string) => this.errors.push(text) },
  };
  refusal: ((batch: number) => LogtopicError | undefined) | undefined;
  damaged = new Set<number>();
  bytesRead = 0;
  #epoch = 0;
  #end = new AbortController();

  /** With `unaware`, the last leader is not told: its writes hang, as those of a broker that is cut off do. */
  elect({ unaware = false } = {}) {
    if (!unaware) this.#end.abort();
    this.#end = new AbortController();
    const epoch = ++this.#epoch;
    const end = () => (this.batches.length === 0 ? 0 : endOffset(this.batches.at(-1)!));
    return {
      epoch,
      ended: this.#end.signal,
      established: true,
      startOffset: 0,
      get highWatermark() {
        return end();
      },
      produce: (batch) => {
        if (epoch !== this.#epoch) return new Promise(() => {});
        const refusal = this.refusal?.(this.batches.length);
        if (refusal) return Promise.reject(refusal);
        const baseOffset = end();
        stampBaseOffset(batch, 0, baseOffset);
        this.batches.push(batch);
        return Promise.resolve({ baseOffset, endOffset: end(), appendTime: undefined });
      },
      fetch: ({ offset }) => {
        const index = this.batches.findIndex((batch) => endOffset(batch) > offset);
        const batch = this.batches[index]!;
        if (this.damaged.has(index)) {
          return Promise.reject(new LogtopicError('DATA_DAMAGED', 'Damaged.', { details: { to: endOffset(batch) } }));
        }
        this.bytesRead += batch.length;
        const file = { read: (into: Uint8Array) => (into.set(batch), Promise.resolve(batch.length)) };
        return Promise.resolve({ slice: { file, position: 0, size: batch.length, release() {} } } as never);
      },
    } as Leadership;
  }
}
