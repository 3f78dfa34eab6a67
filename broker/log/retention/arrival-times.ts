/** All below `endOffset` had arrived by `at`, and all since the arrival before it no earlier than `since`. */
interface Arrival {
  endOffset: number;
  at: number;
  since: number;
}

/** An end offset, and its age in whole seconds. */
export type StoredAge = readonly [number, number];

const STEP_MS = 5_000;
/** Arrivals are merged while that makes nothing seem younger by more than this part of its age. */
const PRECISION = 1 / 16;

/**
 * When this replica received its offsets, by `Clock.elapsed`, so that no wall clock has a say. It errs only towards
 * later times: arrivals grow coarser with age, and the time for which the broker was down does not count.
 */
export class ArrivalTimes {
  #arrivals: Arrival[] = [];

  note(endOffset: number, now: number): void {
    const last = this.#arrivals.at(-1);
    if (last && endOffset <= last.endOffset) return;
    if (last && now - last.since < STEP_MS) {
      last.endOffset = endOffset;
      last.at = now;
      return;
    }
    const merged: Arrival[] = [];
    for (const arrival of this.#arrivals) {
      const before = merged.at(-1);
      if (before && arrival.at - before.since < PRECISION * (now - arrival.at)) arrival.since = merged.pop()!.since;
      merged.push(arrival);
    }
    this.#arrivals = [...merged, { endOffset, at: now, since: now }];
  }

  /** When the batch that ends at this offset had arrived. Times of earlier offsets are dropped. */
  from(endOffset: number): number {
    while (this.#arrivals.length > 1 && this.#arrivals[0]!.endOffset < endOffset) this.#arrivals.shift();
    return this.#arrivals[0]!.at;
  }

  truncate(offset: number): void {
    const index = this.#arrivals.findIndex(({ endOffset }) => endOffset >= offset);
    if (index < 0) return;
    this.#arrivals.length = index + 1;
    this.#arrivals[index]!.endOffset = offset;
  }

  ages(now: number): StoredAge[] {
    return this.#arrivals.map(({ endOffset, at }) => [endOffset, Math.floor((now - at) / 1000)]);
  }

  restore(ages: readonly StoredAge[], now: number): void {
    this.#arrivals = ages.map(([endOffset, age]) => ({ endOffset, at: now - 1000 * age, since: now - 1000 * age }));
  }
}
