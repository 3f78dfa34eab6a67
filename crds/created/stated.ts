/** The settings of a topic that programs may state, by their paths in a LogTopic's spec. No other field is theirs. */
import { LogtopicError } from '../../protocol/errors.ts';
import type { PartitionSettings, PartitionSpec } from '../partition.ts';
import { invalid } from '../resolve-access.ts';
import type { TopicSpec } from '../topic-schema.ts';
import { formatDuration, toQuantity } from '../units.ts';

export type Stated = NonNullable<PartitionSpec['stated']>;

interface Setting {
  /** What is in force, as a spec would state it. */
  readonly valueIn: (settings: PartitionSettings, partitions: number) => string | undefined;
  /** The first is the default. An API server fills that in, so it never counts as stated. */
  readonly choices?: readonly string[];
}

const SETTINGS: Readonly<Record<string, Setting>> = {
  cleanup: { valueIn: ({ cleanup }) => cleanup, choices: ['delete', 'compact', 'compact-and-delete'] },
  'retention.time': { valueIn: ({ retentionMs }) => (retentionMs ? formatDuration(retentionMs) : 'forever') },
  'retention.size': {
    valueIn: ({ retentionBytes }, partitions) => (retentionBytes ? toQuantity(retentionBytes * partitions) : undefined),
  },
  'compaction.minLag': { valueIn: ({ minCompactionLagMs }) => formatDuration(minCompactionLagMs) },
  'compaction.maxLag': { valueIn: ({ maxCompactionLagMs }) => formatDuration(maxCompactionLagMs) },
  'compaction.tombstoneRetention': { valueIn: ({ tombstoneRetentionMs }) => formatDuration(tombstoneRetentionMs) },
  'segment.size': { valueIn: ({ segmentBytes }) => toQuantity(segmentBytes) },
  'segment.time': { valueIn: ({ segmentMs }) => formatDuration(segmentMs) },
  minInSync: { valueIn: ({ minInSync }) => String(minInSync) },
  durability: { valueIn: ({ durability }) => durability, choices: ['fsync', 'replicated'] },
  timestamps: { valueIn: ({ timestamps }) => timestamps, choices: ['create', 'append'] },
  maxBatchSize: { valueIn: ({ maxBatchBytes }) => toQuantity(maxBatchBytes) },
};

const ALL = Object.entries(SETTINGS);
/** The CRD's limit on a size or a duration. */
const MAX_VALUE_LENGTH = 32;

export function statedIn(spec: TopicSpec): Stated {
  const entries = ALL.flatMap(([path, { choices }]) => {
    const value = path.split('.').reduce<unknown>((parent, key) => (parent as Record<string, unknown>)?.[key], spec);
    return value === undefined || value === choices?.[0] ? [] : [[path, `${value as string | number}`] as const];
  });
  return Object.fromEntries(entries);
}

/** Every setting that has a value. */
export function inForce({ settings, partitions }: Pick<PartitionSpec, 'settings' | 'partitions'>): Stated {
  const entries = ALL.map(([path, { valueIn }]) => [path, valueIn(settings, partitions)]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined)) as Stated;
}

/** `spec` with just these settings. Throws INVALID_CONFIG for a name or a choice; `resolveTopic` checks the rest. */
export function withStated(spec: TopicSpec, stated: Stated): TopicSpec {
  const groups = new Set(ALL.map(([path]) => path.split('.')[0]));
  const result: Record<string, unknown> = Object.fromEntries(Object.entries(spec).filter(([key]) => !groups.has(key)));
  for (const [path, text] of Object.entries(stated)) {
    const [key, inner] = path.split('.') as [string, string?];
    const value = parse(path, text);
    result[key] = inner === undefined ? value : { ...(result[key] as object), [inner]: value };
  }
  return result;
}

export function checkSettingName(path: string): void {
  if (Object.hasOwn(SETTINGS, path)) return;
  const message = `A created topic has no setting ${JSON.stringify(path)}. It has ${Object.keys(SETTINGS).join(', ')}.`;
  throw new LogtopicError('INVALID_CONFIG', message);
}

function parse(path: string, text: string): string | number {
  checkSettingName(path);
  const { choices } = SETTINGS[path]!;
  const refuse = (wanted: string): LogtopicError => invalid(path, `give ${wanted}, not ${JSON.stringify(text)}.`);
  if (choices && !choices.includes(text)) throw refuse(`one of ${choices.join(', ')}`);
  if (text.length > MAX_VALUE_LENGTH) throw refuse(`at most ${MAX_VALUE_LENGTH} characters`);
  if (path !== 'minInSync') return text;
  if (/^[1-9]$/.test(text)) return Number(text);
  throw refuse('a number from 1 to 9');
}
