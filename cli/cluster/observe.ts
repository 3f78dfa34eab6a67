/** Takes the snapshot that the operator plans from, once and from outside. */
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { brokerOf, brokersName } from '../../operator/names.ts';
import { isTerminating, KINDS, nameOf } from '../../operator/objects.ts';
import type { AnyObject, BrokerReport, LogTopic, SetObjects, Snapshot } from '../../operator/objects.ts';
import { isRunning } from '../../operator/plan/brokers.ts';
import { assignsUserIds } from '../../operator/run/platform.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import type { Credentials, Route } from '../connection/connect.ts';
import { causeOf } from '../doctor/ask.ts';
import { overRoute } from '../connection/route.ts';
import { absentOn, setOf } from './namespace.ts';
import type { Kube } from './namespace.ts';
import { reach } from './reach.ts';

const ASK_MS = 10_000;
/** The operator's other objects follow from these, and say nothing more. */
const LISTED = ['LogPartition', 'StatefulSet', 'Pod', 'PersistentVolumeClaim'] as const;

export interface SetFacts {
  readonly snapshot: Snapshot;
  /** By broker: why asking it failed. */
  readonly failures: ReadonlyMap<number, LogtopicError>;
  /** Absent while no broker runs. */
  readonly route?: Route | undefined;
}

export function byName<T extends AnyObject>(objects: readonly T[] = []): Map<string, T> {
  return new Map(objects.map((object) => [nameOf(object), object]));
}

/** Someone with rights in one namespace only gets no nodes and no storage classes. */
export async function observeClusterWide({
  api,
}: Kube): Promise<Pick<Snapshot, 'nodes' | 'storageClasses' | 'assignsUserIds'>> {
  const list = async <T extends AnyObject>(path: string): Promise<Map<string, T>> =>
    byName((await api.call<{ items: T[] }>('GET', path).catch(absentOn(403)))?.items);
  const [nodes, storageClasses] = await Promise.all([
    list('/api/v1/nodes'),
    list<never>('/apis/storage.k8s.io/v1/storageclasses'),
  ]);
  return { nodes, storageClasses, assignsUserIds: await assignsUserIds(api) };
}

/** `all` are the namespace's topics. */
export async function observeSet(
  kube: Kube,
  set: string,
  all: readonly LogTopic[],
  given: Credentials,
): Promise<SetFacts> {
  const topics = all.filter((topic) => setOf(topic) === set);
  const listed = await Promise.all(LISTED.map(async (kind) => [kind, byName(await kube.list(kind, set))]));
  const objects = Object.fromEntries([
    ...Object.keys(KINDS).map((kind) => [kind, new Map()]),
    ...listed,
    ['LogTopic', byName(topics)],
  ]) as SetObjects;

  const running = [...objects.Pod.values()].filter((pod) => isRunning(pod) && !isTerminating(pod));
  const route = running.length > 0 && topics[0] ? await reach(kube, topics[0], given) : undefined;
  const reports = new Map<number, BrokerReport>();
  const failures = new Map<number, LogtopicError>();
  let lag: Snapshot['lag'];
  const ask = async (pod: string, route: Route): Promise<void> => {
    const url = new URL(route.options.url);
    url.hostname = `${pod}.${brokersName(set)}.${kube.namespace}.svc`;
    const [broker, signal] = [brokerOf(pod), AbortSignal.timeout(ASK_MS)];
    await overRoute(
      { ...route, options: { ...route.options, url: url.origin, connectRetryMs: 0 } },
      async (cluster) => {
        const { reply } = await cluster.callBroker(broker, 'inspect', {}, signal);
        reports.set(broker, reply);
        if (!reply.replicas.some(({ topic, role }) => topic === OFFSETS_TOPIC && role === 'leader')) return;
        lag = (await cluster.callBroker(broker, 'groupLag', {}, signal).catch(() => undefined))?.reply.rows ?? lag;
      },
    ).catch((error: unknown) => failures.set(broker, causeOf(error, signal)));
  };
  if (route) await Promise.all(running.map((pod) => ask(nameOf(pod), route)));

  const template = objects.StatefulSet.get(set)?.spec?.template.spec?.containers[0];
  const snapshot: Snapshot = {
    ...{ namespace: kube.namespace, set, now: Date.now(), objects, reports, lag },
    ...{ nodes: new Map(), storageClasses: new Map(), writeRates: new Map(), hostsHost: undefined },
    ...{ image: template?.image ?? '', imagePullPolicy: template?.imagePullPolicy ?? 'IfNotPresent', mayUpgrade: true },
  };
  return { snapshot, failures, route };
}
