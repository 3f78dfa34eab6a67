/**
 * What brokers know of a LogPartition. Types and constants only: a broker loads no schema library to read one.
 * The operator (or local mode) writes the spec, and brokers write the status.
 */

/** The broker set's own topic of committed offsets: one compacted partition. */
export const OFFSETS_TOPIC = '__consumer_offsets';

export type Durability = 'fsync' | 'replicated';
export type Cleanup = 'delete' | 'compact' | 'compact-and-delete';

/** Where an archive lies, and how to reach it. */
export interface BucketSettings {
  /** `s3://bucket/prefix`, with no slash at its end. */
  readonly url: string;
  readonly endpoint?: string | undefined;
  readonly region?: string | undefined;
  readonly pathStyle?: boolean | undefined;
  readonly ca?: string | undefined;
  readonly secretName?: string | undefined;
}

export interface ArchiveSettings extends BucketSettings {
  /** Absent: the volumes keep all that the archive does. */
  readonly keepLocalMs?: number | undefined;
  readonly everyMs: number;
  readonly takeOverFrom?: string | undefined;
}

export interface RestoreSettings extends BucketSettings {
  readonly topic: string;
  readonly topicId?: string | undefined;
}

/** A topic's settings with every default resolved, in bytes and milliseconds. */
export interface PartitionSettings {
  readonly minInSync: number;
  readonly durability: Durability;
  readonly failoverTimeoutMs: number;
  readonly cleanup: Cleanup;
  /** Absent: kept forever. */
  readonly retentionMs?: number;
  /** This partition's part of the topic's `retention.size`. Absent: no limit. */
  readonly retentionBytes?: number;
  readonly minCompactionLagMs: number;
  readonly maxCompactionLagMs: number;
  readonly tombstoneRetentionMs: number;
  readonly segmentBytes: number;
  readonly segmentMs: number;
  readonly timestamps: 'create' | 'append';
  readonly maxBatchBytes: number;
  /** How much of the log's end the page cache is sized to hold. Older data is read without evicting that. */
  readonly cacheBytes: number;
  /** The disk that the sizing gives one replica. On a nearly full volume, topics furthest above it are refused first. */
  readonly plannedBytes?: number;
  /** Of a created topic: the most that all created topics together may hold on one broker. */
  readonly sharedBytes?: number;
  /** How fast a replica marked `joining` may copy. Absent: no limit. */
  readonly moveBytesPerSecond?: number;
  readonly archive?: ArchiveSettings | undefined;
  readonly restoreFrom?: RestoreSettings | undefined;
}

export interface AssignedReplica {
  readonly broker: number;
  /**
   * `joining`: added by a move, so it copies under the throttle. `leaving`: the leader drops it from the in-sync
   * set once all the others are in it. `delete`: the broker removes its replica.
   */
  readonly state?: 'joining' | 'leaving' | 'delete';
}

export interface PartitionSpec {
  readonly topic: string;
  /** A UUID that changes when a topic is made again, empty, under the same name. */
  readonly topicId: string;
  readonly partition: number;
  /** How many partitions the topic has, so that no client hashes keys over a half-made topic. */
  readonly partitions: number;
  /** The first that is staying is the preferred leader. */
  readonly replicas: readonly AssignedReplica[];
  readonly settings: PartitionSettings;
  /** The settings that the topic states, by their paths in a LogTopic's spec. Release 0.1.0 does not say. */
  readonly stated?: Readonly<Record<string, string>> | undefined;
  /** The name of the topic's LogTopic, where that is not `topic`. */
  readonly logTopic?: string | undefined;
  /** Set if a program created the topic: the id of its request. */
  readonly creation?: string | undefined;
  /** On the first partition: the LogTopic's spec as JSON, for archives and backups to keep. */
  readonly declared?: string | undefined;
}

export interface InSyncReplica {
  readonly broker: number;
  /** Changes whenever the replica may lack something it once confirmed. */
  readonly incarnation: string;
  /** The revision at which it joined the ISR. */
  readonly since: number;
}

/** What the leader has been allowed, by a swap, to do with the archive at `url`. */
export interface ArchiveStatus {
  readonly url: string;
  /** All below it is given up, and may be deleted. */
  readonly floor: number;
  /** Whether the archive may hold records that the volumes no longer do, so that readers start at `floor`. */
  readonly tiered?: boolean | undefined;
  /** Of a compacted log: what this one replaces may be deleted. */
  readonly generation?: string | undefined;
}

export interface RestoreStatus {
  /** Of the source. Without partitions, the topic had records already, and nothing was restored. */
  readonly topicId?: string | undefined;
  readonly partitions: number;
  readonly floor?: number | undefined;
  readonly generation?: string | undefined;
  readonly done: boolean;
}

export interface PartitionStatus {
  /** Raised by every write. */
  readonly revision: number;
  readonly epoch: number;
  readonly leader: number;
  readonly inSync: readonly InSyncReplica[];
  /** The minimum in force: a raised one applies once the ISR has reached it. */
  readonly minInSync: number;
  /** The brokers of `inSync` as text, such as `0,1,2`, for `kubectl get`. */
  readonly inSyncBrokers: string;
  /** The last election that could not rule out the loss of acknowledged records from `offset` on. */
  readonly possibleLoss?: { readonly epoch: number; readonly offset: number; readonly cause: 'recover' | 'restart' };
  readonly archive?: ArchiveStatus | undefined;
  readonly restore?: RestoreStatus | undefined;
}

/** Whether a topic has yet to be filled from `restoreFrom`. Its first partition decides how many of them are. */
export function isRestoring(
  partitions: readonly { readonly spec: PartitionSpec; readonly status?: PartitionStatus | undefined }[],
): boolean {
  const [first] = partitions;
  if (!first?.spec.settings.restoreFrom) return false;
  const count = first.status?.restore?.partitions ?? 1;
  return partitions.slice(0, count).some(({ status }) => !status?.restore?.done);
}

/** Names a partition's directory, its entry in a store, and itself in messages. */
export function partitionName(topic: string, partition: number): string {
  return `${topic}-${partition}`;
}

/** Whether the whole partition is being deleted, and not only one replica of it. */
export function isDeleted({ replicas }: PartitionSpec): boolean {
  return replicas.every(({ state }) => state === 'delete');
}

/** The same text for the same stated settings, whatever their order, so that brokers can compare them. */
export function fingerprintOf(stated: PartitionSpec['stated'] = {}): string {
  return JSON.stringify(Object.entries(stated).sort());
}
