import type { AssignedReplica, Member, PartitionSpec, PartitionStatus } from '../../store/store.ts';

/** One copy of a partition. A broker that lost data and came back is another copy. */
export interface ReplicaId {
  readonly broker: number;
  readonly incarnation: string;
}

/** What a replica has promised and acted on. */
export interface Known {
  readonly promisedEpoch: number;
  readonly status?: PartitionStatus | undefined;
}

export function sameReplica(a: ReplicaId, b: ReplicaId): boolean {
  return a.broker === b.broker && a.incarnation === b.incarnation;
}

export function inIsr(status: PartitionStatus | undefined, copy: ReplicaId): boolean {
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
export function isUsable(status: PartitionStatus | undefined, known: Known): status is PartitionStatus {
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

/** Whether a copy that has only matched this epoch may hold committed records that a later election gave up. */
export function predatesLoss(status: PartitionStatus, matchedEpoch: number): boolean {
  return matchedEpoch < (status.possibleLoss?.epoch ?? 0);
}
