import { invalidTimestamp } from '../../../protocol/records/batch-check.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { MAX_BATCH_BYTES } from '../../../protocol/frame.ts';
import { scanWhole, valueOf } from '../scan/batch-scan.ts';
import type { Scanned } from '../scan/batch-scan.ts';
import type { CopySource, LogSettings } from '../log.ts';

/** Gives what to store of a producer's batch, or throws. `latestTime` is the latest timestamp allowed. */
export function checkProduced(
  sent: Uint8Array,
  scanned: Scanned<'produced'> | undefined,
  { topic, settings, latestTime }: { topic: string; settings: LogSettings; latestTime: number },
): Uint8Array {
  const bytes = scanned?.value?.bytes ?? sent;
  const limit = Math.min(settings.maxBatchBytes, MAX_BATCH_BYTES);
  if (bytes.length > limit) {
    throw new LogtopicError(
      'TOO_LARGE',
      `A batch of ${bytes.length} bytes is larger than the ${limit} that topic ${topic} takes. Send smaller batches ` +
        "or records, or raise the topic's maxBatchSize.",
      { details: { size: bytes.length, limit } },
    );
  }
  if (!scanned) return checkProduced(sent, scanWhole({ kind: 'produced', bytes }), { topic, settings, latestTime });
  const { hasNullKey, maxTimestamp, droppedTimestamp } = valueOf(scanned);
  if (droppedTimestamp !== undefined && settings.timestamps === 'create') throw invalidTimestamp(droppedTimestamp);
  if (hasNullKey && settings.cleanup !== 'delete') {
    throw new LogtopicError(
      'KEY_REQUIRED',
      `Topic ${topic} is compacted: it keeps the newest record of each key, so a record without a key has no place ` +
        'in it. Give every record a key.',
    );
  }
  if (maxTimestamp > latestTime && settings.timestamps === 'create') {
    throw new LogtopicError(
      'INVALID_TIMESTAMP',
      `A record's timestamp is ${maxTimestamp}, but topic ${topic} takes none later than ${latestTime}: it would ` +
        "hold up retention. Give milliseconds since 1970, and check the producer's clock.",
      { details: { timestamp: maxTimestamp, latest: latestTime } },
    );
  }
  return bytes;
}

/** Gives each of a leader's batches. Throws CORRUPT_BATCH unless they can all follow `endOffset`. */
export function checkCopied(bytes: Uint8Array, endOffset: number, source: CopySource): Uint8Array[] {
  const batches = [...batch.batchesIn(bytes)];
  let expected = endOffset;
  for (const each of batches) {
    const offset = batch.baseOffset(each);
    const epoch = batch.leaderEpoch(each);
    const refuse = (reason: string): LogtopicError =>
      new LogtopicError('CORRUPT_BATCH', `A copied batch ${reason}. Fetch it again.`, {
        details: { offset: expected },
      });
    if (offset < expected || (offset > expected && !source.sparse)) {
      throw refuse(`starts at offset ${offset}, where ${expected} was expected`);
    }
    if (epoch < 0 || epoch > source.epoch) throw refuse(`has epoch ${epoch}, but its leader's is ${source.epoch}`);
    if (each.length > MAX_BATCH_BYTES) throw refuse(`has ${each.length} bytes; the limit is ${MAX_BATCH_BYTES}`);
    expected = batch.endOffset(each);
  }
  return batches;
}
