import { batchesIn, endOffset } from '../../../protocol/records/batch.ts';
import { hasCode, LogtopicError } from '../../../protocol/errors.ts';
import type { Leadership } from '../../partition/leadership.ts';
import { readSlice } from '../../system/slice.ts';
import { CHECKPOINT_KEY, decodeInto } from './format.ts';
import type { Checkpoint, Entries } from './format.ts';

const READ_BYTES = 1024 * 1024;

interface Replayed {
  readonly entries: Entries;
  /** Ranges that could not be read. The keys in them have the values they had before. */
  readonly damaged: { from: number; to: number }[];
}

/** The log's last record, which says where replay must start. */
export async function lastCheckpoint(leadership: Leadership): Promise<Checkpoint> {
  const end = leadership.highWatermark;
  const last = end === 0 ? undefined : (await replay(leadership, end - 1, end)).entries.get(CHECKPOINT_KEY);
  return (last as Checkpoint | undefined) ?? { version: 1, from: 0 };
}

/** The last value of each key from `from` up to `to`. */
export async function replay(leadership: Leadership, from: number, to: number): Promise<Replayed> {
  const replayed: Replayed = { entries: new Map(), damaged: [] };
  let verify = false;
  for (let offset = Math.max(from, leadership.startOffset); offset < to;) {
    try {
      for (const batch of batchesIn(await read(leadership, offset, verify))) {
        if (endOffset(batch) <= offset) continue;
        decodeInto(replayed.entries, batch);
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
  const found = await leadership.fetch({ offset, maxBytes: READ_BYTES, verify });
  if (!found) throw new LogtopicError('LEADER_NOT_READY', `Offset ${offset} of its log cannot be read yet.`);
  const bytes = await readSlice(found.slice);
  if (bytes.length > 0) return bytes;
  throw new LogtopicError('CORRUPT_BATCH', `Its log ends early after offset ${offset}.`);
}
