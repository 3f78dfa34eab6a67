import type { AppendAge } from '../log.ts';
import type { SegmentSummary } from '../segment/segment.ts';

/** The offsets from `from` up to `to` were appended between the two times. */
export type AppendRun = [from: number, to: number, firstTime: number, lastTime: number];

export const MAX_APPEND_RUNS = 64;
const SHORTEST_RUN_MS = 1_000;

/**
 * When a log's records were appended. Their timestamps cannot tell, since producers choose those. It is kept as a few
 * runs of offsets, each spanning a time that is short beside its age.
 */
export class AppendTimes {
  #runs: AppendRun[];

  constructor(stored: readonly AppendRun[] = []) {
    this.#runs = [...stored];
  }

  get runs(): readonly AppendRun[] {
    return this.#runs;
  }

  /** Offsets that the runs already reach keep their time: a follower has that from its leader. */
  note(from: number, to: number, now: number): void {
    const last = this.#runs.at(-1);
    if (last && to <= last[1]) return;
    if (last && now >= last[3] && now - last[2] < SHORTEST_RUN_MS) {
      last[1] = to;
      last[3] = now;
    } else addRun(this.#runs, [Math.max(from, last?.[1] ?? 0), to, now, now], now);
  }

  forgetFrom(offset: number): void {
    const runs = this.#runs;
    while (runs.length > 0 && runs.at(-1)![0] >= offset) runs.pop();
    const last = runs.at(-1);
    if (last && last[1] > offset) last[1] = offset;
  }

  /** Makes the runs end where the log does. After a crash, or in data of release 0.1.0, only the segments know more. */
  fitTo(
    segments: readonly Pick<SegmentSummary, 'baseOffset' | 'endOffset' | 'firstAppendTime' | 'appendTime'>[],
    now: number,
  ): void {
    this.forgetFrom(segments.at(-1)!.endOffset);
    for (const { baseOffset, endOffset, firstAppendTime, appendTime } of segments) {
      const [, reached = 0, , reachedAt = 0] = this.#runs.at(-1) ?? [];
      if (endOffset <= Math.max(baseOffset, reached)) continue;
      const lastTime = appendTime || firstAppendTime;
      const firstTime = Math.min(reached > baseOffset ? reachedAt : firstAppendTime, lastTime);
      addRun(this.#runs, [Math.max(baseOffset, reached), endOffset, firstTime, lastTime], now);
    }
  }

  /** Within its run, the record's own timestamp is the best guess if it fits, and otherwise an even flow is assumed. */
  timeOf(offset: number, timestamp: number): number | undefined {
    const run = this.#runs.find(([, to]) => to > offset);
    if (!run) return undefined;
    const [from, to, firstTime, lastTime] = run;
    if (timestamp >= firstTime && timestamp <= lastTime) return timestamp;
    return firstTime + ((lastTime - firstTime) * Math.max(0, offset - from)) / Math.max(1, to - 1 - from);
  }

  ages(now: number): AppendAge[] {
    return this.#runs.map(([from, to, first, last]) => ({ from, to, oldestMs: now - first, newestMs: now - last }));
  }

  adopt(ages: readonly AppendAge[], now: number): void {
    const latest = ages.slice(-MAX_APPEND_RUNS);
    this.#runs = latest.map(({ from, to, oldestMs, newestMs }) => [from, to, now - oldestMs, now - newestMs]);
  }
}

/** Past the limit, it joins the two neighbours that together blur their age the least. */
function addRun(runs: AppendRun[], run: AppendRun, now: number): void {
  if (runs.push(run) <= MAX_APPEND_RUNS) return;
  let [best, least] = [0, Infinity];
  for (let index = 0; index < runs.length - 1; index++) {
    const firstTime = runs[index]![2];
    const blur = Math.abs(runs[index + 1]![3] - firstTime) / (Math.abs(now - firstTime) + 1);
    if (blur < least) [best, least] = [index, blur];
  }
  const [a, b] = [runs[best]!, runs[best + 1]!];
  runs.splice(best, 2, [a[0], b[1], Math.min(a[2], b[2]), Math.max(a[3], b[3])]);
}
