import type { Request } from '../../../protocol/messages/operations.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { blank } from '../../../protocol/records/markers.ts';

export interface Filtered {
  readonly bytes: Uint8Array;
  /** How many records are left out. */
  readonly records: number;
}

/**
 * Empties, in place, the batches that cannot hold what a search looks for. Those that are compressed stay, and so does
 * all from a damaged one on, for the reader's checks to find.
 */
export function filterBatches(
  bytes: Uint8Array,
  from: number,
  { anyOf, below }: NonNullable<Request<'fetch'>['filter']>,
): Filtered {
  const all = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const needles = anyOf.map((text) => Buffer.from(text));
  let [at, size, records] = [0, 0, 0];
  while (at < all.length && batch.batchProblem(all, at) === undefined) {
    const whole = all.subarray(at, (at += batch.batchSize(all, at)));
    const inRange = batch.baseOffset(whole) >= from && batch.endOffset(whole) <= below;
    const readable = (batch.attributes(whole) & batch.Attribute.codec) === 0;
    const stays = !inRange || !readable || needles.some((needle) => whole.includes(needle));
    if (!stays) records += batch.recordCount(whole);
    const sent = stays ? whole : blank(whole);
    all.copyWithin(size, at - whole.length, at - whole.length + sent.length);
    size += sent.length;
  }
  all.copyWithin(size, at);
  return { bytes: bytes.subarray(0, size + all.length - at), records };
}
