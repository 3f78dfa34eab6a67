import { readInt32, readInt64, writeInt32, writeInt64 } from '../../../protocol/bytes.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import type { Disk } from '../../system/disk.ts';
import { unless } from '../../system/errno.ts';
import { segmentPath, unlessUnreadable, withFile } from '../directory/layout.ts';

export const OFFSET_ENTRY_BYTES = 8;
export const TIME_ENTRY_BYTES = 12;
const NOTHING = new Uint8Array(0);

/** The size and CRC-32C of `.index`, then of `.timeindex`. The files are never synced: this is what vouches for them. */
export type IndexChecksums = readonly [number, number, number, number];
export const EMPTY_INDEX: IndexChecksums = [0, 0, 0, 0];

/** The first number below `count` that passes the test, or `count`. All after one that passes must pass too. */
export function firstWhere(count: number, test: (index: number) => boolean): number {
  let low = 0;
  for (let high = count; low < high;) {
    const middle = (low + high) >>> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

class Table {
  bytes: Uint8Array = NOTHING;
  size = 0;
  /** How much of it the file holds. Undefined if the file must be written anew. */
  saved: number | undefined;

  /** Gives where the new entry goes. */
  grow(entryBytes: number): number {
    if (this.size + entryBytes > this.bytes.length) {
      const grown = new Uint8Array(2 * (this.size + entryBytes));
      grown.set(this.bytes);
      this.bytes = grown;
    }
    return (this.size += entryBytes) - entryBytes;
  }

  get crc(): number {
    return this.size === 0 ? 0 : crc32c(this.bytes, 0, this.size);
  }

  /** Whether the file begins with the table that had this size and CRC. */
  take(file: Uint8Array | undefined, size: number, crc: number): boolean {
    if (!file) return size === 0;
    this.bytes = file;
    this.size = size;
    this.saved = file.length === size ? size : undefined;
    return file.length >= size && this.crc === crc;
  }

  async save(disk: Disk, path: string): Promise<void> {
    const { size, saved } = this;
    if (saved === size) return;
    const existing = saved === undefined ? undefined : await unless('ENOENT', disk.open(path, 'write'));
    const from = existing ? saved! : 0;
    await withFile(existing ?? disk.open(path, 'create'), async (file) => {
      if (size > from) await file.write([this.bytes.subarray(from, size)], from);
    });
    this.saved = size;
  }
}

/**
 * A segment's two sparse indexes, as Kafka writes them. Offsets are relative to the segment's base.
 *
 *     .index       a batch's last offset: u32 | its position: u32
 *     .timeindex   the largest timestamp so far: u64 | the last offset of the batch that has it: u32
 */
export class SegmentIndex {
  readonly #baseOffset: number;
  readonly #offsets = new Table();
  readonly #times = new Table();

  constructor(baseOffset: number) {
    this.#baseOffset = baseOffset;
  }

  /** Gives `undefined` unless both files are as the checksums say. */
  static async load(
    disk: Disk,
    path: string,
    baseOffset: number,
    checksums: IndexChecksums,
  ): Promise<SegmentIndex | undefined> {
    const read = (kind: 'index' | 'timeindex'): Promise<Uint8Array | undefined> =>
      disk.readFile(segmentPath(path, baseOffset, kind)).catch(unlessUnreadable);
    const [offsets, times] = await Promise.all([read('index'), read('timeindex')]);
    const index = new SegmentIndex(baseOffset);
    return index.#offsets.take(offsets, checksums[0], checksums[1]) &&
      index.#times.take(times, checksums[2], checksums[3])
      ? index
      : undefined;
  }

  /** Takes over bytes that are not in the files yet. */
  static unsaved(baseOffset: number, { offsets, times }: { offsets: Uint8Array; times: Uint8Array }): SegmentIndex {
    const index = new SegmentIndex(baseOffset);
    Object.assign(index.#offsets, { bytes: offsets, size: offsets.length });
    Object.assign(index.#times, { bytes: times, size: times.length });
    return index;
  }

  get count(): number {
    return this.#offsets.size / OFFSET_ENTRY_BYTES;
  }

  get sizeBytes(): number {
    return this.#offsets.bytes.length + this.#times.bytes.length;
  }

  get saved(): boolean {
    return this.#offsets.saved === this.#offsets.size && this.#times.saved === this.#times.size;
  }

  get checksums(): IndexChecksums {
    return [this.#offsets.size, this.#offsets.crc, this.#times.size, this.#times.crc];
  }

  /** Copies of both files' bytes. */
  get files(): { offsets: Uint8Array; times: Uint8Array } {
    const copy = ({ bytes, size }: Table): Uint8Array => new Uint8Array(bytes.subarray(0, size));
    return { offsets: copy(this.#offsets), times: copy(this.#times) };
  }

  lastOffset(entry: number): number {
    return this.#baseOffset + readInt32(this.#offsets.bytes, entry * OFFSET_ENTRY_BYTES);
  }

  /** Entry -1 is the start of the file. */
  position(entry: number): number {
    return entry < 0 ? 0 : readInt32(this.#offsets.bytes, entry * OFFSET_ENTRY_BYTES + 4);
  }

  /** The first entry whose batch ends beyond `offset`, or `count`. */
  entryFrom(offset: number): number {
    return firstWhere(this.count, (entry) => this.lastOffset(entry) >= offset);
  }

  /** An entry (or -1) before which no batch has a timestamp as late as `time`. */
  entryBeforeTime(time: number): number {
    const { bytes, size } = this.#times;
    const count = size / TIME_ENTRY_BYTES;
    const found = firstWhere(count, (entry) => readInt64(bytes, entry * TIME_ENTRY_BYTES) >= time);
    // The largest timestamp was noted at every offset entry, so at the one before this batch it was still too early.
    return (found === count ? this.count : this.entryFrom(this.#timeOffset(found))) - 1;
  }

  addOffset(lastOffset: number, position: number): void {
    const at = this.#offsets.grow(OFFSET_ENTRY_BYTES);
    writeInt32(this.#offsets.bytes, at, lastOffset - this.#baseOffset);
    writeInt32(this.#offsets.bytes, at + 4, position);
  }

  /** Does nothing unless the timestamp is the latest yet. */
  addTime(timestamp: number, lastOffset: number): void {
    const times = this.#times;
    if (times.size > 0 && timestamp <= readInt64(times.bytes, times.size - TIME_ENTRY_BYTES)) return;
    const at = times.grow(TIME_ENTRY_BYTES);
    writeInt64(times.bytes, at, timestamp);
    writeInt32(times.bytes, at + 8, lastOffset - this.#baseOffset);
  }

  /** A copy without the entries from `offset` on. */
  below(offset: number): SegmentIndex {
    const { offsets, times } = this.files;
    const timeCount = firstWhere(times.length / TIME_ENTRY_BYTES, (entry) => this.#timeOffset(entry) >= offset);
    return SegmentIndex.unsaved(this.#baseOffset, {
      offsets: offsets.subarray(0, this.entryFrom(offset) * OFFSET_ENTRY_BYTES),
      times: times.subarray(0, timeCount * TIME_ENTRY_BYTES),
    });
  }

  async save(disk: Disk, path: string): Promise<void> {
    await this.#offsets.save(disk, segmentPath(path, this.#baseOffset, 'index'));
    await this.#times.save(disk, segmentPath(path, this.#baseOffset, 'timeindex'));
  }

  #timeOffset(entry: number): number {
    return this.#baseOffset + readInt32(this.#times.bytes, entry * TIME_ENTRY_BYTES + 8);
  }
}
