/** What may be removed by age: that which a majority of the assigned replicas has held for long enough. */
import type { Reply } from '../../../protocol/messages/operations.ts';
import type { Aged, Ages, LogSettings } from '../../log/log.ts';
import { agesWanted, retentionMsOf } from '../../log/retention/retention.ts';
import type { ReplicaState } from './replica-state.ts';
import { inIsr } from './statuses.ts';
import type { ReplicaId } from './statuses.ts';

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

/** Whether a follower starts later than its leader, may have done so by a wrong clock, and can be spared. */
export function mayHaveRemovedEarly(
  self: { readonly id: ReplicaId; readonly state: ReplicaState; readonly log: { readonly startOffset: number } },
  leader: Pick<Reply<'replicate'>, 'open' | 'damaged' | 'startOffset'>,
): boolean {
  const { status, expiresByMajority } = self.state;
  if (expiresByMajority || !leader.open || leader.damaged || self.log.startOffset <= leader.startOffset) return false;
  return inIsr(status, self.id) && status!.inSync.length > status!.minInSync;
}

/**
 * Whether a replica gave up a record that no setting lets go yet, as one of release 0.1.0 does when its clock is wrong.
 * `leader` is the leader's answer about the offset just below the replica's start.
 */
export function removedEarly(
  settings: LogSettings,
  { startOffset, now }: { startOffset: number; now: number },
  { found, sizeBytes = Infinity }: Pick<Reply<'offsets'>, 'found' | 'sizeBytes'>,
): boolean {
  if (!found || found.offset >= startOffset) return false;
  const withinSize = settings.retentionBytes === undefined || sizeBytes < settings.retentionBytes;
  return withinSize && now - found.timestamp < retentionMsOf(settings);
}
