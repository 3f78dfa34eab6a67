import { sum } from '../util/collections.ts';
import type { CreationPolicy } from './access.ts';
import { allowanceOf, creationPolicyOf, DISK_FILL } from './created/allowance.ts';
import { offsetsTopic, roomBeside } from './resolve.ts';
import type { ResolvedTopic } from './resolve.ts';
import { formatDuration, formatSize, GiB, MiB, millicoresOf, parseSize, roundUp, SECOND } from './units.ts';

export { DISK_FILL };

/** The broker process itself: heap, buffers and workers. It grows by a step for every so many replicas. */
const PROCESS_BYTES = 384 * MiB;
/** The S3 library's thread, the parts of uploads, and what has been read. */
const ARCHIVE_BYTES = 256 * MiB;
const REPLICAS_PER_STEP = 256;
/** A broker's records are in buffers, so V8's default room for young objects costs memory and gains no speed. */
export const YOUNG_HEAP_FLAG = '--max-semi-space-size=4';
/** glibc gives threads arenas of their own, and cannot be made to trim their tops. Each new worker would fill another. */
export const ARENAS_ENV = { MALLOC_ARENA_MAX: '2' };
/** Memory moves in steps, so that a small change of traffic or one more small guest restarts nothing. */
const MEMORY_STEP = 128 * MiB;
/** Bytes a second that one core stores, and sends. Storing is midway between batches of 16 and 256 KiB. */
const PER_CORE = { plain: { stored: 100 * MiB, sent: 500 * MiB }, tls: { stored: 64 * MiB, sent: 250 * MiB } };
const IDLE_MILLICORES = 100;
/** A broker is one event loop. Past this much work, or data, the default count rises. */
const CORES_PER_BROKER = 0.75;
const BYTES_PER_BROKER = 4096 * GiB;

/** What each broker of a set gets. */
export interface Sizing {
  readonly brokers: number;
  readonly diskBytes: number;
  readonly pageCacheBytes: number;
  readonly memoryBytes: number;
  readonly heapBytes: number;
  readonly cpuMillicores: number;
  /** The working, a line for each sum. */
  readonly sums: readonly string[];
  readonly assumed: readonly string[];
  readonly warnings: readonly string[];
}

/** The variables that keep a broker of this size within its process allowance. */
export function memoryEnv({ heapBytes }: Sizing): Record<string, string> {
  return {
    NODE_OPTIONS: `--max-old-space-size=${Math.floor(heapBytes / MiB)} ${YOUNG_HEAP_FLAG}`,
    // By default glibc raises both after each large request, and then keeps what such requests free.
    MALLOC_MMAP_THRESHOLD_: String(2 * MiB),
    MALLOC_TRIM_THRESHOLD_: String(8 * MiB),
    ...ARENAS_ENV,
  };
}

export function archiveSums({ archived }: ResolvedTopic): string[] {
  if (!archived) return [];
  const requests = archived.requestsAMonth.toLocaleString('en');
  return [
    `archive = ${archived.sum} = ${formatSize(archived.bytes)} in the bucket, written with about ${requests} requests a month`,
  ];
}

/** The cores that all replicas of a topic keep busy between them. TLS is its host's choice. */
function coresOf({ traffic: { writeRate, readers }, replicas }: ResolvedTopic, host: ResolvedTopic): number {
  const { stored, sent } = host.spec.access?.tls?.enabled ? PER_CORE.tls : PER_CORE.plain;
  return (writeRate * replicas) / stored + (writeRate * (readers + replicas - 1)) / sent;
}

/** `topics` is the set's host, then its guests. */
export function brokerCount(topics: readonly ResolvedTopic[]): number {
  const host = topics[0]!;
  const stated = host.spec.brokers?.count;
  if (stated !== undefined) return stated;
  const forWork = Math.ceil(sum(topics, (topic) => coresOf(topic, host)) / CORES_PER_BROKER);
  const forData = Math.ceil(sum(topics, (topic) => topic.kept.bytes * topic.replicas) / BYTES_PER_BROKER);
  const useful = sum(topics, (topic) => topic.partitions * topic.replicas);
  return Math.max(...topics.map((topic) => topic.replicas), Math.min(Math.max(forWork, forData), useful, 1000));
}

/** What a guest adds to each of the host's volumes, before any broker is added for its sake. */
export function guestDiskBytes(host: ResolvedTopic, { partitions, replicas, kept, settings }: ResolvedTopic): number {
  const held = Math.ceil((partitions * replicas) / Math.max(brokerCount([host]), replicas));
  const each = kept.bytes / partitions;
  return Math.ceil((held * (each + roomBeside(each, settings))) / DISK_FILL);
}

/** Created topics may also fill what the volumes are allowed to grow by. */
export function creationPolicyFor(
  host: ResolvedTopic,
  guests: readonly ResolvedTopic[],
  namespace: string,
): CreationPolicy {
  const { brokers, diskBytes } = sizeBrokerSet(host, guests);
  const growthBytes = Math.max(0, parseSize(host.spec.storage?.growUpTo ?? 0) - diskBytes);
  return creationPolicyOf(host, { namespace, brokers, growthBytes });
}

/**
 * Sizes the brokers of a host and its guests. `held` gives, by topic, the most replicas that one broker really has;
 * zones or a move under way can make that more than an even share.
 */
export function sizeBrokerSet(
  host: ResolvedTopic,
  guests: readonly ResolvedTopic[] = [],
  held: ReadonlyMap<string, number> = new Map(),
): Sizing {
  const declared = [host, ...guests];
  const created = host.spec.createdTopics ? [allowanceOf(host)] : [];
  const topics = [...declared, ...created];
  const brokers = brokerCount(declared);
  const heldOf = ({ name, partitions, replicas }: ResolvedTopic): number =>
    Math.max(Math.ceil((partitions * replicas) / brokers), held.get(name) ?? 0);
  const shareOf = (topic: ResolvedTopic): number => heldOf(topic) / topic.partitions;
  const dataOf = (topic: ResolvedTopic): number => shareOf(topic) * topic.kept.bytes;
  const roomOf = (topic: ResolvedTopic): number =>
    heldOf(topic) * roomBeside(topic.kept.bytes / topic.partitions, topic.settings);
  const cacheOf = (topic: ResolvedTopic): number =>
    Math.ceil((shareOf(topic) * topic.traffic.writeRate * topic.traffic.cacheWindowMs) / SECOND);

  const offsets = offsetsTopic(declared);
  const room = sum(topics, roomOf) + dataOf(offsets) + roomOf(offsets);
  const cache = sum(topics, cacheOf);
  const usesBuckets = declared.some(({ settings }) => settings.archive ?? settings.restoreFrom);
  const allowance =
    PROCESS_BYTES +
    (usesBuckets ? ARCHIVE_BYTES : 0) +
    Math.floor(sum(topics, heldOf) / REPLICAS_PER_STEP) * MEMORY_STEP;
  // What the formula gives, whether or not explicit values override it.
  const needed = {
    diskBytes: roundUp((sum(topics, dataOf) + room) / DISK_FILL, GiB),
    memoryBytes: roundUp(allowance + cache, MEMORY_STEP),
  };
  const cores = sum(topics, (topic) => (coresOf(topic, host) * shareOf(topic)) / topic.replicas);

  const { requests, limits } = host.spec.brokers?.resources ?? {};
  const [statedDisk, statedMemory] = [host.spec.storage?.size, requests?.memory ?? limits?.memory];
  const diskBytes = statedDisk === undefined ? needed.diskBytes : parseSize(statedDisk);
  const memoryBytes = statedMemory === undefined ? needed.memoryBytes : parseSize(statedMemory);
  const millicores = Math.min(
    IDLE_MILLICORES + Math.round((cores * 1000) / 50) * 50,
    millicoresOf(limits?.cpu ?? 1000),
  );

  const share = Number(shareOf(host).toFixed(3));
  const { writeRate, cacheWindowMs } = host.traffic;
  const forGuests = (value: (topic: ResolvedTopic) => number): string =>
    (guests.length > 0 ? ` + ${formatSize(sum(guests, value))} for guests` : '') +
    (created.length > 0 ? ` + ${formatSize(sum(created, value))} for createdTopics` : '');
  const instead = (stated: unknown, field: string, bytes: number): string =>
    stated === undefined ? '' : `; ${field} sets ${formatSize(bytes)}`;
  const sums = [
    `kept = ${host.kept.sum} = ${formatSize(host.kept.bytes)}`,
    `share = ${heldOf(host)} of ${host.partitions} partitions on the busiest of ${brokers} brokers = ${share}`,
    `disk = (${share} × ${formatSize(host.kept.bytes)}${forGuests(dataOf)} + ${formatSize(room)} for open segments, ` +
      `compaction and group offsets) / ${DISK_FILL}, rounded up = ${formatSize(needed.diskBytes)}` +
      instead(statedDisk, 'storage.size', diskBytes),
    `cache = ${share} × ${formatSize(writeRate)}/s × ${formatDuration(cacheWindowMs)}${forGuests(cacheOf)} = ${formatSize(cache)}`,
    `memory = ${formatSize(allowance)} for the process + ${formatSize(cache)}, rounded up = ${formatSize(needed.memoryBytes)}` +
      instead(statedMemory, 'brokers.resources', memoryBytes),
    ...archiveSums(host),
  ];
  const sizedFromVolume =
    (host.settings.retentionMs ?? host.settings.archive?.keepLocalMs) === undefined &&
    host.spec.retention?.size === undefined;
  const guestLimit = host.spec.storage?.guestLimit;
  const guestBytes = sum(guests, (guest) => guestDiskBytes(host, guest));
  const warnings = [
    guestLimit !== undefined &&
      guestBytes > parseSize(guestLimit) &&
      `The guests add ${formatSize(guestBytes)} to each volume, and storage.guestLimit is ${guestLimit}. Those that do not fit are refused.`,
    !sizedFromVolume &&
      diskBytes < (sum(topics, dataOf) + room) / DISK_FILL &&
      `storage.size is ${formatSize(diskBytes)}, but the traffic and retention need ${formatSize(needed.diskBytes)}. Writes are refused on a full volume.`,
    memoryBytes < allowance + cache &&
      `brokers.resources gives ${formatSize(memoryBytes)} of memory, but the process and traffic.cacheWindow need ${formatSize(needed.memoryBytes)}.`,
  ].filter((warning) => warning !== false);

  return {
    brokers,
    diskBytes,
    pageCacheBytes: statedMemory === undefined ? cache : Math.max(0, memoryBytes - allowance),
    memoryBytes,
    heapBytes: Math.min(allowance, memoryBytes) / 2,
    cpuMillicores: requests?.cpu === undefined ? millicores : millicoresOf(requests.cpu),
    sums,
    assumed: host.assumed,
    warnings,
  };
}
