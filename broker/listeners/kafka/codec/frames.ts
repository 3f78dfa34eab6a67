import { Framer } from '../../../net/framer.ts';
import { malformed } from './bytes.ts';

const SIZE_BYTES = 4;
/** Roughly what a waiting frame costs in memory beside its bytes. */
const ENTRY_BYTES = 128;

export interface FrameEvents {
  readonly mayReserve: (bytes: number) => boolean;
  /** Another frame is there for `next`. */
  whole(): void;
}

/** Splits a stream into Kafka's frames, each a four-byte size and then that many bytes. */
export class FrameReader extends Framer {
  readonly #maxBytes: number;
  readonly #events: FrameEvents;
  readonly #whole: Uint8Array[] = [];
  #wholeBytes = 0;
  #size = 0;
  #sizeBytes = 0;

  /** Nothing is kept from a size above `maxBytes` on. */
  constructor(maxBytes: number, events: FrameEvents) {
    super(events.mayReserve);
    this.#maxBytes = maxBytes;
    this.#events = events;
  }

  /** The memory taken by what has not been given out. */
  override get heldBytes(): number {
    return this.#wholeBytes + this.#sizeBytes + super.heldBytes;
  }

  /**
   * The oldest whole frame, in a buffer from the pool that the caller then owns. Throws BAD_REQUEST if the size that is
   * due is above `maxBytes`, even before its frame has come.
   */
  next(maxBytes = this.#maxBytes): Uint8Array | undefined {
    const size = this.#whole[0]?.length ?? (this.#sizeBytes === SIZE_BYTES ? this.#size : 0);
    if (size < 0 || size > maxBytes) {
      throw malformed(`it claims ${size} bytes, and the limit is ${maxBytes}. Check the port, and TLS`);
    }
    const frame = this.#whole.shift();
    if (frame) this.#wholeBytes -= ENTRY_BYTES + size;
    return frame;
  }

  protected readHeader(bytes: Uint8Array, at: number): number {
    this.#size = (this.#size << 8) | bytes[at]!;
    if (++this.#sizeBytes < SIZE_BYTES) return at + 1;
    if (this.#size < 0 || this.#size > this.#maxBytes) this.ignoreRest();
    else this.expect(this.#size);
    return at + 1;
  }

  protected deliver(frame: Uint8Array): void {
    this.#whole.push(frame);
    this.#wholeBytes += ENTRY_BYTES + frame.length;
    this.#size = this.#sizeBytes = 0;
    this.#events.whole();
  }
}
