import { CREATED_BY, digest, GROUP, KAFKA_PORT, WIRE_PORT } from '../crds/names.ts';
import type { TopicSpec } from '../crds/resolve.ts';
import type { LogTopic } from '../kube/kinds.ts';

export { digest };

/** The volume claim template. No other program's leftover claim is likely to start with it. */
export const VOLUME = 'logtopic';

/** Annotations that users put on a LogTopic. */
export const PAUSED = `${GROUP}/paused`;
export const RESTART = `${GROUP}/restart`;
export const SKIP_DELETION_DELAY = `${GROUP}/skip-deletion-delay`;
export const REMOVE_RETAINED = `${GROUP}/remove-retained`;
export const SKIP_GROWTH_DELAY = `${GROUP}/skip-growth-delay`;

/** On a StatefulSet: its host's name and last valid spec, which guests need once the host is gone. */
export const HOST = `${GROUP}/host`;
/** On a StatefulSet, while it is one of the few that roll to a new default image. */
export const UPGRADING = `${GROUP}/upgrading`;
/** On a pod: a digest of its template less the derived resources, and those resources. */
export const TEMPLATE_HASH = `${GROUP}/template-hash`;
export const SIZED_FOR = `${GROUP}/sized-for`;
/** On a pod: the image that was asked for. An admission controller may have put a mirror's name in its place. */
export const IMAGE = `${GROUP}/image`;
/** On a LogPartition: its topic's `storage.onDelete`, for when the topic is gone. */
export const ON_DELETE = `${GROUP}/on-delete`;
/** In the place of that where the topic has a `topicName`, which release 0.1.0 would take for a deleted one. */
export const NAMED_ON_DELETE = `${GROUP}/on-topic-delete`;
/** On a created LogTopic: the id of the request that made it. */
export const CREATION = `${GROUP}/creation`;
/** On the claim of a broker that was scaled away while it held nothing. */
export const EMPTIED = `${GROUP}/emptied`;
/** On the claim of a broker that is down: since when, and on which node it last ran. */
export const DOWN_SINCE = `${GROUP}/down-since`;
export const DOWN_ON = `${GROUP}/down-on`;
/** On a claim, until a large growth has been carried out: the size, and when it may begin. */
export const GROWTH = `${GROUP}/growth`;
/** On a claim: someone asks for its replacement, and the operator has begun it. Each holds the claim's UID. */
export const REPLACE = `${GROUP}/replace`;
export const REPLACING = `${GROUP}/replacing`;

/** Pod labels add 11 characters to a StatefulSet's name, and may have 63. */
const MAX_SET_NAME_LENGTH = 52;

/** The host's own name where Kubernetes allows it and it cannot be mistaken for a derived one. */
export function setNameOf(host: string): string {
  const usable = /^[a-z]([a-z0-9-]*[a-z0-9])?$/.test(host) && host.length <= MAX_SET_NAME_LENGTH;
  if (usable && !/-(brokers|[0-9a-f]{10})$/.test(host)) return host;
  const stem = host
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .replace(/^(?![a-z])/, 't');
  return `${stem.slice(0, MAX_SET_NAME_LENGTH - 11).replace(/-$/, '')}-${digest(host)}`;
}

export function setOf({ metadata, spec }: LogTopic): string {
  return setNameOf(spec.hostedBy ?? metadata.name);
}

/** What clients call it. */
export function topicOf({ metadata, spec }: LogTopic): string {
  return spec.topicName ?? metadata.name;
}

export function isCreated({ metadata, spec }: LogTopic): boolean {
  return spec.hostedBy !== undefined && metadata.labels?.[CREATED_BY] === 'api';
}

/** Of the headless Service, the service account, its role and binding, and the disruption budget. */
export function brokersName(set: string): string {
  return `${set}-brokers`;
}

export function podName(set: string, broker: number): string {
  return `${set}-${broker}`;
}

export function claimName(set: string, broker: number): string {
  return `${VOLUME}-${podName(set, broker)}`;
}

/** The broker number that ends the name of a pod or a claim. */
export function brokerOf(name: string): number {
  return Number(name.slice(name.lastIndexOf('-') + 1));
}

export function endpointOf(namespace: string, set: string, tls = false): string {
  return `${tls ? 'wss' : 'ws'}://${set}.${namespace}.svc:${WIRE_PORT}`;
}

/** Absent unless the set's host asks for Kafka's protocol. */
export function kafkaBootstrapOf(namespace: string, set: string, host: TopicSpec): string | undefined {
  return host.brokers?.kafka ? `${set}.${namespace}.svc:${KAFKA_PORT}` : undefined;
}
