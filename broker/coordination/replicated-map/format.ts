import { LogtopicError } from '../../../protocol/errors.ts';
import { RecordCursor } from '../../../protocol/records/record-cursor.ts';
import { sum } from '../../../util/collections.ts';

/**
 * A key is a JSON array whose first item is its kind, a value is a JSON object, and a null value deletes. Kinds and
 * fields of unknown meaning are kept, so a release may add some without raising the version. A map has version 1 until
 * it holds something that a coordinator must not ignore.
 */
const VERSION = 2;
export const CHECKPOINT_KEY = '["checkpoint"]';
const BATCH_BYTES = 256 * 1024;
const RECORD_OVERHEAD_BYTES = 10;
const decoder = new TextDecoder();

/** The values by their encoded keys. */
export type Entries = Map<string, object>;
export type Batch = { readonly key: string; readonly value: string | null }[];

/** Ends every batch. The records from `from` on give the whole map. */
export interface Checkpoint {
  readonly version: number;
  readonly from: number;
}

export function checkpoint({ version, from }: Checkpoint): Batch[number] {
  return { key: CHECKPOINT_KEY, value: JSON.stringify({ version, from }) };
}

/** The keys' present values. */
export function recordsOf(entries: Entries, keys: Iterable<string>): Batch {
  return Array.from(keys, (key) => ({ key, value: entries.has(key) ? JSON.stringify(entries.get(key)) : null }));
}

/** No unit is split between batches. Only the last announces `nextFrom`, since the log may end after any of them. */
export function encode(units: readonly Batch[], { version, from }: Checkpoint, nextFrom: number): Batch[] {
  const batches: Batch[] = [[]];
  let bytes = 0;
  for (const unit of units) {
    const size = sum(
      unit,
      ({ key, value }) => RECORD_OVERHEAD_BYTES + Buffer.byteLength(key) + Buffer.byteLength(value ?? ''),
    );
    if (bytes > 0 && bytes + size > BATCH_BYTES) {
      batches.push([]);
      bytes = 0;
    }
    batches.at(-1)!.push(...unit);
    bytes += size;
  }
  return batches.map((batch) => [...batch, checkpoint({ version, from: batch === batches.at(-1) ? nextFrom : from })]);
}

/** Throws DATA_MISMATCH on meeting another format. */
export function decodeInto(entries: Entries, batch: Uint8Array): void {
  const cursor = new RecordCursor().open(batch);
  while (cursor.next()) {
    const key = decoder.decode(cursor.key() ?? undefined);
    const bytes = cursor.value();
    if (bytes === null) entries.delete(key);
    else entries.set(key, parse(key, decoder.decode(bytes), cursor.offset));
  }
}

function parse(key: string, text: string, offset: number): object {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw mismatch(offset, 'is not JSON');
  }
  if (!key.startsWith('["') || typeof value !== 'object' || value === null) throw mismatch(offset, 'is not an entry');
  const { version } = value as Checkpoint;
  if (key === CHECKPOINT_KEY && !(version >= 1 && version <= VERSION))
    throw mismatch(offset, `has format version ${version}`);
  return value;
}

function mismatch(offset: number, problem: string): LogtopicError {
  return new LogtopicError(
    'DATA_MISMATCH',
    `Offset ${offset} of its log ${problem}, and this release reads up to version ${VERSION}. ` +
      'Run the release that wrote it, or a later one.',
  );
}
