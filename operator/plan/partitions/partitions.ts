/** Plans the LogPartitions of a broker set: making, adopting, changing, moving and removing them. */
import { isDeepStrictEqual } from 'node:util';
import type { V1OwnerReference } from '@kubernetes/client-node';
import { keeping, withoutDeletion, withoutRetention } from '../../../crds/deletion.ts';
import { partitionObjectName } from '../../../crds/names.ts';
import { isDeleted } from '../../../crds/partition.ts';
import type { AssignedReplica, PartitionSettings, PartitionSpec } from '../../../crds/partition.ts';
import { factsOf, firstBrokerOf, place } from '../../../crds/placement.ts';
import type { ResolvedTopic } from '../../../crds/resolve.ts';
import type { TopicStatus } from '../../../crds/topic-schema.ts';
import { annotationOf } from '../../../kube/fields.ts';
import type { LogPartition, LogTopic } from '../../../kube/kinds.ts';
import { range } from '../../../util/collections.ts';
import { NAMED_ON_DELETE, ON_DELETE } from '../../names.ts';
import type { Snapshot } from '../../snapshot.ts';
import { findReplicas, newTopicId } from './adoption.ts';
import type { Found } from './adoption.ts';
import type { Brokers } from '../brokers.ts';
import { pendingDeletion } from './deletion-delay.ts';
import { advance, isCopying, isMoving, redirect, stayingBrokers, withoutDown } from './moves.ts';
import { headOf, removalOf, satisfies, updateOf } from '../steps.ts';
import type { Note, Step } from '../steps.ts';

export interface PartitionContext {
  readonly snapshot: Snapshot;
  readonly brokers: Brokers;
  /** How many brokers the set should have. */
  readonly count: number;
  /** Brokers that are more than restarting. */
  readonly down: ReadonlySet<number>;
  /** Whether replicas may move: each of the `count` is up, so that it is known where it runs, or is given up. */
  readonly mayMove: boolean;
  /** Set until it is known what every volume holds of the topic, and while that keeps it from being made. */
  readonly awaited: (topic: ResolvedTopic) => Note | undefined;
  /** How many more partitions may start copying in this pass. */
  readonly copySlots: { free: number };
}

export interface TopicInput {
  readonly topic: ResolvedTopic;
  /** Absent for the offsets topic. */
  readonly object: LogTopic | undefined;
  readonly existing: readonly LogPartition[];
  readonly owners: V1OwnerReference[];
  /** Differs whenever the topic is made again. */
  readonly seed: string;
}

export interface TopicPlan {
  readonly steps: Step[];
  /** Every partition, as it will be after the steps. */
  readonly specs: PartitionSpec[];
  /** Why some are missing from that. */
  readonly waiting?: Note | undefined;
  /** Partitions whose replicas are not yet where they belong. */
  readonly moving: number;
  /** Partitions that have fewer replicas than the spec says, because too few brokers are up. */
  readonly short?: number;
  readonly pendingDeletion?: TopicStatus['pendingDeletion'];
}

const NOTHING_FOUND: Found = { topicId: undefined, holders: new Map() };

export function isBeingDeleted({ spec }: LogPartition): boolean {
  return isDeleted(spec);
}

export function planTopic(context: PartitionContext, input: TopicInput): TopicPlan {
  const { snapshot, brokers, count, down, mayMove } = context;
  const { topic, object, existing } = input;
  const stored = new Map(existing.map((partition) => [partition.spec.partition, partition]));
  const known = existing.reduce((most, { spec }) => Math.max(most, spec.partitions), 0);

  // A partition that the topic once had, or any partition of a topic that is new to us, may lie on the volumes.
  const mustAsk = stored.size < Math.max(known, 1);
  const answer = mustAsk
    ? (context.awaited(topic) ?? findReplicas(snapshot, topic.name, existing[0]?.spec.topicId))
    : undefined;
  const [waiting, found] =
    answer && 'reason' in answer ? [answer, NOTHING_FOUND] : [undefined, answer ?? NOTHING_FOUND];
  const topicId = existing[0]?.spec.topicId ?? found.topicId ?? newTopicId(input.seed);
  // A partition that is placed on a broker that has just died would never get its first leader.
  const partitions =
    waiting ||
    (known > 0 && !mustAsk && range(count).some((broker) => !down.has(broker) && brokers.mayHaveDied(broker)))
      ? known
      : Math.max(topic.partitions, known, ...[...found.holders.keys()].map((p) => p + 1));

  const advanced = range(partitions).map((p) => {
    const partition = stored.get(p);
    return partition ? advance(partition, brokers) : found.holders.get(p)?.map((broker) => ({ broker }));
  });
  const staying = advanced.map((replicas) => replicas && stayingBrokers(replicas));
  const placed = place({
    partitions,
    replicas: topic.replicas,
    brokers: count,
    current: staying,
    down,
    sites: range(count).map((broker) => brokers.site(broker)),
    first: firstBrokerOf(topic.name, count),
  });
  const targets = placed.map((target, p) => {
    const current = staying[p];
    return withoutDown(target, current ?? [], down, current?.length ?? topic.settings.minInSync) ?? current ?? target;
  });
  const misplaced = advanced.map((replicas, p) => replicas !== undefined && !hasTarget(replicas, targets[p]!));
  const unsettled = misplaced.includes(true);
  const rows = advanced.map((replicas, p): AssignedReplica[] => {
    if (!replicas) return targets[p]!.map((broker) => ({ broker }));
    // Leaders are spread last, once the targets have stopped shifting.
    const ready = mayMove && hasSource(context, stored.get(p)) && (misplaced[p] || !unsettled);
    return ready ? startMove(context, replicas, targets[p]!) : replicas;
  });

  // Records that were kept on the volumes are guarded like any others, in case the new spec keeps less.
  const current = rows.map((_, p) =>
    stored.has(p) ? keeping(stored.get(p)!) : advanced[p] && withoutRetention(topic.settings),
  );
  const held = current.filter((settings) => settings !== undefined);
  const pending = object && pendingDeletion(object, held, topic.settings, snapshot.now);
  const settingsOf = (p: number): PartitionSettings =>
    pending && current[p] ? withoutDeletion(current[p], topic.settings) : topic.settings;

  const specs = rows
    .map((replicas, p) => ({
      ...factsOf(topic, p),
      topicId,
      partition: p,
      partitions,
      replicas,
      settings: settingsOf(p),
    }))
    .filter(({ partition }) => !waiting || stored.has(partition));
  return {
    steps: specs.flatMap((spec) => write(snapshot, input, spec, stored.get(spec.partition))),
    specs,
    waiting,
    moving: rows.filter(
      (replicas, p) => isMoving(replicas, down) || (mayMove ? misplaced[p] : isShort(replicas, targets[p]!, count)),
    ).length,
    short: targets.filter((target, p) => target.length < placed[p]!.length).length,
    pendingDeletion: pending,
  };
}

/** With no in-sync replica to copy from, a move would only take up a turn. */
function hasSource({ brokers, down }: PartitionContext, partition: LogPartition | undefined): boolean {
  return partition?.status?.inSync.some(({ broker }) => !down.has(broker) && brokers.report(broker)) ?? false;
}

function hasTarget(replicas: readonly AssignedReplica[], target: readonly number[]): boolean {
  const staying = stayingBrokers(replicas);
  return staying.length === target.length && target.every((broker) => staying.includes(broker));
}

/** Whether it must move wherever the brokers turn out to run. */
function isShort(replicas: readonly AssignedReplica[], target: readonly number[], count: number): boolean {
  const staying = stayingBrokers(replicas);
  return staying.length !== target.length || staying.some((broker) => broker >= count);
}

function startMove(
  { copySlots, down }: PartitionContext,
  replicas: AssignedReplica[],
  target: number[],
): AssignedReplica[] {
  const next = redirect(replicas, target) ?? replicas;
  if (!isCopying(next, down) || isCopying(replicas, down)) return next;
  return copySlots.free-- > 0 ? next : replicas;
}

function write({ namespace, set }: Snapshot, input: TopicInput, spec: PartitionSpec, live?: LogPartition): Step[] {
  const name = partitionObjectName(set, spec);
  const head = headOf('LogPartition', { namespace, set, owners: input.owners }, name);
  const onDelete = input.topic.spec.storage?.onDelete ?? 'retain';
  const annotations: Record<string, string> =
    spec.logTopic === undefined ? { [ON_DELETE]: onDelete } : { [ON_DELETE]: 'retain', [NAMED_ON_DELETE]: onDelete };
  // An update keeps the fields that it does not name, and a created topic may have become a declared one.
  const wanted = { ...head, metadata: { ...head.metadata, annotations }, spec: { creation: undefined, ...spec } };
  if (!live) return [{ action: 'create', kind: 'LogPartition', name, body: wanted }];
  const same =
    satisfies(live.metadata, wanted.metadata) && isDeepStrictEqual(live.spec, JSON.parse(JSON.stringify(spec)));
  return same ? [] : [updateOf('LogPartition', live, wanted)];
}

/** A LogPartition that a restore brought back before its LogTopic has another owner, and must delete nothing. */
export function saidDelete({ objects, set }: Snapshot, partition: LogPartition): boolean {
  const setUid = objects.StatefulSet.get(set)?.metadata?.uid;
  const owners = partition.metadata.ownerReferences ?? [];
  const onDelete = annotationOf(partition, partition.spec.logTopic === undefined ? ON_DELETE : NAMED_ON_DELETE);
  return onDelete === 'delete' && owners.some(({ uid }) => uid === setUid);
}

/** Removes the partitions of a topic that is gone from a set that stays, and their records if it said `delete`. */
export function planDeparture({ snapshot, brokers }: PartitionContext, existing: readonly LogPartition[]): Step[] {
  if (!existing.some(isBeingDeleted) && !existing.every((one) => saidDelete(snapshot, one))) {
    return existing.map((partition) => removalOf('delete', 'LogPartition', partition));
  }
  const unmarked = existing.filter((partition) => !isBeingDeleted(partition));
  if (unmarked.length > 0) {
    return unmarked.map((partition) => {
      const replicas = partition.spec.replicas.map(({ broker }) => ({ broker, state: 'delete' }));
      return updateOf('LogPartition', partition, { spec: { replicas } });
    });
  }
  return existing
    .filter(({ spec }) => spec.replicas.every(({ broker }) => brokers.holdsNothingOf(broker, spec)))
    .map((partition) => removalOf('delete', 'LogPartition', partition));
}
