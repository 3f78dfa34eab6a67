/** When a record is committed: once every replica that could be elected has it. */
import { confirmedOffset } from './progress.ts';
import type { LeaderView, Progress } from './progress.ts';
import type { ReplicaId } from './statuses.ts';

/** The offset below which everything is committed, or `undefined` while nothing can be. */
export function committedOffset(view: LeaderView, progress: Progress): number | undefined {
  const { status } = view;
  if (!view.open || status.inSync.length < status.minInSync) return undefined;
  const voters = view.proposed || view.resumed ? [...status.inSync, ...possibleIsr(view, progress)] : status.inSync;
  let offset = view.confirmedOffset;
  for (const voter of voters) {
    if (voter.broker === status.leader) continue;
    const follower = progress.of(voter);
    // Replicas that know the ISR can tell if the store later goes back to an older one.
    if (!follower?.last.matched || follower.last.revision < status.revision) return undefined;
    offset = Math.min(offset, confirmedOffset(follower, view));
  }
  for (const follower of progress.followers.values()) {
    if (follower.awaitedUntil > view.now) offset = Math.min(offset, confirmedOffset(follower, view));
  }
  return offset >= view.epochStart ? offset : undefined;
}

/** Whether every replica that could be elected has stored that the records below `offset` are trimmed. */
export function isTrimmed(offset: number, view: LeaderView, progress: Progress): boolean {
  const { status, trimmedOffset = 0 } = view;
  const stored = (voter: ReplicaId): number => {
    const last = progress.of(voter)?.last;
    return voter.broker === status.leader ? trimmedOffset : last ? (last.trimmedOffset ?? offset) : 0;
  };
  return [...status.inSync, ...possibleIsr(view, progress)].every((voter) => stored(voter) >= offset);
}

/** Whether enough replicas have stored this epoch's status that no other leader can have, or get, the epoch. */
export function mayOpen(view: LeaderView, progress: Progress): boolean {
  const { leader, inSync, minInSync } = view.status;
  const answered = (replica: ReplicaId): boolean => replica.broker === leader || progress.of(replica) !== undefined;
  const aligned = !view.resumed || possibleIsr(view, progress).every(answered);
  return inSync.length >= minInSync && inSync.every(answered) && aligned;
}

/** A write that timed out, or outlived its process, can still land, and so decide who may lead next. */
export function possibleIsr({ proposed, resumed, open }: LeaderView, progress: Progress): readonly ReplicaId[] {
  if (!resumed) return proposed?.inSync ?? [];
  // Whichever incarnation a broker has now, an earlier one can no longer be elected.
  return [...resumed.voters, ...(open ? [] : resumed.followers)].map((broker) => ({
    broker,
    incarnation: progress.lastRequest(broker)?.incarnation ?? '',
  }));
}
