import type { Uses } from '../context.ts';
import type { OffsetRange } from '../log.ts';
import { firstWhere } from './segment-index.ts';
import type { SegmentSource } from './segment-source.ts';
import type { Damage, Segment, SegmentSummary } from './segment.ts';

interface Needs extends Uses<'indexes'> {
  readonly source: Pick<SegmentSource, 'forget'>;
  onChange(): void;
}

/** A log's segments in order, each starting where the last ends. There is always one; the last takes the appends. */
export class SegmentList {
  readonly #needs: Needs;
  readonly #all: Segment[];
  #damaged: readonly OffsetRange[] = [];
  #firstDamaged: Segment | undefined;
  #uncleanedOffset = Infinity;

  constructor(segments: Segment[], needs: Needs) {
    this.#needs = needs;
    this.#all = segments;
    this.#recount();
  }

  get all(): readonly Segment[] {
    return this.#all;
  }

  get summaries(): Readonly<SegmentSummary>[] {
    return this.#all.map(({ summary }) => summary);
  }

  get active(): Segment {
    return this.#all[this.#all.length - 1]!;
  }

  get sizeBytes(): number {
    const { bytesBefore, size } = this.active;
    return bytesBefore + size;
  }

  get damaged(): readonly OffsetRange[] {
    return this.#damaged;
  }

  get firstDamaged(): Segment | undefined {
    return this.#firstDamaged;
  }

  /** Where the first batch starts that compaction had to leave whole, or Infinity. */
  get uncleanedOffset(): number {
    return this.#uncleanedOffset;
  }

  /** The index of the segment that holds the offset, or else of the nearest. */
  indexOf(offset: number): number {
    const all = this.#all;
    if (offset >= this.active.baseOffset) return all.length - 1;
    return Math.max(0, firstWhere(all.length, (index) => all[index]!.baseOffset > offset) - 1);
  }

  at(offset: number): Segment {
    return this.#all[this.indexOf(offset)]!;
  }

  damageAt(offset: number): OffsetRange | undefined {
    return this.#damaged.find(({ from, to }) => from <= offset && offset < to);
  }

  /** How far a position lies behind the end of the log. */
  bytesAfter(segment: Segment, position = segment.size): number {
    return this.sizeBytes - segment.bytesBefore - position;
  }

  /** Closes the active segment, and goes on in this one. */
  roll(next: Segment): void {
    this.active.indexTime();
    this.#needs.indexes.touch(this.active);
    next.bytesBefore = this.sizeBytes;
    this.#all.push(next);
    this.#all.at(-3)?.forgetRecent();
    this.#needs.onChange();
  }

  /** Retires `count` segments from `index` on, and puts these in their place. */
  replace(index: number, count: number, segments: readonly Segment[]): void {
    for (const old of this.#all.splice(index, count, ...segments)) this.#retire(old);
    this.#recount();
    this.#needs.onChange();
  }

  setDamage(segment: Segment, damage: readonly Damage[]): void {
    segment.setDamage(damage);
    this.#recount();
    this.#needs.onChange();
  }

  retireAll(): void {
    for (const segment of this.#all) this.#retire(segment);
  }

  #retire(segment: Segment): void {
    segment.retire();
    this.#needs.source.forget(segment);
    this.#needs.indexes.forget(segment);
  }

  #recount(): void {
    const damaged: OffsetRange[] = [];
    let bytes = 0;
    this.#uncleanedOffset = Infinity;
    for (const segment of this.#all) {
      segment.bytesBefore = bytes;
      bytes += segment.size;
      this.#uncleanedOffset = Math.min(this.#uncleanedOffset, segment.summary.uncleanedOffset ?? Infinity);
      for (const { from, to } of segment.damage) {
        if (from < to) damaged.push({ from: damaged.at(-1)?.to === from ? damaged.pop()!.from : from, to });
      }
    }
    this.#damaged = damaged;
    this.#firstDamaged = this.#all.find((segment) => segment.damage.length > 0);
  }
}
