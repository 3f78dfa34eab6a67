import * as batch from './batch.ts';
import { LogtopicError } from './errors.ts';
import { RecordCursor } from './record-cursor.ts';

export interface CheckedBatch {
  readonly recordCount: number;
  readonly hasNullKey: boolean;
  /** -1 if no record has a timestamp. */
  readonly maxTimestamp: number;
}

/**
 * The broker's check that `bytes` is exactly one batch from a producer, which no reader will choke on. Throws
 * CORRUPT_BATCH for a bad CRC; else INVALID_BATCH, INVALID_TIMESTAMP, TOO_LARGE, UNSUPPORTED or UNSUPPORTED_CODEC.
 * A `stored` batch comes from a log, so it may have an append time, and compaction may have thinned or emptied it.
 */
export function checkBatch(bytes: Uint8Array, origin: 'produced' | 'stored' = 'produced'): CheckedBatch {
  const stored = origin === 'stored';
  checkHeader(bytes, stored);
  const cursor = new RecordCursor().open(bytes, 0, true);
  let hasNullKey = false;
  let maxTimestamp = -1;
  // Offset deltas rise, and there are as many offsets as records, so the cursor lets no gap through.
  while (cursor.next()) {
    if (cursor.keyLength < 0) hasNullKey = true;
    if (cursor.timestamp > maxTimestamp) maxTimestamp = cursor.timestamp;
    else if (cursor.timestamp < -1) throw invalidTimestamp(cursor.timestamp);
  }
  if (maxTimestamp > Number.MAX_SAFE_INTEGER) throw invalidTimestamp(maxTimestamp);
  if (batch.recordCount(bytes) > 0 && maxTimestamp !== batch.maxTimestamp(bytes)) {
    throw batch.invalidBatch(
      `its largest timestamp is ${maxTimestamp}, but its header says ${batch.maxTimestamp(bytes)}`,
    );
  }
  return { recordCount: batch.recordCount(bytes), hasNullKey, maxTimestamp };
}

function checkHeader(bytes: Uint8Array, stored: boolean): void {
  const problem = batch.headerProblem(bytes);
  if (problem !== undefined) throw batch.invalidBatch(problem);
  if (batch.batchSize(bytes) !== bytes.length) {
    throw batch.invalidBatch(`it claims ${batch.batchSize(bytes)} bytes, but ${bytes.length} were sent`);
  }
  if (!batch.hasValidCrc(bytes)) {
    throw new LogtopicError('CORRUPT_BATCH', "A batch's CRC does not match its bytes. Send it again.");
  }
  const flags = batch.attributes(bytes) & ~batch.Attribute.codec & ~(stored ? batch.Attribute.appendTime : 0);
  if (flags & (batch.Attribute.transactional | batch.Attribute.control)) {
    throw new LogtopicError('UNSUPPORTED', 'Transactions are not supported. Produce without a transactional id.');
  }
  if (flags !== 0)
    throw batch.invalidBatch(`it has attributes 0x${(flags & 0xffff).toString(16)}, which no producer sets`);
  const span = batch.lastOffsetDelta(bytes) + 1;
  if (!stored && batch.recordCount(bytes) !== span) {
    throw batch.invalidBatch(`it claims ${batch.recordCount(bytes)} records in ${span} offsets`);
  }
  if (batch.hasProducer(bytes) && (batch.producerEpoch(bytes) < 0 || batch.baseSequence(bytes) < 0)) {
    throw batch.invalidBatch('it has a producer id, but no epoch or no sequence');
  }
}

export function invalidTimestamp(timestamp: unknown): LogtopicError {
  const message = `A record's timestamp is ${String(timestamp)}. Give whole milliseconds since 1970.`;
  return new LogtopicError('INVALID_TIMESTAMP', message);
}
