/** All below `endOffset` had arrived by `at`, and all since the mark before it no earlier than `since`. */
interface Mark {
  endOffset: number;
  at: number;
  since: number;
}

/** An end offset, and its age in whole seconds. */
export type StoredAge = readonly [number, number];

const STEP_MS = 5_000;
/** Marks are merged while that makes nothing seem younger by more than this part of its age. */
const PRECISION = 1 / 16;

/**
 * When this replica received its offsets, by `Clock.elapsed`, so that no wall clock has a say. It errs only towards
 * later times: marks grow coarser with age, and the time for which the broker was down does not count.
 */
export class ArrivalTimes {
  #marks: Mark[] = [];

  note(endOffset: number, now: number): void {
    const last = this.#marks.at(-1);
    if (last && endOffset <= last.endOffset) return;
    if (last && now - last.since < STEP_MS) {
      last.endOffset = endOffset;
      last.at = now;
      return;
    }
    const merged: Mark[] = [];
    for (const mark of this.#marks) {
      const before = merged.at(-1);
      if (before && mark.at - before.since < PRECISION * (now - mark.at)) mark.since = merged.pop()!.since;
      merged.push(mark);
    }
    this.#marks = [...merged, { endOffset, at: now, since: now }];
  }

  /** When the batch that ends at this offset had arrived. Times of earlier offsets are dropped. */
  from(endOffset: number): number {
    while (this.#marks.length > 1 && this.#marks[0]!.endOffset < endOffset) this.#marks.shift();
    return this.#marks[0]!.at;
  }

  truncate(offset: number): void {
    const index = this.#marks.findIndex(({ endOffset }) => endOffset >= offset);
    if (index < 0) return;
    this.#marks.length = index + 1;
    this.#marks[index]!.endOffset = offset;
  }

  ages(now: number): StoredAge[] {
    return this.#marks.map(({ endOffset, at }) => [endOffset, Math.floor((now - at) / 1000)]);
  }

  restore(ages: readonly StoredAge[], now: number): void {
    this.#marks = ages.map(([endOffset, age]) => ({ endOffset, at: now - 1000 * age, since: now - 1000 * age }));
  }
}
