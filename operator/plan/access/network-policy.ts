import type { V1NetworkPolicyPeer } from '@kubernetes/client-node';
import { GROUP, METRICS_PORT, SET_LABEL } from '../../../crds/names.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import { brokersName, digest } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import { externalPorts } from './external.ts';
import { ensure, headOf, removalOf } from '../steps.ts';
import type { SetIdentity, Step } from '../steps.ts';

/** A selector that has lost a label is still "satisfied" by the old one, so changes are told by a digest. */
const PEERS_DIGEST = `${GROUP}/peers`;

export function planNetworkPolicy(
  snapshot: Pick<Snapshot, 'set' | 'objects' | 'operatorNamespace'>,
  identity: SetIdentity,
  host: ResolvedTopic,
): Step[] {
  const wanted = host.spec.access?.networkPolicy;
  const { set, objects, operatorNamespace } = snapshot;
  const live = objects.NetworkPolicy.get(brokersName(set));
  if (!wanted?.enabled) return live ? [removalOf('delete', 'NetworkPolicy', live)] : [];

  const podSelector = { matchLabels: { [SET_LABEL]: set } };
  const operator: V1NetworkPolicyPeer = {
    namespaceSelector: operatorNamespace ? { matchLabels: { 'kubernetes.io/metadata.name': operatorNamespace } } : {},
    podSelector: { matchLabels: { 'app.kubernetes.io/name': 'logtopic', 'app.kubernetes.io/component': 'operator' } },
  };
  const from = [{ podSelector }, operator, ...(wanted.from ?? [{ podSelector: {} }])];
  // Monitoring runs who knows where, and its port serves no records.
  const open = [{ port: METRICS_PORT }];
  // What comes through a load balancer or a node has no address to tell it by.
  const brokers = objects.StatefulSet.get(set)?.spec?.replicas ?? 0;
  if (host.spec.brokers?.external) open.push(...externalPorts(host, brokers).map(({ port }) => ({ port })));
  const ingress = [{ from }, { ports: open }];
  const head = headOf('NetworkPolicy', identity);
  const metadata = { ...head.metadata, annotations: { [PEERS_DIGEST]: digest(JSON.stringify(from)) } };
  const policy = { ...head, metadata, spec: { podSelector, policyTypes: ['Ingress'], ingress } };
  return ensure('NetworkPolicy', objects.NetworkPolicy, policy);
}
