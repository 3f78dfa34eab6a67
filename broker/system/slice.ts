import { LogtopicError } from '../../protocol/errors.ts';
import { sum } from '../../util/collections.ts';
import type { FileSlice } from './disk.ts';

export const runsOf = (slice: FileSlice): readonly FileSlice[] => (slice.rest ? [slice, ...slice.rest] : [slice]);

/** With its rest. */
export const sizeOf = ({ size, rest }: FileSlice): number => (rest ? size + sum(rest, (run) => run.size) : size);

/** Reads a slice into memory, and releases it. */
export async function readSlice(
  slice: FileSlice,
  bytes: Uint8Array = new Uint8Array(sizeOf(slice)),
): Promise<Uint8Array> {
  try {
    let at = 0;
    for (const { file, position, size } of runsOf(slice)) {
      if ((await file.read(bytes.subarray(at, (at += size)), position)) === size) continue;
      throw new LogtopicError('CORRUPT_BATCH', 'The segment was truncated while it was being read. Read again.');
    }
    // This is only advice to the kernel, so that a replay leaves the tail in the cache.
    for (const { file, position, size, old } of runsOf(slice))
      if (old) await file.dropCache(position, size).catch(() => {});
    return bytes;
  } finally {
    slice.release();
  }
}
