/** What may be removed by age: that which a majority of the assigned replicas has held for long enough. No I/O. */
import type { Aged, Ages, LogSettings } from '../log/log.ts';
import { agesWanted } from '../log/retention.ts';

/**
 * The offset below which more than half of the replicas find everything old enough. `votes` has an entry for each
 * assigned replica. One that has not answered, or has yet to hear that the setting was raised, agrees to nothing.
 */
export function agreedOffset(kind: keyof Ages, settings: LogSettings, votes: readonly (Ages | undefined)[]): number {
  const wantedMs = agesWanted(settings)[kind];
  if (wantedMs === undefined) return 0;
  const counted = (vote: Aged | undefined): number => (vote && vote.ageMs >= wantedMs ? vote.offset : 0);
  return votes.map((vote) => counted(vote?.[kind])).sort((a, b) => b - a)[votes.length >> 1] ?? 0;
}
