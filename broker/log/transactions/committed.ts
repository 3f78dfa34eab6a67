import * as batch from '../../../protocol/records/batch.ts';
import { blank, makePlain } from '../../../protocol/records/markers.ts';
import type { AbortedTransaction } from '../log.ts';
import { abortedAmong } from './aborted-index.ts';

/**
 * Rewrites stable batches, in place, for a reader that knows no transactions: markers and aborted ones become empty,
 * and committed ones plain. It ends with the first that is damaged, which is left for the reader's checks to find.
 */
export function committedOnly(bytes: Uint8Array, aborted: readonly AbortedTransaction[]): Uint8Array {
  const isAborted = abortedAmong(aborted);
  let size = 0;
  for (let at = 0; at < bytes.length;) {
    const damaged = batch.batchProblem(bytes, at) !== undefined;
    let each = bytes.subarray(at, damaged ? bytes.length : at + batch.batchSize(bytes, at));
    const from = at;
    at += each.length;
    if (!damaged && batch.isTransactional(each)) {
      if (batch.isControl(each) || isAborted(each)) each = blank(each);
      else makePlain(each);
    }
    if (size < from) bytes.copyWithin(size, from, from + each.length);
    size += each.length;
  }
  return bytes.subarray(0, size);
}
