import type { Cleaning } from '../state/checkpoint.ts';
import type { LogSettings } from '../log.ts';
import type { Segment } from '../segment/segment.ts';

const MAX_CLEANINGS = 64;
/** Under pressure, a compaction may read this many clean bytes for each new one. On a full volume, any number. */
const PRESSED_RATIO = 32;

/** How short of room the volume is. */
export type Pressure = 'none' | 'pressed' | 'full';

export interface CompactionFacts {
  readonly settings: LogSettings;
  readonly now: number;
  /** All below it is stable and synced. */
  readonly safeOffset: number;
  readonly startOffset: number;
  readonly compactedOffset: number;
  /** Tombstones at or beyond it must stay, however old. */
  readonly tombstoneLimit: number;
  readonly cleanings: readonly Cleaning[];
  readonly pressure: Pressure;
}

export interface CompactionPlan {
  readonly segments: readonly Segment[];
  /** How far compaction will have come. */
  readonly endOffset: number;
  readonly tombstonesBelow: number;
  /** What this replica had compacted by this time, every replica has long had compacted. */
  readonly cleanedEverywhereAt: number;
}

/**
 * A compaction is due when it would read no more clean bytes than new ones, when a record has waited `maxLag`, or when
 * a tombstone can go; sooner under pressure. Damaged segments are left out.
 */
export function planCompaction(all: readonly Segment[], facts: CompactionFacts): CompactionPlan | undefined {
  const { settings, now, compactedOffset } = facts;
  // A tombstone's time runs from when the values it deletes were removed: until then a reader could still meet one.
  const aged = facts.cleanings.findLast(({ time }) => now - time >= settings.tombstoneRetentionMs);
  const tombstonesBelow = Math.min(aged?.offset ?? 0, facts.tombstoneLimit);
  const segments = [];
  let endOffset = 0;
  let newBytes = 0;
  let cleanBytes = 0;
  let hasNew = false;
  let overdue = false;
  for (const segment of all) {
    const { summary } = segment;
    const isNew = summary.endOffset > compactedOffset;
    if (segment === all.at(-1) || summary.endOffset > facts.safeOffset) break;
    if (isNew && settings.minCompactionLagMs > 0 && now - summary.appendTime < settings.minCompactionLagMs) break;
    endOffset = summary.endOffset;
    if (segment.damage.length > 0 || endOffset <= facts.startOffset) continue;
    segments.push(segment);
    if (isNew) newBytes += summary.size;
    else cleanBytes += summary.size;
    hasNew ||= isNew;
    overdue ||= isNew && now - Math.min(summary.firstAppendTime, summary.appendTime) >= settings.maxCompactionLagMs;
    overdue ||= (summary.tombstoneOffset ?? Infinity) < tombstonesBelow;
  }
  const due = overdue || (hasNew && isWorthIt(newBytes, cleanBytes, facts.pressure));
  if (!due) return undefined;
  const cleanedEverywhereAt = facts.cleanings.findLast(({ offset }) => offset <= tombstonesBelow)?.time ?? -Infinity;
  return { segments, endOffset, tombstonesBelow, cleanedEverywhereAt };
}

/** Only closed segments are compacted, and under pressure the records in the open one are needed too. */
export function rollsToCompact(all: readonly Segment[], compactedOffset: number, pressure: Pressure): boolean {
  if (pressure === 'none' || all.at(-1)!.size === 0) return false;
  const newBytes = dirtyBytesOf(all, compactedOffset);
  return isWorthIt(newBytes, dirtyBytesOf(all, 0) - newBytes, pressure);
}

/** The bytes that no compaction has seen. */
export function dirtyBytesOf(all: readonly Pick<Segment, 'endOffset' | 'size'>[], compactedOffset: number): number {
  return all.reduce((sum, { endOffset, size }) => (endOffset > compactedOffset ? sum + size : sum), 0);
}

function isWorthIt(newBytes: number, cleanBytes: number, pressure: Pressure): boolean {
  return pressure === 'full' || newBytes * (pressure === 'pressed' ? PRESSED_RATIO : 1) >= cleanBytes;
}

/** Forgetting a cleaning only makes its tombstones wait for a later one. */
export function addCleaning(cleanings: readonly Cleaning[], added: Cleaning, retentionMs: number): Cleaning[] {
  if (added.offset <= (cleanings.at(-1)?.offset ?? 0)) return [...cleanings];
  const lastAged = cleanings.findLastIndex(({ time }) => added.time - time >= retentionMs);
  const kept = [...cleanings.slice(Math.max(0, lastAged)), added];
  if (kept.length <= MAX_CLEANINGS) return kept;
  const waits = kept.slice(1, -1).map((_, index) => kept[index + 2]!.time - kept[index]!.time);
  return kept.toSpliced(1 + waits.indexOf(Math.min(...waits)), 1);
}
