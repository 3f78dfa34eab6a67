import type { ClockLimits } from './retention/age-time.ts';

/** Intervals and memory bounds. A simulation shrinks them; a broker keeps the defaults. */
export interface LogTunables extends ClockLimits {
  /** How often free space is measured, and logs are asked whether anything is due. */
  readonly tickMs: number;
  /** How often a log that is changing syncs and stores its checkpoint. */
  readonly checkpointMs: number;
  readonly indexIntervalBytes: number;
  /** Segment files kept open in the whole directory, beyond those in use. Fewer under a low descriptor limit. */
  readonly maxOpenFiles: number;
  /** Memory for the indexes of closed segments, in the whole directory. */
  readonly indexCacheBytes: number;
  /** Appended to one log but not yet written. */
  readonly maxQueuedBytes: number;
  /** Idempotent producers remembered by one log. */
  readonly maxProducers: number;
  /** By all logs together: this many, and for each log a number that it may always have. */
  readonly sharedProducers: number;
  readonly reservedProducers: number;
  /** How long a silent producer is remembered, and how long at least when others need its room. */
  readonly producerKeepMs: number;
  readonly producerSilenceMs: number;
  /** The most producers' batches that a checkpoint holds itself. */
  readonly checkpointProducerEntries: number;
  /** The most that the event loop inflates of one batch, and how long it inflates before it turns to other work. */
  readonly inlineScanBytes: number;
  readonly inlineScanMs: number;
  /** How far ahead of the broker's clock a record may be stamped. */
  readonly maxFutureMs: number;
  /** Appends are refused below this. Absent: 2% of the volume, within 4 MiB to 1 GiB, but at most an eighth. */
  readonly minFreeBytes: number | undefined;
  /** Kept in a file, and given up when the volume is full, so that checkpoints can still grow. */
  readonly reserveBytes: number;
  readonly compactionMemoryBytes: number;
  /** Read and written together. */
  readonly compactionBytesPerSecond: number;
  /** The wait after a compaction that failed. */
  readonly compactionRetryMs: number;
  readonly scrubBytesPerSecond: number;
  /** The wait before the first round of the scrub. */
  readonly scrubDelayMs: number;
  /** The wait between its rounds. */
  readonly scrubRestMs: number;
  /** How often bytes that the disk could not read are tried again. */
  readonly rereadMs: number;
}

const MIB = 1024 * 1024;

export const DEFAULT_TUNABLES: LogTunables = {
  tickMs: 1_000,
  checkpointMs: 2_000,
  indexIntervalBytes: 16 * 1024,
  maxOpenFiles: 2_048,
  indexCacheBytes: 8 * MIB,
  maxQueuedBytes: 256 * MIB,
  maxProducers: 125_000,
  sharedProducers: 500_000,
  reservedProducers: 1_000,
  producerKeepMs: 24 * 3_600_000,
  producerSilenceMs: 15 * 60_000,
  checkpointProducerEntries: 2_048,
  inlineScanBytes: MIB,
  inlineScanMs: 5,
  maxFutureMs: 3_600_000,
  clockToleranceMs: 5_000,
  clockDoubtMs: 3_600_000,
  clockSaveMs: 300_000,
  minFreeBytes: undefined,
  reserveBytes: MIB,
  compactionMemoryBytes: 32 * MIB,
  compactionBytesPerSecond: 32 * MIB,
  compactionRetryMs: 30_000,
  scrubBytesPerSecond: 2 * MIB,
  scrubDelayMs: 30_000,
  scrubRestMs: 600_000,
  rereadMs: 10_000,
};
