import { randomUUID } from 'node:crypto';
import { totalmem } from 'node:os';
import { topicNameProblem } from '../../crds/names.ts';
import { partitionSpecs } from '../../crds/placement.ts';
import { capReplicas, offsetsTopic, resolveTopic } from '../../crds/resolve.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import type { LogIdentity } from '../log/log.ts';
import { OFFSETS_TOPIC } from '../store/store.ts';
import type { PartitionSpec, WritableStore } from '../store/store.ts';

/** A log that lies in a broker's directory. */
export interface Found extends LogIdentity {
  readonly broker: number;
}

export interface PlanInput {
  readonly brokers: number;
  /** Absent when topics are made on first use. */
  readonly declared: readonly ResolvedTopic[] | undefined;
  readonly stored: readonly PartitionSpec[];
  readonly found: readonly Found[];
  readonly newId: () => string;
}

export interface Plan {
  readonly specs: readonly PartitionSpec[];
  /** What the user should be told. */
  readonly notes: readonly string[];
}

const WRITES_AT_ONCE = 16;
/** No memory limit sizes a laptop's page cache, so unless the traffic is stated, a topic may use a good part of it. */
const UNSTATED_CACHE_BYTES = Math.floor(totalmem() / 4);

function localTopic(topic: ResolvedTopic, brokers: number): ResolvedTopic {
  const capped = capReplicas(topic, brokers);
  if (topic.spec.traffic) return capped;
  const cacheBytes = Math.ceil(UNSTATED_CACHE_BYTES / topic.partitions);
  return { ...capped, settings: { ...capped.settings, cacheBytes } };
}

/** The store's partitions for these topics. Nothing that is stored, or lies on disk, is ever dropped. */
export function planTopics(input: PlanInput): Plan {
  const { brokers, declared, newId } = input;
  const notes: string[] = [];
  const known = knownPartitions(input);
  const topics: ResolvedTopic[] = [];
  for (const topic of declared ?? []) {
    notes.push(...notesOn(topic, known.get(topic.name) ?? [], brokers).map((note) => `${topic.name}: ${note}`));
    topics.push(localTopic(topic, brokers));
  }
  for (const [name, existing] of known) {
    if (name === OFFSETS_TOPIC || declared?.some((topic) => topic.name === name)) continue;
    const stored = input.stored.find(({ topic }) => topic === name);
    const replicas = stored?.replicas.length ?? Math.max(...existing.map((spec) => spec.replicas.length));
    // Its settings are lost with the store, and the default retention might delete what was meant to be kept.
    const adopted = localTopic(resolveTopic(name, { replicas, retention: { time: 'forever' } }), brokers);
    topics.push(stored ? { ...adopted, settings: stored.settings } : adopted);
    if (!stored) notes.push(`${name}: found its data but not its settings, so it is kept forever. Give them with -f.`);
    else if (declared) notes.push(`${name}: is in no -f file. It is still served, with the settings that it last had.`);
  }

  const specsOf = (topic: ResolvedTopic): PartitionSpec[] => {
    const existing = known.get(topic.name) ?? [];
    return partitionSpecs(topic, { brokers, topicId: existing[0]?.topicId ?? newId(), existing });
  };
  const served = declared ? topics : [...topics, localTopic(resolveTopic('first-use'), brokers)];
  const specs = topics.flatMap(specsOf);
  return { specs: [...specsOf(offsetsTopic(served)), ...specs], notes };
}

/** By topic: what the store has, and stand-ins that say where the rest lies on disk. */
function knownPartitions({ stored, found }: PlanInput): Map<string, PartitionSpec[]> {
  const known = new Map<string, PartitionSpec[]>();
  const of = (topic: string): PartitionSpec[] => known.get(topic) ?? known.set(topic, []).get(topic)!;
  for (const spec of stored) of(spec.topic).push(spec);
  const { settings } = resolveTopic('stand-in');
  for (const { topic, topicId, partition } of found) {
    if (topic !== OFFSETS_TOPIC && topicNameProblem(topic)) continue;
    const specs = of(topic);
    if (specs.some((spec) => spec.partition === partition)) continue;
    const logs = found.filter((log) => log.topic === topic && log.partition === partition);
    const ids = new Set([...specs.slice(0, 1), ...logs].map((each) => each.topicId));
    if (ids.size > 1) {
      throw new LogtopicError(
        'DATA_MISMATCH',
        `The data holds ${ids.size} different topics named ${topic}, with the ids ${[...ids].join(' and ')}. ` +
          `Move the ${topic}-N directories of all but one out of the way.`,
      );
    }
    const replicas = logs.map(({ broker }) => ({ broker }));
    specs.push({ topic, topicId, partition, partitions: partition + 1, replicas, settings });
  }
  return known;
}

/** Throws if the topic cannot become what is declared. */
function notesOn(topic: ResolvedTopic, existing: readonly PartitionSpec[], brokers: number): string[] {
  const partitions = existing.reduce((most, spec) => Math.max(most, spec.partitions), 0);
  if (topic.partitions < partitions) {
    throw new LogtopicError(
      'INVALID_CONFIG',
      `${topic.name} has ${partitions} partitions and cannot shrink to ${topic.partitions}. ` +
        `Set spec.partitions to ${partitions} or more.`,
    );
  }
  const kept = existing.reduce((most, spec) => Math.max(most, spec.replicas.length), 0);
  const notes = [...topic.notes];
  if (topic.replicas > brokers) {
    const running = brokers === 1 ? 'one broker runs' : `${brokers} brokers run`;
    notes.push(
      `replicas is capped at ${brokers}, since ${running}. For ${topic.replicas}, use --brokers ${topic.replicas}.`,
    );
  }
  if (topic.replicas < kept) notes.push(`it keeps its ${kept} replicas, since local mode removes none.`);
  const { storage, brokers: set, hostedBy } = topic.spec;
  const clusterOnly = [
    ...(storage ? ['storage'] : []),
    ...Object.keys(set ?? {}).flatMap((key) => (['failoverTimeout', 'moveRate'].includes(key) ? [] : `brokers.${key}`)),
    ...(hostedBy === undefined ? [] : ['hostedBy']),
  ];
  if (clusterOnly.length > 0) notes.push(`only a cluster acts on ${clusterOnly.join(', ')}.`);
  return notes;
}

/** Plans, then writes. A plan that fails writes nothing. */
export async function applyTopics(store: WritableStore, input: Omit<PlanInput, 'stored' | 'newId'>): Promise<Plan> {
  const stored = (await store.list()).map(({ spec }) => spec);
  const plan = planTopics({ ...input, stored, newId: randomUUID });
  // The first write of a topic fixes its id, so after a crash here the next start carries on under the same one.
  await forEachLimited(plan.specs, (spec) => store.apply(spec), WRITES_AT_ONCE);
  return plan;
}

/** Brokers may race to make a topic: it has one partition, and the first to store it wins. */
export async function createOnFirstUse(store: WritableStore, brokers: number, name: string): Promise<void> {
  const problem = topicNameProblem(name);
  if (problem) throw new LogtopicError('INVALID_ARGUMENT', problem, { details: { topic: name } });
  const [spec] = partitionSpecs(localTopic(resolveTopic(name), brokers), { brokers, topicId: randomUUID() });
  await store.create(spec!);
}
