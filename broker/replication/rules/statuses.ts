import type { SurveyAnswer } from '../../../protocol/messages/peer.ts';
import type { InSyncReplica, PartitionSpec, PartitionStatus } from '../../store/store.ts';

/** A broker that lost data and came back holds another replica. */
export type ReplicaId = Pick<InSyncReplica, 'broker' | 'incarnation'>;

/** What a replica has promised and acted on. */
export type Known = Pick<SurveyAnswer, 'promisedEpoch' | 'status'>;

export function sameReplica(a: ReplicaId, b: ReplicaId): boolean {
  return a.broker === b.broker && a.incarnation === b.incarnation;
}

export function inIsr(status: PartitionStatus | undefined, id: ReplicaId): boolean {
  return status?.inSync.some((replica) => sameReplica(replica, id)) ?? false;
}

/** The brokers that are assigned to hold the log, or are copying it. */
export function holders(spec: PartitionSpec): number[] {
  return spec.replicas.filter(({ state }) => state !== 'delete').map(({ broker }) => broker);
}

/** The brokers that will still hold a replica when any move is over, the preferred leader first. */
export function staying(spec: PartitionSpec): number[] {
  return spec.replicas.filter(({ state }) => state !== 'delete' && state !== 'leaving').map(({ broker }) => broker);
}

/** A broker deletes its replica only when told to, and an in-sync one only together with the whole partition. */
export function mayDelete(spec: PartitionSpec, status: PartitionStatus | undefined, broker: number): boolean {
  const needed = holders(spec).length > 0 && status?.inSync.some((replica) => replica.broker === broker);
  return !needed && spec.replicas.find((replica) => replica.broker === broker)?.state === 'delete';
}

function includes(isr: readonly InSyncReplica[], replica: InSyncReplica): boolean {
  return isr.some((other) => sameReplica(other, replica) && other.since === replica.since);
}

export function sameStatus(a: PartitionStatus | undefined, b: PartitionStatus | undefined): boolean {
  if (!a || !b) return a === b;
  return (
    a.revision === b.revision &&
    a.epoch === b.epoch &&
    a.leader === b.leader &&
    a.inSync.length === b.inSync.length &&
    a.inSync.every((replica) => includes(b.inSync, replica))
  );
}

/**
 * Whether a replica that knows this much may act on the status. If the store went back in time, a stale replica can
 * build on it until the numbers look new again; it is then given away by claiming to have been in the ISR at a
 * revision when we know that it was not.
 */
export function isUsable(status: PartitionStatus | undefined, known: Known): status is PartitionStatus {
  if (!status || status.epoch < known.promisedEpoch) return false;
  const last = known.status;
  if (!last) return true;
  if (status.revision <= last.revision) return sameStatus(status, last);
  if (status.epoch === last.epoch && status.leader !== last.leader) return false;
  return status.inSync.every((replica) => replica.since > last.revision || includes(last.inSync, replica));
}

export function makeStatus(fields: Omit<PartitionStatus, 'inSyncBrokers'>): PartitionStatus {
  const inSync = fields.inSync.toSorted((a, b) => a.broker - b.broker);
  return { ...fields, inSync, inSyncBrokers: inSync.map((replica) => replica.broker).join(',') };
}

/** Whether a replica that has only matched this epoch may hold committed records that a later election gave up. */
export function predatesLoss(status: PartitionStatus, matchedEpoch: number): boolean {
  return matchedEpoch < (status.possibleLoss?.epoch ?? 0);
}
