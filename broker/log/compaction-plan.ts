import type { Cleaning } from './checkpoint.ts';
import type { LogSettings } from './log.ts';
import type { Segment } from './segment.ts';

const MAX_CLEANINGS = 64;

export interface CompactionFacts {
  readonly settings: LogSettings;
  readonly now: number;
  /** All below it is committed and synced. */
  readonly safeOffset: number;
  readonly startOffset: number;
  readonly compactedOffset: number;
  /** Tombstones at or beyond it must stay, however old. */
  readonly tombstoneLimit: number;
  readonly cleanings: readonly Cleaning[];
}

export interface CompactionPlan {
  readonly segments: readonly Segment[];
  /** How far compaction will have come. */
  readonly endOffset: number;
  readonly tombstonesBelow: number;
}

/**
 * A compaction is due when it would read no more clean bytes than new ones, when a record has waited `maxLag`, or when
 * a tombstone can go. Damaged segments are left out.
 */
export function planCompaction(all: readonly Segment[], facts: CompactionFacts): CompactionPlan | undefined {
  const { settings, now, compactedOffset } = facts;
  // A tombstone's time runs from when the values it deletes were removed: until then a reader could still meet one.
  const aged = facts.cleanings.findLast(({ time }) => now - time >= settings.tombstoneRetentionMs);
  const tombstonesBelow = Math.min(aged?.offset ?? 0, facts.tombstoneLimit);
  const segments = [];
  let endOffset = 0;
  let newLessCleanBytes = 0;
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
    newLessCleanBytes += isNew ? summary.size : -summary.size;
    hasNew ||= isNew;
    overdue ||= isNew && now - Math.min(summary.firstAppendTime, summary.appendTime) >= settings.maxCompactionLagMs;
    overdue ||= (summary.tombstoneOffset ?? Infinity) < tombstonesBelow;
  }
  return overdue || (hasNew && newLessCleanBytes >= 0) ? { segments, endOffset, tombstonesBelow } : undefined;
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
