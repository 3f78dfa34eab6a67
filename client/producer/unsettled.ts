import type { Clock, Timer } from '../../util/clock.ts';
import { deferred } from '../../util/deferred.ts';
import type { OutgoingBatch } from './outgoing-batch.ts';

/** A producer's batches that are not yet acknowledged or given up: their size, their lingering, and who waits for them. */
export class Unsettled {
  /** Before compression. */
  bytes = 0;
  readonly #clock: Clock;
  readonly #lingerMs: number;
  readonly #batches = new Set<OutgoingBatch>();
  readonly #flushes = new Set<{ batches: Set<OutgoingBatch>; resolve: () => void }>();
  #lingering: { endLinger(): void }[] = [];
  #timer: Timer | undefined;

  constructor(clock: Clock, lingerMs: number) {
    this.#clock = clock;
    this.#lingerMs = lingerMs;
  }

  get empty(): boolean {
    return this.#batches.size === 0;
  }

  add(batch: OutgoingBatch): void {
    this.bytes += batch.sizeBytes;
    this.#batches.add(batch);
  }

  remove(batch: OutgoingBatch): void {
    this.bytes -= batch.sizeBytes;
    this.#batches.delete(batch);
    for (const flush of this.#flushes) {
      if (!flush.batches.delete(batch) || flush.batches.size > 0) continue;
      this.#flushes.delete(flush);
      flush.resolve();
    }
  }

  /** Resolves once the batches that are here now have settled. There must be one. */
  flush(): Promise<void> {
    const { promise, resolve } = deferred();
    this.#flushes.add({ batches: new Set(this.#batches), resolve });
    this.endLinger();
    return promise;
  }

  /** All partitions share one timer. */
  linger(sender: { endLinger(): void }): void {
    this.#lingering.push(sender);
    this.#timer ??= this.#clock.after(this.#lingerMs, () => this.endLinger());
  }

  endLinger(): void {
    const senders = this.#lingering;
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#lingering = [];
    for (const sender of senders) sender.endLinger();
  }
}
