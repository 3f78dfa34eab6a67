import { Arrival } from '../../../net/arrival.ts';
import { malformed } from './bytes.ts';

const SIZE_BYTES = 4;
/** Roughly what a waiting frame costs in memory beside its bytes. */
const ENTRY_BYTES = 128;

export interface FrameEvents {
  /** Whether a frame may have all of its memory before it has arrived. */
  mayReserve(bytes: number): boolean;
  /** Another frame is there for `next`. */
  whole(): void;
}

/** Cuts a stream into Kafka's frames, each a four-byte size and then that many bytes. */
export class FrameReader {
  readonly #maxBytes: number;
  readonly #events: FrameEvents;
  readonly #whole: Uint8Array[] = [];
  #wholeBytes = 0;
  #size = 0;
  #sizeBytes = 0;
  #arrival: Arrival | undefined;

  /** Nothing is kept from a size above `maxBytes` on. */
  constructor(maxBytes: number, events: FrameEvents) {
    this.#maxBytes = maxBytes;
    this.#events = events;
  }

  /** The memory taken by what has not been given out. */
  get heldBytes(): number {
    return this.#wholeBytes + this.#sizeBytes + (this.#arrival?.heldBytes ?? 0);
  }

  room(): Uint8Array | undefined {
    return this.#arrival?.room();
  }

  /** Lets go of half a frame. Nothing after it is kept. */
  discard(): void {
    this.#arrival = undefined;
  }

  filled(count: number): void {
    if (!this.#arrival) return;
    this.#arrival.filled(count);
    this.#deliver();
  }

  received(bytes: Uint8Array): void {
    for (let at = 0; at < bytes.length;) {
      if (this.#arrival) at = this.#arrival.add(bytes, at);
      else if (this.#sizeBytes === SIZE_BYTES) return;
      else {
        this.#size = (this.#size << 8) | bytes[at++]!;
        if (++this.#sizeBytes < SIZE_BYTES || this.#size < 0 || this.#size > this.#maxBytes) continue;
        this.#arrival = new Arrival(this.#size, this.#mayReserve);
      }
      this.#deliver();
    }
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

  readonly #mayReserve = (bytes: number): boolean => this.#events.mayReserve(bytes);

  #deliver(): void {
    if (!this.#arrival!.whole) return;
    this.#whole.push(this.#arrival!.take());
    this.#wholeBytes += ENTRY_BYTES + this.#size;
    this.#arrival = undefined;
    this.#size = this.#sizeBytes = 0;
    this.#events.whole();
  }
}
