import type { LogContext } from '../context.ts';
import type { OffsetRange } from '../log.ts';
import { firstWhere } from './segment-index.ts';
import type { Segment } from './segment.ts';

/** A log's segments in order, each starting where the last ends. There is always one; the last takes the appends. */
export class SegmentList {
  /** Whether the checkpoint is behind. */
  changed = false;
  readonly #context: LogContext;
  #all: Segment[] = [];
  #damaged: readonly OffsetRange[] = [];
  #firstDamaged: Segment | undefined;
  #uncleanedOffset = Infinity;

  constructor(context: LogContext, segments: Segment[]) {
    this.#context = context;
    this.#all = segments;
    this.#recount();
  }

  get all(): readonly Segment[] {
    return this.#all;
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

  /** Closes the active segment, and goes on in this one. */
  roll(next: Segment): void {
    this.active.indexTime();
    this.#context.indexes.touch(this.active);
    next.bytesBefore = this.sizeBytes;
    this.#all.push(next);
    const old = this.#all.at(-3);
    if (old) old.recent = undefined;
    this.changed = true;
  }

  /** Retires `count` segments from `index` on, and puts these in their place. */
  replace(index: number, count: number, segments: readonly Segment[]): void {
    for (const old of this.#all.splice(index, count, ...segments)) this.#retire(old);
    this.damageChanged();
  }

  damageChanged(): void {
    this.#recount();
    this.changed = true;
  }

  retireAll(): void {
    for (const segment of this.#all) this.#retire(segment);
  }

  #retire(segment: Segment): void {
    segment.retired = true;
    this.#context.files.forget(segment);
    this.#context.indexes.forget(segment);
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
