/** Taking batches from a backup at the offsets that they already have. */
import * as batch from '../../protocol/records/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_RESTORE_GAP } from '../../protocol/messages/client.ts';
import { valueOf } from '../log/scan/batch-scan.ts';
import type { Scanned } from '../log/scan/batch-scan.ts';
import type { Log, LogSettings } from '../log/log.ts';
import type { ScanAsker, ScanScheduler } from '../log/scan/scan-scheduler.ts';
import { DEFAULT_TUNABLES } from '../log/tunables.ts';
import { boundaryBefore, firstRecordFrom } from './first-record.ts';

/** The original producers may still be writing, and their sequences must not be judged by these old batches. */
const NO_PRODUCER = { idHigh: -1, idLow: -1, epoch: -1, sequence: -1 };

interface Restoring {
  readonly name: string;
  /** Where the caller takes the log to end. */
  readonly offset: number;
  readonly epoch: number;
  readonly settings: LogSettings;
  readonly now: number;
  /** From `scanRestored`. */
  readonly scanned: readonly Scanned<'stored'>[];
}

/** Scans the batches one after another, up to the first that fails. */
export async function scanRestored(
  batches: Uint8Array,
  scans: ScanScheduler,
  asker: ScanAsker,
): Promise<Scanned<'stored'>[]> {
  const scanned: Scanned<'stored'>[] = [];
  for (const bytes of batch.batchesIn(batches)) {
    scanned.push(await scans.run({ kind: 'stored', bytes }, asker));
    if (scanned.at(-1)!.error) break;
  }
  return scanned;
}

/** Checks and stamps the batches, and queues their write. Throws, with the log unchanged, unless all are taken. */
export function appendRestored(log: Log, batches: Uint8Array, restoring: Restoring): void {
  const { name, offset, epoch } = restoring;
  if (offset !== log.endOffset) {
    const message = `${name} ends at offset ${log.endOffset}, not ${offset}. Read what it holds before sending more.`;
    throw new LogtopicError('OUT_OF_SEQUENCE', message, { details: { offset, endOffset: log.endOffset } });
  }
  let end = offset;
  let index = 0;
  for (const bytes of batch.batchesIn(batches)) {
    const gap = batch.baseOffset(bytes) - end;
    if (gap < 0 || gap > MAX_RESTORE_GAP || batch.lastOffsetDelta(bytes) > MAX_RESTORE_GAP) {
      throw batch.invalidBatch(
        `it has offsets ${batch.baseOffset(bytes)} to ${batch.endOffset(bytes) - 1}, which cannot follow on at ${end}`,
      );
    }
    checkForTopic(bytes, restoring.scanned[index++]!, restoring);
    stampRestored(bytes, epoch);
    end = batch.endOffset(bytes);
  }
  log.appendCopied(batches, { epoch, sparse: true });
}

export function stampRestored(bytes: Uint8Array, epoch: number): void {
  batch.stampLeaderEpoch(bytes, 0, epoch);
  if (batch.hasProducer(bytes)) batch.stampProducer(bytes, 0, NO_PRODUCER);
}

function checkForTopic(bytes: Uint8Array, scanned: Scanned<'stored'>, { name, settings, now }: Restoring): void {
  const which = `The batch at offset ${batch.baseOffset(bytes)}`;
  const limit = settings.maxBatchBytes;
  if (bytes.length > limit) {
    const message = `${which} has ${bytes.length} bytes, and ${name} takes ${limit}. Raise the topic's maxBatchSize.`;
    throw new LogtopicError('TOO_LARGE', message, { details: { size: bytes.length, limit } });
  }
  const { hasNullKey, maxTimestamp } = valueOf(scanned);
  if (hasNullKey && settings.cleanup !== 'delete') {
    const message = `${which} has a record without a key, and ${name} is compacted. Restore with cleanup: delete.`;
    throw new LogtopicError('KEY_REQUIRED', message);
  }
  const latest = now + DEFAULT_TUNABLES.maxFutureMs;
  if (maxTimestamp > latest) {
    const message = `${which} has the timestamp ${maxTimestamp}, and ${name} takes none later than ${latest}. Check the broker's clock.`;
    throw new LogtopicError('INVALID_TIMESTAMP', message, { details: { timestamp: maxTimestamp, latest } });
  }
}

/** Makes the log start at `offset`, if that is committed, between two batches, and deletes no record. */
export async function startAt(log: Log, offset: number, scans: ScanScheduler, ended: AbortSignal): Promise<void> {
  if (offset <= log.startOffset || offset > log.highWatermark) return;
  if (((await firstRecordFrom(log, log.startOffset, scans))?.offset ?? offset) < offset) return;
  if ((await boundaryBefore(log, offset)) < offset) return;
  ended.throwIfAborted();
  log.advanceStart(offset);
}
