/** The kinds of object that logtopic reads or writes, and where the API serves them. */
import type * as k8s from '@kubernetes/client-node';
import { API_VERSION } from '../crds/names.ts';
import type { PartitionSpec, PartitionStatus } from '../crds/partition.ts';
import type { TopicSpec, TopicStatus } from '../crds/topic-schema.ts';

export type AnyObject = k8s.KubernetesObject;

export interface LogTopic extends AnyObject {
  metadata: k8s.V1ObjectMeta & { name: string; namespace: string; uid: string };
  spec: TopicSpec;
  status?: TopicStatus;
}

export interface LogPartition extends AnyObject {
  metadata: k8s.V1ObjectMeta;
  spec: PartitionSpec;
  status?: PartitionStatus;
}

export interface Objects {
  LogTopic: LogTopic;
  LogPartition: LogPartition;
  StatefulSet: k8s.V1StatefulSet;
  Deployment: k8s.V1Deployment;
  Service: k8s.V1Service;
  ServiceAccount: k8s.V1ServiceAccount;
  Role: k8s.V1Role;
  RoleBinding: k8s.V1RoleBinding;
  PodDisruptionBudget: k8s.V1PodDisruptionBudget;
  ConfigMap: k8s.V1ConfigMap;
  NetworkPolicy: k8s.V1NetworkPolicy;
  Secret: k8s.V1Secret;
  Pod: k8s.V1Pod;
  PersistentVolumeClaim: k8s.V1PersistentVolumeClaim;
  Event: k8s.CoreV1Event;
  Lease: k8s.V1Lease;
  Node: k8s.V1Node;
  StorageClass: k8s.V1StorageClass;
}

export type Kind = keyof Objects;
export type Claim = Objects['PersistentVolumeClaim'];

export const KINDS: Record<Kind, { apiVersion: string; plural: string; clusterWide?: true }> = {
  LogTopic: { apiVersion: API_VERSION, plural: 'logtopics' },
  LogPartition: { apiVersion: API_VERSION, plural: 'logpartitions' },
  StatefulSet: { apiVersion: 'apps/v1', plural: 'statefulsets' },
  Deployment: { apiVersion: 'apps/v1', plural: 'deployments' },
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
  Event: { apiVersion: 'v1', plural: 'events' },
  Lease: { apiVersion: 'coordination.k8s.io/v1', plural: 'leases' },
  Node: { apiVersion: 'v1', plural: 'nodes', clusterWide: true },
  StorageClass: { apiVersion: 'storage.k8s.io/v1', plural: 'storageclasses', clusterWide: true },
};

/** Without a namespace, the collection of the whole cluster. */
export function pathOf(kind: Kind, namespace = '', name = ''): string {
  const { apiVersion, plural, clusterWide } = KINDS[kind];
  const root = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
  const scope = !clusterWide && namespace && `namespaces/${namespace}`;
  return [root, scope, plural, encodeURIComponent(name)].filter(Boolean).join('/');
}
