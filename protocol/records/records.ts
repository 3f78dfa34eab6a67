import * as batch from './batch.ts';
import { concat, view, writeInt16, writeInt32, writeInt64 } from '../bytes.ts';
import { CODECS, compress } from '../codecs/codecs.ts';
import { LogtopicError } from '../errors.ts';
import { MAX_BATCH_BYTES } from '../frame.ts';
import { RecordCursor } from './record-cursor.ts';

export { RecordCursor };

export interface RecordHeader {
  readonly key: string;
  readonly value: Uint8Array | null;
}

/** Its bytes are views of the batch (or of its decompressed records), not copies. */
export interface StoredRecord {
  readonly offset: number;
  readonly timestamp: number;
  readonly key: Uint8Array | null;
  readonly value: Uint8Array | null;
  readonly headers: readonly RecordHeader[];
}

export const NO_HEADERS: readonly RecordHeader[] = Object.freeze([]);

/** The records of the batch at `at`, whose CRC is the caller's to check. After compaction there may be gaps, or none. */
export function decodeRecords(bytes: Uint8Array, at = 0): StoredRecord[] {
  const cursor = new RecordCursor().open(bytes, at);
  const records: StoredRecord[] = [];
  while (cursor.next()) {
    records.push({
      offset: cursor.offset,
      timestamp: cursor.timestamp,
      key: cursor.key(),
      value: cursor.value(),
      headers: cursor.headerCount === 0 ? NO_HEADERS : cursor.headers(),
    });
  }
  return records;
}

/**
 * The batch at `at` with only the records that `keep` accepts; if that is all of them, a view of the original. It spans
 * the same offsets and sequences. The caller must have checked the CRC, since the result gets a new one.
 * `keep` must not use a codec. Throws TOO_LARGE if what is left cannot be compressed to the size of a batch.
 */
export function filterBatch(bytes: Uint8Array, at: number, keep: (record: RecordCursor) => boolean): Uint8Array {
  const cursor = new RecordCursor().open(bytes, at, true);
  // Records are copied as they are: their deltas hold as long as the base offset and base timestamp stay.
  const kept = new Uint8Array(batch.BATCH_HEADER_BYTES + cursor.bytes.length);
  let size = batch.BATCH_HEADER_BYTES;
  let runStart = 0;
  const endRun = (end: number): void => {
    if (end > runStart) kept.set(cursor.bytes.subarray(runStart, end), size);
    size += end - runStart;
  };
  let count = 0;
  let maxTimestamp = -1;
  while (cursor.next()) {
    if (keep(cursor)) {
      count++;
      maxTimestamp = Math.max(maxTimestamp, cursor.timestamp);
    } else {
      endRun(cursor.start);
      runStart = cursor.end;
    }
  }
  if (count === batch.recordCount(bytes, at)) return view(bytes, at, batch.batchSize(bytes, at));
  endRun(cursor.end);

  kept.set(view(bytes, at, batch.BATCH_HEADER_BYTES));
  writeInt32(kept, batch.Field.recordCount, count);
  if (count > 0) {
    writeInt64(kept, batch.Field.maxTimestamp, maxTimestamp);
  } else {
    // As Kafka leaves an empty batch: no codec and no base timestamp, but its old largest one.
    writeInt16(kept, batch.Field.attributes, batch.attributes(kept) & ~batch.Attribute.codec);
    writeInt64(kept, batch.Field.baseTimestamp, -1);
  }
  let rebuilt = packBatch(kept.subarray(0, size));
  if (rebuilt.length > MAX_BATCH_BYTES) {
    // Its producer worked harder on it. Snappy and LZ4 have no more to give here, and every client reads gzip.
    const codec = batch.codecOf(kept) === 'zstd' ? 'zstd' : 'gzip';
    writeInt16(kept, batch.Field.attributes, (batch.attributes(kept) & ~batch.Attribute.codec) | CODECS.indexOf(codec));
    rebuilt = packBatch(kept.subarray(0, size), true);
  }
  if (rebuilt.length > MAX_BATCH_BYTES) {
    const where = `The batch at offset ${batch.baseOffset(rebuilt)}`;
    const message = `${where} would take ${rebuilt.length} bytes if compressed again; the limit is ${MAX_BATCH_BYTES}.`;
    throw new LogtopicError('TOO_LARGE', message);
  }
  batch.stampCrc(rebuilt);
  return rebuilt;
}

/** Takes a header and plain records, compresses those as the header says, and sets the length but not the CRC. */
export function packBatch(plain: Uint8Array, tightly = false): Uint8Array {
  const codec = batch.codecOf(plain);
  const header = plain.subarray(0, batch.BATCH_HEADER_BYTES);
  const packed = codec === 'none' ? plain : concat([header, compress(codec, plain.subarray(header.length), tightly)]);
  writeInt32(packed, batch.Field.length, packed.length - batch.BATCH_PREFIX_BYTES);
  return packed;
}
