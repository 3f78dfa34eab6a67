/**
 * Compaction removes a tombstone after a while. Whoever copies the log later than that, and already has the key's
 * value, misses its deletion. This finds such keys, by comparing the older copy with the log that it was continued from.
 */
import { hash } from 'node:crypto';
import type { OffsetRange } from '../../broker/log/log.ts';
import { endOffset } from '../../protocol/records/batch.ts';
import { crc32c } from '../../protocol/records/crc32c.ts';
import { RecordCursor } from '../../protocol/records/records.ts';
import type { SavedPartition } from './manifest.ts';

/** About 100 MiB. With more, the keys are split by their hash, and each share gets a pass of its own. */
const MAX_KEYS = 1_000_000;

/** A log's batches from its start, and between them the offsets that have expired or are damaged. */
export type Batches = () => AsyncGenerator<Uint8Array | OffsetRange, void>;

interface DeletionCheck {
  readonly copy: Batches;
  /** Where the copy ends. */
  readonly endOffset: number;
  readonly source: Batches;
  /** Whether the key of a record may have been deleted, where expiry or damage keeps the source from telling. */
  readonly mayBeDeleted: (offset: number) => boolean;
  readonly maxKeys?: number | undefined;
}

/** Whether offsets were empty when they were saved, in the segments that reach past `offset`. Only those hide tombstones. */
export function hasHoles({ startOffset, endOffset, segments, missing }: SavedPartition, offset: number): boolean {
  const from = segments.findLast((segment) => segment.endOffset <= offset)?.endOffset ?? startOffset;
  let holes = endOffset - from;
  for (const segment of segments) if (segment.endOffset > from) holes -= segment.records;
  for (const loss of missing) if (loss.to > from) holes -= loss.to - loss.from;
  return offset < endOffset && holes > 0;
}

/** Counts the keys whose last record in the copy is a value, and of which the source has neither that nor a later one. */
export async function countDeletedKeys(check: DeletionCheck, share = 0, shares = 1): Promise<number> {
  const idOf = (record: RecordCursor): string | undefined => {
    const key = record.key();
    return key && (crc32c(key) >>> 0) % shares === share ? hash('sha256', key, 'base64') : undefined;
  };
  const batches = check.source();
  const count = await compare(check, new Walk(batches), idOf).finally(() => batches.return());
  if (count !== undefined) return count;
  const half = await countDeletedKeys(check, share, 2 * shares);
  return half + (await countDeletedKeys(check, share + shares, 2 * shares));
}

/** Gives nothing if the keys outgrow the limit. */
async function compare(
  { copy, endOffset: end, mayBeDeleted, maxKeys = MAX_KEYS }: DeletionCheck,
  source: Walk,
  idOf: (record: RecordCursor) => string | undefined,
): Promise<number | undefined> {
  const gone = new Set<string | undefined>();
  const record = new RecordCursor();
  for await (const bytes of copy()) {
    if (!(bytes instanceof Uint8Array)) continue;
    for (record.open(bytes); record.next() && record.offset < end;) {
      const { offset } = record;
      if (offset >= source.endOffset) await source.reach(offset);
      const lacks = offset >= source.lostFrom ? mayBeDeleted(offset) : source.recordFrom(offset)?.offset !== offset;
      const isGone = lacks && record.valueLength >= 0;
      const id = isGone || gone.size > 0 ? idOf(record) : undefined;
      if (id === undefined) continue;
      if (!isGone) gone.delete(id);
      else if (gone.add(id).size > maxKeys) return undefined;
    }
  }
  // A value also goes when its key is written again.
  for (let offset = end; gone.size > 0 && offset < Infinity;) {
    if (offset >= source.endOffset) await source.reach(offset);
    const later = source.recordFrom(offset);
    if (later) gone.delete(idOf(later));
    offset = later ? later.offset + 1 : source.endOffset;
  }
  return gone.size;
}

/** Steps through a log by rising offsets, with one batch open at a time. */
class Walk {
  /** It can answer for the offsets below this. */
  endOffset = 0;
  /** From here up to `endOffset`, they have expired or are damaged. */
  lostFrom = Infinity;
  readonly #batches: ReturnType<Batches>;
  readonly #cursor = new RecordCursor();
  #atRecord = false;

  constructor(batches: ReturnType<Batches>) {
    this.#batches = batches;
  }

  async reach(offset: number): Promise<void> {
    for (;;) {
      const { value } = await this.#batches.next();
      const isBatch = value instanceof Uint8Array;
      this.endOffset = isBatch ? endOffset(value) : (value?.to ?? Infinity);
      if (this.endOffset <= offset) continue;
      this.lostFrom = isBatch ? Infinity : (value?.from ?? Infinity);
      this.#atRecord = isBatch && this.#cursor.open(value).next();
      return;
    }
  }

  /** The open batch's first record at or after the offset. */
  recordFrom(offset: number): RecordCursor | undefined {
    while (this.#atRecord && this.#cursor.offset < offset) this.#atRecord = this.#cursor.next();
    return this.#atRecord ? this.#cursor : undefined;
  }
}
