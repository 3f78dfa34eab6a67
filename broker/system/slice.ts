import { LogtopicError } from '../../protocol/errors.ts';
import type { FileSlice } from './disk.ts';

/** Reads a slice into memory, and releases it. */
export async function readSlice(slice: FileSlice): Promise<Uint8Array> {
  try {
    const bytes = new Uint8Array(slice.size);
    if ((await slice.file.read(bytes, slice.position)) === slice.size) return bytes;
    throw new LogtopicError('CORRUPT_BATCH', 'The segment was truncated while it was being read. Read again.');
  } finally {
    slice.release();
  }
}
