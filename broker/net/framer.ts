import { giveBack, takeBuffer } from '../../util/buffer-pool.ts';

const BLOCK_BYTES = 32 * 1024;
/** A longer message is rare enough to be copied once more. */
const MAX_RESERVED_BYTES = 4 * 1024 * 1024;

/**
 * Splits a stream into messages. A protocol reads the header that gives each one's length, and this gathers the rest.
 * Where there is memory to spare a message gets its whole buffer at once, so that the socket can read straight into it.
 * Otherwise it gets a block at a time: a length that is only claimed costs little.
 */
export abstract class Framer {
  readonly #mayReserve: (bytes: number) => boolean;
  /** Empty between messages. */
  #blocks: Uint8Array[] = [];
  #length = 0;
  #capacity = 0;
  #filled = 0;
  #ignoring = false;

  /** `mayReserve` says whether a message may have all of its memory before it has arrived. */
  constructor(mayReserve: (bytes: number) => boolean) {
    this.#mayReserve = mayReserve;
  }

  /** Takes at least one of the bytes between messages, from `at` on, and gives the position after those. */
  protected abstract readHeader(bytes: Uint8Array, at: number): number;
  /** The protocol owns the buffer, and may give it back to the pool. */
  protected abstract deliver(message: Uint8Array): void;

  get heldBytes(): number {
    return this.#capacity;
  }

  /** Where the next read may go directly, if anywhere. */
  room(): Uint8Array | undefined {
    const free = this.#capacity - this.#filled;
    return free >= BLOCK_BYTES ? this.#blocks.at(-1)!.subarray(-free) : undefined;
  }

  /** This many bytes were put at the start of `room()`. */
  filled(count: number): void {
    if (!this.#ignoring) this.#advance(count);
  }

  /** The bytes are good only during this call. */
  received(bytes: Uint8Array): void {
    for (let at = 0; at < bytes.length && !this.#ignoring;)
      at = this.#blocks.length === 0 ? this.readHeader(bytes, at) : this.#copy(bytes, at);
  }

  ignoreRest(): void {
    this.#ignoring = true;
  }

  /** Also lets go of half a message. */
  discard(): void {
    this.ignoreRest();
    this.#reset();
  }

  /** A header has ended, and a message of this length follows. */
  protected expect(length: number): void {
    this.#length = length;
    this.#grow(length > BLOCK_BYTES && length <= MAX_RESERVED_BYTES && this.#mayReserve(length) ? length : BLOCK_BYTES);
    this.#advance(0);
  }

  #copy(bytes: Uint8Array, at: number): number {
    if (this.#filled === this.#capacity) this.#grow(BLOCK_BYTES);
    const last = this.#blocks.at(-1)!;
    const free = this.#capacity - this.#filled;
    const count = Math.min(free, bytes.length - at);
    last.set(bytes.subarray(at, at + count), last.length - free);
    this.#advance(count);
    return at + count;
  }

  #grow(most: number): void {
    const block = takeBuffer(Math.min(most, this.#length - this.#capacity));
    this.#blocks.push(block);
    this.#capacity += block.length;
  }

  #advance(count: number): void {
    if ((this.#filled += count) < this.#length) return;
    const message = this.#blocks.length === 1 ? this.#blocks[0]! : join(this.#blocks, this.#length);
    this.#reset();
    this.deliver(message);
  }

  #reset(): void {
    this.#blocks = [];
    this.#capacity = this.#filled = 0;
  }
}

function join(blocks: readonly Uint8Array[], length: number): Uint8Array {
  const joined = takeBuffer(length);
  let at = 0;
  for (const block of blocks) {
    joined.set(block, at);
    at += block.length;
    giveBack(block);
  }
  return joined;
}
