/** Plans the partitions of all of a set's topics, and of those that have left it. */
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { offsetsTopic } from '../../../crds/resolve.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import type { LogTopic } from '../../../kube/kinds.ts';
import { groupBy, range } from '../../../util/collections.ts';
import { brokerOf } from '../../names.ts';
import { logsIn } from '../../snapshot.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { SetState } from '../context.ts';
import { claimBy, claimOf } from '../hosting.ts';
import { isGivenUp } from '../outages.ts';
import { referenceTo } from '../steps.ts';
import type { Note, Step } from '../steps.ts';
import { inventoryOf, notesOf } from '../volumes/inventory.ts';
import { retainedOf } from '../volumes/retained.ts';
import { awaitedAnswers, brokersToAsk, heldByDeclared } from './adoption.ts';
import { isCopying, MAX_COPYING } from './moves.ts';
import { isBeingDeleted, planDeparture, planTopic } from './partitions.ts';
import type { PartitionContext, TopicPlan } from './partitions.ts';

export const REMOVING: Note = {
  reason: 'RemovingPrevious',
  message: 'Waiting until what is left of an earlier topic of this name has been removed.',
};

/** `mayMove` is false for a view of one topic, which does not show how many others are moving. */
export function planPartitions(
  snapshot: Snapshot,
  state: SetState,
  host: ResolvedTopic,
  { count, mayMove }: { count: number; mayMove: boolean },
): { topics: Map<string, TopicPlan>; departures: Step[] } {
  const { hosting, brokers, partitions } = state;
  const claimed = [...snapshot.objects.PersistentVolumeClaim.keys()].map(brokerOf);
  const down = new Set(claimed.filter((broker) => brokers.downSince(broker) !== undefined));
  const copying = [...snapshot.objects.LogPartition.values()].filter(({ spec }) => isCopying(spec.replicas, down));
  // A set that is starting asks every broker, since its claims' notes may be older than its volumes.
  const lacks = (broker: number, topic: string): boolean =>
    partitions.has(OFFSETS_TOPIC) &&
    topic !== OFFSETS_TOPIC &&
    down.has(broker) &&
    (inventoryOf(brokers.claim(broker)!)?.every((stored) => stored.topic !== topic) ?? false);
  const context: PartitionContext = {
    snapshot,
    brokers,
    count,
    down,
    mayMove:
      mayMove && range(count).every((broker) => !brokers.absence(broker) || isGivenUp(snapshot, brokers, broker)),
    awaited: ({ name }) => awaitedAnswers(snapshot, brokers, hosting.living, (broker) => lacks(broker, name)),
    copySlots: { free: MAX_COPYING - copying.length },
  };
  // A program waits for its topic, so it is made without a broker that is only restarting, too.
  const forCreated: PartitionContext = {
    ...context,
    down: new Set([...down, ...range(count).filter((broker) => brokers.absence(broker))]),
    awaited: (topic) => obstacleToCreating(snapshot, state, topic),
  };
  // With the StatefulSet as an owner, a guest's partitions outlive it, to carry out its `onDelete`.
  const live = snapshot.objects.StatefulSet.get(snapshot.set);
  const plan = (topic: ResolvedTopic, object: LogTopic | undefined): TopicPlan => {
    const created = topic.creation !== undefined;
    const first = object ?? hosting.owners[0];
    // A created topic does not keep the brokers, so its partitions go when they do.
    const of = object && !created ? [object] : created && live ? [] : hosting.owners;
    return planTopic(created ? forCreated : context, {
      topic,
      object,
      existing: partitions.get(topic.name) ?? [],
      owners: [...of.map((one) => referenceTo('LogTopic', one)), ...(live ? [referenceTo('StatefulSet', live)] : [])],
      seed: `${first?.metadata.uid}/${first?.status?.topicId}/${topic.name}`,
    });
  };

  const topics = new Map<string, TopicPlan>();
  topics.set(OFFSETS_TOPIC, plan(offsetsTopic([host, ...hosting.guests]), undefined));
  const doomed = retainedOf(snapshot, hosting).filter(({ removing }) => removing);
  for (const { object, topic, held } of hosting.logTopics) {
    if (!topic || held) continue;
    const removing =
      partitions.get(topic.name)?.some((one) => isBeingDeleted(one) || claimOf(one.spec) !== claimBy(object)) ??
      doomed.some((one) => one.topic === topic.name);
    topics.set(topic.name, removing ? { steps: [], specs: [], waiting: REMOVING, moving: 0 } : plan(topic, object));
  }
  const staying = new Set([claimOf({ topic: OFFSETS_TOPIC }), ...hosting.served.map(claimBy)]);
  // By id, so that the removal of an earlier topic never spreads to a later one of the same name.
  const byId = groupBy(snapshot.objects.LogPartition.values(), ({ spec }) => `${spec.topic}/${spec.topicId}`);
  const departures = [...byId.values()]
    .filter((existing) => !staying.has(claimOf(existing[0]!.spec)) || existing.some(isBeingDeleted))
    .flatMap((existing) => planDeparture(context, existing));
  return { topics, departures };
}

/**
 * Why a created topic cannot be made now, if it cannot. Fewer volumes than the host's `minInSync` cannot alone hold
 * records that were acknowledged, so that many may be absent, unless another volume has the name.
 */
export function obstacleToCreating(
  snapshot: Snapshot,
  { hosting, brokers, partitions }: SetState,
  { name }: { name: string },
): Note | undefined {
  const absent = brokersToAsk(snapshot).filter((broker) => brokers.absence(broker));
  const isHeld = [...snapshot.reports.values()].some((report) => logsIn(report).some(({ topic }) => topic === name));
  const few = partitions.has(OFFSETS_TOPIC) && !isHeld && absent.length < hosting.host!.settings.minInSync;
  const lacks = (broker: number): boolean => !notesOf(brokers.claim(broker)!).some(({ topic }) => topic === name);
  const excused = (broker: number): boolean => few && absent.includes(broker) && lacks(broker);
  return heldByDeclared(snapshot, name) ?? awaitedAnswers(snapshot, brokers, hosting.living, excused);
}
