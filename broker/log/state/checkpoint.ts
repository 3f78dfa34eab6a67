import { LogtopicError } from '../../../protocol/errors.ts';
import type { AppendRun } from '../retention/append-times.ts';
import type { Log, LogIdentity, OffsetRange, OpenTransaction } from '../log.ts';
import type { StoredAge } from '../retention/arrival-times.ts';
import type { SegmentSummary } from '../segment/segment.ts';

/** The version of everything in a log's directory is 1 until its first transaction, or until only its archive has some records, so that it can be rolled back. */
export const TRANSACTIONS_FORMAT = 2;
/** The newest that this release reads. */
export const FORMAT = TRANSACTIONS_FORMAT;

/** At `time`, compaction had removed every superseded record below `offset`. */
export interface Cleaning {
  readonly offset: number;
  readonly time: number;
}

/** What a log knows about itself that its segments do not show. */
export interface PartitionOffsets {
  readonly startOffset: number;
  readonly highWatermark: number;
  /** How far compaction has come, skipping damaged segments. */
  readonly compactedOffset: number;
  readonly cleanings: readonly Cleaning[];
  /** Absent from the checkpoints of release 0.1.0. */
  readonly appendTimes?: readonly AppendRun[] | undefined;
  readonly tail: Log['tail'];
}

/** A change to the segment files that was decided, and may be half done. */
export type Pending =
  /** A truncation: the last segment is made anew, the one before it shrinks to its size, and unlisted ones go. */
  | { readonly kind: 'cut' }
  /** The cleaned file is to replace this segment. Unlisted ones below `endOffset` go. */
  | { readonly kind: 'swap'; readonly baseOffset: number; readonly endOffset: number };

/** What a checkpoint holds of producers beside their batches. */
export interface ProducerAges {
  readonly ages: readonly StoredAge[];
  /** Producers whose latest batch ends before it are forgotten. */
  readonly oldestOffset: number | undefined;
  readonly forgottenAgoMs: number | undefined;
}

/** The first `bytes` of this generation's file have the producers' batches that end by `endOffset`. */
export interface ProducerFileExtent {
  readonly generation: number;
  readonly bytes: number;
  readonly endOffset: number;
  /** It also has later ones, which a truncation has removed. So nothing may be added to it. */
  readonly sealed?: boolean;
}

/** Open, or ended by a marker that is not committed. */
interface UnstableTransaction extends Omit<OpenTransaction, 'openedAt'> {
  readonly ageMs: number;
  readonly markerOffset?: number | undefined;
}

/** A part of the index of aborted transactions. Their markers lie from `baseOffset` to `lastOffset`. */
export interface AbortedFile {
  readonly baseOffset: number;
  readonly lastOffset: number;
  /** Where the earliest of them began. */
  readonly firstOffset: number;
  readonly crc: number;
}

export interface StoredAborted {
  readonly files: readonly AbortedFile[];
  /** The entries that follow theirs, in base64. */
  readonly latest: string;
}

/** `Transactions` describes each. */
export interface StoredTransactions {
  readonly endOffset: number;
  readonly forgottenBelow: number;
  readonly doubtful: readonly OffsetRange[];
  readonly unstable: readonly UnstableTransaction[];
  readonly aborted: StoredAborted;
}

/**
 * A whole log as it once was, stored as JSON only after all that it describes was synced. So the end of its last
 * segment is the recovery point, and a start needs to scan only what lies beyond that.
 */
export interface Checkpoint {
  readonly format: number;
  readonly identity: LogIdentity;
  readonly marks: PartitionOffsets;
  readonly segments: readonly SegmentSummary[];
  /** `Producers.export`, in base64, of the batches that `producerFile` does not have. */
  readonly producers: string;
  readonly producerFile?: ProducerFileExtent | undefined;
  readonly producerAges?: ProducerAges | undefined;
  /** From format 2 on. */
  readonly transactions?: StoredTransactions | undefined;
  readonly pending?: Pending | undefined;
}

/** The text has passed its CRC, so its shape is trusted. */
export function parseCheckpoint(path: string, text: string | undefined): Checkpoint | undefined {
  if (!text) return undefined;
  const checkpoint = JSON.parse(text) as Checkpoint;
  checkFormat(path, checkpoint.format);
  return checkpoint;
}

export function checkFormat(path: string, format: number): void {
  if (format <= FORMAT) return;
  throw new LogtopicError(
    'DATA_MISMATCH',
    `${path} has storage format ${format}, and this release reads up to format ${FORMAT}. Nothing was changed. ` +
      'Run the newer release that wrote it.',
    { details: { path, format, supportedFormat: FORMAT } },
  );
}
