import { applyMask } from '../../../client/transport/websocket-mask.ts';
import { readInt32 } from '../../../protocol/bytes.ts';
import { MAX_MESSAGE_BYTES } from '../../../protocol/frame.ts';
import { Framer } from '../../net/framer.ts';

const FINAL_BINARY = 0x82;
const FINAL_PING = 0x89;
const FINAL_PONG = 0x8a;
const MASKED = 0x80;
const KEY_BYTES = 4;

export interface FrameEvents {
  readonly mayReserve: (bytes: number) => boolean;
  /** The receiver owns the buffer. */
  message(bytes: Uint8Array): void;
  /** A copy of bytes that `ws` must read. */
  other(bytes: Buffer): void;
}

/**
 * Takes whole binary frames (RFC 6455, section 5.2) out of what a client sends, since `ws` would allocate twice for
 * each. Pings and pongs go to `ws`. So does the rest of the stream from the first frame of any other sort, be it a
 * fragment, a close frame or a fault.
 */
export class BinaryFrames extends Framer {
  readonly #events: FrameEvents;
  readonly #header = new Uint8Array(14);
  readonly #key = new Uint8Array(KEY_BYTES);
  #headerBytes = 0;
  #toPassOn = 0;

  constructor(events: FrameEvents) {
    super(events.mayReserve);
    this.#events = events;
  }

  protected readHeader(bytes: Uint8Array, at: number): number {
    if (this.#toPassOn > 0) {
      const part = bytes.subarray(at, at + this.#toPassOn);
      this.#toPassOn -= part.length;
      this.#events.other(Buffer.from(part));
      return at + part.length;
    }
    this.#header[this.#headerBytes++] = bytes[at]!;
    if (this.#headerBytes >= 2) this.#parseHeader();
    return at + 1;
  }

  protected deliver(message: Uint8Array): void {
    applyMask(message, this.#key, message, 0);
    this.#events.message(message);
  }

  #parseHeader(): void {
    const header = this.#header;
    const short = header[1]! - MASKED;
    const isPingOrPong = header[0] === FINAL_PING || header[0] === FINAL_PONG;
    if (short < 0 || (header[0] !== FINAL_BINARY && !(isPingOrPong && short < 126))) return this.#passOn(Infinity);
    if (isPingOrPong) return this.#passOn(KEY_BYTES + short);
    const keyAt = short < 126 ? 2 : short === 126 ? 4 : 10;
    if (this.#headerBytes < keyAt + KEY_BYTES) return;
    let length = short;
    if (short === 126) length = readInt32(header, 0) & 0xffff;
    if (short === 127) length = readInt32(header, 2) === 0 ? readInt32(header, 6) >>> 0 : Infinity;
    if (length > MAX_MESSAGE_BYTES) return this.#passOn(Infinity);
    for (let index = 0; index < KEY_BYTES; index++) this.#key[index] = header[keyAt + index]!;
    this.#headerBytes = 0;
    this.expect(length);
  }

  #passOn(moreBytes: number): void {
    const header = Buffer.from(this.#header.subarray(0, this.#headerBytes));
    this.#headerBytes = 0;
    this.#toPassOn = moreBytes;
    this.#events.other(header);
  }
}
