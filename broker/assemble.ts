import { setTimeout as sleep } from 'node:timers/promises';
import { systemClock, within } from '../util/clock.ts';
import { LogtopicError } from '../protocol/errors.ts';
import { startAccess } from './access.ts';
import type { AccessSource } from './access.ts';
import type { ExternalOptions } from './listeners/kafka/external.ts';
import type { KafkaAddress } from './listeners/kafka/peer.ts';
import { startMetricsServer } from './listeners/http/metrics-server.ts';
import { Metrics } from './metrics/metrics.ts';
import type { Observed } from './metrics/metrics.ts';
import { OriginPolicy } from './listeners/http/origins.ts';
import { HttpListener } from './listeners/http/listener.ts';
import { threadCleaner } from './log/compaction/cleaner-thread.ts';
import { openLogDirectory } from './log/directory/directory.ts';
import type { LogDirectory } from './log/log.ts';
import { workerScanThread } from './log/scan/scan-thread.ts';
import { createNetContext } from './net/context.ts';
import type { NetContext } from './net/context.ts';
import { Service } from './service/service.ts';
import type { ServiceOptions } from './service/service.ts';
import { partitionName } from './store/store.ts';
import { nodeSystem } from './system/node-system.ts';
import { keepReturningMemory } from './system/return-memory.ts';
import type { Logger } from './system/system.ts';

export interface Addresses {
  /** Such as `ws://127.0.0.1:9480`. */
  readonly url: string;
  /** Such as `http://127.0.0.1:9481/metrics`. */
  readonly metricsUrl: string;
  /** Absent unless the broker speaks Kafka's protocol. */
  readonly kafkaPort?: number | undefined;
}

type ForService =
  'buckets' | 'store' | 'restartCache' | 'operatorAsked' | 'broker' | 'volumeId' | 'brokerUrl' | 'changeTopic';

export interface RunOptions extends Pick<ServiceOptions, ForService> {
  /** The data directory. It must exist. */
  readonly directory: string;
  readonly host: string;
  /** For either port, 0 takes a free one. */
  readonly port: number;
  readonly metricsPort: number;
  /** Opens a port for Kafka's clients, which are told to reach each broker at its `address`. */
  readonly kafka?: { readonly port: number; readonly address: (broker: number) => KafkaAddress } | undefined;
  /** With `kafka`: the ports to open while the policy has an address for other networks. */
  readonly external?: Omit<ExternalOptions, 'broker' | 'host'> | undefined;
  /** Brokers below this number belong to the set even while they hold no replica of anything. */
  readonly brokerCount?: number;
  readonly allowOrigins?: readonly string[];
  readonly allowHosts?: readonly string[] | undefined;
  readonly access: AccessSource;
  readonly logger: Logger;
  /** Awaited once the ports are open, and before `brokerUrl` is first called. */
  readonly listening?: (addresses: Addresses) => Promise<void>;
}

export interface RunningBroker extends Addresses {
  /** Resolves with true once records can be written, or false if stopped first. `waiting` hears of a long wait. */
  whenReady(waiting: (why: string) => void): Promise<boolean>;
  /** Hands over leadership, closes the connections, and syncs the logs. Calling it again does nothing more. */
  stop(): Promise<void>;
}

/** Hand-overs that take longer are left to failover, so that there is still time to close the logs. */
const RETIRE_MS = 10_000;
const QUIET_WAIT_MS = 3000;
const PROBLEMS_SHOWN = 3;

/** Puts one broker together. It installs no signal handlers. */
export async function runBroker(options: RunOptions): Promise<RunningBroker> {
  const undo: (() => Promise<void> | void)[] = [];
  const unwind = async (): Promise<void> => {
    const failures: unknown[] = [];
    for (const step of undo.splice(0).reverse()) await (async () => step())().catch((error) => failures.push(error));
    if (failures.length > 0) throw failures[0];
  };
  try {
    const { service, ...addresses } = await start(options, undo);
    let stopping: Promise<void> | undefined;
    return {
      ...addresses,
      whenReady: (waiting) => whenWritable(service, waiting, () => stopping !== undefined),
      stop: () => (stopping ??= unwind()),
    };
  } catch (error) {
    await unwind().catch(() => {});
    throw error;
  }
}

/** Adds to `undo` how to take each step back; a stop runs those from the last to the first. */
async function start(
  options: RunOptions,
  undo: (() => Promise<void> | void)[],
): Promise<Addresses & { service: Service }> {
  const { broker, host, logger, brokerCount = 0 } = options;
  const system = nodeSystem(logger);
  const origins = new OriginPolicy(host, options.allowOrigins ?? [], options.allowHosts);
  const access = await startAccess(options.access, origins, logger);
  undo.push(access.stop);
  const { authority, tls } = access;
  const brokerUrl = (peer: number): string => access.secured(options.brokerUrl(peer));
  undo.push(keepReturningMemory());
  const metrics = new Metrics();
  const { meter } = metrics;
  undo.push(() => metrics.stop());
  const net = createNetContext({ tls, meter, logger, sendfile: sendfileWanted() });
  const listener = new HttpListener(net, origins);
  const parts: { service?: Service; directory?: LogDirectory } = {};

  // This port opens first and closes last, so that a liveness probe never kills a broker that is recovering or syncing.
  const metricsServer = await startMetricsServer({
    host,
    port: options.metricsPort,
    origins,
    metrics,
    observe: async () => ({ ...(await observe(parts, net)), certificate: tls.validity }),
    unready: () => (parts.service?.replicas.ready ? undefined : whyUnready(parts.service)),
  });
  undo.push(() => metricsServer.close());
  const directory = await openLogDirectory({
    system,
    meter,
    path: options.directory,
    cleaner: threadCleaner(),
    scanThread: workerScanThread(),
  });
  undo.push(() => directory.close());
  undo.push(() => parts.service?.stop());
  undo.push(() => listener.close());
  const port = await listener.listen(host, options.port);
  const kafka = options.kafka && new (await import('./listeners/kafka/listener.ts')).KafkaListener(net);
  undo.push(() => kafka?.close());
  const kafkaPort = await kafka?.listen(host, options.kafka!.port);
  const name = ['0.0.0.0', '::'].includes(host) ? '127.0.0.1' : host.includes(':') ? `[${host}]` : host;
  const addresses = {
    url: access.secured(`ws://${name}:${port}`),
    metricsUrl: `http://${name}:${metricsServer.port}/metrics`,
    kafkaPort,
  };
  await options.listening?.(addresses);

  const service = new Service({
    ...options,
    system,
    meter,
    directory,
    transport: access.peers,
    authority,
    creationPolicy: () => options.access.current.policy.createdTopics,
    groupMemory: net.memory.forGroups(),
    brokerUrl,
  });
  Object.assign(parts, { service, directory });
  if (options.kafka) kafka?.serve({ service, addressOf: options.kafka.address });
  if (options.kafka && options.external) {
    const { ExternalListeners } = await import('./listeners/kafka/external.ts');
    const external = new ExternalListeners(net, service, { ...options.external, broker, host });
    access.onChange = () => void external.configure(options.access.current.policy.external);
    access.onChange();
    undo.push(() => {
      delete access.onChange;
      return external.configure(undefined);
    });
  }
  listener.serve({
    broker,
    ready: () => service.replicas.ready,
    transportFor: access.transportFor,
    authenticate: authority && ((token) => service.authenticate(token)),
    limitsReads: (identity) => (identity && authority?.quotaOf(identity.name).readBytesPerSecond) !== undefined,
    requireRead: (identity, topic) => service.requireRead(identity, topic),
    inflate: (batch, identity) => service.inflate(batch, identity),
    openSession: (identity, sessionOptions) => service.openSession(identity, sessionOptions),
    urlOf: (peer) => (peer < brokerCount || service.replicas.brokers.includes(peer) ? brokerUrl(peer) : undefined),
  });
  undo.push(async () => {
    logger.info({}, 'stopping');
    await listener.endJsonReaders();
    await within(systemClock, RETIRE_MS, service.retire());
  });
  logger.info({ ...addresses, directory: options.directory }, 'listening');
  return { ...addresses, service };
}

function sendfileWanted(): boolean {
  const setting = process.env.LOGTOPIC_SENDFILE || 'on';
  if (setting === 'on' || setting === 'off') return setting === 'on';
  throw new LogtopicError('INVALID_CONFIG', `LOGTOPIC_SENDFILE is ${JSON.stringify(setting)}. Set it to on or off.`);
}

async function observe(
  { service, directory }: { service?: Service; directory?: LogDirectory },
  { budgets, memory }: NetContext,
): Promise<Observed> {
  if (!service || !directory) return {};
  const inboundBytes = budgets.bytes;
  const lag = await service.groupLag();
  return {
    lag,
    inboundBytes,
    memory,
    report: {
      ready: service.replicas.ready,
      disk: directory.space,
      clock: directory.clock.report(),
      replicas: service.replicas.reports(),
    },
  };
}

function whyUnready(service: Service | undefined): string {
  if (!service) return 'it is opening its data directory';
  const problems = service.replicas
    .reports()
    .filter(({ inSync, problem }) => !inSync || problem !== undefined)
    .map(({ topic, partition, problem }) => `${partitionName(topic, partition)}: ${problem ?? 'not in sync'}`);
  if (problems.length === 0) return 'it is waiting for its partitions, or is stopping';
  const more = problems.length > PROBLEMS_SHOWN ? ` (and ${problems.length - PROBLEMS_SHOWN} more)` : '';
  return problems.slice(0, PROBLEMS_SHOWN).join('; ') + more;
}

async function whenWritable(
  service: Service,
  waiting: (why: string) => void,
  stopped: () => boolean,
): Promise<boolean> {
  const since = performance.now();
  let said = '';
  while (!service.replicas.writable && !stopped()) {
    const long = performance.now() - since > QUIET_WAIT_MS;
    const why = long ? whyUnready(service) : said;
    if (why !== said) waiting((said = why));
    await sleep(long ? 1000 : 3, undefined, { ref: false });
  }
  return !stopped();
}
