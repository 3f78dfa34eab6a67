import type { SegmentList } from '../segment/segment-list.ts';
import type { Cleaning, PartitionOffsets } from '../state/checkpoint.ts';
import { addCleaning } from './compaction-plan.ts';

type Stored = Pick<PartitionOffsets, 'compactedOffset' | 'cleanings'>;

interface Needs {
  readonly offsets: { readonly startOffset: number };
  readonly segments: Pick<SegmentList, 'firstDamaged' | 'uncleanedOffset'>;
}

/** How far compaction has come, and how far it may go. A step back aborts the run that was planned before it. */
export class CompactionProgress {
  readonly #needs: Needs;
  #stored: Stored;
  /** Tombstones below it may go. */
  #tombstoneLimit = 0;
  /** A majority of the replicas finds all below it past the least lag of compaction. */
  #agedOffset = 0;
  #run: AbortController | undefined;

  constructor({ compactedOffset, cleanings }: Stored, needs: Needs) {
    this.#stored = { compactedOffset, cleanings };
    this.#needs = needs;
  }

  get stored(): Stored {
    return this.#stored;
  }

  get limits(): { agedOffset: number; tombstoneLimit: number } {
    return { agedOffset: this.#agedOffset, tombstoneLimit: Math.min(this.#tombstoneLimit, this.cleanedOffset) };
  }

  /** Compaction leaves a damaged segment as it is, and a batch that it cannot shrink, so from there on nothing can be promised. */
  get cleanedOffset(): number {
    const { offsets, segments } = this.#needs;
    const skipped = Math.min(segments.uncleanedOffset, segments.firstDamaged?.baseOffset ?? Infinity);
    return Math.max(offsets.startOffset, Math.min(this.#stored.compactedOffset, skipped));
  }

  /** Of the run under way. */
  get signal(): AbortSignal | undefined {
    return this.#run?.signal;
  }

  begin(): AbortSignal {
    return (this.#run = new AbortController()).signal;
  }

  abort(): void {
    this.#run?.abort();
  }

  end(): void {
    this.#run = undefined;
  }

  allowCompaction(offset: number): void {
    this.#agedOffset = offset;
  }

  allowTombstoneRemoval(offset: number): void {
    if (offset < this.#tombstoneLimit) this.abort();
    this.#tombstoneLimit = offset;
  }

  advance({ offset, time }: Cleaning, tombstoneRetentionMs: number): void {
    const compactedOffset = Math.max(this.#stored.compactedOffset, offset);
    const cleaning = { offset: Math.min(compactedOffset, this.#needs.segments.uncleanedOffset), time };
    this.#stored = { compactedOffset, cleanings: addCleaning(this.#stored.cleanings, cleaning, tombstoneRetentionMs) };
  }

  /** From this offset on, all counts as not compacted yet. */
  forgetFrom(from: number): void {
    this.abort();
    const compactedOffset = Math.min(this.cleanedOffset, this.#stored.compactedOffset, from);
    const lower = ({ offset, time }: Cleaning): Cleaning => ({ offset: Math.min(offset, compactedOffset), time });
    this.#stored = { compactedOffset, cleanings: this.#stored.cleanings.map(lower) };
  }

  truncate(endOffset: number): void {
    this.forgetFrom(endOffset);
    this.#tombstoneLimit = Math.min(this.#tombstoneLimit, endOffset);
    this.#agedOffset = Math.min(this.#agedOffset, endOffset);
  }

  restart(): void {
    this.#stored = { compactedOffset: 0, cleanings: [] };
    this.#tombstoneLimit = 0;
  }
}
