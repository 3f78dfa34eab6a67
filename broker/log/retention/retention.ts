import type { Cleaning } from '../state/checkpoint.ts';
import type { Aged, Ages, LogSettings } from '../log.ts';
import type { Segment, SegmentSummary } from '../segment/segment.ts';

export const compacts = (settings: LogSettings): boolean => settings.cleanup !== 'delete';

/** How long records are kept on the volume, if not forever. */
export function retentionMsOf(settings: LogSettings): number {
  return settings.cleanup === 'compact'
    ? Infinity
    : Math.min(settings.retentionMs ?? Infinity, settings.archive?.keepLocalMs ?? Infinity);
}

/** How old each kind of thing must be before it may go. A kind that never goes by age, or need not wait, is absent. */
export function agesWanted(settings: LogSettings): { readonly [Kind in keyof Ages]: number | undefined } {
  const { minCompactionLagMs, tombstoneRetentionMs } = settings;
  const retentionMs = retentionMsOf(settings);
  return {
    records: retentionMs < Infinity ? retentionMs : undefined,
    superseded: compacts(settings) && minCompactionLagMs > 0 ? minCompactionLagMs : undefined,
    tombstones: compacts(settings) ? tombstoneRetentionMs : undefined,
  };
}

/** Only closed segments expire or are compacted, so none stays open for longer than either may wait. */
export function isDueToRoll(active: Segment, settings: LogSettings, now: number): boolean {
  if (active.size === 0) return false;
  const lagMs = compacts(settings) ? settings.maxCompactionLagMs : Infinity;
  return now - active.summary.firstAppendTime >= Math.min(settings.segmentMs, retentionMsOf(settings), lagMs);
}

/** Where the size limit has the log start. It never passes the last stable offset, and always leaves the active segment. */
export function startBySize(segments: readonly Segment[], settings: LogSettings, stableOffset: number): number {
  const retentionBytes = settings.cleanup === 'compact' ? Infinity : (settings.retentionBytes ?? Infinity);
  const active = segments.at(-1)!;
  const sizeBytes = active.bytesBefore + active.size;
  const kept = (segment: Segment): boolean =>
    segment.endOffset > stableOffset || sizeBytes - segment.bytesBefore - segment.size < retentionBytes;
  return segments.find((segment) => segment === active || kept(segment))!.baseOffset;
}

type Stamps = Pick<SegmentSummary, 'baseOffset' | 'endOffset' | 'firstAppendTime' | 'appendTime' | 'maxTimestamp'>;

export interface AgeFacts {
  readonly settings: LogSettings;
  readonly stableOffset: number;
  readonly cleanings: readonly Cleaning[];
  /** The age time, and where the age of something that it stamped counts from. */
  readonly now: number;
  readonly receipt: (stamp: number) => number;
  /** A timestamp further ahead of its receipt came of a wrong clock, and holds nothing up for longer. */
  readonly maxFutureMs: number;
}

/** What one replica finds old enough, by its own clock and counting from its own receipt. */
export function agesOf(segments: readonly { readonly summary: Stamps }[], facts: AgeFacts): Ages {
  const { now, receipt } = facts;
  // A follower of release 0.1.0 stored its leader's time as `appendTime`.
  const received = (stamps: Stamps): number => Math.max(receipt(stamps.firstAppendTime), receipt(stamps.appendTime));
  const stamped = (stamps: Stamps): number => {
    const time = received(stamps);
    return Math.max(time, Math.min(stamps.maxTimestamp, time + facts.maxFutureMs));
  };
  const below = (ageMs: number | undefined, timeOf: (stamps: Stamps) => number): Aged | undefined => {
    if (ageMs === undefined) return undefined;
    const young = segments.find(
      ({ summary }) => summary.endOffset > facts.stableOffset || now - timeOf(summary) < ageMs,
    );
    return { offset: young ? young.summary.baseOffset : segments.at(-1)!.summary.endOffset, ageMs };
  };
  const { records, superseded, tombstones: ageMs } = agesWanted(facts.settings);
  const cleaned = (waitMs: number): number =>
    facts.cleanings.findLast(({ time }) => now - receipt(time) >= waitMs)?.offset ?? 0;
  return {
    records: below(records, stamped),
    superseded: below(superseded, received),
    tombstones: ageMs === undefined ? undefined : { offset: cleaned(ageMs), ageMs },
  };
}
