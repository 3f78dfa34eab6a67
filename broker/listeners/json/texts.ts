import { isUtf8 } from 'node:buffer';
import { randomInt } from 'node:crypto';
import type { Span } from '../../../client/consumer/consumed-batch.ts';
import { batchSize } from '../../../protocol/records/batch.ts';
import { recordToJson } from '../../../protocol/records/record-json.ts';
import { NO_HEADERS, RecordCursor } from '../../../protocol/records/records.ts';

/** Beyond either, a record's JSON may take hundreds of MiB, and is made in pieces. */
const WHOLE_BYTES = 1024 * 1024;
const WHOLE_HEADERS = 4096;
/** A multiple of three, so that pieces of base64 can be joined. */
const PIECE_BYTES = 3 * 8192;
const NINE = 0x39;
const ARRAY_INDEX = /^(0|[1-9]\d{0,9})$/;

/** Stops at each record of a span that is not compressed. */
export function* recordsIn({ bytes, firstOffset, nextOffset }: Span): Generator<RecordCursor, void> {
  const cursor = new RecordCursor();
  for (let at = 0; at < bytes.length; at += batchSize(bytes, at)) {
    cursor.open(bytes, at);
    while (cursor.next() && cursor.offset < nextOffset) if (cursor.offset >= firstOffset) yield cursor;
  }
}

/** The record's JSON, unless it is too large to make at once. */
export function wholeText(cursor: RecordCursor, partition: number): string | undefined {
  const { offset, timestamp, headerCount } = cursor;
  if (cursor.end - cursor.start > WHOLE_BYTES || headerCount > WHOLE_HEADERS) return undefined;
  const headers = headerCount === 0 ? NO_HEADERS : cursor.headers();
  return JSON.stringify(
    recordToJson({ offset, timestamp, key: cursor.key(), value: cursor.value(), headers }, partition),
  );
}

/** Joined, these are the text that `recordToJson` leads to. No object is kept for a header. */
export function* textPieces(cursor: RecordCursor, partition: number): Generator<string, void> {
  const bytes = Buffer.from(cursor.bytes.buffer, cursor.bytes.byteOffset, cursor.bytes.length);
  const field = (start: number, length: number): Buffer | null =>
    length < 0 ? null : bytes.subarray(start, start + length);
  yield `{"partition":${partition},"offset":${cursor.offset},"timestamp":${cursor.timestamp},`;
  yield* dataPieces('key', field(cursor.keyStart, cursor.keyLength));
  yield ',';
  yield* dataPieces('value', field(cursor.valueStart, cursor.valueLength));
  const headers = new Headers(bytes, cursor.valueStart + Math.max(0, cursor.valueLength));
  const count = headers.varint();
  const asObject = yield* fitObject(new Headers(bytes, headers.at), count);
  const [open, between, close] = asObject ? ['', ':', ''] : ['{"key":', ',"value":', '}'];
  yield asObject ? ',"headers":{' : ',"headers":[';
  for (let index = 0; index < count; index++) {
    const { nameStart, nameEnd, valueStart, at } = headers.next();
    const before = index > 0 ? `,${open}` : open;
    if (at - nameStart <= PIECE_BYTES && (asObject || headers.isText)) {
      yield before + quoted(bytes, nameStart, nameEnd) + between + quoted(bytes, valueStart, at) + close;
      continue;
    }
    yield before;
    yield* stringPieces(bytes.subarray(nameStart, nameEnd));
    yield between[0]!;
    const value = headers.isNull ? null : bytes.subarray(valueStart, at);
    yield* asObject ? stringPieces(value!) : dataPieces('value', value);
    yield close;
  }
  yield asObject ? '}}' : ']}';
}

/** Steps through a record's headers, which the cursor has checked. */
class Headers {
  readonly bytes: Buffer;
  /** The end of the value, and the start of the next header. */
  at: number;
  nameStart = 0;
  nameEnd = 0;
  valueStart = 0;
  isNull = false;

  constructor(bytes: Buffer, at: number) {
    this.bytes = bytes;
    this.at = at;
  }

  get name(): Buffer {
    return this.bytes.subarray(this.nameStart, this.nameEnd);
  }

  get isText(): boolean {
    const { bytes, valueStart, at } = this;
    let ascii = valueStart;
    while (ascii < at && bytes[ascii]! < 0x80) ascii++;
    return !this.isNull && (ascii === at || isUtf8(bytes.subarray(ascii, at)));
  }

  varint(): number {
    let zigzag = 0;
    for (let shift = 0, byte = 0x80; byte >= 0x80; shift += 7)
      zigzag |= ((byte = this.bytes[this.at++]!) & 0x7f) << shift;
    return (zigzag >>> 1) ^ -(zigzag & 1);
  }

  next(): this {
    const nameLength = this.varint();
    this.nameStart = this.at;
    this.nameEnd = this.at += nameLength;
    const valueLength = this.varint();
    this.isNull = valueLength < 0;
    this.valueStart = this.at;
    this.at += Math.max(0, valueLength);
    return this;
  }
}

/**
 * Whether an object would keep the headers as they are: all text, no name twice, and names that look like numbers
 * first and rising. It yields empty pieces, so that its caller can pause.
 */
function* fitObject(headers: Headers, count: number): Generator<string, boolean> {
  const { bytes } = headers;
  // For each name, its hash and where its header starts. The seed keeps a writer from choosing names that collide.
  const slots = 2 ** Math.ceil(Math.log2(1.5 * count + 1));
  const [hashes, starts] = [new Int32Array(slots), new Uint32Array(slots)];
  const seed = randomInt(2 ** 32) | 0;
  let lastIndex = -1;
  for (let left = count; left > 0; left--) {
    const { at } = headers;
    const { nameStart, nameEnd, isText } = headers.next();
    const text =
      nameEnd - nameStart <= 10 && bytes[nameStart]! <= NINE ? bytes.toString('latin1', nameStart, nameEnd) : '';
    const index = ARRAY_INDEX.test(text) && Number(text) < 2 ** 32 - 1 ? Number(text) : Infinity;
    if (!isText || (index < Infinity && index <= lastIndex)) return false;
    lastIndex = index;
    let hash = seed;
    for (let byte = nameStart; byte < nameEnd; byte++)
      hash = Math.imul(hash ^ (hash >>> 15) ^ bytes[byte]!, 0x9e3779b1);
    let slot = hash ^ (hash >>> 16);
    for (; starts[(slot &= slots - 1)] !== 0; slot++) {
      if (hashes[slot] === hash && new Headers(bytes, starts[slot]!).next().name.equals(headers.name)) return false;
    }
    hashes[slot] = hash;
    starts[slot] = at;
    yield '';
  }
  return true;
}

function quoted(utf8: Buffer, start: number, end: number): string {
  return JSON.stringify(utf8.toString('utf8', start, end));
}

function* dataPieces(name: 'key' | 'value', data: Buffer | null): Generator<string, void> {
  if (data && !isUtf8(data)) {
    yield `"${name}Base64":"`;
    for (let at = 0; at < data.length; at += PIECE_BYTES) yield data.toString('base64', at, at + PIECE_BYTES);
    yield '"';
  } else {
    yield `"${name}":`;
    if (data) yield* stringPieces(data);
    else yield 'null';
  }
}

function* stringPieces(utf8: Buffer): Generator<string, void> {
  yield '"';
  for (let at = 0, end: number; at < utf8.length; at = end) {
    // A piece must not end inside a character.
    for (end = at + PIECE_BYTES; (utf8[end] ?? 0) >> 6 === 0b10; end--);
    yield quoted(utf8, at, end).slice(1, -1);
  }
  yield '"';
}
