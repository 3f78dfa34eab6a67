import { gunzipSync } from 'node:zlib';
import { checkBatch, checkHeader } from '../../../protocol/records/batch-check.ts';
import type { CheckedBatch, Inflate } from '../../../protocol/records/batch-check.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { concat, writeInt64 } from '../../../protocol/bytes.ts';
import { hasCode } from '../../../protocol/errors.ts';
import { packBatch } from '../../../protocol/records/records.ts';

export interface AcceptedBatch extends CheckedBatch {
  /** What to store: the bytes that came, or a batch that was built again from them. */
  readonly bytes: Uint8Array;
  /** The batch's own time, if that was beyond 2^53. Only a topic that stamps records itself may take it then. */
  readonly droppedTimestamp?: number | undefined;
}

/** Inflates with `decompress`, which gives `undefined` past `maxBytes`, in the place of the batch's own codec. */
export type InflateWith = (
  bytes: Uint8Array,
  decompress?: (input: Uint8Array, maxBytes: number) => Uint8Array | undefined,
) => ReturnType<Inflate>;

const MAX_VARINT_BYTES = 10;

/**
 * Checks a producer's batch. One that Kafka would take, but that some reader could not read as it is, is built again
 * with the same keys, values and headers: its records may be numbered wrongly, or be in several gzip members.
 */
export function acceptBatch(bytes: Uint8Array, inflate: InflateWith): AcceptedBatch {
  try {
    const { recordCount, hasNullKey, maxTimestamp } = checkBatch(bytes, 'produced', inflate);
    return { bytes, recordCount, hasNullKey, maxTimestamp };
  } catch (error) {
    if (!hasCode(error, 'INVALID_BATCH')) throw error;
    checkHeader(bytes, false);
    const records = inflate(bytes, batch.codecOf(bytes) === 'gzip' ? gunzipMembers(error) : undefined);
    const plain = renumbered(bytes, records);
    if (!plain) throw error;
    const time = batch.baseTimestamp(plain);
    const droppedTimestamp = Number.isSafeInteger(time) ? undefined : time;
    if (droppedTimestamp !== undefined) writeInt64(plain, batch.Field.baseTimestamp, 0);
    const rebuilt = packBatch(plain);
    batch.stampCrc(rebuilt);
    const checked = checkBatch(rebuilt, 'produced', () => plain.subarray(batch.BATCH_HEADER_BYTES));
    return { ...checked, bytes: rebuilt, droppedTimestamp };
  }
}

function gunzipMembers(refusal: Error): Parameters<InflateWith>[1] {
  return (input, maxOutputLength) => {
    try {
      return gunzipSync(input, { maxOutputLength, chunkSize: maxOutputLength + 1 });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') return undefined;
      throw refusal;
    }
  };
}

/** The header, then the records with offset deltas from 0. Gives `undefined` unless they are as many as it says. */
function renumbered(bytes: Uint8Array, records: Uint8Array): Uint8Array | undefined {
  const count = batch.recordCount(bytes);
  if (count > Math.min(records.length, batch.MAX_BATCH_ENTRIES)) return undefined;
  // A delta grows by two bytes at most, and with it the length by one.
  const plain = concat([bytes.subarray(0, batch.BATCH_HEADER_BYTES), new Uint8Array(records.length + 3 * count)]);
  let [at, size] = [0, batch.BATCH_HEADER_BYTES];
  const readVarint = (): number => {
    let zigzag = 0;
    for (let index = 0; index < MAX_VARINT_BYTES && at < records.length; index++) {
      zigzag += (records[at]! & 0x7f) * 128 ** index;
      if (records[at++]! < 0x80) return zigzag % 2 === 0 ? zigzag / 2 : -1;
    }
    return (at = Infinity);
  };
  const writeVarint = (value: number): void => {
    let zigzag = 2 * value;
    for (; zigzag >= 0x80; zigzag >>>= 7) plain[size++] = zigzag | 0x80;
    plain[size++] = zigzag;
  };
  const copy = (from: number, to: number): void => {
    plain.set(records.subarray(from, to), size);
    size += to - from;
  };
  for (let delta = 0; delta < count; delta++) {
    const length = readVarint();
    const start = at++;
    readVarint();
    const deltaStart = at;
    readVarint();
    const end = start + length;
    if (!(at < end && end <= records.length)) return undefined;
    writeVarint(length - (at - deltaStart) + (delta < 64 ? 1 : delta < 8192 ? 2 : 3));
    copy(start, deltaStart);
    writeVarint(delta);
    copy(at, (at = end));
  }
  return at === records.length ? plain.subarray(0, size) : undefined;
}
