import { batchesIn, batchProblem, endOffset } from '../../protocol/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { RecordCursor } from '../../protocol/records.ts';
import type { Log } from '../log/log.ts';
import { readSlice } from '../system/slice.ts';

const READ_BYTES = 4096;

/** The first committed record at or after `from`, stepping over batches that compaction has emptied. */
export async function firstRecordFrom(
  log: Log,
  from: number,
): Promise<{ offset: number; timestamp: number } | undefined> {
  for (let offset = Math.max(from, log.startOffset); offset < log.highWatermark;) {
    const read = await log.read(offset, log.highWatermark, READ_BYTES);
    if (!read) return undefined;
    for (const batch of batchesIn(await readSlice(read.slice))) {
      const problem = batchProblem(batch);
      if (problem) throw new LogtopicError('CORRUPT_BATCH', `The batch at offset ${offset} is unreadable: ${problem}.`);
      for (const cursor = new RecordCursor().open(batch, 0); cursor.next();) {
        if (cursor.offset >= offset) return { offset: cursor.offset, timestamp: cursor.timestamp };
      }
      offset = Math.max(offset + 1, endOffset(batch));
    }
  }
  return undefined;
}
