/** A broker set's keys, grants, certificate and connection Secrets. It makes keys and signs, but does no I/O. */
import { FIRST_KEY, parseKeyRing, withKeys } from '../../../access/keys.ts';
import type { KeyRing } from '../../../access/keys.ts';
import { createToken } from '../../../access/tokens.ts';
import { ACCESS_ENTRY, accessMapName, audienceOf, setHosts } from '../../../crds/access.ts';
import { connectionSecretName } from '../../../crds/names.ts';
import { KEYS_ENTRY, keysSecretName } from '../../../crds/access.ts';
import type { PublishedAccess } from '../../../crds/access.ts';
import { policyOf } from '../../../crds/resolve-access.ts';
import { annotationOf, entriesOf, nameOf } from '../../../kube/fields.ts';
import type { Entries } from '../../../kube/fields.ts';
import type { LogTopic } from '../../../kube/kinds.ts';
import { messageOf } from '../../../protocol/errors.ts';
import { endpointOf, isCreated, kafkaBootstrapOf, PAUSED, topicOf } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import { hostingOf } from '../hosting.ts';
import { externalAddressOf, externalHostOf } from './external.ts';
import { planNetworkPolicy } from './network-policy.ts';
import { publishedOf } from './published.ts';
import { clashOf, ensureSecret, isOwn } from './secrets.ts';
import type { Secrets, SecretsInput } from './secrets.ts';
import { ensure, headOf, referenceTo } from '../steps.ts';
import type { Note, Step } from '../steps.ts';
import { planTls, tlsSecretNames, trustOf } from './tls.ts';
import type { BrokerTrust, TlsPlan } from './tls.ts';

export interface AccessPlan {
  /** In order: what brokers read, then the news of it, then what applications read. */
  readonly stages: readonly (readonly Step[])[];
  /** The Secrets that the brokers may read. */
  readonly readable: readonly string[];
  readonly tls: boolean;
  /** By topic. */
  readonly problems: ReadonlyMap<string, Note>;
  /** When to look again, in milliseconds since 1970. */
  readonly renewsAt?: number | undefined;
}

/** How the brokers can be reached as things stand. */
export interface BrokerCredentials {
  readonly ring: KeyRing | undefined;
  readonly tls: BrokerTrust | undefined;
}

type Seen = Pick<Snapshot, 'namespace' | 'set' | 'objects' | 'hostsHost' | 'now' | 'operatorNamespace'>;

/** The only Secrets that the operator reads. */
export function secretsNeeded(seen: Seen): string[] {
  const { host, owners: topics } = hostingOf(seen);
  if (!host || topics.length === 0) return [];
  const inUse = publishedOf(seen)?.tls?.secret;
  const connections = topics.map((topic) => connectionSecretName(nameOf(topic)));
  const certificates = [...tlsSecretNames(seen.set, host), ...(inUse ? [inUse] : [])];
  return [...new Set([keysSecretName(seen.set), ...certificates, ...connections])];
}

/** A Note if the Secret is there but cannot be used. */
function storedRing(set: string, secrets: Secrets): KeyRing | Note | undefined {
  const name = keysSecretName(set);
  if (!isOwn(secrets.get(name), set)) return clashOf(secrets, set, [name]);
  try {
    return parseKeyRing(entriesOf(secrets.get(name))[KEYS_ENTRY] ?? '', `Secret ${name}`);
  } catch (error) {
    return { reason: 'KeysUnusable', message: messageOf(error) };
  }
}

export function credentialsOf(seen: Seen, secrets: Secrets): BrokerCredentials {
  const ring = storedRing(seen.set, secrets);
  const inUse = publishedOf(seen)?.tls;
  return {
    ring: ring && 'keys' in ring ? ring : undefined,
    tls: inUse && trustOf(inUse, secrets),
  };
}

export async function planAccess(seen: Seen, secrets: Secrets): Promise<AccessPlan | undefined> {
  const { namespace, set, objects, now } = seen;
  const { host, identity, owners, served, creation } = hostingOf(seen);
  if (!host || owners.length === 0) return undefined;
  const externalHost = externalHostOf(seen, host);
  const live = publishedOf(seen);
  const input = { identity, host, secrets, now };
  const keys = planKeys(input);
  const wantedTls = await planTls(input, externalHost);
  const problem = 'reason' in keys ? keys : 'reason' in wantedTls ? wantedTls : undefined;
  // What cannot be had stays as it is, and grants still change. A new set waits, so it never starts in the clear.
  const tls: TlsPlan = 'reason' in wantedTls ? { stages: [], published: live?.tls } : wantedTls;
  const waiting = problem !== undefined && !live;
  const ring = 'reason' in keys ? undefined : keys.ring;

  const granting = served.map((topic) => ({ name: topicOf(topic), access: topic.spec.access }));
  const policy = policyOf(namespace, [host.spec.access ?? {}], granting);
  const published: PublishedAccess = {
    ...policy,
    hosts: [...setHosts(namespace, set), ...policy.hosts, ...(externalHost === undefined ? [] : [externalHost])],
    createdTopics: creation,
    external: externalAddressOf(seen, host),
    keyIds: ring?.keys.map(({ id }) => id) ?? live?.keyIds ?? [],
    tls: tls.published,
  };
  const map = {
    ...headOf('ConfigMap', identity, accessMapName(set)),
    data: { [ACCESS_ENTRY]: JSON.stringify(published) },
  };

  const problems = new Map<string, Note>();
  const connections: Step[] = [];
  for (const topic of served.filter((one) => !isCreated(one))) {
    const clash = clashOf(secrets, set, [connectionSecretName(nameOf(topic))]);
    const trouble = problem ?? clash;
    if (trouble) problems.set(nameOf(topic), trouble);
    if (!ring || clash || waiting || annotationOf(topic, PAUSED) === 'true') continue;
    const ca = problem ? entriesOf(secrets.get(connectionSecretName(nameOf(topic)))).LOGTOPIC_CA : tls.ca;
    const addresses = {
      LOGTOPIC_URL: endpointOf(namespace, set, tls.published !== undefined),
      LOGTOPIC_KAFKA_BOOTSTRAP: kafkaBootstrapOf(namespace, set, host.spec),
      LOGTOPIC_CA: ca,
      LOGTOPIC_TLS_SERVER_NAME: tls.published?.serverName,
    };
    connections.push(...(await planConnection(input, topic, ring, addresses)));
  }
  return {
    stages: [
      'reason' in keys ? [] : keys.steps,
      ...tls.stages,
      waiting ? [] : ensure('ConfigMap', objects.ConfigMap, map),
      [...connections, ...planNetworkPolicy(seen, identity, host)],
    ],
    readable: [...(ring ? [keysSecretName(set)] : []), ...(tls.published ? [tls.published.secret] : [])],
    tls: waiting ? (host.spec.access?.tls?.enabled ?? false) : tls.published !== undefined,
    problems,
    renewsAt: tls.renewsAt,
  };
}

function planKeys({ identity, host, secrets }: SecretsInput): { ring: KeyRing; steps: Step[] } | Note {
  const { namespace, set } = identity;
  const stored = storedRing(set, secrets);
  if (stored && 'reason' in stored) return stored;
  const names = host.spec.access?.keys ?? [FIRST_KEY];
  const ring = withKeys({ audience: audienceOf(namespace, set), keys: stored?.keys ?? [] }, names);
  const changed = stored?.keys.map(({ id }) => id).join() !== ring.keys.map(({ id }) => id).join();
  const message = `Tokens are good if signed with ${names.join(' or ')}, and new ones are signed with ${names.at(-1)}.`;
  const event = changed ? { topic: host.objectName, reason: 'KeysChanged', message } : undefined;
  const entries = { [KEYS_ENTRY]: JSON.stringify(ring) };
  return { ring, steps: ensureSecret(secrets, identity, { name: keysSecretName(set), entries, event }) };
}

/** A pod cannot refresh its environment, so the token has no expiry. It opens this one topic, and administers none. */
async function planConnection(
  { identity, secrets }: SecretsInput,
  topic: LogTopic,
  ring: KeyRing,
  addresses: Entries,
): Promise<Step[]> {
  const name = nameOf(topic);
  const token = await createToken(ring, { name, can: ['produce', 'consume'], topics: [topicOf(topic)] });
  const entries = { ...addresses, LOGTOPIC_TOKEN: token };
  const own = { ...identity, owners: [referenceTo('LogTopic', topic)] };
  return ensureSecret(secrets, own, { name: connectionSecretName(name), entries });
}
