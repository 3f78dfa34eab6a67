import * as batch from '../../protocol/records/batch.ts';
import { view } from '../../protocol/bytes.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { NO_HEADERS, RecordCursor } from '../../protocol/records/records.ts';
import type { RecordHeader } from '../../protocol/records/records.ts';
import type { ProducerRecord } from '../producer/record.ts';

const decoder = new TextDecoder('utf-8', { ignoreBOM: true });

type RecordSource = Pick<RecordCursor, 'offset' | 'timestamp' | 'headerCount' | 'key' | 'value' | 'headers'>;

/** Its bytes are views of what was fetched. Copy those that you keep for long, or all of it stays in memory. */
export class ConsumedRecord<Json = unknown> {
  // Without `declare`, each field is first set to undefined, in a call of its own.
  declare readonly topic: string;
  declare readonly partition: number;
  declare readonly offset: number;
  /** Milliseconds since 1970. */
  declare readonly timestamp: number;
  declare readonly key: Uint8Array | null;
  declare readonly value: Uint8Array | null;
  declare readonly headers: readonly RecordHeader[];

  constructor(topic: string, partition: number, cursor: RecordSource) {
    this.topic = topic;
    this.partition = partition;
    this.offset = cursor.offset;
    this.timestamp = cursor.timestamp;
    this.key = cursor.key();
    this.value = cursor.value();
    this.headers = cursor.headerCount === 0 ? NO_HEADERS : cursor.headers();
  }

  /** The value as UTF-8 text. */
  text(): string | null {
    return this.value && decoder.decode(this.value);
  }

  keyText(): string | null {
    return this.key && decoder.decode(this.key);
  }

  /** The value, parsed anew. A null value gives null, and one that is not JSON throws INVALID_RECORD. */
  json(): Json {
    const { topic, partition, offset } = this;
    try {
      return JSON.parse(this.text() ?? 'null') as Json;
    } catch (cause) {
      const message = `The value at offset ${offset} of ${topic}-${partition} is not JSON: ${messageOf(cause)}`;
      throw new LogtopicError('INVALID_RECORD', message, { cause, details: { topic, partition, offset } });
    }
  }

  /** The last header of that name as text: undefined if there is none, and null if it has no value. */
  header(name: string): string | null | undefined {
    const value = this.headers.findLast(({ key }) => key === name)?.value;
    return value && decoder.decode(value);
  }

  /** The same key, value, headers and timestamp, to be sent to whichever partition the key picks. */
  forward(): ProducerRecord {
    const { key, value, headers, timestamp } = this;
    return { key, value, headers, timestamp };
  }
}

/** A record with bytes of its own, which keeps no fetch in memory. */
export function detach({ topic, partition, offset, timestamp, key, value, headers }: ConsumedRecord): ConsumedRecord {
  // A Buffer's own `slice` makes a view.
  const copy = (bytes: Uint8Array | null): Uint8Array | null => bytes && new Uint8Array(bytes);
  return new ConsumedRecord(topic, partition, {
    offset,
    timestamp,
    headerCount: headers.length,
    key: () => copy(key),
    value: () => copy(value),
    headers: () => headers.map((header) => ({ key: header.key, value: copy(header.value) })),
  });
}

/** Stored batches that are handed over together, and the offsets in them that count. */
export interface Span {
  readonly bytes: Uint8Array;
  readonly firstOffset: number;
  readonly nextOffset: number;
}

/**
 * Drops a batch's own hold on its decoded records, which are decoded again if need be. A batch that waited in the
 * queue is old to the collector, and would keep them alive until a full collection; that more than halves the rate.
 */
export let forgetRecords: (batch: ConsumedBatch) => void;

/** At most `count` of a batch's records from its `index`th on, as a batch that shares their one decoding. */
export let partOf: (batch: ConsumedBatch, index: number, count: number) => ConsumedBatch;

/** Consecutive records of one partition. */
export class ConsumedBatch {
  readonly topic: string;
  readonly topicId: string;
  readonly partition: number;
  /** No record here is before it. In a compacted topic, the first may be after it. */
  readonly firstOffset: number;
  /** Where to resume after this batch. */
  readonly nextOffset: number;
  /** Where the partition ended when this was fetched. */
  readonly endOffset: number;
  /** Whole record batches as stored, with their CRCs checked. They may reach beyond the offsets above. */
  readonly bytes: Uint8Array;
  #records: ConsumedRecord[] | undefined;

  static {
    forgetRecords = (batch) => (batch.#records = undefined);
    partOf = (batch, index, count) => {
      const { records, bytes } = batch;
      const after = (end: number): number => (end < records.length ? records[end - 1]!.offset + 1 : batch.nextOffset);
      const span = {
        bytes,
        firstOffset: index === 0 ? batch.firstOffset : after(index),
        nextOffset: after(index + count),
      };
      const part = new ConsumedBatch(batch, batch.partition, span, batch.endOffset);
      part.#records = records.slice(index, index + count);
      return part;
    };
  }

  constructor(topic: { topic: string; topicId: string }, partition: number, span: Span, endOffset: number) {
    this.topic = topic.topic;
    this.topicId = topic.topicId;
    this.partition = partition;
    this.firstOffset = span.firstOffset;
    this.nextOffset = span.nextOffset;
    this.endOffset = endOffset;
    this.bytes = span.bytes;
  }

  /** Decompressed and decoded on first use. */
  get records(): readonly ConsumedRecord[] {
    return (this.#records ??= decode(this));
  }
}

const MOST_RECORDS_FORESEEN = 16_384;

function decode(span: ConsumedBatch): ConsumedRecord[] {
  const { topic, partition, firstOffset, nextOffset } = span;
  // Sized beforehand, since growing the list would copy it.
  const records = new Array<ConsumedRecord>(Math.max(0, Math.min(nextOffset - firstOffset, MOST_RECORDS_FORESEEN)));
  let count = 0;
  scanRecords(span, (cursor) => void (records[count++] = new ConsumedRecord(topic, partition, cursor)));
  records.length = count;
  return records;
}

/** Visits each record without making an object for it. */
export function scanRecords({ bytes, firstOffset, nextOffset }: Span, visit: (cursor: RecordCursor) => void): void {
  const cursor = new RecordCursor();
  for (let at = 0; at < bytes.length; at += batch.batchSize(bytes, at)) {
    cursor.open(bytes, at);
    while (cursor.next() && cursor.offset < nextOffset) if (cursor.offset >= firstOffset) visit(cursor);
  }
}

/** Decodes a batch one record at a time, so that the collector never has all of them to move. */
export class RecordReader {
  readonly #batch: ConsumedBatch;
  readonly #cursor = new RecordCursor();
  #at = 0;

  constructor(consumed: ConsumedBatch) {
    this.#batch = consumed;
  }

  /** Not to be called again once it has given nothing, or has thrown. */
  next(): ConsumedRecord | undefined {
    const cursor = this.#cursor;
    const { topic, partition, bytes, firstOffset, nextOffset } = this.#batch;
    for (; ; this.#at += batch.batchSize(bytes, this.#at)) {
      while (cursor.next()) {
        if (cursor.offset >= nextOffset) return undefined;
        if (cursor.offset >= firstOffset) return new ConsumedRecord(topic, partition, cursor);
      }
      if (this.#at >= bytes.length) return undefined;
      cursor.open(bytes, this.#at);
    }
  }
}

export interface Expected {
  readonly offset: number;
  /** Whether `offset` is known to be where a batch starts. */
  readonly aligned: boolean;
  readonly sparse: boolean;
  readonly highWatermark: number;
}

/** Why a fetch's payload cannot be trusted, if it cannot. The CRC does not cover offsets, so they are checked too. */
export function payloadProblem(payload: Uint8Array, expected: Expected): string | undefined {
  let next = expected.offset;
  for (let at = 0; at < payload.length; at += batch.batchSize(payload, at)) {
    const problem = batch.batchProblem(payload, at);
    if (problem !== undefined) return `the batch at offset ${next} is damaged: ${problem}`;
    const base = batch.baseOffset(payload, at);
    const end = batch.endOffset(payload, at);
    const early = at === 0 && (expected.sparse || !expected.aligned) ? end <= next : base < next;
    if (early || (base > next && !expected.sparse) || end > expected.highWatermark) {
      return `a batch holds offsets ${base} to ${end - 1} where offset ${next} was due`;
    }
    next = end;
  }
  return undefined;
}

/** Small batches are handed over together, up to this size, since each hand-over costs a promise. */
const MERGE_BYTES = 64 * 1024;

/**
 * Cuts a checked payload into spans within the offsets `from` and `to`, leaving out empty batches. A compressed
 * batch is always alone, so that the limit on what one batch inflates to also holds for a span.
 */
export function splitPayload(payload: Uint8Array, from: number, to: number): { spans: Span[]; nextOffset: number } {
  const spans: Span[] = [];
  let run: { start: number; firstOffset: number; closed: boolean } | undefined;
  let nextOffset = from;
  let at = 0;
  const endRun = (): void => {
    if (run) spans.push({ bytes: view(payload, run.start, at - run.start), firstOffset: run.firstOffset, nextOffset });
    run = undefined;
  };
  while (at < payload.length && batch.baseOffset(payload, at) < to) {
    const size = batch.batchSize(payload, at);
    const compressed = (batch.attributes(payload, at) & batch.Attribute.codec) !== 0;
    if (run && (run.closed || compressed || at + size - run.start > MERGE_BYTES)) endRun();
    if (!run && batch.recordCount(payload, at) > 0) {
      run = { start: at, firstOffset: Math.max(from, batch.baseOffset(payload, at)), closed: compressed };
    }
    nextOffset = Math.min(to, batch.endOffset(payload, at));
    at += size;
  }
  endRun();
  return { spans, nextOffset: at < payload.length ? to : nextOffset };
}
