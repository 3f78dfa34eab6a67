/** `brokers.external`: one Service for other networks, and the address that it gives. */
import { isIPv6 } from 'node:net';
import type { V1ServicePort } from '@kubernetes/client-node';
import type { ExternalAddress } from '../../../crds/access.ts';
import { EXTERNAL_BOOTSTRAP_PORT, EXTERNAL_BROKER_PORT, GROUP, SET_LABEL, WIRE_PORT } from '../../../crds/names.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import type { TopicStatus } from '../../../crds/topic-schema.ts';
import { annotationOf } from '../../../kube/fields.ts';
import { range } from '../../../util/collections.ts';
import type { Snapshot } from '../../snapshot.ts';
import { publishedOf } from './published.ts';
import { ensure, headOf, removalOf } from '../steps.ts';
import type { SetIdentity, Step } from '../steps.ts';

type Seen = Pick<Snapshot, 'set' | 'objects'>;

/** The keys of the annotations that came from the spec, so that one that leaves the spec is removed. */
const STATED = `${GROUP}/stated-annotations`;

const externalName = (set: string): string => `${set}-external`;

/** The pods' ports that the Service leads to. */
export function externalPorts(host: ResolvedTopic, brokers: number): { name: string; port: number }[] {
  const kafka = [
    { name: 'kafka', port: EXTERNAL_BOOTSTRAP_PORT },
    ...range(brokers).map((broker) => ({ name: `kafka-${broker}`, port: EXTERNAL_BROKER_PORT + broker })),
  ];
  return [{ name: 'wire', port: WIRE_PORT }, ...(host.spec.brokers?.kafka ? kafka : [])];
}

/** It leads to ready pods only, since each can pass a connection on to any other. */
export function planExternalService(seen: Seen, identity: SetIdentity, host: ResolvedTopic, brokers: number): Step[] {
  const { set, objects } = seen;
  const wanted = host.spec.brokers?.external;
  const live = objects.Service.get(externalName(set));
  // Brokers that have yet to be given a certificate take tokens in the clear.
  if (!wanted || !publishedOf(seen)?.tls) return live ? [removalOf('delete', 'Service', live)] : [];
  const { type = 'LoadBalancer', sourceRanges = [], annotations: stated = {} } = wanted;
  const earlier = (annotationOf(live, STATED) ?? '').split(',').filter(Boolean);
  const annotations = {
    ...Object.fromEntries(earlier.map((key) => [key, undefined])),
    ...stated,
    [STATED]: Object.keys(stated).join(),
  };
  const ports = externalPorts(host, brokers).map((one): V1ServicePort => ({
    ...one,
    targetPort: one.port,
    appProtocol: 'tcp',
  }));
  const head = headOf('Service', identity, externalName(set));
  const metadata = { ...head.metadata, annotations: annotations as Record<string, string> };
  const spec = { type, selector: { [SET_LABEL]: set }, ports, loadBalancerSourceRanges: sourceRanges };
  return ensure('Service', objects.Service, { ...head, metadata, spec } as typeof head);
}

/** Absent until there is one. A stated name is known before the Service is there. */
export function externalHostOf({ set, objects }: Seen, host: ResolvedTopic): string | undefined {
  const wanted = host.spec.brokers?.external;
  const ingress = objects.Service.get(externalName(set))?.status?.loadBalancer?.ingress?.[0];
  return wanted && (wanted.host ?? ingress?.hostname ?? ingress?.ip);
}

function portsOf({ set, objects }: Seen): Map<string | undefined, number | undefined> {
  const { type, ports = [] } = objects.Service.get(externalName(set))?.spec ?? {};
  return new Map(ports.map(({ name, port, nodePort }) => [name, type === 'NodePort' ? nodePort : port]));
}

export function externalAddressOf(seen: Seen, host: ResolvedTopic): ExternalAddress | undefined {
  const [name, named] = [externalHostOf(seen, host), portsOf(seen)];
  const ports = range(named.size).flatMap((broker) => named.get(`kafka-${broker}`) ?? []);
  return name !== undefined && ports.length > 0 ? { host: name, ports } : undefined;
}

export function externalStatusOf(
  seen: Seen,
  host: ResolvedTopic,
): Pick<TopicStatus, 'externalEndpoint' | 'externalKafkaBootstrap'> {
  const name = externalHostOf(seen, host);
  const published = publishedOf(seen);
  if (name === undefined || !published?.hosts.includes(name)) return {};
  const at = (port: number | undefined): string | undefined =>
    port ? `${isIPv6(name) ? `[${name}]` : name}:${port}` : undefined;
  const [wire, kafka] = ['wire', 'kafka'].map((port) => at(portsOf(seen).get(port)));
  return { externalEndpoint: wire && `wss://${wire}`, externalKafkaBootstrap: published.external && kafka };
}
