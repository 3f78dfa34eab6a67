import type { SegmentSummary } from '../segment/segment.ts';
import type { StoredAborted } from '../state/checkpoint.ts';

export interface CleanSource {
  readonly summary: SegmentSummary;
  /** Whether it lies behind what the page cache is for. */
  readonly old: boolean;
}

/** One compaction of one log. Plain data, so that it can go to another thread. */
export interface CleanJob {
  /** The log's directory. */
  readonly path: string;
  /** Closed, committed and whole, in order. */
  readonly segments: readonly CleanSource[];
  /** Tombstones below it are dropped. */
  readonly tombstonesBelow: number;
  readonly aborted: StoredAborted;
  /** The delete horizon for markers that need one, and the latest of those that have passed. */
  readonly deleteHorizon: number;
  readonly passedHorizon: number;
  /** Neighbours are merged up to this size, if their appends lie within `mergeMs` of each other. */
  readonly segmentBytes: number;
  readonly mergeMs: number;
  readonly indexIntervalBytes: number;
  readonly memoryBytes: number;
  readonly bytesPerSecond: number;
}

/** The segment now in the cleaned file, synced. It replaces all within its offsets. */
export interface Cleaned {
  readonly summary: SegmentSummary;
  readonly index: { readonly offsets: Uint8Array; readonly times: Uint8Array };
}

export type CleanOutcome =
  /** `tombstones` has the first one, if any, of each segment that was left as it is, by base offset. */
  | { readonly kind: 'done'; readonly tombstones: readonly (readonly [number, number | undefined])[] }
  /** It stopped, since this segment cannot be read, or is not what its summary says. */
  | { readonly kind: 'damaged'; readonly baseOffset: number };

export interface CleanHooks {
  readonly signal: AbortSignal;
  /** Puts the cleaned file in place. The job waits for it, oldest segment first, and ends if it rejects. */
  readonly swap: (cleaned: Cleaned) => Promise<void>;
}

/** Runs compactions, one at a time. A job reads segments and writes scratch files, and changes nothing else. */
export interface Cleaner {
  /** Once it settles, the job touches no file again. */
  run(job: CleanJob, hooks: CleanHooks): Promise<CleanOutcome>;
  close(): Promise<void>;
}
