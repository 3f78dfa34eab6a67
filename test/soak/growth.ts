export interface Gauge {
  readonly label: string;
  /** The most that it may grow by and count as level, as a share of its earlier value. */
  readonly slack: number;
  read(): number;
}

export interface Growth {
  readonly early: number;
  readonly late: number;
  readonly grew: boolean;
}

const median = (samples: readonly number[]) => samples.toSorted((a, b) => a - b)[samples.length >> 1]!;

/** Holds the last quarter of a run against the second: the first is for caches to fill. Medians ignore faults' spikes. */
export function growthOf(samples: readonly number[], slack: number): Growth {
  const quarter = Math.floor(samples.length / 4);
  if (quarter === 0) throw new Error(`${samples.length} samples are too few to judge growth by`);
  const [early, late] = [median(samples.slice(quarter, 2 * quarter)), median(samples.slice(-quarter))];
  return { early, late, grew: late > early * (1 + slack) };
}
