import { exactText, view } from '../../../../protocol/bytes.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import type { FileSlice } from '../../../system/disk.ts';
import type { Part } from '../../../net/outbox.ts';

/** List items in one message, all lists together. It bounds the objects that a request can make. */
export const MAX_ITEMS = 32_768;
const MAX_STRING_BYTES = 0x7fff;

const TWO_TO_32 = 2 ** 32;

export function malformed(reason: string): LogtopicError {
  return new LogtopicError('BAD_REQUEST', `Malformed Kafka message: ${reason}.`);
}

/** Reads Kafka's primitive types. Every length is checked against what is there before anything is made from it. */
export class Reader {
  version = 0;
  /** Whether lengths are varints, and structures end in tagged fields. */
  flexible = false;
  readonly #bytes: Buffer;
  #at = 0;
  readonly #budget: { items: number };

  /** Readers of one request's parts share a budget. */
  constructor(bytes: Uint8Array, budget = { items: MAX_ITEMS }) {
    this.#budget = budget;
    this.#bytes = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  get left(): number {
    return this.#bytes.length - this.#at;
  }

  int(size: 1 | 2 | 4): number {
    return this.#bytes.readIntBE(this.#take(size), size);
  }

  /** Exact only for safe integers; callers refuse the rest. */
  int64(): number {
    const at = this.#take(8);
    return this.#bytes.readInt32BE(at) * TWO_TO_32 + this.#bytes.readUInt32BE(at + 4);
  }

  float64(): number {
    return this.#bytes.readDoubleBE(this.#take(8));
  }

  varint(): number {
    for (let value = 0, scale = 1; scale < TWO_TO_32; scale *= 128) {
      const byte = this.#bytes[this.#take(1)]!;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
    throw malformed('a varint has more than five bytes');
  }

  /** Of a string, bytes or a list, or -1 for null. `size` is that of its prefix outside flexible versions. */
  length(size: 2 | 4): number {
    const length = this.flexible ? this.varint() - 1 : this.int(size);
    if (length < -1 || length > this.left) throw malformed(`a length is ${length}, with ${this.left} bytes left`);
    return length;
  }

  countItems(count: number): void {
    if ((this.#budget.items -= count) < 0) throw malformed(`it has more than ${MAX_ITEMS} list items`);
  }

  /** A view, not a copy. */
  raw(size: number): Uint8Array {
    return view(this.#bytes, this.#take(size), size);
  }

  hex(size: number): string {
    return this.#bytes.toString('hex', this.#take(size), this.#at);
  }

  text(size: number): string {
    if (size > MAX_STRING_BYTES) throw malformed(`a string has ${size} bytes`);
    const at = this.#take(size);
    const text = this.#bytes.toString('utf8', at, this.#at);
    // Two different names must not become one.
    if (text.includes('\ufffd') && exactText(view(this.#bytes, at, size)) === undefined) {
      throw malformed('a string is not UTF-8');
    }
    return text;
  }

  /** No tagged field of the offered messages changes their meaning. */
  skipTags(): void {
    const count = this.varint();
    this.countItems(count);
    for (let index = 0; index < count; index++) {
      this.varint();
      this.#take(this.varint());
    }
  }

  #take(size: number): number {
    if (size > this.left) throw malformed(`it ends ${size - this.left} bytes early`);
    return (this.#at += size) - size;
  }
}

/** Builds one frame as parts: runs of bytes, and between them slices of files that are never read here. */
export class Writer {
  version = 0;
  flexible = false;
  #bytes = Buffer.allocUnsafe(256);
  /** The frame's size comes first. */
  #at = 4;
  readonly #slices: { at: number; slice: FileSlice }[] = [];

  int(size: 1 | 2 | 4, value: number): void {
    const at = this.#room(size);
    this.#bytes.writeIntBE(value, at, size);
  }

  int64(value: number): void {
    const at = this.#room(8);
    this.#bytes.writeInt32BE(Math.floor(value / TWO_TO_32), at);
    this.#bytes.writeUInt32BE(value >>> 0, at + 4);
  }

  float64(value: number): void {
    const at = this.#room(8);
    this.#bytes.writeDoubleBE(value, at);
  }

  varint(value: number): void {
    for (; value >= 0x80; value >>>= 7) this.int(1, (value & 0x7f) - 0x80);
    this.int(1, value);
  }

  length(size: 2 | 4, length: number): void {
    if (this.flexible) this.varint(length + 1);
    else this.int(size, length);
  }

  raw(bytes: Uint8Array): void {
    const at = this.#room(bytes.length);
    this.#bytes.set(bytes, at);
  }

  /** Pads with zeros. */
  hex(size: number, digits: string): void {
    const at = this.#room(size);
    this.#bytes.fill(0, at, at + size).write(digits, at, size, 'hex');
  }

  text(text: string): void {
    const size = Buffer.byteLength(text);
    this.length(2, size);
    const at = this.#room(size);
    this.#bytes.write(text, at);
  }

  slice(slice: FileSlice): void {
    this.#slices.push({ at: this.#at, slice });
  }

  finish(): Part[] {
    const parts: Part[] = [];
    let from = 0;
    let size = this.#at - 4;
    for (const { at, slice } of this.#slices) {
      parts.push(view(this.#bytes, from, at - from), slice);
      size += slice.size;
      from = at;
    }
    if (from < this.#at) parts.push(view(this.#bytes, from, this.#at - from));
    this.#bytes.writeInt32BE(size, 0);
    return parts;
  }

  /** It may replace the buffer, so call it before naming that. */
  #room(size: number): number {
    if (this.#at + size > this.#bytes.length) {
      const grown = Buffer.allocUnsafe(2 * (this.#at + size));
      this.#bytes.copy(grown, 0, 0, this.#at);
      this.#bytes = grown;
    }
    return (this.#at += size) - size;
  }
}
