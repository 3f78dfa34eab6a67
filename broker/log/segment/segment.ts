import * as batch from '../../../protocol/records/batch.ts';
import type { Disk } from '../../system/disk.ts';
import type { OffsetRange } from '../log.ts';
import { EMPTY_INDEX, SegmentIndex } from './segment-index.ts';
import type { IndexChecksums } from './segment-index.ts';

/** Bytes from `position` up to `resume` that are no good, and the offsets that were lost with them, if any. */
export interface Damage extends OffsetRange {
  readonly position: number;
  readonly resume: number;
  /** Set if the disk failed to read the byte there. Such damage ends if it reads again. */
  readonly unreadableAt?: number;
}

/** A leader epoch, and the end of the batch before its first. */
export type EpochStart = readonly [epoch: number, startOffset: number];

/** All that a log needs to know of a segment without opening it. Part of the checkpoint. */
export interface SegmentSummary {
  baseOffset: number;
  /** Where the next segment starts. */
  endOffset: number;
  size: number;
  /** This and `maxTimestamp` may be too high once the segment is truncated or damaged. */
  records: number;
  maxTimestamp: number;
  /** The last offset of the batch that has `maxTimestamp`. */
  maxTimestampOffset?: number | undefined;
  /** When this replica first appended to it. */
  firstAppendTime: number;
  /** When this replica last appended to it. */
  appendTime: number;
  sparse?: true | undefined;
  /** A batch's CRC covers neither its epoch nor its base offset, so these two do. No digest after a truncation. */
  epochs: readonly EpochStart[];
  digest?: number | undefined;
  damage?: readonly Damage[] | undefined;
  /** The first tombstone that compaction left in it. */
  tombstoneOffset?: number | undefined;
  /** The first batch that compaction had to leave whole, superseded records and all. */
  uncleanedOffset?: number | undefined;
  index: IndexChecksums;
}

export function emptySummary(baseOffset: number, now: number): SegmentSummary {
  return {
    baseOffset,
    endOffset: baseOffset,
    size: 0,
    records: 0,
    maxTimestamp: -1,
    firstAppendTime: now,
    appendTime: 0,
    epochs: [],
    digest: 0,
    index: EMPTY_INDEX,
  };
}

export function addToDigest(digest: number, baseOffset: number): number {
  return (Math.imul(digest, 0x01000193) + (baseOffset | 0)) | 0;
}

/** A segment starts where the last one ends, unless a copied gap is this wide: its index could not reach across. */
export const WIDE_GAP = 2 ** 30;

const NO_DAMAGE: readonly Damage[] = [];
const MAX_RECENT_BATCHES = 1024;

/** The boundaries of the latest batches, from the one before the first: the offset and position at each. */
export interface Boundaries {
  readonly offsets: number[];
  readonly positions: number[];
}

/** One `.log` file, in memory. Once its file is replaced, truncated or removed, it is retired and another takes its place. */
export class Segment {
  /** Its `SegmentList` counts the log's bytes before it. */
  bytesBefore = 0;
  /** Loaded on demand. Always there while it can be appended to, and while the index files are behind. */
  index: SegmentIndex | undefined;
  /** Whether the file's size has been compared with the summary's. */
  measured = false;
  readonly #summary: SegmentSummary;
  #queuedBytes = 0;
  #recent: Boundaries | undefined;
  #retired = false;
  #arriving: Promise<void> | undefined;

  constructor(summary: SegmentSummary, index?: SegmentIndex) {
    this.#summary = summary;
    this.index = index;
  }

  static empty(baseOffset: number, now: number): Segment {
    const segment = new Segment(emptySummary(baseOffset, now), new SegmentIndex(baseOffset));
    segment.measured = true;
    return segment;
  }

  /** Includes what is queued. */
  get summary(): Readonly<SegmentSummary> {
    return this.#summary;
  }

  get baseOffset(): number {
    return this.#summary.baseOffset;
  }

  get endOffset(): number {
    return this.#summary.endOffset;
  }

  get size(): number {
    return this.#summary.size;
  }

  /** How much of it can be read. */
  get writtenBytes(): number {
    return this.size - this.#queuedBytes;
  }

  get damage(): readonly Damage[] {
    return this.#summary.damage ?? NO_DAMAGE;
  }

  /** Lets readers at the tail do without the disk. */
  get recent(): Boundaries | undefined {
    return this.#recent;
  }

  get retired(): boolean {
    return this.#retired;
  }

  /** Until it settles, the file under its name is still the one that it replaces. */
  get arriving(): Promise<void> | undefined {
    return this.#arriving;
  }

  arrivesWith(filesChanged: Promise<void>): void {
    this.#arriving = filesChanged.then(
      () => (this.#arriving = undefined),
      () => this.retire(),
    );
  }

  retire(): void {
    this.#retired = true;
  }

  /** Takes note of the batch that comes next in the file. */
  add(bytes: Uint8Array, indexIntervalBytes: number): void {
    const summary = this.#summary;
    const index = this.index!;
    const baseOffset = batch.baseOffset(bytes);
    const endOffset = batch.endOffset(bytes);
    const epoch = batch.leaderEpoch(bytes);
    const records = batch.recordCount(bytes);
    if (baseOffset > summary.endOffset) summary.sparse = true;
    if (summary.epochs.at(-1)?.[0] !== epoch) summary.epochs = [...summary.epochs, [epoch, summary.endOffset]];
    if (summary.digest !== undefined) summary.digest = addToDigest(summary.digest, baseOffset);
    if (records > 0 && batch.maxTimestamp(bytes) > summary.maxTimestamp) {
      summary.maxTimestamp = batch.maxTimestamp(bytes);
      summary.maxTimestampOffset = endOffset - 1;
    }
    if (summary.size - index.position(index.count - 1) >= indexIntervalBytes) {
      index.addOffset(endOffset - 1, summary.size);
      this.indexTime();
    }
    summary.records += records;
    summary.size += bytes.length;
    summary.endOffset = endOffset;
  }

  /** As `add`, for a batch that is still to be written, and that readers may be waiting for. */
  append(bytes: Uint8Array, now: number, indexIntervalBytes: number): void {
    const recent = (this.#recent ??= { offsets: [this.endOffset], positions: [this.size] });
    this.beginIfEmpty(now);
    this.noteAppendTime(now);
    this.#queuedBytes += bytes.length;
    this.add(bytes, indexIntervalBytes);
    recent.offsets.push(this.endOffset);
    if (recent.positions.push(this.size) <= MAX_RECENT_BATCHES) return;
    recent.offsets.splice(0, MAX_RECENT_BATCHES / 2);
    recent.positions.splice(0, MAX_RECENT_BATCHES / 2);
  }

  wrote(bytes: number): void {
    this.#queuedBytes -= bytes;
  }

  forgetRecent(): void {
    this.#recent = undefined;
  }

  beginIfEmpty(now: number): void {
    if (this.size === 0) this.#summary.firstAppendTime = now;
  }

  noteAppendTime(time: number): void {
    this.#summary.appendTime = Math.max(this.#summary.appendTime, time);
  }

  noteFirstTombstone(offset: number | undefined): void {
    this.#summary.tombstoneOffset = offset;
  }

  /** Its gaps are meant, and so is one at its end up to `endOffset`. */
  markSparse(endOffset = this.endOffset): void {
    this.#summary.endOffset = endOffset;
    this.#summary.sparse = true;
  }

  setDamage(damage: readonly Damage[]): void {
    this.#summary.damage = damage.length > 0 ? damage : undefined;
  }

  /** Takes note of damage that comes next in the file. */
  addDamage({ from, to, position, resume }: Damage): void {
    this.setDamage([...this.damage, { from, to, position, resume }]);
    this.#summary.size = resume;
    this.#summary.endOffset = to;
  }

  /** Kafka expects a closed segment's time index to end with its largest timestamp. */
  indexTime(): void {
    const { maxTimestamp, maxTimestampOffset } = this.summary;
    if (maxTimestampOffset !== undefined) this.index!.addTime(maxTimestamp, maxTimestampOffset);
  }

  /** What is left of it below a boundary. */
  truncatedTo(index: SegmentIndex, boundary: { offset: number; position: number }): Segment {
    const { offset, position } = boundary;
    const { summary } = this;
    const below = (at: number | undefined): number | undefined => (at !== undefined && at < offset ? at : undefined);
    const damage = this.damage.filter((each) => each.from < offset || each.position < position);
    return new Segment(
      {
        ...summary,
        endOffset: offset,
        size: position,
        maxTimestampOffset: below(summary.maxTimestampOffset),
        tombstoneOffset: below(summary.tombstoneOffset),
        uncleanedOffset: below(summary.uncleanedOffset),
        epochs: summary.epochs.filter(([, startOffset]) => startOffset < offset),
        digest: position === summary.size ? summary.digest : undefined,
        damage: damage.length > 0 ? damage : undefined,
      },
      index.below(offset),
    );
  }

  async saveIndex(disk: Disk, path: string): Promise<void> {
    const index = this.index!;
    await index.save(disk, path);
    // It may have grown since the snapshot, and once saved it may be unloaded.
    this.#summary.index = index.checksums;
  }

  /** The summary, with the index as it is now. */
  snapshot(): Readonly<SegmentSummary> {
    if (this.index && !this.index.saved) this.#summary.index = this.index.checksums;
    return this.summary;
  }
}
