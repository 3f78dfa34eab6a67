import type { LogSettings } from './log.ts';
import type { Segment } from './segment.ts';

export const compacts = (settings: LogSettings): boolean => settings.cleanup !== 'delete';

/** How long records are kept, if not forever. */
export function retentionMsOf(settings: LogSettings): number {
  return settings.cleanup === 'compact' ? Infinity : (settings.retentionMs ?? Infinity);
}

/** Only closed segments expire or are compacted, so none stays open for longer than either may wait. */
export function isDueToRoll(active: Segment, settings: LogSettings, now: number): boolean {
  if (active.size === 0) return false;
  const retentionMs = retentionMsOf(settings);
  const openMs = Math.min(settings.segmentMs, retentionMs, compacts(settings) ? settings.maxCompactionLagMs : Infinity);
  return now - active.summary.firstAppendTime >= openMs || now - active.latestTime >= retentionMs;
}

/** Where the log should start. It never passes the high watermark, and always leaves the active segment. */
export function retainedFrom(
  segments: readonly Segment[],
  settings: LogSettings,
  { highWatermark, now }: { highWatermark: number; now: number },
): number {
  const retentionMs = retentionMsOf(settings);
  const retentionBytes = settings.cleanup === 'compact' ? Infinity : (settings.retentionBytes ?? Infinity);
  const active = segments.at(-1)!;
  const sizeBytes = active.bytesBefore + active.size;
  const kept = (segment: Segment): boolean =>
    segment.endOffset > highWatermark ||
    (now - segment.latestTime < retentionMs && sizeBytes - segment.bytesBefore - segment.size < retentionBytes);
  return segments.find((segment) => segment === active || kept(segment))!.baseOffset;
}
