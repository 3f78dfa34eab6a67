/**
 * Whether a program may create, alter or delete a topic, and the spec that results. A broker judges each request, and
 * whoever carries it out judges it again: the operator, or local mode.
 */
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_PARTITIONS } from '../../protocol/messages/fields.ts';
import type { TopicChange } from '../../protocol/messages/topics.ts';
import { matchesPattern } from '../access.ts';
import type { CreationPolicy } from '../access.ts';
import { topicNameProblem } from '../names.ts';
import { isDeleted, OFFSETS_TOPIC } from '../partition.ts';
import type { PartitionSpec } from '../partition.ts';
import { invalid } from '../resolve-access.ts';
import { resolveTopic } from '../resolve.ts';
import type { TopicSpec } from '../resolve.ts';
import { checkSettingName, inForce, statedIn, withStated } from './stated.ts';
import type { Stated } from './stated.ts';
import { parseSize, toQuantity } from '../units.ts';

/** The CRD's limits. */
const MAX_REPLICAS = 9;
const MAX_SIZE = 7 * 2 ** 50;

export interface KnownTopic {
  readonly topicId: string | undefined;
  readonly logTopic: string;
  /** Absent for a declared topic. */
  readonly creation: string | undefined;
  readonly deleting: boolean;
  readonly spec: TopicSpec;
}

export interface Circumstances {
  readonly policy: CreationPolicy | undefined;
  /** The topic that has the name now. */
  readonly current: KnownTopic | undefined;
  /** How many partitions each created topic has. */
  readonly created: readonly number[];
}

/** Of a partition that release 0.1.0 wrote, the settings that differ from the defaults count. */
export function statedBy(spec: PartitionSpec): Stated {
  if (spec.stated) return spec.stated;
  const usual = inForce(resolveTopic('usual', { replicas: Math.max(1, spec.replicas.length) }));
  return Object.fromEntries(Object.entries(inForce(spec)).filter(([path, value]) => value !== usual[path]));
}

/** From any one of its partitions. */
export function knownFrom(partition: PartitionSpec): KnownTopic {
  const { topic, topicId, logTopic = topic, creation, partitions, replicas, settings } = partition;
  const spec = { partitions, replicas: Math.max(replicas.length, settings.minInSync) };
  return { topicId, logTopic, creation, deleting: isDeleted(partition), spec: withStated(spec, statedBy(partition)) };
}

/** Gives the spec that the topic is to have, or has until it is deleted. */
export function judgeChange(change: TopicChange, { policy, current, created }: Circumstances): TopicSpec {
  const { action, topic, topicId } = change;
  const name = JSON.stringify(topic);
  if (action === 'create') return judgeCreation(change, { policy, current, created });
  if (!current || current.deleting) throw new LogtopicError('UNKNOWN_TOPIC', `These brokers have no topic ${name}.`);
  if (topicId !== undefined && topicId !== current.topicId) {
    throw new LogtopicError(
      'TOPIC_REPLACED',
      `Topic ${name} was deleted and made again, and the new one is left alone.`,
    );
  }
  requireManaged(topic, current, policy, action === 'delete' ? 'Delete the LogTopic' : 'Edit its spec');
  if (action === 'delete') return current.spec;

  const had = current.spec.partitions ?? 1;
  const { partitions = had } = change;
  if (partitions < had) throw invalid('partitions', `${name} has ${had}, and cannot shrink to ${partitions}.`);
  const stated: Record<string, string> = change.replace
    ? { durability: current.spec.durability ?? 'fsync' }
    : { ...statedIn(current.spec) };
  const size = stated['retention.size'];
  // Each partition keeps as much as before, or adding some would delete records.
  if (size !== undefined && partitions > had) {
    const scaled = Math.min(MAX_SIZE, Math.ceil(parseSize(size) / had) * partitions);
    stated['retention.size'] = toQuantity(scaled);
  }
  const spec = changed({ ...current.spec, partitions }, stated, change);
  if (partitions > had) requireRoom(policy, created, { topics: 0, partitions: partitions - had });
  return spec;
}

/** Throws POLICY_VIOLATION unless programs may change the topic. */
export function requireManaged(
  topic: string,
  { logTopic, creation }: Pick<KnownTopic, 'logTopic' | 'creation'>,
  policy: CreationPolicy | undefined,
  remedy: string,
): asserts policy {
  if (topic === OFFSETS_TOPIC) throw violation(`The brokers alone manage ${topic}.`);
  if (policy && policy.host === undefined) return;
  if (creation === undefined || !policy) {
    throw violation(`Only LogTopic ${JSON.stringify(logTopic)} can change this topic. ${remedy}.`);
  }
}

function judgeCreation(change: TopicChange, { policy, current, created }: Circumstances): TopicSpec {
  const { topic, partitions = 1, replicas = 1, creation } = change;
  const name = JSON.stringify(topic);
  // A repeat of the request that made it.
  if (current && !current.deleting && creation !== undefined && current.creation === creation) return current.spec;
  if (current) {
    const message = `Topic ${name} ${current.deleting ? 'is still being deleted' : 'already exists'}.`;
    throw new LogtopicError('TOPIC_EXISTS', message, { details: { topic, deleting: current.deleting } });
  }
  const problem = topicNameProblem(topic);
  if (problem) throw new LogtopicError('INVALID_ARGUMENT', problem, { details: { topic } });
  if (!policy) {
    throw violation('These brokers serve declared topics only. Apply a LogTopic, or set createdTopics on their host.');
  }
  if (!policy.names.some((pattern) => matchesPattern(pattern, topic))) {
    throw violation(`${name} is not among the names that programs may create here.`, policy, 'names');
  }
  const most = Math.min(policy.brokers, MAX_REPLICAS);
  if (replicas < 1 || replicas > most) throw invalid('replicas', `give from 1 to ${most} here, not ${replicas}.`);
  // Most examples ask for one replica, which would be less safe than the host.
  const spec = changed({ partitions, replicas: Math.max(replicas, policy.replicas) }, {}, change);
  requireRoom(policy, created, { topics: 1, partitions });
  return spec;
}

function changed(base: TopicSpec & { partitions: number }, before: Stated, { settings = [] }: TopicChange): TopicSpec {
  if (base.partitions < 1 || base.partitions > MAX_PARTITIONS) {
    throw invalid('partitions', `give from 1 to ${MAX_PARTITIONS}, not ${base.partitions}.`);
  }
  const stated = new Map(Object.entries(before));
  for (const { name, value } of settings) {
    checkSettingName(name);
    if (value === null) stated.delete(name);
    else stated.set(name, value);
  }
  const spec = withStated(base, Object.fromEntries(stated));
  resolveTopic('checked', { ...spec, hostedBy: undefined });
  if (parseSize(spec.retention?.size ?? 0) > MAX_SIZE) throw invalid('retention.size', 'give at most 7Pi.');
  return spec;
}

function requireRoom(
  policy: CreationPolicy,
  created: readonly number[],
  more: { topics: number; partitions: number },
): void {
  if (more.topics > 0 && created.length + more.topics > policy.maxTopics) {
    throw violation(`Programs may create ${policy.maxTopics} topics here, and have.`, policy, 'maxTopics');
  }
  const partitions = created.reduce((sum, count) => sum + count, more.partitions);
  if (partitions <= policy.maxPartitions) return;
  const message = `Created topics would have ${partitions} partitions, and may have ${policy.maxPartitions}.`;
  throw violation(message, policy, 'maxPartitions');
}

function violation(message: string, policy?: CreationPolicy, field?: string): LogtopicError {
  if (policy?.host === undefined) return new LogtopicError('POLICY_VIOLATION', message);
  const fix = `See createdTopics.${field} of LogTopic ${JSON.stringify(policy.host)}.`;
  return new LogtopicError('POLICY_VIOLATION', `${message} ${fix}`, { details: { field: `createdTopics.${field}` } });
}
