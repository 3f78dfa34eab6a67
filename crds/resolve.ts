/** From what a user wrote to every value in force. No schema library is loaded here: brokers use it. */
import { LogtopicError, messageOf } from '../protocol/errors.ts';
import { topicNameProblem } from './names.ts';
import { OFFSETS_TOPIC } from './partition.ts';
import type { PartitionSettings } from './partition.ts';
import { checkAccess, invalid } from './resolve-access.ts';
import { statedIn } from './created/stated.ts';
import type { Stated } from './created/stated.ts';
import { archiveSettings, requestsAMonth, withArchiveOf } from './archive/resolve.ts';
import type { TopicSpec } from './topic-schema.ts';
import { DAY, formatDuration, formatSize, GiB, HOUR, KiB, MiB, MINUTE, SECOND } from './units.ts';
import { parseDuration, parseSize } from './units.ts';
import type { Quantity } from './units.ts';

export type { TopicSpec };

export const MAX_BATCH_BYTES = 16 * MiB;
const MAX_SEGMENT_BYTES = GiB;
const MIN_SEGMENT_BYTES = KiB;
const MIN_FAILOVER_MS = 100;
/** What a topic is taken to hold when nothing in its spec bounds it. */
const UNBOUNDED_KEPT_BYTES = 10 * GiB;

export interface ResolvedTopic {
  /** What clients call it. */
  readonly name: string;
  /** What its LogTopic is called. */
  readonly objectName: string;
  /** Set if a program created it: the id of its request. */
  readonly creation?: string | undefined;
  readonly stated: Stated;
  /** As it was written. */
  readonly spec: TopicSpec;
  readonly partitions: number;
  readonly replicas: number;
  /** The same for each of its partitions. */
  readonly settings: PartitionSettings;
  /** `writeRate` is in bytes a second. */
  readonly traffic: { readonly writeRate: number; readonly readers: number; readonly cacheWindowMs: number };
  /** The size of one replica of the whole topic, and the sum that gave it. */
  readonly kept: { readonly bytes: number; readonly sum: string };
  /** With an archive: what lies in the bucket, and the requests that writing it takes. */
  readonly archived?: { readonly bytes: number; readonly sum: string; readonly requestsAMonth: number } | undefined;
  /** The spec as JSON, for archives and backups to keep. */
  readonly declared?: string | undefined;
  /** Inputs of the sizing that the spec does not state, with the values taken. */
  readonly assumed: readonly string[];
  /** Stated values that have no effect, and why. */
  readonly notes: readonly string[];
}

function bounded<T extends Quantity>(parse: (value: T) => number, format: (value: number) => string) {
  return (field: string, given: T | undefined, min: number, max = Infinity): number | undefined => {
    if (given === undefined) return undefined;
    let value: number;
    try {
      value = parse(given);
    } catch (error) {
      throw invalid(field, messageOf(error));
    }
    if (value < min) throw invalid(field, `${given} is too small. Give at least ${format(min)}.`);
    if (value > max) throw invalid(field, `${given} is too large. Give at most ${format(max)}.`);
    return value;
  };
}
const size = bounded(parseSize, formatSize);
const duration = bounded(parseDuration, formatDuration);

function majorityOf(replicas: number): number {
  return Math.floor(replicas / 2) + 1;
}

/** Throws INVALID_CONFIG, naming the field, for a spec that has the schema's shape but cannot work. */
export function resolveTopic(objectName: string, spec: TopicSpec = {}): ResolvedTopic {
  const name = spec.topicName ?? objectName;
  const nameProblem = topicNameProblem(name);
  if (nameProblem)
    throw spec.topicName ? invalid('topicName', nameProblem) : new LogtopicError('INVALID_CONFIG', nameProblem);
  const { partitions = 1, replicas = 3, cleanup = 'delete' } = spec;
  checkRelations(objectName, spec, replicas);
  checkAccess(spec);

  const traffic = {
    writeRate: size('traffic.writeRate', spec.traffic?.writeRate, 1) ?? 10 * KiB,
    readers: spec.traffic?.readers ?? 1,
    cacheWindowMs: duration('traffic.cacheWindow', spec.traffic?.cacheWindow, 0) ?? 5 * MINUTE,
  };
  const forever = spec.retention?.time === 'forever';
  const keepMs = forever ? undefined : (duration('retention.time', spec.retention?.time, 1) ?? 7 * DAY);
  const keepBytes = size('retention.size', spec.retention?.size, 1);
  const retentionMs = cleanup === 'compact' ? undefined : keepMs;
  const retentionBytes = cleanup === 'compact' ? undefined : keepBytes && Math.ceil(keepBytes / partitions);
  const keepLocalMs = duration('archive.keepLocal', spec.archive?.keepLocal, 1);
  const everyMs = duration('archive.every', spec.archive?.every, SECOND, DAY) ?? MINUTE;
  const localMs = keepLocalMs === undefined ? retentionMs : Math.min(keepLocalMs, retentionMs ?? Infinity);
  const volumeBytes = size('storage.size', spec.storage?.size, MiB);
  const kept = keptOf(traffic.writeRate, localMs, keepBytes, volumeBytes);

  const minCompactionLagMs = duration('compaction.minLag', spec.compaction?.minLag, 0) ?? 0;
  const maxLagMs = duration('compaction.maxLag', spec.compaction?.maxLag, Math.max(1, minCompactionLagMs));
  const segmentBytes =
    size('segment.size', spec.segment?.size, MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES) ??
    defaultSegmentBytes(kept.bytes / partitions, retentionBytes);
  const settings: PartitionSettings = {
    minInSync: spec.minInSync ?? majorityOf(replicas),
    durability: spec.durability ?? 'fsync',
    failoverTimeoutMs:
      duration('brokers.failoverTimeout', spec.brokers?.failoverTimeout, MIN_FAILOVER_MS, 10 * MINUTE) ?? 2 * SECOND,
    cleanup,
    ...(retentionMs !== undefined && { retentionMs }),
    ...(retentionBytes !== undefined && { retentionBytes }),
    minCompactionLagMs,
    maxCompactionLagMs: maxLagMs ?? Math.max(HOUR, minCompactionLagMs),
    tombstoneRetentionMs: duration('compaction.tombstoneRetention', spec.compaction?.tombstoneRetention, 0) ?? DAY,
    segmentBytes,
    // Only whole segments expire, so one must span a small part of the retention.
    segmentMs:
      duration('segment.time', spec.segment?.time, 1) ??
      Math.min(DAY, Math.max(SECOND, Math.ceil((localMs ?? Infinity) / 4))),
    timestamps: spec.timestamps ?? 'create',
    maxBatchBytes: size('maxBatchSize', spec.maxBatchSize, KiB, MAX_BATCH_BYTES) ?? MiB,
    cacheBytes: Math.ceil((traffic.writeRate * traffic.cacheWindowMs) / SECOND / partitions),
    plannedBytes: Math.min(
      Math.ceil(kept.bytes / partitions + roomBeside(kept.bytes / partitions, { cleanup, segmentBytes })),
      Number.MAX_SAFE_INTEGER,
    ),
    moveBytesPerSecond: size('brokers.moveRate', spec.brokers?.moveRate, KiB) ?? 50 * MiB,
    ...archiveSettings(spec, name, { keepLocalMs, everyMs }),
  };

  const unbounded = localMs === undefined && keepBytes === undefined && spec.storage?.size === undefined;
  const assumed = [
    spec.traffic?.writeRate === undefined && `traffic.writeRate: ${formatSize(traffic.writeRate)}`,
    spec.traffic?.readers === undefined && `traffic.readers: ${traffic.readers}`,
    spec.traffic?.cacheWindow === undefined && `traffic.cacheWindow: ${formatDuration(traffic.cacheWindowMs)}`,
    unbounded && `the topic holds ${formatSize(kept.bytes)}`,
  ].filter((entry) => entry !== false);
  const stated = statedIn(spec);
  return {
    name,
    objectName,
    stated,
    spec,
    partitions,
    replicas,
    settings,
    traffic,
    kept,
    archived: spec.archive && {
      ...inBucket(traffic.writeRate, settings, keepBytes, kept),
      requestsAMonth: requestsAMonth({ ...settings, partitions, writeRate: traffic.writeRate, everyMs }),
    },
    declared: JSON.stringify(spec),
    assumed,
    notes: notesOf(spec),
  };
}

/** The CRD repeats these as CEL rules, so that a cluster refuses them at apply. */
function checkRelations(name: string, spec: TopicSpec, replicas: number): void {
  const { minInSync, brokers, storage, hostedBy, createdTopics } = spec;
  if (minInSync !== undefined && minInSync > replicas) {
    throw invalid('minInSync', `${minInSync} is more than the ${replicas} replicas, so no write could succeed.`);
  }
  if (brokers?.count !== undefined && brokers.count < replicas) {
    throw invalid('brokers.count', `${brokers.count} cannot hold ${replicas} replicas. Raise it, or lower replicas.`);
  }
  size('storage.growUpTo', storage?.growUpTo, size('storage.size', storage?.size, MiB) ?? MiB);
  size('storage.guestLimit', storage?.guestLimit, MiB);
  duration('brokers.replaceAfter', brokers?.replaceAfter, 1);
  const { requests, limits } = brokers?.resources ?? {};
  const requested = size('brokers.resources.requests.memory', requests?.memory, 128 * MiB);
  size('brokers.resources.limits.memory', limits?.memory, requested ?? 128 * MiB);
  size('createdTopics.size', createdTopics?.size, MiB);
  size('createdTopics.writeRate', createdTopics?.writeRate, 1);
  const external = brokers?.external;
  if (external && !spec.access?.tls?.enabled) {
    throw invalid(
      'brokers.external',
      'set access.tls.enabled, or tokens and records would cross other networks in the clear.',
    );
  }
  if (external?.type === 'NodePort' && (external.host === undefined || external.sourceRanges)) {
    throw invalid(
      'brokers.external',
      'a NodePort needs host, a name or address of the nodes, and cannot have sourceRanges.',
    );
  }
  if (hostedBy === undefined) return;
  if (hostedBy === name) throw invalid('hostedBy', 'a topic cannot host itself. Remove the field.');
  const ofVolumes = (['className', 'size', 'growUpTo', 'guestLimit'] as const).find(
    (key) => storage?.[key] !== undefined,
  );
  const field = brokers ? 'brokers' : createdTopics ? 'createdTopics' : ofVolumes && `storage.${ofVolumes}`;
  if (field) throw invalid(field, `this topic runs on the brokers and volumes of ${hostedBy}. Set it there instead.`);
}

function keptOf(
  writeRate: number,
  retentionMs: number | undefined,
  retentionBytes: number | undefined,
  volumeBytes: number | undefined,
): ResolvedTopic['kept'] {
  if (retentionMs === undefined) {
    if (retentionBytes !== undefined) return { bytes: retentionBytes, sum: 'retention.size' };
    if (volumeBytes !== undefined) return { bytes: Math.floor(volumeBytes * 0.8), sum: '0.8 × storage.size' };
    return { bytes: UNBOUNDED_KEPT_BYTES, sum: 'assumed, since nothing limits it' };
  }
  const bytes = Math.ceil((writeRate * retentionMs) / SECOND);
  const sum = `${formatSize(writeRate)}/s × ${formatDuration(retentionMs)}`;
  if (retentionBytes === undefined) return { bytes, sum };
  return { bytes: Math.min(bytes, retentionBytes), sum: `min(${sum}, ${formatSize(retentionBytes)})` };
}

function inBucket(
  writeRate: number,
  { cleanup, retentionMs }: PartitionSettings,
  retentionBytes: number | undefined,
  local: ResolvedTopic['kept'],
): ResolvedTopic['kept'] {
  if (cleanup !== 'delete') return { bytes: 2 * local.bytes, sum: 'up to twice the compacted topic' };
  if (retentionMs !== undefined || retentionBytes !== undefined)
    return keptOf(writeRate, retentionMs, retentionBytes, undefined);
  return { bytes: (writeRate * 365 * DAY) / SECOND, sum: `${formatSize(writeRate)}/s, for ever; each year` };
}

/**
 * The disk that a replica needs beside what it keeps. The oldest segment goes only once all of it has expired, and
 * compaction writes a new one beside the old. With no retention to bound them, superseded records and the keys that
 * compaction spills take another quarter.
 */
export function roomBeside(
  keptBytes: number,
  { cleanup, segmentBytes }: Pick<PartitionSettings, 'cleanup' | 'segmentBytes'>,
): number {
  return segmentBytes * (cleanup === 'delete' ? 1 : 2) + (cleanup === 'compact' ? keptBytes / 4 : 0);
}

/** A power of two near a sixteenth of a partition: few files, and little kept beyond the retention. */
function defaultSegmentBytes(partitionBytes: number, retentionBytes = Infinity): number {
  const floor = Math.min(16 * MiB, Math.max(64 * KiB, retentionBytes / 4));
  return Math.min(MAX_SEGMENT_BYTES, 2 ** Math.floor(Math.log2(Math.max(floor, partitionBytes / 16))));
}

function notesOf({ cleanup = 'delete', retention, compaction }: TopicSpec): string[] {
  if (cleanup === 'delete' && compaction) return ['compaction has no effect with cleanup: delete.'];
  if (cleanup === 'compact' && retention?.time !== undefined && retention.time !== 'forever') {
    return ['retention.time has no effect with cleanup: compact. Use compact-and-delete to expire old keys too.'];
  }
  return [];
}

/** The topic with its host's archive, if that is among these and the topic states none. */
export function asGuest(topic: ResolvedTopic, others: readonly ResolvedTopic[]): ResolvedTopic {
  const host = others.find(({ objectName }) => objectName === topic.spec.hostedBy);
  const spec = withArchiveOf(host?.spec.archive, topic.spec);
  return spec === topic.spec ? topic : resolveTopic(topic.objectName, spec);
}

/** For local mode: the topic with no more replicas than there are brokers. Compare `replicas` to say so. */
export function capReplicas(topic: ResolvedTopic, brokers: number): ResolvedTopic {
  if (topic.replicas <= brokers) return topic;
  const minInSync = Math.min(topic.spec.minInSync ?? majorityOf(brokers), brokers);
  return { ...topic, replicas: brokers, settings: { ...topic.settings, minInSync } };
}

/** The topic of committed offsets for a broker set that serves `topics`: as safe as the safest of them. */
export function offsetsTopic(topics: readonly ResolvedTopic[]): ResolvedTopic {
  const replicas = Math.max(1, ...topics.map((topic) => topic.replicas));
  const widest = topics.filter((topic) => topic.replicas === replicas);
  const base = resolveTopic('offsets', {
    replicas,
    minInSync: Math.max(1, ...widest.map((topic) => topic.settings.minInSync)),
    cleanup: 'compact',
    traffic: { writeRate: '1Ki' },
    // With the room beside it, this comes to just under 256Mi.
    retention: { size: '179Mi' },
    // Only closed segments are compacted, and a new coordinator reads all that is not.
    segment: { size: '16Mi', time: '2m' },
  });
  const { failoverTimeoutMs, moveBytesPerSecond } = (topics[0] ?? base).settings;
  return {
    ...base,
    name: OFFSETS_TOPIC,
    objectName: OFFSETS_TOPIC,
    declared: undefined,
    settings: { ...base.settings, failoverTimeoutMs, moveBytesPerSecond },
  };
}
