/** Who joins the in-sync replicas (ISR), and who leaves. */
import type { InSyncReplica, PartitionSpec, PartitionStatus } from '../../store/store.ts';
import { hasConfirmed, knowsTrim } from './progress.ts';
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
    (one) =>
      !inIsr(view.status, one) &&
      one.last.joinable &&
      knowsTrim(one.last, view.trimmedOffset) &&
      hasConfirmed(one, due, view) &&
      !progress.lags(one, view),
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
  const isLagging = (replica: ReplicaId): boolean => followers.lagging.some((other) => sameReplica(other, replica));
  const settled = (isr: readonly InSyncReplica[]): boolean =>
    stay.every((broker) => isr.some((replica) => replica.broker === broker && !isLagging(replica)));

  const welcome = settled(status.inSync) ? stay : holders(spec);
  const joining = followers.caughtUp
    .filter(({ broker }) => welcome.includes(broker))
    .map(({ broker, incarnation }) => ({ broker, incarnation, since: revision }));
  let inSync = [
    ...status.inSync.filter((replica) => !joining.some(({ broker }) => broker === replica.broker)),
    ...joining,
  ];

  const unwanted = inSync.filter(
    (replica) =>
      replica.broker !== status.leader && (isLagging(replica) || (!stay.includes(replica.broker) && settled(inSync))),
  );
  const minInSync = minimumFor(spec, status, inSync.length - unwanted.length);
  for (const replica of unwanted) {
    if (inSync.length > minInSync) inSync = inSync.filter((other) => other !== replica);
  }

  const unchanged = joining.length === 0 && inSync.length === status.inSync.length && minInSync === status.minInSync;
  return unchanged ? undefined : makeStatus({ ...status, revision, inSync, minInSync });
}

/** A lowered minimum applies at once; a raised one only when the ISR has reached it. */
function minimumFor(spec: PartitionSpec, status: PartitionStatus, size: number): number {
  const wanted = spec.settings.minInSync;
  return wanted <= Math.max(size, status.minInSync) ? wanted : status.minInSync;
}
