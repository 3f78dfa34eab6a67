/** How far back the plot goes. */
export const WINDOW_MS = 5 * 60_000;
/** Across a longer pause, such as in a hidden tab, an average would pass for a measurement. */
const GAP_MS = 15_000;

export interface Sample {
  readonly at: number;
  /** Records a second since the last sample; null if that is not known. */
  readonly rate: number | null;
}

/** Turns the partitions' end offsets into rates. */
export class Throughput {
  samples: readonly Sample[] = [];
  /** By partition. */
  rates: readonly (number | null)[] = [];
  readonly #last: { at: number; end: number }[] = [];

  add(at: number, ends: readonly (number | null)[]): void {
    this.rates = ends.map((end, partition) => {
      const last = this.#last[partition];
      if (end === null) return null;
      this.#last[partition] = { at, end };
      if (!last || end < last.end || at <= last.at || at - last.at > GAP_MS) return null;
      return (1000 * (end - last.end)) / (at - last.at);
    });
    const known = this.rates.filter((rate) => rate !== null);
    const rate = known.length === 0 ? null : known.reduce((sum, each) => sum + each);
    this.samples = [...this.samples.filter((sample) => at - sample.at <= WINDOW_MS), { at, rate }];
  }
}

/** The top of an axis: a round number whose half is round too. */
export function axisTop(most: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, most)));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= most)!;
}
