import { once } from 'node:events';
import { createServer } from 'node:http';
import { networkInterfaces } from 'node:os';
import type { Command } from 'commander';
import type { Logger } from '../../broker/system/system.ts';
import type { KubeApi } from '../../kube/api.ts';
import { sleep, systemClock } from '../../util/clock.ts';
import { LogtopicError, messageOf } from '../../protocol/errors.ts';

interface Flags {
  namespace: string;
  set: string;
  pod: string;
  claim: string;
  domain: string;
  data: string;
  kafka?: true;
}

const PORT = 9480;
const METRICS_PORT = 9481;
const KAFKA_PORT = 9092;
const RETRY_MS = 1_000;

export function register(program: Command): void {
  program
    .command('broker')
    .description("run one broker in a pod (the operator's pods run this; on your machine, use serve)")
    .requiredOption('--namespace <name>', "the pod's namespace")
    .requiredOption('--set <name>', 'its StatefulSet')
    .requiredOption('--pod <name>', "its own name, which ends in the broker's number")
    .requiredOption('--claim <name>', 'its volume claim')
    .requiredOption('--domain <name>', "the headless Service under which the set's pods have names")
    .requiredOption('--data <dir>', 'where the volume is mounted')
    .option('--kafka', `also speak Kafka's protocol, on port ${KAFKA_PORT}`)
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const { namespace, set, pod, domain } = flags;
  const number = pod.startsWith(`${set}-`) ? pod.slice(set.length + 1) : '';
  if (!/^\d+$/.test(number)) {
    throw new LogtopicError('INVALID_ARGUMENT', `--pod is ${JSON.stringify(pod)}, but must be "${set}-" and a number.`);
  }
  const broker = Number(number);
  const hostOf = (member: number): string => `${set}-${member}.${domain}`;
  const stop = new AbortController();
  const stopped = once(stop.signal, 'abort');
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stop.abort());
  const [
    { runBroker },
    { KubernetesStore },
    { createLogger },
    { inClusterAccess, KubeApi },
    { clusterAccess },
    caches,
    { OperatorWatch },
  ] = await Promise.all([
    import('../../broker/assemble.ts'),
    import('../../broker/store/kubernetes.ts'),
    import('../../broker/system/node-system.ts'),
    import('../../kube/api.ts'),
    import('../../broker/cluster-access.ts'),
    import('../../broker/system/node-restart-cache.ts'),
    import('../../broker/operator-watch.ts'),
  ]);
  const logger = createLogger({ fields: { broker } });
  const api = new KubeApi(inClusterAccess());
  // A variable and not a flag, since a topic may pin the image of a release that would refuse one.
  const restartCache = caches.openRestartCache(process.env.LOGTOPIC_RESTART_CACHE, logger);
  const operator = new OperatorWatch({ api, clock: systemClock, namespace, logger });
  const host = hasIPv6() ? '::' : '0.0.0.0';
  try {
    const { signal } = stop;
    const [volumeId, access] = await whileAnsweringProbes(host, () =>
      Promise.all([
        // A pod keeps its claim for as long as it lives.
        (restartCache.get('broker', 'claim') as string | undefined) ?? readClaimUid(api, flags, logger, signal),
        clusterAccess({ api, namespace, set, logger, restartCache, signal }),
      ]),
    );
    if (volumeId === undefined || access === undefined) return;
    restartCache.set('broker', 'claim', volumeId);
    const onWatchError = (error: unknown): void =>
      logger.warn({ error: messageOf(error) }, 'cannot watch the partitions');
    const running = await runBroker({
      store: new KubernetesStore({ api, namespace, set, onWatchError }),
      restartCache,
      operatorAsked: (nextWithinMs, topics) => operator.asked(nextWithinMs, topics),
      broker,
      volumeId,
      directory: flags.data,
      host,
      port: PORT,
      metricsPort: METRICS_PORT,
      brokerUrl: (member) => `ws://${hostOf(member)}:${PORT}`,
      kafka: flags.kafka && { port: KAFKA_PORT, address: (member) => ({ host: hostOf(member), port: KAFKA_PORT }) },
      access,
      logger,
    });
    await stopped;
    await running.stop();
  } finally {
    stop.abort();
    operator.stop();
    api.close();
  }
}

/** A link-local address does not count: pods of an IPv4 cluster have one too. */
function hasIPv6(): boolean {
  const addresses = Object.values(networkInterfaces()).flat();
  return addresses.some((address) => address?.family === 'IPv6' && !address.internal && !address.scopeid);
}

/** The UID tells this volume from one that was restored or replaced under the same name. `undefined` if stopped first. */
async function readClaimUid(
  api: KubeApi,
  flags: Flags,
  logger: Logger,
  signal: AbortSignal,
): Promise<string | undefined> {
  const path = `/api/v1/namespaces/${flags.namespace}/persistentvolumeclaims/${flags.claim}`;
  for (let tries = 0; !signal.aborted; tries++) {
    try {
      return (await api.call<{ metadata: { uid: string } }>('GET', path, { timeoutMs: 5_000, signal })).metadata.uid;
    } catch (error) {
      if (tries % 30 === 0) logger.warn({ claim: flags.claim, error: messageOf(error) }, 'cannot read the claim yet');
      await sleep(systemClock, RETRY_MS, signal).catch(() => {});
    }
  }
  return undefined;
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
