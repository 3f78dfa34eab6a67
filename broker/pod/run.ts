/** One broker in a pod: its store, its keys and its volume's identity all come from the Kubernetes API. */
import { once } from 'node:events';
import { createServer } from 'node:http';
import { networkInterfaces } from 'node:os';
import {
  EXTERNAL_BOOTSTRAP_PORT,
  EXTERNAL_BROKER_PORT,
  KAFKA_PORT,
  METRICS_PORT,
  WIRE_PORT,
} from '../../crds/names.ts';
import { inClusterAccess, KubeApi } from '../../kube/api.ts';
import { KubeClient } from '../../kube/client.ts';
import { entriesOf } from '../../kube/fields.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import { sleep, systemClock } from '../../util/clock.ts';
import { s3Access } from '../archive/bucket/access.ts';
import { runBroker } from '../assemble.ts';
import { KubernetesStore } from '../store/kubernetes.ts';
import { openRestartCache } from '../system/node-restart-cache.ts';
import { createLogger } from '../system/node-system.ts';
import type { RestartCache } from '../system/restart-cache.ts';
import type { Logger } from '../system/system.ts';
import { clusterAccess } from './access.ts';
import { OperatorWatch } from './operator-watch.ts';

export interface PodFlags {
  namespace: string;
  set: string;
  pod: string;
  claim: string;
  domain: string;
  data: string;
  kafka?: true;
}

const RETRY_MS = 1_000;

/** Runs until `stop` aborts. It aborts that itself if it fails. */
export async function runInPod(flags: PodFlags, stop: AbortController): Promise<void> {
  const { namespace, set, pod, domain } = flags;
  const number = pod.startsWith(`${set}-`) ? pod.slice(set.length + 1) : '';
  if (!/^\d+$/.test(number)) {
    throw new LogtopicError('INVALID_ARGUMENT', `--pod is ${JSON.stringify(pod)}, but must be "${set}-" and a number.`);
  }
  const broker = Number(number);
  const hostOf = (peer: number): string => `${set}-${peer}.${domain}`;
  const stopped = once(stop.signal, 'abort');
  const logger = createLogger({ fields: { broker } });
  const kube = new KubeClient(new KubeApi(inClusterAccess()), namespace);
  // A variable and not a flag, since a topic may pin the image of a release that would refuse one.
  const restartCache = openRestartCache(process.env.LOGTOPIC_RESTART_CACHE, logger);
  const operator = new OperatorWatch({ kube, clock: systemClock, logger });
  const host = hasIPv6() ? '::' : '0.0.0.0';
  try {
    const { signal } = stop;
    const [volumeId, access] = await whileAnsweringProbes(host, () =>
      Promise.all([
        // A pod keeps its claim for as long as it lives.
        (restartCache.get('broker', 'claim') as string | undefined) ?? readClaimUid(kube, flags.claim, logger, signal),
        clusterAccess({ kube, set, logger, restartCache, signal }),
      ]),
    );
    if (volumeId === undefined || access === undefined) return;
    restartCache.set('broker', 'claim', volumeId);
    const onWatchError = (error: unknown): void =>
      logger.warn({ error: messageOf(error) }, 'cannot watch the partitions');
    const running = await runBroker({
      store: new KubernetesStore({ kube, set, onWatchError }),
      restartCache,
      buckets: s3Access(
        () => namespaceUid(kube, namespace, restartCache),
        async (name) => entriesOf(await kube.get('Secret', name, { timeoutMs: 5_000 })),
      ),
      operatorAsked: (nextWithinMs, topics) => operator.asked(nextWithinMs, topics),
      broker,
      volumeId,
      directory: flags.data,
      host,
      port: WIRE_PORT,
      metricsPort: METRICS_PORT,
      brokerUrl: (peer) => `ws://${hostOf(peer)}:${WIRE_PORT}`,
      kafka: flags.kafka && { port: KAFKA_PORT, address: (peer) => ({ host: hostOf(peer), port: KAFKA_PORT }) },
      external: { bootstrapPort: EXTERNAL_BOOTSTRAP_PORT, brokerPort: EXTERNAL_BROKER_PORT, hostOf },
      access,
      logger,
    });
    await stopped;
    await running.stop();
  } finally {
    stop.abort();
    operator.stop();
    kube.api.close();
  }
}

/** A link-local address does not count: pods of an IPv4 cluster have one too. */
function hasIPv6(): boolean {
  const addresses = Object.values(networkInterfaces()).flat();
  return addresses.some((address) => address?.family === 'IPv6' && !address.internal && !address.scopeid);
}

/** The UID tells this volume from one that was restored or replaced under the same name. `undefined` if stopped first. */
async function readClaimUid(
  kube: KubeClient,
  claim: string,
  logger: Logger,
  signal: AbortSignal,
): Promise<string | undefined> {
  for (let tries = 0; !signal.aborted; tries++) {
    try {
      return (await kube.get('PersistentVolumeClaim', claim, { timeoutMs: 5_000, signal })).metadata!.uid;
    } catch (error) {
      if (tries % 30 === 0) logger.warn({ claim, error: messageOf(error) }, 'cannot read the claim yet');
      await sleep(systemClock, RETRY_MS, signal).catch(() => {});
    }
  }
  return undefined;
}

/** Volumes that are cloned into another namespace, or another cluster, must not write the original's archives. */
async function namespaceUid(kube: KubeClient, namespace: string, cache: RestartCache): Promise<string> {
  const known = cache.get('broker', 'namespace') as string | undefined;
  if (known) return known;
  const path = `/api/v1/namespaces/${namespace}`;
  const { uid } = (await kube.api.call<{ metadata: { uid: string } }>('GET', path, { timeoutMs: 5_000 })).metadata;
  cache.set('broker', 'namespace', uid);
  return uid;
}

/** Killing a broker that waits for the API would gain nothing, so it is alive, and not ready. */
async function whileAnsweringProbes<T>(host: string, work: () => Promise<T>): Promise<T> {
  const server = createServer((request, response) => {
    if (request.url === '/healthz') response.end('ok\n');
    else response.writeHead(503).end('not ready: it is waiting for the Kubernetes API\n');
  });
  await once(server.listen(METRICS_PORT, host), 'listening');
  try {
    return await work();
  } finally {
    const closed = once(server.close(), 'close');
    server.closeAllConnections();
    await closed;
  }
}
