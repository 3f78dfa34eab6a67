/** Who joins the in-sync replicas (ISR), and who leaves. */
import type { Member, PartitionSpec, PartitionStatus } from '../../store/store.ts';
import { hasConfirmed } from './progress.ts';
import type { LeaderView, Progress } from './progress.ts';
import { holders, inIsr, makeStatus, sameReplica, staying } from './statuses.ts';
import type { ReplicaId } from './statuses.ts';

/** In-sync replicas that have stopped confirming, or are gone. */
export function lagging(view: LeaderView, progress: Progress): ReplicaId[] {
  return view.status.inSync.filter((replica) => progress.lags(replica, view));
}

/** Followers that may join now. */
export function caughtUp(view: LeaderView, progress: Progress): ReplicaId[] {
  // A new leader's high watermark may be behind what its predecessor committed; the epoch's start is not.
  const due = { offset: Math.max(view.highWatermark, view.epochStart), revision: view.status.revision };
  return [...progress.followers.values()].filter(
    (one) => !inIsr(view.status, one) && one.last.joinable && hasConfirmed(one, due, view) && !progress.lags(one, view),
  );
}

/** The status that the leader should write next, or `undefined` if the stored one is right. */
export function reviseIsr(
  spec: PartitionSpec,
  status: PartitionStatus,
  followers: { readonly caughtUp: readonly ReplicaId[]; readonly lagging: readonly ReplicaId[] },
): PartitionStatus | undefined {
  const revision = status.revision + 1;
  const stay = staying(spec);
  const isLagging = (member: ReplicaId): boolean => followers.lagging.some((copy) => sameReplica(copy, member));
  const settled = (members: readonly Member[]): boolean =>
    stay.every((broker) => members.some((member) => member.broker === broker && !isLagging(member)));

  const welcome = settled(status.inSync) ? stay : holders(spec).map((replica) => replica.broker);
  const joining = followers.caughtUp
    .filter((copy) => welcome.includes(copy.broker))
    .map(({ broker, incarnation }) => ({ broker, incarnation, since: revision }));
  let inSync = [
    ...status.inSync.filter((member) => !joining.some((copy) => copy.broker === member.broker)),
    ...joining,
  ];

  const unwanted = inSync.filter(
    (member) =>
      member.broker !== status.leader && (isLagging(member) || (!stay.includes(member.broker) && settled(inSync))),
  );
  const minInSync = minimumFor(spec, status, inSync.length - unwanted.length);
  for (const member of unwanted) {
    if (inSync.length > minInSync) inSync = inSync.filter((other) => other !== member);
  }

  const unchanged = joining.length === 0 && inSync.length === status.inSync.length && minInSync === status.minInSync;
  return unchanged ? undefined : makeStatus({ ...status, revision, inSync, minInSync });
}

/** A lowered minimum applies at once; a raised one only when the set has reached it. */
function minimumFor(spec: PartitionSpec, status: PartitionStatus, size: number): number {
  const wanted = spec.settings.minInSync;
  return wanted <= Math.max(size, status.minInSync) ? wanted : status.minInSync;
}
