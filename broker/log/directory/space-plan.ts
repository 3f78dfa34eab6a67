import { COORDINATOR_TOPIC } from '../../../protocol/messages/group.ts';
import { dirtyBytesOf } from '../compaction/compaction-plan.ts';
import { ENTRY_BYTES, keysWithin } from '../compaction/key-map.ts';
import type { LogSettings } from '../log.ts';
import type { SegmentSummary } from '../segment/segment.ts';

/** A topic above its plan is refused up to this part of the volume earlier than the others. */
const EARLY_SHARE = 1 / 20;

/** The broker's own topics go on for longest, so that groups can still commit while a full volume is drained. */
export const isInternal = (topic: string): boolean => topic === COORDINATOR_TOPIC;

/** One open log, as the volume sees it. */
export interface LogUsage {
  readonly topic: string;
  readonly settings: LogSettings;
  readonly sizeBytes: number;
  readonly compactedOffset: number;
  /** Needed only if the log is compacted. */
  readonly segments: readonly Pick<SegmentSummary, 'size' | 'records' | 'endOffset'>[];
}

export interface SpacePlan {
  /** Free space that appends must leave to compaction, which takes one log at a time. */
  readonly compactionBytes: number;
  /** What compacted logs hold that no compaction has seen. */
  readonly dirtyBytes: number;
  /** For every topic, how many bytes before the volume is full it is refused. */
  readonly earlyBytes: ReadonlyMap<string, number>;
  /** Set while the created topics together hold more than they may. */
  readonly overShare?: { readonly topics: ReadonlySet<string>; readonly limit: number } | undefined;
}

export function planSpace(logs: readonly LogUsage[], totalBytes: number, compactionMemoryBytes: number): SpacePlan {
  let compactionBytes = 0;
  let dirtyBytes = 0;
  for (const log of logs) {
    if (log.settings.cleanup === 'delete') continue;
    compactionBytes = Math.max(compactionBytes, roomToCompact(log, totalBytes, compactionMemoryBytes));
    dirtyBytes += dirtyBytesOf(log.segments, log.compactedOffset);
  }
  return { compactionBytes, dirtyBytes, earlyBytes: earlyRefusals(logs, totalBytes), overShare: overShare(logs) };
}

function overShare(logs: readonly LogUsage[]): SpacePlan['overShare'] {
  const sharing = logs.filter(({ settings }) => settings.sharedBytes !== undefined);
  const limit = sharing.reduce((most, { settings }) => Math.max(most, settings.sharedBytes!), 0);
  const bytes = sharing.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  return bytes > limit ? { topics: new Set(sharing.map(({ topic }) => topic)), limit } : undefined;
}

/** Compaction writes a segment beside the one that it replaces, so that must be a small part of the volume. */
export function segmentBytesOn(totalBytes: number, { cleanup, segmentBytes }: LogSettings): number {
  return cleanup === 'delete' || totalBytes === 0 ? segmentBytes : Math.min(segmentBytes, Math.ceil(totalBytes / 8));
}

/** One new segment, and the keys that may not fit in memory. */
function roomToCompact({ topic, settings, sizeBytes, segments }: LogUsage, totalBytes: number, memory: number): number {
  let outputBytes = Math.min(segmentBytesOn(totalBytes, settings), isInternal(topic) ? sizeBytes : Infinity);
  let records = 0;
  for (const segment of segments) {
    outputBytes = Math.max(outputBytes, segment.size);
    records += segment.records;
  }
  const spillBytes = records < keysWithin(memory / 2) ? 0 : records * ENTRY_BYTES;
  // Where retention frees space too, the room must not keep the topic from reaching its retention.
  return Math.min(outputBytes + spillBytes, totalBytes / (settings.cleanup === 'compact' ? 3 : 8));
}

/** The topic that is least above its plan is never refused early: that would make room for nobody. */
function earlyRefusals(logs: readonly LogUsage[], totalBytes: number): Map<string, number> {
  const above = new Map<string, number>();
  for (const { topic, sizeBytes, settings } of logs) {
    above.set(topic, (above.get(topic) ?? 0) + sizeBytes - (settings.plannedBytes ?? Infinity));
  }
  const excessOf = (topic: string): number => Math.max(0, above.get(topic)!);
  const excesses = [...above.keys()].filter((topic) => !isInternal(topic)).map(excessOf);
  const least = Math.min(...excesses);
  const scale = Math.min(1, (EARLY_SHARE * totalBytes) / Math.max(1, Math.max(...excesses) - least));
  return new Map([...above.keys()].map((topic) => [topic, isInternal(topic) ? 0 : (excessOf(topic) - least) * scale]));
}
