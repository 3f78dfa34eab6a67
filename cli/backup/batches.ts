/** Comparing a backup's batches with a topic's, and bridging offsets that hold no record. */
import * as batch from '../../protocol/records/batch.ts';
import { RecordCursor } from '../../protocol/records/records.ts';

/** A batch that compaction emptied still has a timestamp. */
export function isFiller(bytes: Uint8Array): boolean {
  return batch.recordCount(bytes) === 0 && batch.maxTimestamp(bytes) < 0;
}

/** Whether `later` is `original`, perhaps less some records that compaction took. Epochs and producers may differ. */
export function descendsFrom(later: Uint8Array, original: Uint8Array): boolean {
  if (batch.baseOffset(later) !== batch.baseOffset(original)) return false;
  if (batch.endOffset(later) !== batch.endOffset(original)) return false;
  const theirs = new RecordCursor().open(original);
  for (const ours = new RecordCursor().open(later); ours.next();) {
    do if (!theirs.next()) return false;
    while (theirs.offset < ours.offset);
    const [a, b] = [ours, theirs].map(({ bytes, start, end }) => bytes.subarray(start, end));
    if (ours.timestamp !== theirs.timestamp || Buffer.compare(a!, b!) !== 0) return false;
  }
  return true;
}
