/** Kafka's settings of a topic, and the fields of a LogTopic that they stand for. */
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Reply } from '../../../protocol/messages/operations.ts';
import type { TopicChange } from '../../../protocol/messages/topics.ts';

type Settings = Reply<'topicSettings'>;
type Change = NonNullable<TopicChange['settings']>[number];

export const Type = { boolean: 1, string: 2, int: 3, long: 5, list: 7 } as const;

const Source = { topic: 1, default: 5 };

interface Config {
  readonly type: number;
  /** The path in a LogTopic's spec. */
  readonly field: string;
  readonly show: (settings: Settings) => string | number;
  /** Gives `undefined` for a value that Kafka would refuse too, and null for the default. */
  readonly read: (text: string, partitions: number) => string | null | undefined;
}

const [GiB, MAX_SIZE] = [2 ** 30, 7 * 2 ** 50];
/** A thousand years. Programs say "never" with the largest number that they have. */
const LONGEST_MS = 365_000 * 86_400_000;
const CLEANUP = { delete: 'delete', compact: 'compact', 'compact-and-delete': 'compact,delete' };
const TIMESTAMPS = { create: 'CreateTime', append: 'LogAppendTime' };

const whole = (text: string, least: number): number | undefined =>
  /^[-+]?\d{1,19}$/.test(text) && Number(text) >= least ? Number(text) : undefined;
const numeric =
  (least: number, write: (value: number, partitions: number) => string | null): Config['read'] =>
  (text, partitions) => {
    const value = whole(text, least);
    return value === undefined ? undefined : write(value, partitions);
  };
const time = (least: number): Config['read'] => numeric(least, (ms) => `${Math.min(ms, LONGEST_MS)}ms`);
const keyOf = (table: Record<string, string>, value: string): string | undefined =>
  Object.keys(table).find((key) => table[key] === value);

export const itemsOf = (list: string): string[] =>
  [...new Set(list.split(',').map((item) => item.trim()))].filter(Boolean);

export const CONFIGS: Readonly<Record<string, Config>> = {
  'cleanup.policy': {
    type: Type.list,
    field: 'cleanup',
    show: ({ cleanup }) => CLEANUP[cleanup],
    read: (text) => keyOf(CLEANUP, itemsOf(text).sort().join()),
  },
  'delete.retention.ms': {
    type: Type.long,
    field: 'compaction.tombstoneRetention',
    show: ({ tombstoneRetentionMs }) => tombstoneRetentionMs,
    read: time(0),
  },
  'max.compaction.lag.ms': {
    type: Type.long,
    field: 'compaction.maxLag',
    show: (each) => each.maxCompactionLagMs,
    read: time(1),
  },
  'max.message.bytes': {
    type: Type.int,
    field: 'maxBatchSize',
    show: (each) => each.maxBatchBytes,
    read: numeric(0, String),
  },
  'message.timestamp.type': {
    type: Type.string,
    field: 'timestamps',
    show: ({ timestamps }) => TIMESTAMPS[timestamps],
    read: (text) => keyOf(TIMESTAMPS, text),
  },
  'min.compaction.lag.ms': {
    type: Type.long,
    field: 'compaction.minLag',
    show: (each) => each.minCompactionLagMs,
    read: time(0),
  },
  'min.insync.replicas': {
    type: Type.int,
    field: 'minInSync',
    show: (each) => each.minInSync,
    read: numeric(1, String),
  },
  'retention.bytes': {
    type: Type.long,
    field: 'retention.size',
    show: ({ retentionBytes = -1 }) => retentionBytes,
    // Kafka's is for each partition, and ours for the topic.
    read: numeric(-Infinity, (bytes, count) =>
      bytes < 0 || bytes * count > MAX_SIZE ? null : String(Math.max(1, bytes) * count),
    ),
  },
  'retention.ms': {
    type: Type.long,
    field: 'retention.time',
    show: ({ retentionMs = -1 }) => retentionMs,
    read: numeric(-1, (ms) => (ms < 0 || ms >= LONGEST_MS ? 'forever' : `${Math.max(1, ms)}ms`)),
  },
  'segment.bytes': {
    type: Type.int,
    field: 'segment.size',
    show: ({ segmentBytes }) => segmentBytes,
    read: numeric(0, (bytes) => String(Math.min(bytes, GiB))),
  },
  'segment.ms': { type: Type.long, field: 'segment.time', show: ({ segmentMs }) => segmentMs, read: time(1) },
};

/** They tune how Kafka keeps its own files, and change nothing that is stored or promised. */
const IGNORED = new Set([
  ...['index.interval.bytes', 'segment.index.bytes', 'segment.jitter.ms', 'file.delete.delay.ms', 'preallocate'],
  ...['min.cleanable.dirty.ratio', 'leader.replication.throttled.replicas', 'follower.replication.throttled.replicas'],
  ...['compression.gzip.level', 'compression.lz4.level', 'compression.zstd.level', 'message.downconversion.enable'],
  ...['local.retention.ms', 'local.retention.bytes', 'remote.log.copy.disable', 'remote.log.delete.on.disable'],
  // A created topic is synced before each acknowledgement.
  ...['flush.messages', 'flush.ms', 'message.format.version'],
]);

const isFalse = (text: string): boolean => text.toLowerCase() === 'false';
const atLeast =
  (ms: number) =>
  (text: string): boolean =>
    whole(text, ms) !== undefined;
/** Each can only have values that ask for what the broker does anyway. */
const FIXED: Readonly<Record<string, readonly [allows: (text: string) => boolean, why: string]>> = {
  'compression.type': [(text) => text === 'producer', 'batches are stored as their producer compressed them'],
  'unclean.leader.election.enable': [isFalse, 'only "logtopic recover" gives up acknowledged records'],
  'remote.storage.enable': [isFalse, "records are kept on the brokers' volumes"],
  'message.timestamp.before.max.ms': [atLeast(LONGEST_MS), 'no timestamp is refused for being old'],
  'message.timestamp.difference.max.ms': [atLeast(LONGEST_MS), 'no timestamp is refused for being old'],
  'message.timestamp.after.max.ms': [atLeast(3_600_000), 'timestamps may be up to an hour ahead'],
};

/** Null resets a setting. Throws INVALID_CONFIG. `ignored` names those that were given a value to no effect. */
export function toSettings(
  configs: readonly { readonly name: string; readonly value: string | null }[],
  partitions: number,
): { settings: Change[]; ignored: string[] } {
  const settings = new Map<string, string | null>();
  const ignored = new Set<string>();
  for (const { name, value: given } of configs) {
    const text = given?.trim();
    const refuse = (why: string): LogtopicError =>
      new LogtopicError('INVALID_CONFIG', `${name} cannot be ${JSON.stringify(text?.slice(0, 100))}: ${why}.`);
    if (Object.hasOwn(CONFIGS, name)) {
      const { field, read } = CONFIGS[name]!;
      const value = text === undefined ? null : read(text, Math.max(1, partitions));
      if (value === undefined) throw refuse('that is none of its values');
      settings.set(field, value);
    } else if (Object.hasOwn(FIXED, name)) {
      const [allows, why] = FIXED[name]!;
      if (text !== undefined && !allows(text)) throw refuse(why);
    } else if (!IGNORED.has(name)) {
      throw new LogtopicError('INVALID_CONFIG', `A topic has no setting ${JSON.stringify(name.slice(0, 100))}.`);
    } else if (text !== undefined) ignored.add(name);
  }
  return { settings: Array.from(settings, ([name, value]) => ({ name, value })), ignored: [...ignored] };
}

export interface Shown {
  readonly name: string;
  readonly type: number;
  readonly value: string;
  /** Whether the topic overrides it, in Kafka's numbers. */
  readonly source: number;
  readonly setBy: string;
}

export function showConfigs(settings: Settings): Shown[] {
  const mapped = Object.entries(CONFIGS).map(([name, { type, field, show }]) => {
    return {
      name,
      type,
      value: String(show(settings)),
      source: settings.stated.includes(field) ? Source.topic : Source.default,
      setBy: `spec.${field}`,
    };
  });
  const fixed = (name: string, type: number, value: string, setBy: string): Shown => ({
    name,
    type,
    value,
    source: Source.default,
    setBy,
  });
  return [
    ...mapped,
    fixed('compression.type', Type.string, 'producer', 'the producer'),
    fixed('unclean.leader.election.enable', Type.boolean, 'false', 'logtopic; see "logtopic recover"'),
    ...(settings.durability === 'fsync' ? [fixed('flush.messages', Type.long, '1', 'spec.durability')] : []),
  ].sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** A refusal from the service speaks of the spec, and Kafka's users know the other name. */
export function inKafkasWords(message: string): string {
  return message.replace(/^spec\.([\w.]+):/, (_, field: string) => {
    const name = Object.keys(CONFIGS).find((each) => CONFIGS[each]!.field === field);
    return `${name ?? (field === 'replicas' ? 'The replication factor' : field)}:`;
  });
}
