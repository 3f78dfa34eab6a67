import { checkBatch } from '../../protocol/batch-check.ts';
import * as batch from '../../protocol/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_BATCH_BYTES } from '../../protocol/frame.ts';
import type { LogSettings } from './log.ts';

/** Throws unless the topic takes this batch from a producer. `latestTime` is the latest timestamp allowed. */
export function checkProduced(bytes: Uint8Array, topic: string, settings: LogSettings, latestTime: number): void {
  const limit = Math.min(settings.maxBatchBytes, MAX_BATCH_BYTES);
  if (bytes.length > limit) {
    throw new LogtopicError(
      'TOO_LARGE',
      `A batch of ${bytes.length} bytes is larger than the ${limit} that topic ${topic} takes. Send smaller batches ` +
        "or records, or raise the topic's maxBatchSize.",
      { details: { size: bytes.length, limit } },
    );
  }
  const { hasNullKey, maxTimestamp } = checkBatch(bytes);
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
}

/** Gives each of a leader's batches. Throws CORRUPT_BATCH unless they can all follow `endOffset`. */
export function checkCopied(
  bytes: Uint8Array,
  endOffset: number,
  source: { epoch: number; sparse: boolean },
): Uint8Array[] {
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
