/** From a LogTopic to all that a client needs to talk to its brokers. */
import { parseKeyRing } from '../../access/keys.ts';
import { createToken } from '../../access/tokens.ts';
import { KEYS_ENTRY, keysSecretName, RIGHTS } from '../../crds/access.ts';
import { connectionSecretName } from '../../crds/names.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { ofSet } from '../../kube/client.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { endpointOf, isCreated, setOf } from '../../operator/names.ts';
import { isRunning } from '../../operator/plan/brokers.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { directRoute } from '../connection/route.ts';
import type { Credentials, Route } from '../connection/route.ts';
import { PROGRAM } from '../flags/cluster.ts';
import type { ClusterFlags } from '../flags/cluster.ts';
import { withNamespace } from './namespace.ts';
import type { Namespace } from './namespace.ts';
import { Tunnel } from './tunnel.ts';

const TOKEN_MS = 3_600_000;
/** Long enough to get past a pod on a dead node. */
const CONNECT_RETRY_MS = 12_000;

export interface Entry extends Credentials {
  readonly url: string;
  readonly serverName: string;
}

/**
 * Credentials that are `given` win. Else whoever may read the set's signing keys gets every right, which they could
 * give themselves anyway, and others get the topic's own token.
 */
export async function entryTo(kube: Namespace, topic: LogTopic, given: Credentials): Promise<Entry> {
  const set = setOf(topic);
  // A created topic has no Secret, and its host's has the addresses.
  const holder = isCreated(topic) ? topic.spec.hostedBy! : topic.metadata.name;
  const [connection, keys] = await Promise.all([
    kube.secret(connectionSecretName(holder)),
    given.token === undefined ? kube.secret(keysSecretName(set)) : undefined,
  ]);
  const ring = keys && parseKeyRing(keys[KEYS_ENTRY] ?? '', `The Secret ${keysSecretName(set)}`);
  const minted = ring && (() => createToken(ring, { name: 'cli', can: RIGHTS, expiresAt: Date.now() + TOKEN_MS }));
  const url = connection?.LOGTOPIC_URL ?? topic.status?.endpoint ?? endpointOf(kube.namespace, set);
  const token = given.token ?? minted ?? connection?.LOGTOPIC_TOKEN;
  const ca = given.ca ?? (connection?.LOGTOPIC_CA || undefined);
  return { url, token, ca, serverName: connection?.LOGTOPIC_TLS_SERVER_NAME ?? new URL(url).hostname };
}

export async function reach(kube: Namespace, topic: LogTopic, given: Credentials): Promise<Route> {
  const entry = await entryTo(kube, topic, given);
  const { environment, options } = directRoute(entry.url, entry, entry.serverName);
  return {
    environment: { ...environment, transport: new Tunnel(kube, setOf(topic), environment.transport) },
    options: { ...options, connectRetryMs: CONNECT_RETRY_MS },
  };
}

export function throughCluster<T>(
  flags: ClusterFlags & { set?: string | undefined },
  given: Credentials,
  work: (route: Route) => Promise<T>,
): Promise<T> {
  return withNamespace(flags, async (kube) => {
    const topic = await kube.findTopic(flags.set === OFFSETS_TOPIC ? undefined : flags.set);
    const [route, pods] = await Promise.all([reach(kube, topic, given), kube.list('Pod', ofSet(setOf(topic)))]);
    if (pods.some(isRunning)) return await work(route);
    const { name } = topic.metadata;
    const message = `No broker of ${name} is running. To see why: ${PROGRAM} doctor ${name} -n ${kube.namespace}`;
    throw new LogtopicError('CONNECTION_REFUSED', message);
  });
}
