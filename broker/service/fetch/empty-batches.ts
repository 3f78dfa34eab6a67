import * as batch from '../../../protocol/records/batch.ts';
import { giveBack, takeBuffer } from '../../../util/buffer-pool.ts';
import type { FileSlice } from '../../system/disk.ts';

const WINDOW_BYTES = 64 * 1024;

/**
 * Compaction leaves batches with no records, which Kafka's clients seldom meet. On a reply that has only those, kafkajs
 * asks for the same offset for ever, and kafka-go starts again from the beginning; before another batch, one makes
 * kafka-go misread what follows. So this takes over a slice, and gives its first run of batches that have records. If it
 * has none, it gives the last empty batch instead.
 */
export async function withoutEmptyBatches(slice: FileSlice): Promise<FileSlice | Uint8Array> {
  const window = takeBuffer(Math.min(slice.size, WINDOW_BYTES));
  let [windowStart, windowEnd, start, end] = [0, 0, 0, 0];
  let empty: Uint8Array | undefined;
  while (end < slice.size) {
    if (end + batch.BATCH_HEADER_BYTES > windowEnd) {
      windowStart = end;
      windowEnd = end + (await slice.file.read(window, slice.position + end).catch(() => 0));
    }
    const header = window.subarray(end - windowStart, windowEnd - windowStart);
    const sound = batch.headerProblem(header) === undefined && end + batch.batchSize(header) <= slice.size;
    const isEmpty = sound && batch.recordCount(header) === 0 && batch.hasValidCrc(header);
    if (isEmpty && end > start) break;
    // Bytes that are damaged or cannot be read go out as ever, and fail where that is dealt with.
    end = sound ? end + batch.batchSize(header) : slice.size;
    if (isEmpty) [start, empty] = [end, header.slice(0, batch.batchSize(header))];
  }
  giveBack(window);
  if (end > start) return { ...slice, position: slice.position + start, size: end - start };
  slice.release();
  return empty!;
}
