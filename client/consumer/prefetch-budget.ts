import { onAbort } from '../../util/abort.ts';

interface Claim {
  readonly bytes: number;
  readonly grant: () => void;
}

/** The memory that a consumer may fill ahead of its reader. Claims are met in the order they were made. */
export class Budget {
  readonly #limit: number;
  readonly #claims = new Set<Claim>();
  #used = 0;
  #parked = 0;

  constructor(limitBytes: number) {
    this.#limit = limitBytes;
  }

  /** Calls back once the bytes are taken, which may be at once. An abort withdraws the claim. */
  claim(bytes: number, signal: AbortSignal, granted: () => void): void {
    if (signal.aborted) return;
    const claim = { bytes, grant: () => (forget(), granted()) };
    const forget = onAbort(signal, () => {
      this.#claims.delete(claim);
      this.#grant();
    });
    this.#claims.add(claim);
    this.#grant();
  }

  /**
   * Takes bytes for a fetch that may wait a long time for records, if they can be spared: quiet partitions get half
   * the budget at most, and never so much that one with records could not be fetched.
   */
  park(bytes: number): boolean {
    if (this.#claims.size > 0 || this.#used + bytes > this.#limit || this.#parked + bytes > this.#limit / 2)
      return false;
    this.#parked += bytes;
    this.#used += bytes;
    return true;
  }

  unpark(bytes: number): void {
    this.#parked -= bytes;
    this.release(bytes);
  }

  /** Counts what has arrived, whatever was claimed for it. */
  hold(bytes: number): void {
    this.#used += bytes;
  }

  release(bytes: number): void {
    this.#used -= bytes;
    this.#grant();
  }

  #grant(): void {
    for (const claim of this.#claims) {
      // A batch larger than the whole budget still has to get through.
      if (this.#used + claim.bytes > this.#limit && this.#used > this.#parked) return;
      this.#claims.delete(claim);
      this.#used += claim.bytes;
      claim.grant();
    }
  }
}
