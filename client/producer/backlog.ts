import type { Clock } from '../../util/clock.ts';
import type { OutgoingBatch } from './outgoing-batch.ts';

const LEAST_BYTES = 1024 * 1024;
const PATIENCE_MS = 10;

/**
 * The batches that are sealed and wait for their first sending. While brokers take them promptly, a bulk writer stays
 * only a little ahead, since a batch that has left the processor's cache costs more to send. When they do not, it may
 * go ever further, up to the whole buffer.
 */
export class Backlog {
  readonly #clock: Clock;
  readonly #onRoom: () => void;
  #bytes = 0;
  #allowedBytes = LEAST_BYTES;
  #moved = false;
  #watching = false;

  constructor(clock: Clock, onRoom: () => void) {
    this.#clock = clock;
    this.#onRoom = onRoom;
  }

  get full(): boolean {
    return this.#bytes >= this.#allowedBytes;
  }

  add(batch: OutgoingBatch): void {
    batch.backlogged = true;
    this.#bytes += batch.sizeBytes;
    this.#watch();
  }

  /** Does nothing for a batch that is not here. */
  remove(batch: OutgoingBatch): void {
    if (!batch.backlogged) return;
    batch.backlogged = false;
    this.#bytes -= batch.sizeBytes;
    if (this.#bytes === 0) this.#allowedBytes = LEAST_BYTES;
    this.#moved = true;
  }

  #watch(): void {
    if (this.#watching || !this.full) return;
    this.#watching = true;
    this.#clock.after(PATIENCE_MS, this.#look);
  }

  readonly #look = (): void => {
    if (!this.#moved) this.#allowedBytes = Math.max(this.#allowedBytes, 4 * this.#bytes);
    this.#moved = false;
    this.#watching = false;
    this.#watch();
    this.#onRoom();
  };
}
