import * as batch from './batch.ts';
import { exactText, view } from '../bytes.ts';
import { decompress } from '../codecs/codecs.ts';
import { LogtopicError } from '../errors.ts';

const NOTHING = new Uint8Array(0);

/** The records of the batch at `at`, decompressed. With `borrow`, they are good only until any codec is next used. */
export function inflateRecords(bytes: Uint8Array, at: number, borrow: boolean): Uint8Array {
  const stored = batch.recordBytes(bytes, at);
  return stored.length === 0 ? stored : decompress(batch.codecOf(bytes, at), stored, borrow);
}

/** A varint of up to three bytes, as 4 × its value + its size. It is 0 for one that is longer, or cut off. */
function shortVarint(bytes: Uint8Array, at: number): number {
  let zigzag = bytes[at]!;
  let size = 1;
  if (!(zigzag < 0x80)) {
    let byte = bytes[at + size++]!;
    zigzag = (zigzag & 0x7f) | (byte << 7);
    if (!(byte < 0x80)) {
      byte = bytes[at + size++]!;
      if (!(byte < 0x80)) return 0;
      zigzag = (zigzag & 0x3fff) | (byte << 14);
    }
  }
  return (((zigzag >> 1) ^ -(zigzag & 1)) << 2) | size;
}

/**
 * Steps through a batch's records with no object for each, checking every length on the way. A record is:
 *
 *     length | attributes: 1 byte | timestamp delta | offset delta | key | value | header count | (name | value)*
 *
 * Numbers are zigzag varints. A key, name or value is its length (-1 for null) and its bytes.
 */
export class RecordCursor {
  /** The batch's records, decompressed. Positions below are in these bytes. */
  bytes: Uint8Array = NOTHING;
  offset = 0;
  offsetDelta = 0;
  timestamp = 0;
  /** The whole record, with its length. */
  start = 0;
  end = 0;
  keyStart = 0;
  /** -1 for null, as is `valueLength`. */
  keyLength = 0;
  valueStart = 0;
  valueLength = 0;
  headerCount = 0;

  /** Of `bytes`. Reading them from there each time is slow. */
  #buffer: ArrayBufferLike = NOTHING.buffer;
  #byteOffset = 0;
  #at = 0;
  #headersStart = 0;
  #count = 0;
  #index = 0;
  #entries = 0;
  #baseOffset = 0;
  #lastOffsetDelta = 0;
  #baseTimestamp = 0;
  #appendTime: number | undefined;

  /**
   * Goes to just before the first record of the batch at `at`, whose CRC is the caller's to check. With `borrow`,
   * which saves a copy, `bytes` is good only until any codec is next used.
   */
  open(bytes: Uint8Array, at = 0, borrow = false): this {
    const problem = batch.extentProblem(bytes, at);
    if (problem !== undefined) throw batch.invalidBatch(problem);
    return this.openInflated(bytes, at, inflateRecords(bytes, at, borrow));
  }

  /** As `open`, for a batch whose header is sound and whose `records` are already decompressed. */
  openInflated(bytes: Uint8Array, at: number, records: Uint8Array): this {
    // Some codecs give a Buffer, and the loop below is quickest if it only ever meets one kind of array.
    this.bytes = records.constructor === Uint8Array ? records : view(records, 0, records.length);
    this.#buffer = this.bytes.buffer;
    this.#byteOffset = this.bytes.byteOffset;
    this.#count = this.#entries = batch.recordCount(bytes, at);
    this.#baseOffset = batch.baseOffset(bytes, at);
    this.#lastOffsetDelta = batch.lastOffsetDelta(bytes, at);
    this.#baseTimestamp = batch.baseTimestamp(bytes, at);
    this.#appendTime = batch.hasAppendTime(bytes, at) ? batch.maxTimestamp(bytes, at) : undefined;
    if (!Number.isSafeInteger(this.#baseTimestamp)) throw batch.invalidBatch('its base timestamp is beyond 2^53');
    this.#index = this.end = 0;
    this.offsetDelta = -1;
    this.#limitEntries();
    return this;
  }

  /** Moves to the next record, or gives false after the last. Throws INVALID_BATCH if the batch lies. */
  next(): boolean {
    const { bytes, end: start } = this;
    if (this.#index === this.#count || start === bytes.length) return this.#finish();
    // Most records are sound and have short numbers. Those are read in one go, in local variables.
    const length = shortVarint(bytes, start);
    let at = start + (length & 3);
    const end = at + (length >> 2);
    const time = shortVarint(bytes, ++at);
    const delta = shortVarint(bytes, (at += time & 3));
    const key = shortVarint(bytes, (at += delta & 3));
    const keyStart = at + (key & 3);
    const value = shortVarint(bytes, (at = keyStart + Math.max(0, key >> 2)));
    const valueStart = at + (value & 3);
    at = valueStart + Math.max(0, value >> 2);
    const short = length !== 0 && time !== 0 && delta !== 0 && key !== 0 && value !== 0;
    const inside = at < end && end <= bytes.length && key >> 2 >= -1 && value >> 2 >= -1;
    const ordered = delta >> 2 > this.offsetDelta && delta >> 2 <= this.#lastOffsetDelta;
    this.start = start;
    if (!(short && inside && ordered)) return this.#readAnyRecord();

    this.end = end;
    this.timestamp = this.#appendTime ?? this.#baseTimestamp + (time >> 2);
    this.offsetDelta = delta >> 2;
    this.offset = this.#baseOffset + (delta >> 2);
    this.keyStart = keyStart;
    this.keyLength = key >> 2;
    this.valueStart = valueStart;
    this.valueLength = value >> 2;
    if (at + 1 < end || bytes[at] !== 0) return this.#readHeaders(at, length >> 2);
    this.headerCount = 0;
    this.#index++;
    return true;
  }

  #readAnyRecord(): true {
    const size = this.bytes.length;
    this.#at = this.start;
    const length = this.#varint();
    const end = (this.end = this.#at + length);
    if (length < 0 || end > size) throw this.#invalid(`claims ${length} bytes, but ${size - this.#at} are left`);
    this.#at++;
    const timestampDelta = this.#varlong();
    this.timestamp = this.#appendTime ?? this.#baseTimestamp + timestampDelta;
    const delta = this.#varint();
    if (delta <= this.offsetDelta || delta > this.#lastOffsetDelta) throw this.#invalid(`has offset delta ${delta}`);
    this.offsetDelta = delta;
    this.offset = this.#baseOffset + delta;
    this.keyLength = this.#length();
    this.keyStart = this.#skip(this.keyLength);
    this.valueLength = this.#length();
    this.valueStart = this.#skip(this.valueLength);
    return this.#readHeaders(this.#at, length);
  }

  #readHeaders(at: number, length: number): true {
    this.#at = at;
    this.headerCount = this.#varint();
    if (this.headerCount !== 0) this.#checkHeaders();
    if (this.#at !== this.end) throw this.#invalid(`has fields that do not add up to its ${length} bytes`);
    this.#index++;
    return true;
  }

  /** A view, as are the value and the headers' values. */
  key(): Uint8Array | null {
    return this.keyLength < 0 ? null : new Uint8Array(this.#buffer, this.#byteOffset + this.keyStart, this.keyLength);
  }

  value(): Uint8Array | null {
    return this.valueLength < 0
      ? null
      : new Uint8Array(this.#buffer, this.#byteOffset + this.valueStart, this.valueLength);
  }

  headers(): { key: string; value: Uint8Array | null }[] {
    const headers: { key: string; value: Uint8Array | null }[] = [];
    this.#at = this.#headersStart;
    for (let i = 0; i < this.headerCount; i++) {
      const key = exactText(this.#field()!)!;
      headers.push({ key, value: this.#field() });
    }
    return headers;
  }

  #finish(): false {
    if (this.#index < this.#count) throw batch.invalidBatch(`it claims ${this.#count} records, but has ${this.#index}`);
    const extra = this.bytes.length - this.end;
    if (extra > 0) throw batch.invalidBatch(`${extra} bytes follow the last of its ${this.#count} records`);
    return false;
  }

  #checkHeaders(): void {
    const { bytes, headerCount } = this;
    if (headerCount < 0 || headerCount > this.end - this.#at) throw this.#invalid(`claims ${headerCount} headers`);
    this.#entries += headerCount;
    this.#limitEntries();
    this.#headersStart = this.#at;
    for (let i = 0; i < headerCount; i++) {
      const length = this.#length();
      const start = this.#skip(length);
      let bits = 0;
      for (let at = start; at < start + length; at++) bits |= bytes[at]!;
      if (length < 0 || (bits >= 0x80 && exactText(view(bytes, start, length)) === undefined)) {
        throw this.#invalid('has a header whose name is not UTF-8 text');
      }
      this.#skip(this.#length());
    }
  }

  #limitEntries(): void {
    if (this.#entries <= batch.MAX_BATCH_ENTRIES) return;
    const limit = batch.MAX_BATCH_ENTRIES;
    const message = `A batch claims more than the limit of ${limit} records and headers. Send smaller batches.`;
    throw new LogtopicError('TOO_LARGE', message, { details: { limit } });
  }

  #field(): Uint8Array | null {
    const length = this.#length();
    return length < 0 ? null : view(this.bytes, this.#skip(length), length);
  }

  #length(): number {
    const length = this.#varint();
    if (length < -1 || length > this.end - this.#at) throw this.#invalid(`has a field that claims ${length} bytes`);
    return length;
  }

  /** Gives where the skipped bytes start. */
  #skip(length: number): number {
    const start = this.#at;
    if (length > 0) this.#at = start + length;
    return start;
  }

  // Past the end of the bytes these read zeros, which the check of the record's length then finds.
  #varint(): number {
    const bytes = this.bytes;
    let at = this.#at;
    let byte = bytes[at++] ?? 0;
    let zigzag = byte & 0x7f;
    for (let shift = 7; byte >= 0x80; shift += 7) {
      byte = bytes[at++] ?? 0;
      if (shift === 28 && byte > 0x0f) throw this.#invalid('has a number longer than 32 bits');
      zigzag |= (byte & 0x7f) << shift;
    }
    this.#at = at;
    return (zigzag >>> 1) ^ -(zigzag & 1);
  }

  #varlong(): number {
    const first = this.bytes[this.#at++] ?? 0;
    // The sign bit is kept apart, so that a magnitude of up to 53 bits stays exact.
    let magnitude = (first & 0x7f) >> 1;
    for (let byte = first, scale = 64; byte >= 0x80; scale *= 128) {
      byte = this.bytes[this.#at++] ?? 0;
      magnitude += (byte & 0x7f) * scale;
      if (scale > 2 ** 62 || magnitude > Number.MAX_SAFE_INTEGER) throw this.#invalid('has a timestamp beyond 2^53');
    }
    return first & 1 ? -magnitude - 1 : magnitude;
  }

  #invalid(reason: string): LogtopicError {
    return batch.invalidBatch(`record ${this.#index + 1} of ${this.#count} ${reason}`);
  }
}
