/** Turns the partitions' offsets into rates, and keeps those for the charts. */
import type { Offsets } from './observation.ts';
import type { Total } from './total.ts';

const WINDOW_MS = 5 * 60_000;
/** Across a longer pause, such as in a hidden tab, an average would pass for a measurement. */
const GAP_MS = 20_000;

export interface Sample {
  readonly at: number;
  /** By topic id, and under `ALL_TOPICS`. */
  readonly rates: ReadonlyMap<string, Total>;
}

export const ALL_TOPICS = '';

/** Offsets a second, or null if that is not known. */
export function rateBetween(before: Offsets | undefined, now: Offsets | undefined): number | null {
  if (!before || !now) return null;
  const [ms, written] = [now.askedAt - before.askedAt, now.highWatermark - before.highWatermark];
  return ms <= 0 || ms > GAP_MS || written < 0 ? null : (1000 * written) / ms;
}

export function withSample(history: readonly Sample[], sample: Sample): Sample[] {
  return [...history.filter(({ at }) => at < sample.at && sample.at - at <= WINDOW_MS), sample];
}
