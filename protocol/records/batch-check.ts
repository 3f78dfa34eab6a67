import * as batch from './batch.ts';
import { writeInt16, writeInt64 } from '../bytes.ts';
import { LogtopicError } from '../errors.ts';
import { inflateRecords, RecordCursor } from './record-cursor.ts';

export interface CheckedBatch {
  readonly recordCount: number;
  readonly hasNullKey: boolean;
  /** -1 if no record has a timestamp. */
  readonly maxTimestamp: number;
}

/** Gives a batch's records, decompressed. */
export type Inflate = (bytes: Uint8Array) => Uint8Array;

/**
 * The broker's check that `bytes` is exactly one batch from a producer, which no reader will choke on. Throws
 * CORRUPT_BATCH for a bad CRC; else INVALID_BATCH, INVALID_TIMESTAMP, TOO_LARGE or UNSUPPORTED_CODEC.
 * What Kafka corrects or ignores in a producer's header is corrected in place. A `stored` batch comes from a log, so it
 * is never changed; it may have an append time, and compaction may have thinned or emptied it.
 */
export function checkBatch(
  bytes: Uint8Array,
  origin: 'produced' | 'stored' = 'produced',
  inflate: Inflate = (whole) => inflateRecords(whole, 0, true),
): CheckedBatch {
  const stored = origin === 'stored';
  checkHeader(bytes, stored);
  const records = inflate(bytes);
  if (!stored) correctHeader(bytes);
  const cursor = new RecordCursor().openInflated(bytes, 0, records);
  let hasNullKey = false;
  let maxTimestamp = -1;
  // Offset deltas rise, and there are as many offsets as records, so the cursor lets no gap through.
  while (cursor.next()) {
    if (cursor.keyLength < 0) hasNullKey = true;
    if (cursor.timestamp > maxTimestamp) maxTimestamp = cursor.timestamp;
    else if (cursor.timestamp < Number.MIN_SAFE_INTEGER) throw invalidTimestamp(cursor.timestamp);
  }
  if (maxTimestamp > Number.MAX_SAFE_INTEGER) throw invalidTimestamp(maxTimestamp);
  const claimed = batch.maxTimestamp(bytes);
  if (batch.recordCount(bytes) > 0 && maxTimestamp !== claimed) {
    if (stored) throw batch.invalidBatch(`its largest timestamp is ${maxTimestamp}, but its header says ${claimed}`);
    writeInt64(bytes, batch.Field.maxTimestamp, maxTimestamp);
    batch.stampCrc(bytes);
  }
  return { recordCount: batch.recordCount(bytes), hasNullKey, maxTimestamp };
}

/** Only a broker may say that a batch has an append time or a delete horizon, and the other bits mean nothing. */
function correctHeader(bytes: Uint8Array): void {
  const lacksEpoch = batch.hasProducer(bytes) && batch.producerEpoch(bytes) === -1;
  const meant = batch.attributes(bytes) & (batch.Attribute.codec | batch.Attribute.transactional);
  if (!lacksEpoch && batch.attributes(bytes) === meant) return;
  if (lacksEpoch) writeInt16(bytes, batch.Field.producerEpoch, 0);
  writeInt16(bytes, batch.Field.attributes, meant);
  batch.stampCrc(bytes);
}

export function checkHeader(bytes: Uint8Array, stored: boolean): void {
  const problem = batch.headerProblem(bytes);
  if (problem !== undefined) throw batch.invalidBatch(problem);
  if (batch.batchSize(bytes) !== bytes.length) {
    throw batch.invalidBatch(`it claims ${batch.batchSize(bytes)} bytes, but ${bytes.length} were sent`);
  }
  if (!batch.hasValidCrc(bytes)) {
    throw new LogtopicError('CORRUPT_BATCH', "A batch's CRC does not match its bytes. Send it again.");
  }
  const flags = batch.attributes(bytes) & ~batch.Attribute.codec & ~batch.Attribute.appendTime;
  if (batch.isControl(bytes)) throw batch.invalidBatch('it is a control batch, which only brokers write');
  if (batch.isTransactional(bytes) && !batch.hasProducer(bytes))
    throw batch.invalidBatch('it is transactional, but has no producer id');
  if (stored && batch.isTransactional(bytes))
    throw batch.invalidBatch('it is transactional, so nothing says whether it was committed');
  if (stored && flags !== 0)
    throw batch.invalidBatch(`it has attributes 0x${(flags & 0xffff).toString(16)}, which no producer sets`);
  const span = batch.lastOffsetDelta(bytes) + 1;
  if (!stored && batch.recordCount(bytes) !== span) {
    throw batch.invalidBatch(`it claims ${batch.recordCount(bytes)} records in ${span} offsets`);
  }
  if (batch.hasProducer(bytes) && (batch.producerEpoch(bytes) < -1 || batch.baseSequence(bytes) < 0)) {
    throw batch.invalidBatch('it has a producer id, but no epoch or no sequence');
  }
}

export function invalidTimestamp(timestamp: unknown): LogtopicError {
  const message = `A record's timestamp is ${String(timestamp)}. Give whole milliseconds since 1970.`;
  return new LogtopicError('INVALID_TIMESTAMP', message);
}
