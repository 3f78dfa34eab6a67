import type { StoredRecord } from '../../protocol/records/records.ts';

/** The start of a key or a value. */
export interface Excerpt {
  readonly bytes: Uint8Array;
  readonly sizeBytes: number;
}

export interface Place {
  readonly partition: number;
  readonly offset: number;
}

/** A record in a list. It holds copies of a limited size, so it keeps no fetch in memory. */
export interface Row extends Place {
  readonly timestamp: number;
  readonly key: Excerpt | null;
  readonly value: Excerpt | null;
  /** Absent for a large record, which is read again when it is needed. */
  readonly whole: StoredRecord | undefined;
}

const EXCERPT_BYTES = 256;
const WHOLE_BYTES = 16 * 1024;
/** About what an empty header takes in memory. */
const HEADER_BYTES = 128;

export function excerptOf(bytes: Uint8Array | null, maxBytes: number): Excerpt | null {
  return bytes && { bytes: new Uint8Array(bytes.subarray(0, maxBytes)), sizeBytes: bytes.length };
}

export function copyOf({ offset, timestamp, key, value, headers }: StoredRecord): StoredRecord {
  const own = (bytes: Uint8Array | null): Uint8Array | null => bytes && new Uint8Array(bytes);
  const copies = headers.map((header) => ({ key: header.key, value: own(header.value) }));
  return { offset, timestamp, key: own(key), value: own(value), headers: copies };
}

export function rowOf(record: StoredRecord, partition: number): Row {
  const { offset, timestamp, key, value, headers } = record;
  let sizeBytes = (key?.length ?? 0) + (value?.length ?? 0);
  for (const header of headers) sizeBytes += HEADER_BYTES + header.key.length + (header.value?.length ?? 0);
  return {
    partition,
    offset,
    timestamp,
    key: excerptOf(key, EXCERPT_BYTES),
    value: excerptOf(value, EXCERPT_BYTES),
    whole: sizeBytes <= WHOLE_BYTES ? copyOf(record) : undefined,
  };
}

/** In a form that the seek field takes back. */
export function formatPlace({ partition, offset }: Place): string {
  return `${partition} / ${offset}`;
}

/** By time, but each list keeps its own order, since timestamps need not rise with offsets. */
export function merge(a: readonly Row[], b: readonly Row[]): Row[] {
  const merged: Row[] = [];
  let [i, j] = [0, 0];
  while (i < a.length && j < b.length) {
    const order = a[i]!.timestamp - b[j]!.timestamp || a[i]!.partition - b[j]!.partition;
    merged.push(order <= 0 ? a[i++]! : b[j++]!);
  }
  return [...merged, ...a.slice(i), ...b.slice(j)];
}
