import { totalmem } from 'node:os';
import type { CreationPolicy } from '../../crds/access.ts';
import { withArchiveOf } from '../../crds/archive/resolve.ts';
import { asCreated, creationPolicyOf } from '../../crds/created/allowance.ts';
import { topicNameProblem } from '../../crds/names.ts';
import { partitionSpecs } from '../../crds/placement.ts';
import { asGuest, capReplicas, offsetsTopic, resolveTopic } from '../../crds/resolve.ts';
import type { ResolvedTopic, TopicSpec } from '../../crds/resolve.ts';
import { knownFrom, statedBy } from '../../crds/created/topic-changes.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_TOPICS } from '../../protocol/messages/fields.ts';
import type { LogIdentity } from '../log/log.ts';
import { isDeleted, OFFSETS_TOPIC } from '../store/store.ts';
import type { PartitionSpec } from '../store/store.ts';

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

export type LocalPolicy = CreationPolicy & Pick<TopicSpec, 'archive'>;

const OPEN_POLICY = {
  names: ['*'],
  maxTopics: MAX_TOPICS - 1,
  maxPartitions: 20_000,
  replicas: 3,
  cacheBytes: 0,
  grants: [],
};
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
  const policy = creationPolicy(declared, brokers);
  const deleted = new Set(input.stored.filter(isDeleted).map(({ topic }) => topic));
  const topics: ResolvedTopic[] = [];
  for (const topic of declared ?? []) {
    if (deleted.has(topic.name)) {
      const message = `An earlier ${topic.name} is still being deleted. Declare it once the brokers have run without it.`;
      throw new LogtopicError('INVALID_CONFIG', message);
    }
    if (topic.spec.createdTopics && topic.objectName !== policy?.host) {
      notes.push(`${topic.name}: the brokers have one createdTopics, so they use that of ${policy?.host}.`);
    }
    notes.push(...notesOn(topic, known.get(topic.name) ?? [], brokers).map((note) => `${topic.name}: ${note}`));
    topics.push(localTopic(asGuest(topic, declared!), brokers));
  }
  const firstStored = new Map(input.stored.toReversed().map((spec) => [spec.topic, spec]));
  for (const [name, existing] of known) {
    if (name === OFFSETS_TOPIC || deleted.has(name) || declared?.some((topic) => topic.name === name)) continue;
    const stored = firstStored.get(name);
    if (stored?.creation !== undefined && policy) {
      topics.push(createdTopic(name, knownFrom(stored).spec, stored.creation, policy));
      continue;
    }
    const replicas = stored?.replicas.length ?? Math.max(...existing.map((spec) => spec.replicas.length));
    // Its settings are lost with the store, and the default retention might delete what was meant to be kept.
    const adopted = localTopic(resolveTopic(name, { replicas, retention: { time: 'forever' } }), brokers);
    const { creation } = stored ?? existing[0]!;
    topics.push({
      ...adopted,
      creation,
      declared: stored?.declared,
      ...(stored && { settings: stored.settings, stated: statedBy(stored) }),
    });
    if (!stored) notes.push(`${name}: found its data but not its settings, so it is kept forever. Give them with -f.`);
    else if (declared) notes.push(`${name}: is in no -f file. It is still served, with the settings that it last had.`);
  }

  const specsOf = (topic: ResolvedTopic): PartitionSpec[] => {
    const existing = known.get(topic.name) ?? [];
    return partitionSpecs(topic, { brokers, topicId: existing[0]?.topicId ?? newId(), existing });
  };
  const shaping = topics.filter(({ creation }) => creation === undefined);
  const served = declared ? shaping : [...shaping, localTopic(resolveTopic('first-use'), brokers)];
  const specs = topics.flatMap(specsOf);
  return { specs: [...specsOf(offsetsTopic(served)), ...specs], notes };
}

/** By topic: what the store has, and stand-ins that say where the rest lies on disk. */
function knownPartitions({ stored, found }: PlanInput): Map<string, PartitionSpec[]> {
  const known = new Map<string, PartitionSpec[]>();
  const of = (topic: string): PartitionSpec[] => known.get(topic) ?? known.set(topic, []).get(topic)!;
  for (const spec of stored) of(spec.topic).push(spec);
  const { settings } = resolveTopic('stand-in');
  for (const { topic, topicId, partition, created } of found) {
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
    specs.push({
      topic,
      topicId,
      partition,
      partitions: partition + 1,
      replicas,
      settings,
      creation: created ? topicId : undefined,
    });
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
    ...(['archive', 'restoreFrom'] as const).flatMap((key) => (topic.spec[key]?.secretName ? `${key}.secretName` : [])),
  ];
  if (clusterOnly.length > 0) notes.push(`only a cluster acts on ${clusterOnly.join(', ')}.`);
  return notes;
}

/** With nothing declared, programs may create any topic. Otherwise the first topic that has `createdTopics` says which. */
export function creationPolicy(declared: PlanInput['declared'], brokers: number): LocalPolicy | undefined {
  if (!declared) return { ...OPEN_POLICY, replicas: Math.min(OPEN_POLICY.replicas, brokers), brokers };
  const host = declared.find(({ spec }) => spec.createdTopics);
  return host && { ...creationPolicyOf(host, { namespace: '', brokers, growthBytes: 0 }), archive: host.spec.archive };
}

export function createdTopic(
  name: string,
  spec: TopicSpec,
  creation: string | undefined,
  policy: LocalPolicy,
): ResolvedTopic {
  const topic = resolveTopic(name, withArchiveOf(policy.archive, spec));
  return localTopic(creation === undefined ? topic : asCreated(topic, creation, policy), policy.brokers);
}
