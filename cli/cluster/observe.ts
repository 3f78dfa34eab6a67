/** Takes the snapshot that the operator plans from, once and from outside. */
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { absentOn } from '../../kube/api.ts';
import { ofSet } from '../../kube/client.ts';
import { byName, isTerminating, nameOf } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { brokerOf, brokersName, setOf } from '../../operator/names.ts';
import { SET_KINDS } from '../../operator/snapshot.ts';
import type { BrokerReport, SetObjects, Snapshot } from '../../operator/snapshot.ts';
import { isRunning } from '../../operator/plan/brokers.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import type { Credentials, Route } from '../connection/route.ts';
import { causeOf } from '../doctor/ask.ts';
import { overRoute } from '../connection/route.ts';
import type { Namespace } from './namespace.ts';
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

/** Someone with rights in one namespace only gets no nodes and no storage classes. */
export async function observeClusterWide(
  kube: Namespace,
): Promise<Pick<Snapshot, 'nodes' | 'storageClasses' | 'assignsUserIds'>> {
  const [nodes, storageClasses] = await Promise.all([
    kube.list('Node').catch(absentOn(403)),
    kube.list('StorageClass').catch(absentOn(403)),
  ]);
  return { nodes: byName(nodes), storageClasses: byName(storageClasses), assignsUserIds: await kube.assignsUserIds() };
}

/** `all` are the namespace's topics. */
export async function observeSet(
  kube: Namespace,
  set: string,
  all: readonly LogTopic[],
  given: Credentials,
): Promise<SetFacts> {
  const topics = all.filter((topic) => setOf(topic) === set);
  const listed = await Promise.all(LISTED.map(async (kind) => [kind, byName(await kube.list(kind, ofSet(set)))]));
  const objects = Object.fromEntries([
    ...SET_KINDS.map((kind) => [kind, new Map()]),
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
