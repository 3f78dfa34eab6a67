import { MAX_FUTURE_MS } from '../../protocol/messages/client.ts';
import { MAX_TRANSACTION_TIMEOUT_MS } from '../../protocol/messages/transactions.ts';

const MIB = 1024 * 1024;

const DEFAULTS = {
  /** How often free space is measured, and logs are asked whether anything is due. */
  tickMs: 1_000,
  /** How often a log that is changing syncs and stores its checkpoint. */
  checkpointMs: 2_000,
  /** Files that are synced side by side, and how many more must be waiting for one sync of the volume to be quicker. */
  fileSyncsAtOnce: 8,
  volumeSyncFromFiles: 24,
  /** After this long, files stop waiting for a sync of the volume, and none is tried for a while. */
  volumeSyncPatienceMs: 500,
  volumeSyncRestMs: 30_000,
  indexIntervalBytes: 16 * 1024,
  /** Segment files kept open in the whole directory, beyond those in use. Fewer under a low descriptor limit. */
  maxOpenFiles: 2_048,
  /** Memory for the indexes of closed segments, in the whole directory. */
  indexCacheBytes: 8 * MIB,
  /** Appended to one log but not yet written. */
  maxQueuedBytes: 256 * MIB,
  /** Idempotent producers remembered by one log. */
  maxProducers: 125_000,
  /** By all logs together: this many, and for each log a number that it may always have. */
  sharedProducers: 500_000,
  reservedProducers: 1_000,
  /** How long a silent producer is remembered, and how long at least when others need its room. */
  producerKeepMs: 24 * 3_600_000,
  producerSilenceMs: 15 * 60_000,
  /** The most producers' batches that a checkpoint holds itself. */
  checkpointProducerEntries: 2_048,
  /** Aborted transactions in one file of their index. A checkpoint holds the rest itself. */
  abortedPerFile: 1_024,
  /** How long a transaction may be open before its leader asks whether the coordinator knows of it. */
  hangingTransactionMs: MAX_TRANSACTION_TIMEOUT_MS,
  /** The most that the event loop inflates of one batch, and how long it inflates before it turns to other work. */
  inlineScanBytes: MIB,
  inlineScanMs: 5,
  maxFutureMs: MAX_FUTURE_MS as number,
  /** Clocks that are no further apart agree, and a smaller step is no jump. */
  clockToleranceMs: 5_000,
  /** How long a broker that hears no peer's clock doubts its own after a jump. */
  clockDoubtMs: 3_600_000,
  /** How often the age time is stored. A start more than twice that after the stored time counts as a jump. */
  clockSaveMs: 300_000,
  /** Appends are refused below this. Absent: 2% of the volume, within 4 MiB to 1 GiB, but at most an eighth. */
  minFreeBytes: undefined as number | undefined,
  /** Kept in a file, and given up when the volume is full, so that checkpoints can still grow. */
  reserveBytes: MIB,
  compactionMemoryBytes: 32 * MIB,
  /** Read and written together. */
  compactionBytesPerSecond: 32 * MIB,
  /** The wait after a compaction that failed. */
  compactionRetryMs: 30_000,
  /** What is read from an archive, and checked, at once; and the memory for all of those together. */
  archiveChunkBytes: 2 * MIB,
  archiveCacheBytes: 96 * MIB,
  /** How long an object may lie in the archive without a description or a manifest. */
  archiveOrphanMs: 24 * 3_600_000,
  scrubBytesPerSecond: 2 * MIB,
  /** The wait before the first round of the scrub. */
  scrubDelayMs: 30_000,
  /** The wait between its rounds. */
  scrubRestMs: 600_000,
  /** How often bytes that the disk could not read are tried again. */
  rereadMs: 10_000,
};

/** Intervals and memory bounds. A simulation shrinks them; a broker keeps the defaults. */
export type LogTunables = Readonly<typeof DEFAULTS>;

export const DEFAULT_TUNABLES: LogTunables = DEFAULTS;
