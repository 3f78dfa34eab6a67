import { OFFSETS_TOPIC, partitionName } from './partition.ts';

export const GROUP = 'logtopic.dev';
export const VERSION = 'v1';
export const API_VERSION = `${GROUP}/${VERSION}`;

export const WIRE_PORT = 9480;
export const METRICS_PORT = 9481;
export const KAFKA_PORT = 9092;

/** On everything that belongs to a broker set. Its value is the name of the set's StatefulSet. */
export const SET_LABEL = `${GROUP}/broker-set`;

/** The `status.state` that brokers write on a LogTopic when no operator looks at it. */
export const STALE = 'Stale';

/** Leaves room in a file name (255 bytes) and an object name (253) for a partition number and other suffixes. */
const MAX_TOPIC_NAME_LENGTH = 200;

/** Why a user's topic cannot have this name, if it cannot. Names become directory names and parts of URLs. */
export function topicNameProblem(name: string): string | undefined {
  if (name.length > MAX_TOPIC_NAME_LENGTH) {
    return `A topic name has at most ${MAX_TOPIC_NAME_LENGTH} characters, and this one has ${name.length}. Shorten it.`;
  }
  if (/^[a-zA-Z0-9][a-zA-Z0-9._-]*$/.test(name)) return undefined;
  return `${JSON.stringify(name)} cannot name a topic. Start with a letter or digit, and go on with letters, digits, ".", "_" or "-".`;
}

/** The name of a partition's LogPartition. Each set of a namespace has its own offsets partition. */
export function partitionObjectName(set: string, topic: string, partition: number): string {
  // Every other name ends in a number, so no topic can collide with this one.
  return topic === OFFSETS_TOPIC ? `${set}-offsets` : partitionName(topic, partition);
}
