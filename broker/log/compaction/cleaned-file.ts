import * as batch from '../../../protocol/records/batch.ts';
import type { File } from '../../system/disk.ts';
import type { Cleaned, CleanJob, CleanSource } from './cleaner.ts';
import { SegmentIndex } from '../segment/segment-index.ts';
import { emptySummary, Segment } from '../segment/segment.ts';
import type { SegmentSummary } from '../segment/segment.ts';

type Pace = (bytes: number) => Promise<void>;

const WRITE_BYTES = 512 * 1024;
/** Small syncs along the way, since one large one would hold up the syncs that producers wait for. */
const SYNC_BYTES = 2 * 1024 * 1024;

/** The scratch file that takes what survives of some neighbouring segments. */
export class CleanedFile {
  /** So far. Its `endOffset` is that of its last batch; `reach` gives that of its sources. */
  readonly summary: SegmentSummary;
  readonly #file: File;
  readonly #job: CleanJob;
  readonly #pace: Pace;
  readonly #segment: Segment;
  #parts: Uint8Array[] = [];
  #written = 0;
  #synced = 0;
  /** The last batch, if it is empty. It stays only if none follows, to carry a reader on to the next segment. */
  #trailer: Uint8Array | undefined;
  #endOffset: number;
  readonly #old: boolean;

  constructor(file: File, job: CleanJob, { summary: first, old }: CleanSource, pace: Pace) {
    this.#old = old;
    this.#file = file;
    this.#job = job;
    this.#pace = pace;
    this.summary = { ...emptySummary(first.baseOffset, first.firstAppendTime), sparse: true };
    this.#segment = new Segment(this.summary, new SegmentIndex(first.baseOffset));
    this.#endOffset = first.baseOffset;
  }

  get reach(): SegmentSummary {
    return { ...this.summary, endOffset: this.#endOffset };
  }

  /** Takes a copy. */
  async add(bytes: Uint8Array): Promise<void> {
    this.#trailer = batch.recordCount(bytes) === 0 ? bytes.slice() : undefined;
    if (this.#trailer) return;
    this.#take(bytes.slice());
    if (this.summary.size - this.#written >= WRITE_BYTES) await this.#write();
  }

  /** After the last batch of each source. */
  absorb(source: SegmentSummary): void {
    this.#endOffset = source.endOffset;
    this.#segment.noteAppendTime(source.appendTime);
  }

  async finish(): Promise<Cleaned> {
    if (this.#trailer) this.#take(this.#trailer);
    await this.#write();
    await this.#file.sync();
    if (this.#old) await this.#file.dropCache(0, 0);
    await this.close();
    this.#segment.indexTime();
    return { summary: { ...this.#segment.snapshot(), endOffset: this.#endOffset }, index: this.#segment.index!.files };
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  #take(bytes: Uint8Array): void {
    this.#segment.add(bytes, this.#job.indexIntervalBytes);
    this.#parts.push(bytes);
  }

  async #write(): Promise<void> {
    const { size } = this.summary;
    const bytes = size - this.#written;
    await this.#file.write(this.#parts, this.#written);
    this.#parts = [];
    this.#written = size;
    if (size - this.#synced >= SYNC_BYTES) {
      await this.#file.sync();
      if (this.#old) await this.#file.dropCache(0, size);
      this.#synced = size;
    }
    await this.#pace(bytes);
  }
}
