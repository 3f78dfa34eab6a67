import type { LogtopicError } from '../../protocol/errors.ts';
import type { Marker } from '../../protocol/records/markers.ts';
import type { FileSlice } from '../system/disk.ts';
import type { AgeClock } from './retention/age-clock.ts';
import type { Scanned } from './scan/batch-scan.ts';
import type { ScanAsker, ScanScheduler } from './scan/scan-scheduler.ts';
import type { LogTunables } from './tunables.ts';

/** The part of a partition's settings that its log obeys; `crds/partition.ts` describes each. */
export interface LogSettings {
  readonly cleanup: 'delete' | 'compact' | 'compact-and-delete';
  readonly retentionMs?: number;
  readonly retentionBytes?: number;
  readonly minCompactionLagMs: number;
  readonly maxCompactionLagMs: number;
  readonly tombstoneRetentionMs: number;
  readonly segmentBytes: number;
  readonly segmentMs: number;
  readonly timestamps: 'create' | 'append';
  readonly maxBatchBytes: number;
  readonly cacheBytes: number;
  readonly plannedBytes?: number;
  readonly sharedBytes?: number;
  readonly archive?: { readonly keepLocalMs?: number | undefined } | undefined;
}

export interface LogIdentity {
  readonly topic: string;
  readonly topicId: string;
  readonly partition: number;
  /** Whether a program created the topic. No such topic takes over the log of a declared one. */
  readonly created?: boolean | undefined;
}

/** Offsets from `from` up to, but not including, `to`. */
export interface OffsetRange {
  readonly from: number;
  readonly to: number;
}

/** One batch of one producer. */
export interface ProducerEntry extends Appended {
  readonly idHigh: number;
  readonly idLow: number;
  readonly epoch: number;
  readonly sequence: number;
}

export interface TimedOffset {
  readonly offset: number;
  readonly timestamp: number;
}

export interface LogEvents {
  /** `writtenOffset` or `syncedOffset` has moved on. */
  progressed(): void;
  /** A write or sync failed. From here on the log refuses everything: close it and open it again. */
  failed(error: LogtopicError): void;
  /** Asked on opening: whether another broker surely holds all that is committed, so that an unreadable end may go. */
  replaceable?(): boolean;
}

export interface Appended {
  readonly baseOffset: number;
  /** One past the batch's last record. */
  readonly endOffset: number;
  /** Set if the batch was stamped with the time of its append. */
  readonly appendTime: number | undefined;
}

export interface CopySource {
  readonly epoch: number;
  readonly sparse: boolean;
  readonly owed?: boolean;
}

export interface AppendOptions {
  /** What a scan of the batch found. Without it the batch is scanned here and now, however long that takes. */
  readonly scanned?: Scanned<'produced'> | undefined;
  /** An earlier attempt, this long ago, may have stored the batch. It is refused if its producer may be forgotten. */
  readonly sentAgoMs?: number | undefined;
  /** A producer that is not known may go on from any sequence. */
  readonly resumes?: boolean | undefined;
  /** Unless it is a repeat, the batch is refused with OFFSET_CONFLICT if the log does not end here. */
  readonly expectOffset?: number | undefined;
}

export interface LogRead {
  /** Whole batches of one segment. */
  readonly slice: FileSlice;
  /** Whether there may be gaps before or between them. */
  readonly sparse: boolean;
  /** Whether compaction may have taken records from their segment, so that some of them may be empty. */
  readonly thinned: boolean;
}

export interface StableRead extends LogRead {
  /** Set if any batch may be transactional. It has at least the aborted transactions that they belong to. */
  readonly aborted?: readonly AbortedTransaction[] | undefined;
}

/** It is the same object for as long as the transaction is open. */
export interface OpenTransaction {
  readonly producerId: string;
  readonly epoch: number;
  readonly firstOffset: number;
  /** By `Clock.elapsed`, when this replica met its first batch. A wrong wall clock must not keep it open. */
  readonly openedAt: number;
}

export interface AbortedTransaction {
  readonly producerId: string;
  readonly firstOffset: number;
  /** Of its marker. */
  readonly lastOffset: number;
  /** Every transaction that began below it had ended by that marker. */
  readonly stableOffset: number;
}

/** Of some offsets that a replica skips: the transactions that are open after them, and those aborted in them. */
export interface SkippedTransactions {
  readonly open: readonly Omit<OpenTransaction, 'openedAt'>[];
  readonly aborted: readonly AbortedTransaction[];
  /** Where the leader itself cannot tell. */
  readonly doubtful: readonly OffsetRange[];
}

/** The offsets from `from` up to `to` were appended between these ages. Ages mean the same on every broker's clock. */
export interface AppendAge extends OffsetRange {
  readonly oldestMs: number;
  readonly newestMs: number;
}

export interface RecordAge {
  /** Since it was appended. */
  readonly waitedMs: number;
  /** How much later than that retention starts to count, since its timestamp is later. */
  readonly aheadMs: number;
}

/** A replica has held all below `offset` for at least `ageMs`. */
export interface Aged {
  readonly offset: number;
  readonly ageMs: number;
}

/** What is old enough for each of the settings that remove by age, where the topic has that setting. */
export interface Ages {
  readonly records?: Aged | undefined;
  /** Past the least lag of compaction. */
  readonly superseded?: Aged | undefined;
  readonly tombstones?: Aged | undefined;
}

/**
 * One replica of one partition. Always `startOffset <= stableOffset <= highWatermark <= endOffset`, and
 * `syncedOffset <= writtenOffset <= endOffset`; all of them lie between batches.
 */
export interface Log {
  readonly startOffset: number;
  /** The offset that the next record gets. */
  readonly endOffset: number;
  /** All below it is in the page cache, and can be read. */
  readonly writtenOffset: number;
  /** All below it survives a power cut. On opening, that is everything. */
  readonly syncedOffset: number;
  /** Stored lazily, so it may restart lower. */
  readonly highWatermark: number;
  /**
   * The high watermark, or the first offset of a transaction whose marker is not below that. Retention and compaction
   * never pass it.
   */
  readonly stableOffset: number;
  /** No batch from here on is transactional. */
  readonly transactionalEnd: number;
  /** It is 1 until `raiseFormat`. */
  readonly format: number;
  /** Below it, this replica durably holds no record that a later one below it supersedes. */
  readonly cleanedOffset: number;
  readonly sizeBytes: number;
  readonly segmentCount: number;
  /** Whether this log's appends are refused for now, for want of room on the volume or within `sharedBytes`. */
  readonly full: boolean;
  /** Whether the volume holds more than it was sized for. */
  readonly wantsRoom: boolean;
  /** Known damage, in order. It is remembered until truncation or retention removes it, or a failing disk reads again. */
  readonly damaged: readonly OffsetRange[];
  /**
   * What opening found at the end: nothing wrong, a torn write that it truncated, or less than had been synced.
   * Every opening reports it again until `saveReplicaState` has succeeded.
   */
  readonly tail: 'whole' | 'cut' | 'damaged';

  /** Takes effect at once. */
  configure(settings: LogSettings): void;

  /**
   * Checks one batch from a producer, stamps it in place and queues its write; the log owns the bytes from here on.
   * An idempotent producer's repeat is not stored again, and gives the offsets of the original. Throws, having changed
   * nothing, if the batch is refused or the volume is nearly full.
   */
  append(batch: Uint8Array, epoch: number, options?: AppendOptions): Appended;
  /**
   * Queues a leader's batches unchanged. Throws CORRUPT_BATCH, having changed nothing, unless each passes its CRC,
   * has an epoch of at most `epoch`, and follows on from `endOffset` (or, if `sparse`, lies beyond it). If they are
   * `owed`, as an in-sync replica's are, they are taken for a little longer on a volume that is `full`.
   */
  appendCopied(batches: Uint8Array, source: CopySource): void;
  /** Durably moves `endOffset` on to `offset` and records what it skips as damaged: the leader has lost it. */
  skipDamaged(offset: number, transactions?: SkippedTransactions): Promise<void>;
  /** What another replica needs for that. */
  exportSkipped(from: number, to: number): Promise<SkippedTransactions>;

  /** Must have resolved before any transactional batch is appended, or a record is left to the archive. No earlier release opens the log then. */
  raiseFormat(): Promise<void>;
  /** Ends the producer's open transaction, if it has one. It is taken for a little longer on a volume that is `full`. */
  appendMarker(marker: Marker, epoch: number): Appended;
  openTransaction(producerId: string): OpenTransaction | undefined;
  /** Oldest first. */
  openTransactions(): IterableIterator<OpenTransaction>;
  /** Resolves once all that was appended before the call is written. */
  flush(): Promise<void>;
  /** Resolves once all that was appended before the call is synced. Calls made meanwhile share the next sync. */
  sync(): Promise<void>;

  /**
   * Written batches from the one that holds or follows `offset`, all below `limit`: about `maxBytes` at most, but
   * at least one. Gives `undefined` if there is none. Stops short of known damage. Rejects with OFFSET_EXPIRED
   * (details: `offset`, `startOffset`) or DATA_DAMAGED (details: `from`, `to`). With `across`, whole segments that
   * follow and fit may be the slice's `rest`.
   */
  read(offset: number, limit: number, maxBytes: number, across?: boolean): Promise<LogRead | undefined>;
  /** As `read`, below `stableOffset`. */
  readStable(offset: number, maxBytes: number, across?: boolean): Promise<StableRead | undefined>;
  /** Checks the stored batches that the same `read` would give, and records any damage. */
  verify(offset: number, maxBytes: number): Promise<void>;
  /** The first record below `limit`, and from `first` on, whose timestamp is at least `time`. */
  findTime(time: number, limit: number, asker?: ScanAsker, first?: number): Promise<TimedOffset | undefined>;
  /** The first of the records below `limit` that have the largest timestamp, unless that is before 1970. */
  findLargestTime(limit: number, asker?: ScanAsker, first?: number): Promise<TimedOffset | undefined>;
  /** Of a record in the log, whatever its timestamp. It is an estimate, whose error is small beside the age. */
  ageOf(record: TimedOffset): RecordAge;
  /** What `ageOf` rests on, for a follower. */
  appendAges(): AppendAge[];
  /** Takes the leader's in place of its own, so that records that it copies late do not seem new. */
  adoptAppendAges(ages: readonly AppendAge[] | undefined): void;
  /** Where each epoch starts, as its batches show. A gap counts towards the epoch that follows it. */
  scanEpochs(): Promise<{ epoch: number; startOffset: number }[]>;

  /** Raises the high watermark, to `writtenOffset` at most. A lower value is ignored. */
  commit(offset: number): void;
  /** What is old enough by this replica's clock. The log removes nothing for that, until the next three calls let it. */
  ages(): Ages;
  /** Where the topic has a least lag of compaction, lets it compact below `offset`. On opening, that is 0. */
  allowCompaction(offset: number): void;
  /** Has all that it holds compacted as soon as may be, however little that gains. Gives the offset that this reaches. */
  compactSoon(): Promise<number>;
  /** Lets compaction drop old tombstones below `offset`. On opening, it may drop none. */
  allowTombstoneRemoval(offset: number): void;
  /**
   * Where the topic has an archive, lets retention and compaction remove records below `offset`. On opening, that is 0.
   * With `early`, a volume that `wantsRoom` drops them before their time.
   */
  allowRemoval(offset: number, early: boolean): void;
  /** Where the segment that holds the offset ends, if it is closed. */
  closedEnd(offset: number): number | undefined;
  /** Raises `startOffset`, to `stableOffset` at most. Segments wholly below it go in the background. */
  advanceStart(offset: number): void;

  /**
   * Durably removes all from `offset` on, lowering its offsets and forgetting those batches' producers. An offset
   * inside a batch removes that whole batch. Nothing may be appended until it resolves.
   */
  truncate(offset: number): Promise<void>;
  /** Durably removes everything, producers too, and goes on from `offset`. Nothing may be appended meanwhile. */
  restartAt(offset: number): Promise<void>;

  /** At least this long has passed since any producer wrote that the log has forgotten. */
  readonly producersForgottenAgoMs: number | undefined;
  /** What the log remembers of all, or the latest `most`, producers' batches below `offset`. It fits in a message. */
  exportProducers(offset: number, most?: number): Uint8Array;
  /** The last batch of each of the `most` producers that wrote last, the latest first. */
  lastBatches(most: number): ProducerEntry[];
  /** Durably merges another replica's export, for batches that retention or compaction kept from reaching this one. */
  importProducers(exported: Uint8Array, forgottenAgoMs?: number): Promise<void>;

  /** A small document that replication keeps beside the log. Absent if never saved, lost or unreadable. */
  readonly replicaState: string | undefined;
  /** Durable when it resolves; a power cut leaves the old text or the new. It works on a full volume. */
  saveReplicaState(text: string): Promise<void>;

  /** Syncs, unless the log has failed, and leaves what makes the next start quick. */
  close(): Promise<void>;
}

/** What consumers read: a log, or a log with its archive before it. */
export type ReadableLog = Pick<
  Log,
  'startOffset' | 'stableOffset' | 'format' | 'read' | 'readStable' | 'findTime' | 'findLargestTime'
>;

/**
 * A locked data directory. It runs its logs' background work: rolling, retention, compaction, checkpoints, the
 * scrub, and the watch on free space.
 */
export interface LogDirectory {
  /** Makes the log, or recovers it. Rejects with DATA_MISMATCH if it holds another topic id or a newer format. */
  open(identity: LogIdentity, settings: LogSettings, events: LogEvents): Promise<Log>;
  /** Every log in the directory, or every log of one topic, open or not. */
  list(topic?: string): Promise<LogIdentity[]>;
  /** Removes a log that is not open, if it is there and has this topic id. */
  remove(identity: LogIdentity): Promise<void>;
  /**
   * As last measured. While `full`, appends are refused with DISK_FULL: those to topics above their planned disk
   * somewhat earlier, and those to the offsets topic only nearer the end.
   */
  readonly space: {
    readonly totalBytes: number;
    readonly freeBytes: number;
    readonly full: boolean;
    readonly refusedTopics: string[];
  };
  readonly tunables: LogTunables;
  /** What its logs age data by. */
  readonly clock: AgeClock;
  /** Whatever looks at the records of a batch that may be compressed goes through here. */
  readonly scans: ScanScheduler;
  /** Closes any log still open, and releases the lock. */
  close(): Promise<void>;
}
