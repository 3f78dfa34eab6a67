/** The kinds of object that the operator deals with, and what it sees of one broker set. */
import type {
  V1ConfigMap,
  V1NetworkPolicy,
  V1Node,
  V1ObjectMeta,
  V1PersistentVolumeClaim,
  V1Pod,
  V1PodDisruptionBudget,
  V1Role,
  V1RoleBinding,
  V1Secret,
  V1Service,
  V1ServiceAccount,
  V1StatefulSet,
  V1StorageClass,
} from '@kubernetes/client-node';
import { API_VERSION } from '../crds/names.ts';
import type { PartitionSpec, PartitionStatus } from '../crds/partition.ts';
import type { TopicSpec, TopicStatus } from '../crds/topic-schema.ts';
import type { GroupLagRow } from '../protocol/messages/group.ts';
import type { Reply } from '../protocol/messages/operations.ts';

export interface AnyObject {
  apiVersion?: string;
  kind?: string;
  metadata?: V1ObjectMeta;
}

export interface LogTopic extends AnyObject {
  metadata: V1ObjectMeta & { name: string; namespace: string; uid: string };
  spec: TopicSpec;
  status?: TopicStatus;
}

export interface LogPartition extends AnyObject {
  metadata: V1ObjectMeta;
  spec: PartitionSpec;
  status?: PartitionStatus;
}

export interface Objects {
  LogTopic: LogTopic;
  LogPartition: LogPartition;
  StatefulSet: V1StatefulSet;
  Service: V1Service;
  ServiceAccount: V1ServiceAccount;
  Role: V1Role;
  RoleBinding: V1RoleBinding;
  PodDisruptionBudget: V1PodDisruptionBudget;
  ConfigMap: V1ConfigMap;
  NetworkPolicy: V1NetworkPolicy;
  Secret: V1Secret;
  Pod: V1Pod;
  PersistentVolumeClaim: V1PersistentVolumeClaim;
  Node: V1Node;
  StorageClass: V1StorageClass;
}

export type Kind = keyof Objects;
export type ClusterKind = 'Node' | 'StorageClass';
/** Secrets are written too, but never watched. */
export type SetKind = Exclude<Kind, ClusterKind | 'Secret'>;

export const KINDS: Record<Kind, { apiVersion: string; plural: string }> = {
  LogTopic: { apiVersion: API_VERSION, plural: 'logtopics' },
  LogPartition: { apiVersion: API_VERSION, plural: 'logpartitions' },
  StatefulSet: { apiVersion: 'apps/v1', plural: 'statefulsets' },
  Service: { apiVersion: 'v1', plural: 'services' },
  ServiceAccount: { apiVersion: 'v1', plural: 'serviceaccounts' },
  Role: { apiVersion: 'rbac.authorization.k8s.io/v1', plural: 'roles' },
  RoleBinding: { apiVersion: 'rbac.authorization.k8s.io/v1', plural: 'rolebindings' },
  PodDisruptionBudget: { apiVersion: 'policy/v1', plural: 'poddisruptionbudgets' },
  ConfigMap: { apiVersion: 'v1', plural: 'configmaps' },
  NetworkPolicy: { apiVersion: 'networking.k8s.io/v1', plural: 'networkpolicies' },
  Secret: { apiVersion: 'v1', plural: 'secrets' },
  Pod: { apiVersion: 'v1', plural: 'pods' },
  PersistentVolumeClaim: { apiVersion: 'v1', plural: 'persistentvolumeclaims' },
  Node: { apiVersion: 'v1', plural: 'nodes' },
  StorageClass: { apiVersion: 'storage.k8s.io/v1', plural: 'storageclasses' },
};

/** Without a namespace, the collection of the whole cluster. */
export function pathOf(kind: Kind, namespace?: string, name?: string): string {
  const { apiVersion, plural } = KINDS[kind];
  const root = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
  return [root, namespace && `namespaces/${namespace}`, plural, name].filter(Boolean).join('/');
}

export type BrokerReport = Reply<'inspect'>;
export type ReplicaReport = BrokerReport['replicas'][number];

/** The objects of one broker set, by kind and name. Its LogTopics are those that ask to be served by it. */
export type SetObjects = { readonly [K in SetKind]: ReadonlyMap<string, Objects[K]> };

/** Everything that a plan is made from. */
export interface Snapshot {
  readonly namespace: string;
  /** The name of the StatefulSet. */
  readonly set: string;
  /** Milliseconds since 1970. */
  readonly now: number;
  /** The same moment by the API server's clock, if that is known. */
  readonly apiNow?: number | undefined;
  readonly objects: SetObjects;
  /** The claims of the namespace's other broker sets. */
  readonly otherClaims?: readonly V1PersistentVolumeClaim[] | undefined;
  readonly nodes: ReadonlyMap<string, V1Node>;
  readonly storageClasses: ReadonlyMap<string, V1StorageClass>;
  /** The host of the LogTopic that these topics name as theirs, if that one is itself a guest. */
  readonly hostsHost: string | undefined;
  /** By broker. One that did not answer just now is missing. */
  readonly reports: ReadonlyMap<number, BrokerReport>;
  /** Absent if the coordinator did not answer. */
  readonly lag: readonly GroupLagRow[] | undefined;
  /** Bytes a second by topic, once there are samples enough. */
  readonly writeRates: ReadonlyMap<string, number>;
  /** The image for brokers that pin none. */
  readonly image: string;
  readonly imagePullPolicy: string;
  readonly scrapeAnnotations?: boolean | undefined;
  /** Whether the cluster gives each pod its user and group, as OpenShift does. */
  readonly assignsUserIds?: boolean | undefined;
  /** Whether few enough other sets are rolling to that image for this one to begin. */
  readonly mayUpgrade: boolean;
  /** Where the operator's pods run, if that is known. */
  readonly operatorNamespace?: string | undefined;
}

export function nameOf(object: AnyObject): string {
  return object.metadata?.name ?? '';
}

export function annotationOf(object: AnyObject | undefined, key: string): string | undefined {
  return object?.metadata?.annotations?.[key];
}

export function isTerminating(object: AnyObject): boolean {
  return object.metadata?.deletionTimestamp !== undefined;
}
