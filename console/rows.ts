import { scanRecords } from '../client/consumer/consumed-batch.ts';
import type { ConsumedBatch } from '../client/consumer/consumed-batch.ts';
import type { RecordCursor } from '../protocol/records/records.ts';

/** The start of a key or a value. It is a copy, so it keeps no fetched batch alive. */
export interface Excerpt {
  readonly text: string;
  /** Whether `text` is hexadecimal, since the bytes are not UTF-8. */
  readonly binary: boolean;
  readonly sizeBytes: number;
  readonly clipped: boolean;
}

export interface Row {
  readonly partition: number;
  readonly offset: number;
  readonly timestamp: number;
  readonly key: Excerpt | null;
  readonly value: Excerpt | null;
  readonly headers: readonly { readonly key: Excerpt; readonly value: Excerpt | null }[];
  readonly headerCount: number;
}

const VALUE_BYTES = 16 * 1024;
const FIELD_BYTES = 512;
const MAX_HEADERS = 32;

const encoder = new TextEncoder();

export function excerpt(bytes: Uint8Array, maxBytes: number): Excerpt {
  const sizeBytes = bytes.length;
  try {
    const clipped = sizeBytes > maxBytes;
    // As a stream, so that a character that the cut splits is left out rather than refused.
    const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });
    const text = decoder.decode(bytes.subarray(0, maxBytes), { stream: clipped });
    return { text, binary: false, sizeBytes, clipped };
  } catch {
    const shown = bytes.subarray(0, Math.floor(maxBytes / 3));
    const text = Array.from(shown, (byte) => byte.toString(16).padStart(2, '0')).join(' ');
    return { text, binary: true, sizeBytes, clipped: shown.length < sizeBytes };
  }
}

/** Up to `count` of the batch's records, from an offset on. */
export function rowsOf(batch: ConsumedBatch, from: number, count: number): Row[] {
  const rows: Row[] = [];
  scanRecords(batch, (cursor) => {
    if (cursor.offset >= from && rows.length < count) rows.push(rowAt(cursor, batch.partition));
  });
  return rows;
}

function rowAt(cursor: RecordCursor, partition: number): Row {
  const { offset, timestamp, headerCount } = cursor;
  const [key, value] = [cursor.key(), cursor.value()];
  const headers = cursor.headers().slice(0, MAX_HEADERS);
  return {
    partition,
    offset,
    timestamp,
    key: key && excerpt(key, FIELD_BYTES),
    value: value && excerpt(value, VALUE_BYTES),
    headers: headers.map((header) => ({
      key: excerpt(encoder.encode(header.key), FIELD_BYTES),
      value: header.value && excerpt(header.value, FIELD_BYTES),
    })),
    headerCount,
  };
}

/** By time, but each list keeps its own order, since timestamps need not rise with offsets. */
export function merge(a: readonly Row[], b: readonly Row[]): Row[] {
  const merged: Row[] = [];
  let [i, j] = [0, 0];
  while (i < a.length && j < b.length) merged.push(a[i]!.timestamp <= b[j]!.timestamp ? a[i++]! : b[j++]!);
  return [...merged, ...a.slice(i), ...b.slice(j)];
}
