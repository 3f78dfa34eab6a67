import { audienceOf } from '../../../crds/access.ts';
import { SET_LABEL } from '../../../crds/names.ts';
import { archiveSums, type Sizing } from '../../../crds/sizing.ts';
import type { Condition, TopicStatus } from '../../../crds/topic-schema.ts';
import { formatSize, toQuantity } from '../../../crds/units.ts';
import { conditionOf, toTimestamp } from '../../../kube/fields.ts';
import type { LogPartition } from '../../../kube/kinds.ts';
import { range } from '../../../util/collections.ts';
import { endpointOf, isCreated, kafkaBootstrapOf, topicOf } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import type { HostedTopic } from '../context.ts';
import { externalStatusOf } from '../access/external.ts';
import { claimBy, claimOf } from '../hosting.ts';
import { judgeConditions } from './conditions.ts';
import { observe } from './figures.ts';
import { copiedPercent } from '../partitions/moves.ts';
import type { Plan } from '../plan.ts';
import { toCpuQuantity } from '../workload/pod-template.ts';
import { listRetained, retainedOf } from '../volumes/retained.ts';
import { stateOf } from './state.ts';
import { planOf } from './verdict.ts';
import type { Note } from '../steps.ts';

function sizingOf(
  sizing: Sizing,
  { topic, object }: HostedTopic,
  partitions: readonly LogPartition[],
): TopicStatus['sizing'] {
  const [stated, actual] = [topic?.partitions ?? Infinity, partitions.length];
  const notes = [
    ...(topic?.notes ?? []),
    ...(actual > stated
      ? [`The volumes held ${actual} partitions, so the topic has those. Set partitions: ${actual}.`]
      : []),
    ...(topic?.spec.restoreFrom && partitions.some(({ status }) => status?.restore?.partitions === 0)
      ? ['restoreFrom has no effect, since the topic had records.']
      : []),
  ];
  const own = { assumed: [...(topic?.assumed ?? [])], notes };
  if (topic?.creation !== undefined) return { notes };
  // The set's sums change with every guest. In each guest's status, that would be a write for each pair of them.
  if (object.spec.hostedBy !== undefined) {
    return (
      topic && { sums: [`kept = ${topic.kept.sum} = ${formatSize(topic.kept.bytes)}`, ...archiveSums(topic)], ...own }
    );
  }
  return {
    disk: toQuantity(sizing.diskBytes),
    pageCache: formatSize(sizing.pageCacheBytes),
    memory: toQuantity(sizing.memoryBytes),
    cpu: toCpuQuantity(sizing.cpuMillicores),
    sums: [...sizing.sums],
    ...own,
    notes: [...sizing.warnings, ...notes],
  };
}

/** The whole status of one of the set's topics. While nothing changes, it equals the one that the topic has. */
export function statusOf(snapshot: Snapshot, plan: Plan, hosted: HostedTopic, failure?: Note): TopicStatus {
  const { namespace, set } = snapshot;
  const { object } = hosted;
  const observedGeneration = object.metadata.generation;
  const last = object.status ?? {};
  const planned = planOf(plan, hosted);
  const partitions = ((hosted.served && plan.partitions.get(topicOf(object))) || []).filter(
    ({ spec }) => claimOf(spec) === claimBy(object),
  );
  const observed = partitions.length > 0 ? observe(snapshot, plan.brokers, object, partitions) : undefined;

  const verdicts = judgeConditions({ snapshot, plan, hosted, partitions, observed, failure });
  const conditions = Object.entries(verdicts).flatMap(([type, verdict]): Condition[] => {
    const earlier = conditionOf(last, type);
    if (!verdict) return earlier ? [earlier] : [];
    const lastTransitionTime =
      earlier?.status === verdict.status ? earlier.lastTransitionTime : toTimestamp(snapshot.now);
    return [{ type, ...verdict, lastTransitionTime, observedGeneration }];
  });
  const { reason: state, message } = stateOf(conditions);
  if (!hosted.served || !plan.hosting.host || failure?.reason === 'NameConflict')
    return { observedGeneration, state, message, conditions };

  const status: TopicStatus = {
    observedGeneration,
    state,
    message,
    conditions,
    endpoint: endpointOf(namespace, set, plan.access?.tls),
    kafkaBootstrap: kafkaBootstrapOf(namespace, set, plan.hosting.host.spec),
    ...externalStatusOf(snapshot, plan.hosting.host),
    audience: audienceOf(namespace, set),
    topicId: partitions[0]?.spec.topicId ?? last.topicId,
    brokerSet: set,
    // A pod that comes or goes must not cost a write for every created topic.
    brokers: isCreated(object) ? plan.replicas : snapshot.objects.Pod.size,
    readyBrokers: isCreated(object)
      ? undefined
      : range(plan.replicas).filter((one) => !plan.brokers.trouble(one)).length,
    selector: `${SET_LABEL}=${set}`,
    sizing: plan.sizing ? sizingOf(plan.sizing, hosted, partitions) : last.sizing,
    observed,
    moves: planned?.moving
      ? { partitions: planned.moving, copiedPercent: copiedPercent(partitions, plan.brokers) }
      : undefined,
    pendingDeletion: planned?.pendingDeletion,
    pendingGrowth: plan.growth?.pending && { after: plan.growth.pending.after, size: plan.growth.pending.size },
    retained: object === plan.hosting.hostObject ? listRetained(retainedOf(snapshot, plan.hosting)) : undefined,
  };
  // As it will read back: without the fields that are undefined.
  return JSON.parse(JSON.stringify(status)) as TopicStatus;
}

/**
 * Whether `next` would newly call the topic unavailable while other brokers answer. Brokers are asked a moment after
 * the stored state was read, so a mere change of leader looks the same.
 */
export function mayBeHandOver({ reports }: Snapshot, last: TopicStatus | undefined, next: TopicStatus): boolean {
  const reasonOf = (status?: TopicStatus): unknown => conditionOf(status, 'Ready')?.reason;
  const served = reasonOf(last) === 'Serving' || reasonOf(last) === 'AddingPartitions';
  return served && (reasonOf(next) === 'Unavailable' || reasonOf(next) === 'DiskFull') && reports.size > 1;
}
