import { createHash } from 'node:crypto';
import { OFFSETS_TOPIC, partitionName } from './partition.ts';
import type { PartitionSpec } from './partition.ts';

export const GROUP = 'logtopic.dev';
export const VERSION = 'v1';
export const API_VERSION = `${GROUP}/${VERSION}`;

export const WIRE_PORT = 9480;
export const METRICS_PORT = 9481;
export const KAFKA_PORT = 9092;
/** For Kafka's clients outside the cluster: where they start, and where broker 0 is. The other brokers follow it. */
export const EXTERNAL_BOOTSTRAP_PORT = 9094;
export const EXTERNAL_BROKER_PORT = 19_100;

/** On everything that belongs to a broker set. Its value is the name of the set's StatefulSet. */
export const SET_LABEL = `${GROUP}/broker-set`;

/** The `status.state` that brokers write on a LogTopic when no operator looks at it. */
export const STALE = 'Stale';

/** On a guest LogTopic that a program has created, with the value `api`. Without it, the topic is a declared one. */
export const CREATED_BY = `${GROUP}/created-by`;

/** Kafka's limit. With a partition's number, it just fits a file name. */
export const MAX_TOPIC_NAME_LENGTH = 249;
export const TOPIC_NAME_PATTERN = '^[a-zA-Z0-9._-]+$';
/** Kafka's own, which tools take for internal. */
const RESERVED_NAMES = ['.', '..', OFFSETS_TOPIC, '__transaction_state', '__share_group_state', '__cluster_metadata'];

/** Why a user's topic cannot have this name, if it cannot. Names become directory names and parts of URLs. */
export function topicNameProblem(name: string): string | undefined {
  if (name.length > MAX_TOPIC_NAME_LENGTH) {
    return `A topic name has at most ${MAX_TOPIC_NAME_LENGTH} characters, and this one has ${name.length}. Shorten it.`;
  }
  if (RESERVED_NAMES.includes(name)) return `${JSON.stringify(name)} cannot name a topic: it is reserved.`;
  if (new RegExp(TOPIC_NAME_PATTERN).test(name)) return undefined;
  return `${JSON.stringify(name)} cannot name a topic. Use letters, digits, ".", "_" and "-".`;
}

/** A name that Kubernetes allows, whatever the topic's, and that no other set or topic gets. */
export function derivedName(set: string, topic: string): string {
  const words =
    topic
      .toLowerCase()
      .slice(0, 100)
      .match(/[a-z0-9]+/g) ?? [];
  return [set, ...words, digest(`${set}/${topic}`)].join('-');
}

/** The name of a partition's LogPartition. Each set of a namespace has its own offsets partition. */
export function partitionObjectName(
  set: string,
  { topic, partition, logTopic }: Pick<PartitionSpec, 'topic' | 'partition' | 'logTopic'>,
): string {
  // Every other name ends in a number, so no topic can collide with this one.
  if (topic === OFFSETS_TOPIC) return `${set}-offsets`;
  return partitionName(logTopic === undefined ? topic : derivedName(set, topic), partition);
}

/** The Secret that an application takes with `envFrom`. Its name, like any object's, has 253 characters at most. */
export function connectionSecretName(topic: string): string {
  return `${topic.length > 242 ? derivedName('topic', topic) : topic}-connection`;
}

export function digest(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 10);
}

/** A listing, which is XML, cannot carry a control character. */
export const S3_URL_PATTERN = '^s3://[A-Za-z0-9][A-Za-z0-9._-]{1,254}(/[^\\x00-\\x1f\\x7f]*)?$';
