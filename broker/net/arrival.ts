import { giveBack, takeBuffer } from '../../util/buffer-pool.ts';

const BLOCK_BYTES = 32 * 1024;
/** A longer message is rare enough to be copied once more. */
const MAX_RESERVED_BYTES = 4 * 1024 * 1024;

/**
 * A message of known length, as it arrives. Where there is memory to spare it gets its whole buffer at once, so that
 * the socket can read straight into it. Otherwise it gets a block at a time: a length that is only claimed costs little.
 */
export class Arrival {
  /** The memory that it has taken so far. */
  heldBytes = 0;
  readonly #length: number;
  readonly #blocks: Uint8Array[] = [];
  #filled = 0;

  constructor(length: number, mayReserve: (bytes: number) => boolean) {
    this.#length = length;
    this.#grow(length > BLOCK_BYTES && length <= MAX_RESERVED_BYTES && mayReserve(length) ? length : BLOCK_BYTES);
  }

  get whole(): boolean {
    return this.#filled === this.#length;
  }

  /** Where the next bytes may be put directly, if it has such room. */
  room(): Uint8Array | undefined {
    const last = this.#blocks.at(-1)!;
    const free = this.heldBytes - this.#filled;
    return free >= BLOCK_BYTES ? last.subarray(last.length - free) : undefined;
  }

  /** This many bytes were put at the start of `room()`. */
  filled(count: number): void {
    this.#filled += count;
  }

  /** Copies in what belongs to it from `start` on, and gives the position after that. */
  add(bytes: Uint8Array, start: number): number {
    let at = start;
    while (at < bytes.length && !this.whole) {
      if (this.#filled === this.heldBytes) this.#grow(BLOCK_BYTES);
      const last = this.#blocks.at(-1)!;
      const free = this.heldBytes - this.#filled;
      const count = Math.min(free, bytes.length - at);
      last.set(bytes.subarray(at, at + count), last.length - free);
      this.#filled += count;
      at += count;
    }
    return at;
  }

  /** Only once it is whole. The caller owns the buffer, and may give it back to the pool. */
  take(): Uint8Array {
    if (this.#blocks.length === 1) return this.#blocks[0]!;
    const joined = takeBuffer(this.#length);
    let at = 0;
    for (const block of this.#blocks) {
      joined.set(block, at);
      at += block.length;
      giveBack(block);
    }
    return joined;
  }

  #grow(most: number): void {
    const block = takeBuffer(Math.min(most, this.#length - this.heldBytes));
    this.#blocks.push(block);
    this.heldBytes += block.length;
  }
}
