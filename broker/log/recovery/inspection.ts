import type { ReadableFile } from '../../system/disk.ts';
import type { Uses } from '../context.ts';
import { Salvage } from './salvage.ts';
import type { Readable } from './salvage.ts';
import { scan } from './scanner.ts';
import type { ScanPlan } from './scanner.ts';
import { Segment } from '../segment/segment.ts';
import type { Damage, SegmentSummary } from '../segment/segment.ts';

export interface InspectOptions {
  readonly indexIntervalBytes: number;
  readonly pace?: ScanPlan['pace'];
  /** Hears why each damaged range is so. */
  readonly explain?: (position: number, reason: string) => void;
}

/** The plan that holds a whole segment to its summary. */
export function planFor(summary: SegmentSummary): ScanPlan {
  const { baseOffset, endOffset, size, epochs, damage } = summary;
  return { position: 0, offset: baseOffset, size, endOffset, sparse: summary.sparse === true, epochs, damage };
}

/** Reads a whole segment. Gives what it really holds, with a new index, and all its damage, known or new. */
export async function inspect(file: Readable, summary: SegmentSummary, options: InspectOptions): Promise<Segment> {
  const found = Segment.empty(summary.baseOffset, summary.firstAppendTime);
  for await (const item of scan(file, { ...planFor(summary), pace: options.pace })) {
    if (item.kind === 'batch') {
      found.add(item.bytes, options.indexIntervalBytes);
    } else {
      found.addDamage(item);
      options.explain?.(item.position, item.reason);
    }
  }
  if (found.damage.length > 0 || summary.digest === undefined || summary.digest === found.summary.digest) return found;
  // A batch has moved within a gap, and nothing tells which.
  const lost = Segment.empty(summary.baseOffset, summary.firstAppendTime);
  lost.addDamage({ from: summary.baseOffset, to: summary.endOffset, position: 0, resume: summary.size });
  options.explain?.(0, "its batches' offsets are not those that were stored");
  return lost;
}

/** As `inspect`, but what the disk keeps failing to read is damage too. */
export async function inspectSalvaging(
  file: Readable,
  summary: SegmentSummary,
  context: Uses<'clock' | 'tunables'>,
  pace?: ScanPlan['pace'],
): Promise<Segment> {
  const salvage = new Salvage(file, context);
  const found = await inspect(salvage, summary, { indexIntervalBytes: context.tunables.indexIntervalBytes, pace });
  const known = (damage: Damage): Damage | undefined =>
    summary.damage?.find(({ position, from }) => position === damage.position && from === damage.from);
  found.setDamage(found.damage.map((damage) => known(damage) ?? salvage.explain(damage)));
  return found;
}

/**
 * For a closed segment whose size is not its summary's. If the file is a flawless segment that ends at `endOffset`,
 * the summary is the stale one (of a checkpoint from before a compaction), and this gives the file's own.
 */
export async function inspectAsCompacted(
  file: ReadableFile,
  stale: SegmentSummary,
  endOffset: number,
  indexIntervalBytes: number,
): Promise<Segment | undefined> {
  const found = Segment.empty(stale.baseOffset, stale.firstAppendTime);
  const size = await file.size();
  const plan = { position: 0, offset: stale.baseOffset, size, endOffset, sparse: true, stopAtDamage: true };
  for await (const item of scan(file, plan)) {
    if (item.kind === 'damage') return undefined;
    found.add(item.bytes, indexIntervalBytes);
  }
  if (found.endOffset !== endOffset || size === 0) return undefined;
  found.indexTime();
  found.markSparse();
  found.noteAppendTime(stale.appendTime);
  found.noteFirstTombstone(stale.baseOffset);
  return found;
}
