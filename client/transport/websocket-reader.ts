import { takeBuffer } from '../../util/buffer-pool.ts';
import { MAX_MESSAGE_BYTES } from '../../protocol/frame.ts';

export const Opcode = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 } as const;

export interface ReaderEvents {
  message(bytes: Buffer): void;
  control(opcode: number, payload: Buffer): void;
}

const SCRATCH_BYTES = 64 * 1024;
const MAX_FRAGMENTS = 65_536;

interface Frame {
  readonly opcode: number;
  readonly final: boolean;
  readonly payload: Buffer;
  filled: number;
}

/**
 * Parses what a WebSocket server sends (RFC 6455, section 5). The socket reads into `space()`: a scratch buffer
 * between frames, and the frame's own buffer once its length is known, so that only its first part is ever copied.
 */
export class WebSocketReader {
  readonly #events: ReaderEvents;
  readonly #scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES);
  /** Bytes of an incomplete frame header, at the start of the scratch buffer. */
  #kept = 0;
  #frame: Frame | undefined;
  #fragments: Buffer[] | undefined;
  #fragmentBytes = 0;

  constructor(events: ReaderEvents) {
    this.#events = events;
  }

  space(): Buffer {
    if (this.#frame) return this.#frame.payload.subarray(this.#frame.filled);
    return this.#kept === 0 ? this.#scratch : this.#scratch.subarray(this.#kept);
  }

  /** `count` bytes were put at the start of `space()`. Throws if they break the protocol. */
  filled(count: number): void {
    if (this.#frame) return this.#advance(this.#frame, count);
    const scratch = this.#scratch;
    const end = this.#kept + count;
    let at = 0;
    while (end - at >= 2) {
      const short = scratch[at + 1]! & 0x7f;
      const headerBytes = short < 126 ? 2 : short === 126 ? 4 : 10;
      if (end - at < headerBytes) break;
      const frame = this.#begin(at, short);
      at += headerBytes;
      const present = Math.min(frame.payload.length, end - at);
      scratch.copy(frame.payload, 0, at, at + present);
      at += present;
      this.#advance(frame, present);
    }
    scratch.copyWithin(0, at, end);
    this.#kept = end - at;
  }

  #begin(at: number, short: number): Frame {
    const scratch = this.#scratch;
    const first = scratch[at]!;
    const opcode = first & 0x0f;
    const final = (first & 0x80) !== 0;
    let length = short;
    if (short === 126) length = scratch.readUInt16BE(at + 2);
    if (short === 127) length = scratch.readUInt32BE(at + 2) * 2 ** 32 + scratch.readUInt32BE(at + 6);

    if (first & 0x70) throw new Error('a frame uses an extension that was not agreed');
    if (scratch[at + 1]! & 0x80) throw new Error('a frame from the server is masked');
    if (opcode >= Opcode.close) {
      if (opcode > Opcode.pong || !final || length > 125) throw new Error('a control frame is malformed');
    } else if (opcode !== (this.#fragments ? Opcode.continuation : Opcode.binary)) {
      throw new Error(`a frame has opcode ${opcode} where binary data was due`);
    } else if (this.#fragmentBytes + length > MAX_MESSAGE_BYTES) {
      throw new Error(`a message claims ${this.#fragmentBytes + length} bytes (the limit is ${MAX_MESSAGE_BYTES})`);
    }
    const { buffer, byteOffset } = takeBuffer(length, 2 * length);
    return { opcode, final, payload: Buffer.from(buffer, byteOffset, length), filled: 0 };
  }

  #advance(frame: Frame, count: number): void {
    frame.filled += count;
    this.#frame = frame.filled < frame.payload.length ? frame : undefined;
    if (this.#frame) return;
    if (frame.opcode >= Opcode.close) return this.#events.control(frame.opcode, frame.payload);
    if (frame.final && !this.#fragments) return this.#events.message(frame.payload);

    // Brokers never fragment, but a proxy may.
    const fragments = (this.#fragments ??= []);
    if (fragments.push(frame.payload) > MAX_FRAGMENTS) throw new Error(`a message has over ${MAX_FRAGMENTS} frames`);
    this.#fragmentBytes += frame.payload.length;
    if (!frame.final) return;
    this.#fragments = undefined;
    this.#fragmentBytes = 0;
    this.#events.message(Buffer.concat(fragments));
  }
}
