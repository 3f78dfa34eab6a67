import { baseOffset, batchesIn, batchProblem, endOffset } from '../../protocol/records/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Log } from '../log/log.ts';
import type { ScanAsker, ScanScheduler } from '../log/scan/scan-scheduler.ts';
import { readSlice } from '../system/slice.ts';

const READ_BYTES = 4096;

/** The first committed record at or after `from`, stepping over batches that compaction has emptied. */
export async function firstRecordFrom(
  log: Log,
  from: number,
  scans: ScanScheduler,
  asker?: ScanAsker,
): Promise<{ offset: number; timestamp: number } | undefined> {
  for (let offset = Math.max(from, log.startOffset); offset < log.highWatermark;) {
    const read = await log.read(offset, log.highWatermark, READ_BYTES);
    if (!read) return undefined;
    for (const batch of batchesIn(await readSlice(read.slice))) {
      const problem = batchProblem(batch);
      if (problem) throw new LogtopicError('CORRUPT_BATCH', `The batch at offset ${offset} is unreadable: ${problem}.`);
      const found = await scans.read({ kind: 'find', bytes: batch, offset }, asker);
      if (found) return found;
      offset = Math.max(offset + 1, endOffset(batch));
    }
  }
  return undefined;
}

/** The last offset up to this committed one that lies between batches. A follower could not start anywhere else. */
export async function boundaryBefore(log: Log, offset: number): Promise<number> {
  if (offset <= log.startOffset) return log.startOffset;
  const read = await log.read(offset, log.highWatermark, 1);
  return read ? Math.min(offset, baseOffset(await readSlice(read.slice))) : offset;
}
