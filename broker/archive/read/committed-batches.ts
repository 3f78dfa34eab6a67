import { MAX_RESTORE_GAP } from '../../../protocol/messages/client.ts';
import { filler } from '../../../protocol/records/markers.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { committedOnly } from '../../log/transactions/committed.ts';
import { unavailable } from '../bucket/bucket.ts';
import type { ArchiveReader } from './archive-reader.ts';

export const COPY_BYTES = 1024 * 1024;

export interface Copied {
  /** The caller's own, and of no transaction. */
  readonly batches: Uint8Array[];
  readonly nextOffset: number;
}

/** One read's committed records. It refuses to go on in another generation than the copy began in. */
export async function readCommitted(
  reader: ArchiveReader,
  offset: number,
  { limit, generation }: { limit: number; generation: string | undefined },
): Promise<Copied> {
  const read = await reader.read(offset, limit, COPY_BYTES);
  const bytes = new Uint8Array(read.bytes);
  read.release();
  if (read.generation?.id !== generation && offset < (read.generation?.endOffset ?? Infinity)) {
    const { url } = reader.archive.place;
    const message = `The compacted topic in ${url} was rewritten meanwhile, and going on could bring deleted keys back. Start again with a new topic.`;
    throw unavailable('SourceRewritten', message);
  }
  const all = [...batch.batchesIn(read.aborted ? committedOnly(bytes, read.aborted) : bytes)];
  return { batches: all.filter((each) => batch.recordCount(each) > 0), nextOffset: read.nextOffset };
}

/** The batches as they can follow a log's end, with fillers across wide gaps and, if it is given, up to `endOffset`. */
export function bridged(batches: readonly Uint8Array[], logEnd: number, endOffset = 0): Uint8Array[] {
  const all: Uint8Array[] = [];
  const add = (bytes: Uint8Array): void => {
    for (; batch.baseOffset(bytes) - logEnd > MAX_RESTORE_GAP; logEnd += MAX_RESTORE_GAP + 1)
      all.push(filler(logEnd + MAX_RESTORE_GAP));
    all.push(bytes);
    logEnd = batch.endOffset(bytes);
  };
  batches.forEach(add);
  if (logEnd < endOffset) add(filler(endOffset - 1));
  return all;
}
