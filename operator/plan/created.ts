/** Plans one change that a program has asked for. It looks at that topic alone, so it costs the same however many there are. */
import { isDeepStrictEqual } from 'node:util';
import { API_VERSION, CREATED_BY, derivedName, partitionObjectName } from '../../crds/names.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { brokerCount } from '../../crds/sizing.ts';
import { judgeChange } from '../../crds/created/topic-changes.ts';
import type { KnownTopic } from '../../crds/created/topic-changes.ts';
import { annotationOf, isTerminating, nameOf } from '../../kube/fields.ts';
import type { LogTopic } from '../../kube/kinds.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { TopicChange } from '../../protocol/messages/topics.ts';
import { CREATION, isCreated, SKIP_DELETION_DELAY, topicOf } from '../names.ts';
import type { Snapshot } from '../snapshot.ts';
import { obstacleToCreating, planPartitions } from './partitions/set-partitions.ts';
import { idlePlan } from './plan.ts';
import type { Plan } from './plan.ts';
import { removalOf } from './steps.ts';
import type { Step } from './steps.ts';
import { widenRole } from './workload/manifests.ts';

/** What an API server fills in. */
const DEFAULTED = { cleanup: 'delete', durability: 'fsync', timestamps: 'create' };

/** Without the other created topics, which have no bearing on this one, and without any partition but its own. */
function narrowed(snapshot: Snapshot, topic: string): Snapshot {
  const { LogTopic, LogPartition } = snapshot.objects;
  const objects = {
    ...snapshot.objects,
    LogTopic: new Map([...LogTopic].filter(([, one]) => !isCreated(one) || topicOf(one) === topic)),
    LogPartition: new Map(
      [...LogPartition].filter(([, { spec }]) => spec.creation === undefined || spec.topic === topic),
    ),
  };
  return { ...snapshot, objects };
}

function currentOf(
  { objects }: Snapshot,
  { hosting, partitions }: Plan,
  topic: string,
): { known?: KnownTopic; object?: LogTopic } {
  const named = (one: LogTopic): boolean => topicOf(one) === topic;
  const object = hosting.served.find(named) ?? [...objects.LogTopic.values()].find(named);
  const { topicId, creation } = partitions.get(topic)?.[0]?.spec ?? {};
  if (!object)
    return topicId === undefined ? {} : { known: { topicId, creation, logTopic: topic, deleting: true, spec: {} } };
  const own = isCreated(object) ? (annotationOf(object, CREATION) ?? object.metadata.uid) : undefined;
  return {
    object,
    known: { topicId, creation: own, logTopic: nameOf(object), deleting: isTerminating(object), spec: object.spec },
  };
}

/** The write to the topic's LogTopic, if one is needed. Throws why the change is refused. Only the reports of a creation matter. */
export function planChange(whole: Snapshot, change: TopicChange): Step | undefined {
  const { action, topic } = change;
  const snapshot = narrowed(whole, topic);
  const state = idlePlan(snapshot);
  const { creation: policy, host, logTopics } = state.hosting;
  const { known, object } = currentOf(snapshot, state, topic);
  const created = [...whole.objects.LogTopic.values()].flatMap((one) =>
    isCreated(one) ? (one.spec.partitions ?? 1) : [],
  );
  const spec = judgeChange(change, { policy, current: known, created });
  const held = state.note ?? logTopics.find((one) => one.object === object)?.held;
  if (held) throw new LogtopicError(held.reason === 'Paused' ? 'POLICY_VIOLATION' : 'TIMEOUT', held.message);

  if (action === 'delete') return removalOf('delete', 'LogTopic', object!);
  if (action === 'alter') {
    const { metadata } = object!;
    if (isDeepStrictEqual({ ...DEFAULTED, ...spec }, { ...DEFAULTED, ...object!.spec })) return undefined;
    // The caller has the right to delete the topic, and expects a shorter retention to count at once.
    const annotations = { ...metadata.annotations, [SKIP_DELETION_DELAY]: String((metadata.generation ?? 0) + 1) };
    return {
      action: 'update',
      kind: 'LogTopic',
      name: metadata.name,
      body: { ...object, metadata: { ...metadata, annotations }, spec },
    };
  }
  if (object) return undefined;
  const obstacle = obstacleToCreating(snapshot, state, { name: topic });
  if (obstacle)
    throw new LogtopicError(obstacle.reason === 'NameHeld' ? 'POLICY_VIOLATION' : 'TIMEOUT', obstacle.message);
  const name = derivedName(snapshot.set, topic);
  const metadata = {
    name,
    namespace: snapshot.namespace,
    labels: { [CREATED_BY]: 'api' },
    annotations: { [CREATION]: change.creation },
  };
  const own = { ...spec, topicName: topic, hostedBy: host!.objectName, storage: { onDelete: 'delete' } };
  return {
    action: 'create',
    kind: 'LogTopic',
    name,
    body: { apiVersion: API_VERSION, kind: 'LogTopic', metadata, spec: own },
  };
}

/** What a pass over the whole set would do next for this topic, but for moving its replicas. */
export function planTopicAlone(whole: Snapshot, topic: string): { stages: Step[][]; departures: Step[] } {
  const snapshot = narrowed(whole, topic);
  const state = idlePlan(snapshot);
  const { host, guests, served } = state.hosting;
  const role = snapshot.objects.Role.values().next().value;
  if (!host || !role || state.note || topic === OFFSETS_TOPIC) return { stages: [], departures: [] };
  const { topics, departures } = planPartitions(snapshot, state, host, {
    count: brokerCount([host, ...guests]),
    mayMove: false,
  });
  const { steps = [], specs = [] } = topics.get(topic) ?? {};
  const added = specs.filter((spec) => !snapshot.objects.LogPartition.has(partitionObjectName(snapshot.set, spec)));
  const named = {
    partitions: added.map((spec) => partitionObjectName(snapshot.set, spec)),
    topics: served.filter((one) => topicOf(one) === topic).map(nameOf),
  };
  const granting: Step[] =
    added.length > 0 ? [{ action: 'update', kind: 'Role', name: nameOf(role), body: widenRole(role, named) }] : [];
  const own = departures.filter(({ name }) => snapshot.objects.LogPartition.get(name)?.spec.topic === topic);
  return { stages: [granting, steps], departures: own };
}
