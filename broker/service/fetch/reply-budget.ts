import type { LogRead } from '../../log/log.ts';
import type { PartitionFetch } from '../../partition/waiting.ts';

const MAX_REPLY_BYTES = 64 * 1024 * 1024;
/** Each slice keeps a file open until it is sent. */
const MAX_REPLY_SLICES = 1024;

export interface Share {
  readonly partition: PartitionFetch;
  readonly maxBytes: number;
}

/** Shares out one reply's room, in order. Only its first batch may exceed a limit, so that a reader always gets on. */
export class ReplyBudget {
  bytes = 0;
  failed = false;
  /** Later partitions get no room, and are only looked at. */
  full = false;
  /** How many partitions have had their share. */
  served = 0;
  readonly #limit: number;
  readonly #due: PartitionFetch[] = [];
  #slices = 0;

  /** A partition without news keeps what it has found. The others start again. */
  constructor(partitions: readonly PartitionFetch[], maxBytes: number) {
    this.#limit = Math.min(maxBytes, MAX_REPLY_BYTES);
    for (const partition of partitions) {
      if (partition.hasNews()) {
        partition.found?.slice.release();
        partition.found = undefined;
        this.#due.push(partition);
      } else if (partition.found) {
        this.bytes += partition.found.slice.size;
        this.#slices++;
      }
    }
  }

  get done(): boolean {
    return this.served === this.#due.length;
  }

  /** Up to `width` reads that may run together, since they share out what is left beforehand. */
  nextRound(width: number): Share[] {
    const round: Share[] = [];
    for (let left = this.#limit - this.bytes; !this.done && round.length < width; this.served++) {
      const partition = this.#due[this.served]!;
      if (round.length > 0 && !this.full && partition.maxBytes > left) break;
      const maxBytes = this.full ? 0 : Math.min(partition.maxBytes, Math.max(1, left));
      left -= maxBytes;
      round.push({ partition, maxBytes });
    }
    return round;
  }

  /** Puts what a read has found into the reply, or releases it. */
  take({ partition, maxBytes }: Share, found: LogRead | undefined): void {
    if (partition.failed) this.failed = true;
    if (!found) return;
    if (this.bytes > 0 && found.slice.size > maxBytes) {
      this.full ||= maxBytes < partition.maxBytes;
      return found.slice.release();
    }
    partition.found = found;
    this.bytes += found.slice.size;
    this.full ||= this.bytes >= this.#limit || ++this.#slices >= MAX_REPLY_SLICES;
  }
}
