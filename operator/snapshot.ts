/** What the operator sees of one broker set. */
import type { Claim, Objects } from '../kube/kinds.ts';
import type { GroupLagRow } from '../protocol/messages/group.ts';
import type { Reply } from '../protocol/messages/operations.ts';

/** Secrets are written too, but never watched. */
export const SET_KINDS = [
  'LogTopic',
  'LogPartition',
  'StatefulSet',
  'Service',
  'ServiceAccount',
  'Role',
  'RoleBinding',
  'PodDisruptionBudget',
  'ConfigMap',
  'NetworkPolicy',
  'Pod',
  'PersistentVolumeClaim',
] as const;
export type SetKind = (typeof SET_KINDS)[number];

export type BrokerReport = Reply<'inspect'>;
export type ReplicaReport = BrokerReport['replicas'][number];

/** The objects of one broker set, by kind and name. Its LogTopics are those that ask to be served by it. */
export type SetObjects = { readonly [K in SetKind]: ReadonlyMap<string, Objects[K]> };

/** From the operator's flags. */
export interface BrokerDefaults {
  /** For brokers that pin none. */
  readonly image: string;
  readonly imagePullPolicy: string;
  readonly scrapeAnnotations?: boolean | undefined;
}

/** Everything that a plan is made from. */
export interface Snapshot extends BrokerDefaults {
  readonly namespace: string;
  /** The name of the StatefulSet. */
  readonly set: string;
  /** Milliseconds since 1970. */
  readonly now: number;
  /** The same moment by the API server's clock, if that is known. */
  readonly apiNow?: number | undefined;
  readonly objects: SetObjects;
  /** The claims of the namespace's other broker sets. */
  readonly otherClaims?: readonly Claim[] | undefined;
  readonly nodes: ReadonlyMap<string, Objects['Node']>;
  readonly storageClasses: ReadonlyMap<string, Objects['StorageClass']>;
  /** The host of the LogTopic that these topics name as theirs, if that one is itself a guest. */
  readonly hostsHost: string | undefined;
  /** By broker. One that did not answer just now is missing. */
  readonly reports: ReadonlyMap<number, BrokerReport>;
  /** Absent if the coordinator did not answer. */
  readonly lag: readonly GroupLagRow[] | undefined;
  /** Bytes a second by topic, once there are samples enough. */
  readonly writeRates: ReadonlyMap<string, number>;
  /** Whether the cluster gives each pod its user and group, as OpenShift does. */
  readonly assignsUserIds?: boolean | undefined;
  /** Whether few enough other sets are rolling to the default image for this one to begin. */
  readonly mayUpgrade: boolean;
  /** Where the operator's pods run, if that is known. */
  readonly operatorNamespace?: string | undefined;
}

export function usedShare({ disk }: BrokerReport): number {
  return disk.totalBytes > 0 ? 1 - disk.freeBytes / disk.totalBytes : 0;
}

/** Every log on the broker's volume, whether it is assigned there or not. */
export function logsIn({ replicas, unassigned }: BrokerReport): BrokerReport['unassigned'] {
  return [...replicas, ...unassigned];
}
