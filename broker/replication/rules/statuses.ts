import type { AssignedReplica, Member, PartitionSpec, PartitionStatus } from '../../store/store.ts';

/** One copy of a partition. A broker that lost data and came back is another copy. */
export interface ReplicaId {
  readonly broker: number;
  readonly incarnation: string;
}

export function sameReplica(a: ReplicaId, b: ReplicaId): boolean {
  return a.broker === b.broker && a.incarnation === b.incarnation;
}

export function isMember(status: PartitionStatus | undefined, copy: ReplicaId): boolean {
  return status?.inSync.some((member) => sameReplica(member, copy)) ?? false;
}

/** The replicas that hold a copy, or are making one. */
export function holders(spec: PartitionSpec): AssignedReplica[] {
  return spec.replicas.filter((replica) => replica.state !== 'delete');
}

/** The brokers that will still hold a copy when any move is over, the preferred leader first. */
export function staying(spec: PartitionSpec): number[] {
  return holders(spec).flatMap((replica) => (replica.state === 'leaving' ? [] : [replica.broker]));
}

function hasMember(members: readonly Member[], member: Member): boolean {
  return members.some((other) => sameReplica(other, member) && other.since === member.since);
}

export function sameStatus(a: PartitionStatus | undefined, b: PartitionStatus | undefined): boolean {
  if (!a || !b) return a === b;
  return (
    a.revision === b.revision &&
    a.epoch === b.epoch &&
    a.leader === b.leader &&
    a.inSync.length === b.inSync.length &&
    a.inSync.every((member) => hasMember(b.inSync, member))
  );
}

/**
 * Whether a replica that knows this much may act on the status. If the store went back in time, a stale member can
 * build on it until the numbers look new again; it is then given away by claiming to have been in the set at a
 * revision when we know that it was not.
 */
export function isUsable(
  status: PartitionStatus | undefined,
  known: { readonly promisedEpoch: number; readonly status?: PartitionStatus | undefined },
): status is PartitionStatus {
  if (!status || status.epoch < known.promisedEpoch) return false;
  const last = known.status;
  if (!last) return true;
  if (status.revision <= last.revision) return sameStatus(status, last);
  if (status.epoch === last.epoch && status.leader !== last.leader) return false;
  return status.inSync.every((member) => member.since > last.revision || hasMember(last.inSync, member));
}

export function makeStatus(fields: Omit<PartitionStatus, 'inSyncBrokers'>): PartitionStatus {
  const inSync = fields.inSync.toSorted((a, b) => a.broker - b.broker);
  return { ...fields, inSync, inSyncBrokers: inSync.map((member) => member.broker).join(',') };
}

/** A lowered minimum applies at once; a raised one only when the set has reached it. */
function minimumFor(spec: PartitionSpec, status: PartitionStatus, size: number): number {
  const wanted = spec.settings.minInSync;
  return wanted <= Math.max(size, status.minInSync) ? wanted : status.minInSync;
}

/** A member swaps itself in. It adds nobody, since only a leader knows who has caught up. */
export function takeOver(
  spec: PartitionSpec,
  status: PartitionStatus,
  broker: number,
  dropLeader: boolean,
): PartitionStatus {
  const minInSync = Math.min(status.minInSync, spec.settings.minInSync);
  const drop = dropLeader && status.leader !== broker && status.inSync.length > minInSync;
  return makeStatus({
    ...status,
    revision: status.revision + 1,
    epoch: status.epoch + 1,
    leader: broker,
    inSync: status.inSync.filter((member) => !drop || member.broker !== status.leader),
    minInSync,
  });
}

/** The status that the leader should write next, or `undefined` if the stored one is right. */
export function reviseSet(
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
