import { LogtopicError } from '../../protocol/errors.ts';
import { baseOffset, batchesIn, batchProblem, endOffset } from '../../protocol/records/batch.ts';
import type { Log, ReadableLog, StableRead, TimedOffset } from '../log/log.ts';
import type { ScanAsker, ScanScheduler } from '../log/scan/scan-scheduler.ts';
import { committedOnly } from '../log/transactions/committed.ts';
import { readSlice } from '../system/slice.ts';

const READ_BYTES = 4096;
/** Aborted transactions may be long. */
const MOST_READ_BYTES = 1024 * 1024;

/** Reads it into memory, as a reader that knows no transactions must get it, and releases it. */
export async function readCommitted({ slice, aborted }: StableRead, into?: Uint8Array): Promise<Uint8Array> {
  const bytes = await readSlice(slice, into);
  return aborted ? committedOnly(bytes, aborted) : bytes;
}

/** The first committed record at or after `from`, stepping over markers and batches that are aborted or empty. */
export async function firstRecordFrom(
  log: ReadableLog,
  from: number,
  scans: ScanScheduler,
  asker?: ScanAsker,
): Promise<TimedOffset | undefined> {
  for (let offset = Math.max(from, log.startOffset), most = READ_BYTES; offset < log.stableOffset;) {
    const read = await log.readStable(offset, most);
    if (!read) return undefined;
    for (const batch of batchesIn(await readCommitted(read))) {
      const problem = batchProblem(batch);
      if (problem) throw new LogtopicError('CORRUPT_BATCH', `The batch at offset ${offset} is unreadable: ${problem}.`);
      const found = await scans.read({ kind: 'find', bytes: batch, offset }, asker);
      if (found) return found;
      offset = Math.max(offset + 1, endOffset(batch));
    }
    most = Math.min(4 * most, MOST_READ_BYTES);
  }
  return undefined;
}

/** The first committed record from `first` on, and below `limit`, whose timestamp is at least `time`. */
export async function firstRecordAt(
  log: ReadableLog,
  { time, first, limit }: { time: number; first: number; limit: number },
  scans: ScanScheduler,
  asker?: ScanAsker,
): Promise<TimedOffset | undefined> {
  for (;;) {
    const found = await log.findTime(time, limit, asker, first);
    if (!found || log.format === 1) return found;
    const committed = await firstRecordFrom(log, found.offset, scans, asker);
    if (!committed || committed.offset === found.offset) return committed;
    first = committed.offset;
  }
}

/** The last offset up to this committed one that lies between batches. A follower could not start anywhere else. */
export async function boundaryBefore(log: Log, offset: number): Promise<number> {
  if (offset <= log.startOffset) return log.startOffset;
  const read = await log.read(offset, log.highWatermark, 1);
  return read ? Math.min(offset, baseOffset(await readSlice(read.slice))) : offset;
}
