/** The objects of a broker set. The same input always gives the same object. */
import type { V1ServicePort } from '@kubernetes/client-node';
import { accessMapName } from '../../../crds/access.ts';
import { GROUP, KAFKA_PORT, METRICS_PORT, SET_LABEL, WIRE_PORT } from '../../../crds/names.ts';
import type { Objects } from '../../../kube/kinds.ts';
import { range } from '../../../util/collections.ts';
import { brokersName, claimName } from '../../names.ts';
import { headOf } from '../steps.ts';
import type { SetIdentity } from '../steps.ts';

/** Both publish unready pods: brokers must find each other to become ready, and any broker can pipe to a leader. */
export function buildServices(identity: SetIdentity, kafka = false, tls = false): Objects['Service'][] {
  const shared = { selector: { [SET_LABEL]: identity.set }, publishNotReadyAddresses: true };
  // The target is a name, so that during a roll a port leads only to the pods that have it.
  const portOf = (name: string, port: number, appProtocol: string): V1ServicePort => ({
    name,
    port,
    targetPort: name,
    appProtocol,
  });
  const others = kafka ? [portOf('kafka', KAFKA_PORT, 'tcp')] : [];
  const forClients = [portOf('wire', WIRE_PORT, tls ? 'kubernetes.io/wss' : 'kubernetes.io/ws'), ...others];
  // A mesh must pass on what is meant for one broker as it is, and not route it by its Host.
  const forPods = [portOf('wire', WIRE_PORT, 'tcp'), ...others, portOf('metrics', METRICS_PORT, 'http')];
  return [
    { ...headOf('Service', identity, identity.set), spec: { ...shared, ports: forClients } },
    { ...headOf('Service', identity), spec: { ...shared, clusterIP: 'None', ports: forPods } },
  ];
}

/** The objects whose status the brokers may write. */
export interface Named {
  readonly partitions: readonly string[];
  readonly topics: readonly string[];
}

const inOrder = (names: readonly string[]): string[] => [...new Set(names)].sort();

/** The role as `buildRole` would give it with these too, if it has some of each already. */
export function widenRole(role: Objects['Role'], { partitions, topics }: Named): Objects['Role'] {
  const rules = role.rules?.map((rule) => {
    const resource = rule.resources?.[0] ?? '';
    const more =
      resource === 'logpartitions/status' ? partitions : resource.startsWith('logtopics') ? topics : undefined;
    return more && rule.resourceNames ? { ...rule, resourceNames: inOrder([...rule.resourceNames, ...more]) } : rule;
  });
  return { ...role, rules };
}

export function buildRole(
  identity: SetIdentity,
  named: Named,
  brokers: number,
  secrets: readonly string[] = [],
  archives = false,
): Objects['Role'] {
  const claims = range(brokers).map((broker) => claimName(identity.set, broker));
  const topics = inOrder(named.topics);
  const rules = [
    // A list by label cannot be limited to names.
    { apiGroups: [GROUP], resources: ['logpartitions'], verbs: ['get', 'list', 'watch'] },
    {
      apiGroups: [GROUP],
      resources: ['logpartitions/status'],
      verbs: ['update'],
      resourceNames: inOrder(named.partitions),
    },
    // To mark a status as stale once no operator looks at it.
    { apiGroups: [GROUP], resources: ['logtopics'], verbs: ['get'], resourceNames: topics },
    { apiGroups: [GROUP], resources: ['logtopics/status'], verbs: ['update'], resourceNames: topics },
    { apiGroups: [''], resources: ['persistentvolumeclaims'], verbs: ['get'], resourceNames: claims },
    {
      apiGroups: [''],
      resources: ['configmaps'],
      verbs: ['list', 'watch'],
      resourceNames: [accessMapName(identity.set)],
    },
    { apiGroups: [''], resources: ['secrets'], verbs: ['get'], resourceNames: [...new Set(secrets)] },
    // An archive knows its owner by the namespace's UID.
    { apiGroups: [''], resources: ['namespaces'], verbs: ['get'], resourceNames: archives ? [identity.namespace] : [] },
  ];
  // An empty list of names would mean every name.
  return { ...headOf('Role', identity), rules: rules.filter(({ resourceNames }) => resourceNames?.length !== 0) };
}

export function buildRoleBinding(identity: SetIdentity): Objects['RoleBinding'] {
  const name = brokersName(identity.set);
  return {
    ...headOf('RoleBinding', identity),
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'Role', name },
    subjects: [{ kind: 'ServiceAccount', name, namespace: identity.namespace }],
  };
}

export function buildDisruptionBudget(identity: SetIdentity): Objects['PodDisruptionBudget'] {
  const selector = { matchLabels: { [SET_LABEL]: identity.set } };
  // Any two brokers may share a partition. One that is catching up may go too, but only while the rest are in sync.
  const spec = { maxUnavailable: 1, unhealthyPodEvictionPolicy: 'IfHealthyBudget', selector };
  return { ...headOf('PodDisruptionBudget', identity), spec };
}
