import { randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:http';
import type { Server } from 'node:http';
import { hostname } from 'node:os';
import { KubeApi } from '../kube/api.ts';
import { KubeClient } from '../kube/client.ts';
import { signInByFileOrPod } from '../kube/kubeconfig/sign-in.ts';
import { systemClock } from '../util/clock.ts';
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { ClusterView } from './run/cluster.ts';
import { Lease } from '../kube/lease.ts';
import { OperatorMetrics } from './run/metrics.ts';
import { WorkQueue } from './run/queue.ts';
import { Reconciler } from './run/reconciler.ts';
import type { ReconcilerOptions } from './run/reconciler.ts';
import type { BrokerDefaults } from './snapshot.ts';

/** A pass mostly waits, for the API or for a broker that is down. */
const WORKERS = 16;
/** Events come in bursts, and one pass serves a whole burst. */
const GATHER_MS = 100;
/** A pass costs time for each of the set's topics, which programs that are creating more must not wait behind. */
const GATHER_MS_PER_TOPIC = 5;

export interface OperatorOptions
  extends BrokerDefaults, Pick<ReconcilerOptions, 'maxConcurrentUpgrades' | 'resyncMs' | 'logger'> {
  readonly kubeconfig: string | undefined;
  /** Empty: all of them. */
  readonly namespaces: readonly string[];
  /** Without one, the operator works at once, whoever else does. */
  readonly lease: { readonly namespace: string; readonly name: string } | undefined;
  /** Where metrics and health are served. Without a host, on every address. */
  readonly listen: { readonly host: string | undefined; readonly port: number };
  readonly signal: AbortSignal;
}

interface State {
  /** Whether it is doing its part: working, or standing by. */
  ready: boolean;
  /** Brings the gauges up to date. */
  measure?: () => void;
}

/** Resolves once the signal has stopped it. Rejects if it loses its lease, since its view may then be stale. */
export async function runOperator(options: OperatorOptions): Promise<void> {
  const { logger, signal } = options;
  const kube = new KubeClient(new KubeApi(signInByFileOrPod(options.kubeconfig)));
  const metrics = new OperatorMetrics();
  const state: State = { ready: false };
  const server = await serve(options, metrics, state);
  const lease =
    options.lease &&
    new Lease({
      kube: kube.in(options.lease.namespace),
      name: options.lease.name,
      clock: systemClock,
      identity: `${hostname()}_${randomUUID()}`,
      failed: (error) => logger.warn({ error: messageOf(error) }, 'cannot reach the lease'),
    });
  try {
    // An upgrade waits for the new pod to be ready before it stops the one that holds the lease.
    state.ready = lease !== undefined;
    await lease?.acquire(signal);
    if (signal.aborted) return;
    const term = new AbortController();
    setMaxListeners(0, term.signal);
    const ended = lease ? lease.hold(signal) : once(signal, 'abort');
    await Promise.all([work(options, kube, metrics, state, term.signal), ended.then(() => term.abort())]);
    if (!signal.aborted)
      throw new LogtopicError('STORE_UNAVAILABLE', 'The lease could not be renewed, so this operator stops.');
  } finally {
    await lease?.release();
    server.close();
    server.closeAllConnections();
    kube.api.close();
  }
}

async function work(
  options: OperatorOptions,
  kube: KubeClient,
  metrics: OperatorMetrics,
  state: State,
  signal: AbortSignal,
): Promise<void> {
  const { logger, namespaces } = options;
  const stopped = once(signal, 'abort');
  const cluster: ClusterView = new ClusterView({
    kube,
    namespaces,
    signal,
    touched: (key) => queue.add(key, Math.max(GATHER_MS, GATHER_MS_PER_TOPIC * cluster.topicCount(key))),
    failed(kind, error) {
      metrics.watchErrors.inc({ kind });
      logger.warn({ kind, error: messageOf(error) }, 'cannot watch');
    },
  });
  const operatorNamespace = options.lease?.namespace;
  const reconciler = new Reconciler({ ...options, kube, operatorNamespace, cluster, metrics, signal });
  const queue: WorkQueue = new WorkQueue({
    clock: systemClock,
    workers: WORKERS,
    async work(key) {
      // Half a view would make objects look missing.
      await listed;
      if (signal.aborted) return undefined;
      const againMs = await reconciler.reconcile(key).finally(metrics.duration.startTimer());
      metrics.reconciles.inc({ result: 'success' });
      return againMs && Math.max(againMs, GATHER_MS_PER_TOPIC * cluster.topicCount(key));
    },
    failed(key, error) {
      metrics.reconciles.inc({ result: 'error' });
      if (!signal.aborted) logger.warn({ set: key, error: messageOf(error) }, 'cannot reconcile');
    },
  });
  state.ready = false;
  const listed = cluster.start();
  await listed;
  state.ready = true;
  state.measure = () => metrics.show(cluster.all('LogTopic'), queue.depth);
  metrics.leader.set(1);
  logger.info({ namespaces: namespaces.length > 0 ? namespaces : 'all' }, 'reconciling');
  await stopped;
  await queue.stop();
}

async function serve({ listen, logger }: OperatorOptions, metrics: OperatorMetrics, state: State): Promise<Server> {
  const server = createServer((request, response) => {
    const path = request.url?.split('?')[0];
    if (path === '/healthz') return void response.end('ok\n');
    if (path === '/readyz')
      return void response.writeHead(state.ready ? 200 : 503).end(state.ready ? 'ok\n' : 'listing\n');
    if (path !== '/metrics') return void response.writeHead(404).end('Try /metrics, /healthz or /readyz.\n');
    state.measure?.();
    metrics.registry.metrics().then(
      (text) => response.writeHead(200, { 'content-type': metrics.registry.contentType }).end(text),
      (error: unknown) => response.writeHead(500).end(messageOf(error)),
    );
  });
  server.maxConnections = 100;
  await once(server.listen(listen), 'listening');
  logger.info({ address: server.address() }, 'serving metrics');
  return server;
}
