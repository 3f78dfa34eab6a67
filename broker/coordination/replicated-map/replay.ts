import { batchesIn, endOffset } from '../../../protocol/records/batch.ts';
import { hasCode, LogtopicError } from '../../../protocol/errors.ts';
import { RecordCursor } from '../../../protocol/records/record-cursor.ts';
import type { Leadership } from '../../partition/leadership.ts';
import { encodeKey, FORMAT_VERSION } from '../groups/records.ts';
import type { CheckpointRecord } from '../groups/records.ts';

export const CHECKPOINT_KEY = encodeKey('checkpoint');
const READ_BYTES = 1024 * 1024;
const decoder = new TextDecoder();

export interface Replayed {
  readonly entries: Map<string, object>;
  /** Ranges that could not be read. The keys in them have the values they had before. */
  readonly damaged: { from: number; to: number }[];
}

/** Where replay must start, according to the log's last record. */
export async function findStart(leadership: Leadership): Promise<number> {
  const end = leadership.highWatermark;
  if (end === 0) return 0;
  const { entries } = await replay(leadership, end - 1, end);
  return (entries.get(CHECKPOINT_KEY) as CheckpointRecord | undefined)?.from ?? 0;
}

/** The last value of each key from `from` up to `to`. Rejects with DATA_MISMATCH on meeting a newer format. */
export async function replay(leadership: Leadership, from: number, to: number): Promise<Replayed> {
  const replayed: Replayed = { entries: new Map(), damaged: [] };
  let verify = false;
  for (let offset = Math.max(from, leadership.startOffset); offset < to;) {
    try {
      for (const batch of batchesIn(await read(leadership, offset, verify))) {
        if (endOffset(batch) <= offset) continue;
        apply(batch, replayed.entries);
        offset = endOffset(batch);
      }
      verify = false;
    } catch (error) {
      if (hasCode(error, 'CORRUPT_BATCH') && !verify) {
        verify = true;
      } else if (hasCode(error, 'DATA_DAMAGED') && Number(error.details.to) > offset) {
        replayed.damaged.push({ from: offset, to: Number(error.details.to) });
        offset = Number(error.details.to);
      } else {
        throw error;
      }
    }
  }
  return replayed;
}

async function read(leadership: Leadership, offset: number, verify: boolean): Promise<Uint8Array> {
  const found = await leadership.fetch({ offset, maxBytes: READ_BYTES, waitMs: 0, verify });
  if (!found) throw new LogtopicError('LEADER_NOT_READY', `Offset ${offset} of the offsets log cannot be read yet.`);
  const { slice } = found;
  try {
    const bytes = new Uint8Array(slice.size);
    const size = await slice.file.read(bytes, slice.position);
    if (size > 0 && size === bytes.length) return bytes;
    throw new LogtopicError('CORRUPT_BATCH', `The offsets log ends early after offset ${offset}.`);
  } finally {
    slice.release();
  }
}

function apply(batch: Uint8Array, entries: Map<string, object>): void {
  const cursor = new RecordCursor().open(batch);
  while (cursor.next()) {
    const key = decoder.decode(cursor.key() ?? undefined);
    const bytes = cursor.value();
    if (bytes === null) {
      entries.delete(key);
      continue;
    }
    const value = parse(key, decoder.decode(bytes), cursor.offset);
    const version = key === CHECKPOINT_KEY ? (value as CheckpointRecord).version : FORMAT_VERSION;
    if (version !== FORMAT_VERSION) throw mismatch(cursor.offset, `has format version ${version}`);
    entries.set(key, value);
  }
}

function parse(key: string, text: string, offset: number): object {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    throw mismatch(offset, 'is not JSON');
  }
  if (key.startsWith('["') && typeof value === 'object' && value !== null) return value;
  throw mismatch(offset, 'is not a record of groups');
}

function mismatch(offset: number, problem: string): LogtopicError {
  return new LogtopicError(
    'DATA_MISMATCH',
    `Offset ${offset} of the offsets log ${problem}, and this release reads version ${FORMAT_VERSION}. ` +
      'Run the release that wrote it, or a later one.',
  );
}
