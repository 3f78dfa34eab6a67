import { native } from '#native';
import { invalidTimestamp } from './batch-check.ts';
import { BATCH_HEADER_BYTES, Field, MAGIC, MAX_BATCH_ENTRIES, stampCrc, stampProducer } from './batch.ts';
import type { ProducerStamp } from './batch.ts';
import { giveBack, isLent, takeBuffer } from '../../util/buffer-pool.ts';
import { writeInt16, writeInt32, writeInt64 } from '../bytes.ts';
import { CODECS, MAX_INFLATED_BYTES, requireCodec } from '../codecs/codecs.ts';
import type { Codec } from '../codecs/codecs.ts';
import { LogtopicError } from '../errors.ts';
import { packBatch } from './records.ts';

/** Text is stored as UTF-8. */
export type RecordData = Uint8Array | string | null;

export interface HeaderInput {
  readonly key: string;
  readonly value: RecordData;
}

export interface RecordInput {
  readonly key?: RecordData | undefined;
  readonly value?: RecordData | undefined;
  readonly headers?: readonly HeaderInput[] | undefined;
  readonly timestamp?: number | undefined;
}

export interface BuilderOptions {
  /** The size, before compression, that only a batch of one record may pass. */
  readonly maxBytes?: number;
  /** How much room to start with; the size of the last batch is a good guess. */
  readonly initialBytes?: number;
}

export interface FinishOptions {
  readonly codec?: Codec | undefined;
  readonly producer?: ProducerStamp | undefined;
}

const MOST_BYTES = BATCH_HEADER_BYTES + MAX_INFLATED_BYTES;
/** Up to this length, a loop here is quicker than a call into native code. */
const SHORT = 24;

/** Encodes records straight into one batch. */
export class BatchBuilder {
  readonly #maxBytes: number;
  #bytes: Uint8Array;
  #writeText: ((text: string, position: number) => void) | undefined;
  #size = BATCH_HEADER_BYTES;
  #count = 0;
  #entries = 0;
  #baseTimestamp = 0;
  #maxTimestamp = -1;

  constructor({ maxBytes = MOST_BYTES, initialBytes = 512 }: BuilderOptions = {}) {
    this.#maxBytes = Math.min(maxBytes, MOST_BYTES);
    this.#bytes = roomFor(Math.max(BATCH_HEADER_BYTES, Math.min(initialBytes, this.#maxBytes)));
  }

  get count(): number {
    return this.#count;
  }

  /** With the header, before compression. */
  get sizeBytes(): number {
    return this.#size;
  }

  /**
   * Copies the record in, or gives false if it does not fit; the first always fits. Throws INVALID_RECORD,
   * INVALID_TIMESTAMP or TOO_LARGE, having changed nothing, for a record that no batch can hold.
   */
  append(key: RecordData, value: RecordData, headers: readonly HeaderInput[] | undefined, timestamp: number): boolean {
    if (!Number.isSafeInteger(timestamp) || timestamp < -1) throw invalidTimestamp(timestamp);
    const count = this.#count;
    const timestampDelta = count === 0 ? 0 : timestamp - this.#baseTimestamp;
    const keyLength = lengthOf(key, 'key');
    const valueLength = lengthOf(value, 'value');
    const headerCount = headers === undefined ? 0 : headers.length;
    let length = 1 + varintSize(timestampDelta) + varintSize(count) + fieldSize(keyLength) + fieldSize(valueLength);
    length += headerCount === 0 ? 1 : headersSize(headers!);
    const size = this.#size + varintSize(length) + length;
    const entries = this.#entries + 1 + headerCount;
    if (size > this.#maxBytes || entries > MAX_BATCH_ENTRIES) {
      if (count > 0) return false;
      if (size > MOST_BYTES || entries > MAX_BATCH_ENTRIES) throw tooLarge(length, headerCount);
    }
    if (size > this.#bytes.length) this.#grow(size);

    const bytes = this.#bytes;
    let at = writeVarint(bytes, this.#size, length);
    bytes[at++] = 0;
    at = writeVarint(bytes, writeVarint(bytes, at, timestampDelta), count);
    at = this.#writeField(this.#writeField(at, key, keyLength), value, valueLength);
    at = writeVarint(bytes, at, headerCount);
    for (let i = 0; i < headerCount; i++) {
      const header = headers![i]!;
      at = this.#writeField(at, header.key, lengthOf(header.key, 'header name'));
      at = this.#writeField(at, header.value, lengthOf(header.value, 'header value'));
    }
    if (count === 0) this.#baseTimestamp = timestamp;
    if (timestamp > this.#maxTimestamp) this.#maxTimestamp = timestamp;
    this.#size = size;
    this.#entries = entries;
    this.#count = count + 1;
    return true;
  }

  /** The batch, at offset 0. It takes the builder's memory, so do not use the builder again. */
  finish({ codec = 'none', producer }: FinishOptions = {}): Uint8Array {
    if (this.#count === 0) throw new LogtopicError('INVALID_ARGUMENT', 'A batch needs at least one record.');
    requireCodec(codec);
    const plain = this.#bytes.subarray(0, this.#size);
    plain.fill(0, 0, BATCH_HEADER_BYTES);
    writeInt32(plain, Field.leaderEpoch, -1);
    plain[Field.magic] = MAGIC;
    writeInt16(plain, Field.attributes, CODECS.indexOf(codec));
    writeInt32(plain, Field.lastOffsetDelta, this.#count - 1);
    writeInt64(plain, Field.baseTimestamp, this.#baseTimestamp);
    writeInt64(plain, Field.maxTimestamp, this.#maxTimestamp);
    plain.fill(0xff, Field.producerId, Field.recordCount);
    writeInt32(plain, Field.recordCount, this.#count);
    const batch = packBatch(plain);
    if (batch !== plain) giveBack(plain);
    if (producer) stampProducer(batch, 0, producer);
    else stampCrc(batch);
    return batch;
  }

  #grow(needed: number): void {
    const larger = roomFor(Math.max(needed, Math.min(2 * this.#bytes.length, this.#maxBytes)));
    larger.set(this.#bytes.subarray(0, this.#size));
    giveBack(this.#bytes);
    this.#bytes = larger;
    this.#writeText = undefined;
  }

  #writeField(position: number, data: RecordData, length: number): number {
    const bytes = this.#bytes;
    const at = writeVarint(bytes, position, length);
    if (data === null) return at;
    if (typeof data !== 'string') bytes.set(data, at);
    else if (length > SHORT || length !== data.length) (this.#writeText ??= native.utf8Writer(bytes))(data, at);
    else for (let i = 0; i < length; i++) bytes[at + i] = data.charCodeAt(i);
    return at + length;
  }
}

/** One batch of all these records. A record with no timestamp gets `options.timestamp`, or else 0. */
export function buildBatch(
  records: Iterable<RecordInput>,
  options: FinishOptions & { readonly timestamp?: number } = {},
): Uint8Array {
  const builder = new BatchBuilder();
  for (const { key = null, value = null, headers, timestamp = options.timestamp ?? 0 } of records) {
    if (builder.append(key, value, headers, timestamp)) continue;
    throw new LogtopicError('TOO_LARGE', `Only ${builder.count} of these records fit in one batch. Split them.`);
  }
  return builder.finish(options);
}

/** All of a spare that is large enough. Batches for many partitions vary too much in size to find an exact one. */
function roomFor(length: number): Uint8Array {
  const bytes = takeBuffer(length, 1.5 * length);
  return isLent(bytes) ? new Uint8Array(bytes.buffer) : bytes;
}

/** -1 for null. */
function lengthOf(data: RecordData, field: string): number {
  if (typeof data === 'string') {
    if (data.length > SHORT) return native.utf8Length(data);
    let bits = 0;
    for (let i = 0; i < data.length; i++) bits |= data.charCodeAt(i);
    return bits < 0x80 ? data.length : native.utf8Length(data);
  }
  if (data === null) return -1;
  // `instanceof` is false for bytes from another realm, such as a test runner's sandbox.
  if (data instanceof Uint8Array || Object.prototype.toString.call(data) === '[object Uint8Array]') return data.length;
  throw new LogtopicError(
    'INVALID_RECORD',
    `A record's ${field} is of type ${typeof data}. Give a string, a Uint8Array or null; for JSON, use JSON.stringify.`,
  );
}

function headersSize(headers: readonly HeaderInput[]): number {
  let size = varintSize(headers.length);
  for (const { key, value } of headers) {
    if (typeof key !== 'string')
      throw new LogtopicError('INVALID_RECORD', "A record's header needs a string as its key.");
    size += fieldSize(lengthOf(key, 'header name')) + fieldSize(lengthOf(value, 'header value'));
  }
  return size;
}

function fieldSize(length: number): number {
  return length < 0 ? 1 : varintSize(length) + length;
}

function varintSize(value: number): number {
  const magnitude = value < 0 ? -value - 1 : value;
  if (magnitude < 64) return 1;
  let size = 2;
  for (let limit = 64 * 128; magnitude >= limit; limit *= 128) size++;
  return size;
}

/** Zigzag, for any safe integer. Gives the position after it. */
export function writeVarint(bytes: Uint8Array, position: number, value: number): number {
  let at = position;
  if (value >= -0x20000000 && value < 0x20000000) {
    let rest = (value << 1) ^ (value >> 31);
    for (; rest >= 0x80; rest >>= 7) bytes[at++] = rest | 0x80;
    bytes[at] = rest;
    return at + 1;
  }
  const magnitude = value < 0 ? -value - 1 : value;
  bytes[at++] = ((magnitude % 64) << 1) | (value < 0 ? 0x81 : 0x80);
  let rest = Math.floor(magnitude / 64);
  for (; rest >= 0x80; rest = Math.floor(rest / 128)) bytes[at++] = (rest % 128) | 0x80;
  bytes[at] = rest;
  return at + 1;
}

function tooLarge(bytes: number, headers: number): LogtopicError {
  return new LogtopicError(
    'TOO_LARGE',
    `A record of ${bytes} bytes with ${headers} headers is too large: a batch holds at most ${MAX_INFLATED_BYTES} ` +
      `bytes, and ${MAX_BATCH_ENTRIES} records and headers. Split it, or store it elsewhere and send a reference.`,
  );
}
