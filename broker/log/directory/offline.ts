/** Read-only access to a data directory, for tools. Nothing here takes the lock or changes a file. */
import * as batch from '../../../protocol/records/batch.ts';
import { readInt32, readInt64 } from '../../../protocol/bytes.ts';
import type { Disk } from '../../system/disk.ts';
import { unless } from '../../system/errno.ts';
import { parseCheckpoint } from '../state/checkpoint.ts';
import type { Checkpoint } from '../state/checkpoint.ts';
import { inspect } from '../recovery/inspection.ts';
import { CHECKPOINT_FILE, CLEANED_FILE, parseSegmentName, segmentFilesIn } from './layout.ts';
import { IDENTITY_FILE, segmentPath, withFile } from './layout.ts';
import type { SegmentFiles } from './layout.ts';
import type { OffsetRange } from '../log.ts';
import { MirroredFile } from '../state/mirrored-file.ts';
import { scan } from '../recovery/scanner.ts';
import type { ScannedBatch, ScannedDamage } from '../recovery/scanner.ts';
import { OFFSET_ENTRY_BYTES, SegmentIndex, TIME_ENTRY_BYTES } from '../segment/segment-index.ts';
import { WIDE_GAP } from '../segment/segment.ts';
import type { SegmentSummary } from '../segment/segment.ts';
import { DEFAULT_TUNABLES } from '../tunables.ts';

export { listLogs, logName, readLogIdentity } from './identity.ts';
export type { ScannedBatch, ScannedDamage };

export interface SegmentFile {
  readonly baseOffset: number;
  readonly path: string;
  readonly size: number;
}

/** The `.log` files of one log's directory, in order. */
export async function listSegments(disk: Disk, logPath: string): Promise<SegmentFile[]> {
  const segments = [];
  for (const [baseOffset, kinds] of segmentFilesIn(await disk.list(logPath))) {
    const path = segmentPath(logPath, baseOffset, 'log');
    const size = kinds.log && (await disk.size(path));
    if (size !== undefined) segments.push({ baseOffset, path, size });
  }
  return segments;
}

/** The batches of any segment file, and the damage between them. Gaps in the offsets pass, since compaction leaves them. */
export async function* scanSegment(disk: Disk, path: string): AsyncGenerator<ScannedBatch | ScannedDamage, void> {
  const offset = parseSegmentName(path.slice(-24))?.baseOffset ?? 0;
  const file = await disk.open(path, 'read');
  try {
    yield* scan(file, { position: 0, offset, size: await file.size(), endOffset: Infinity, sparse: true });
  } finally {
    await file.close();
  }
}

/** A partial last entry is left out, as are the zeros with which Kafka pads the index of an open segment. */
export function parseOffsetIndex(bytes: Uint8Array, baseOffset: number): { offset: number; position: number }[] {
  return entryPositions(bytes, OFFSET_ENTRY_BYTES).map((at) => ({
    offset: baseOffset + readInt32(bytes, at),
    position: readInt32(bytes, at + 4),
  }));
}

export function parseTimeIndex(bytes: Uint8Array, baseOffset: number): { timestamp: number; offset: number }[] {
  return entryPositions(bytes, TIME_ENTRY_BYTES).map((at) => ({
    timestamp: readInt64(bytes, at),
    offset: baseOffset + readInt32(bytes, at + 8),
  }));
}

function entryPositions(bytes: Uint8Array, entryBytes: number): number[] {
  const used = Math.ceil((bytes.findLastIndex((byte) => byte !== 0) + 1) / entryBytes);
  const length = Math.min(used, Math.floor(bytes.length / entryBytes));
  return Array.from({ length }, (_, entry) => entry * entryBytes);
}

/** `from` equals `to` if bytes are bad but no record is missing, or if nothing tells where the range ends. */
export interface FoundDamage extends OffsetRange {
  readonly path: string;
  readonly position: number;
  readonly reason: string;
}

export interface LogReport {
  readonly startOffset: number;
  endOffset: number;
  readonly segments: number;
  bytes: number;
  records: number;
  readonly damage: FoundDamage[];
  /** What loses nothing that was known to be synced, and that a broker mends by itself: a torn tail, a bad index. */
  readonly notes: { readonly path: string; readonly note: string }[];
}

/** Checks every batch of one log, as a broker would judge it. `progress` hears of each run of bytes read. */
export async function verifyLog(disk: Disk, logPath: string, progress?: (bytes: number) => void): Promise<LogReport> {
  const names = await disk.list(logPath);
  const checkpoint = parseCheckpoint(logPath, await MirroredFile.read(disk, logPath, CHECKPOINT_FILE));
  const files = segmentFilesIn(names);
  const known = new Map(checkpoint?.segments.map((summary) => [summary.baseOffset, summary]));
  const { pending } = checkpoint ?? {};
  // Files that the broker has decided to remove are no part of the log.
  const unlistedFrom = pending
    ? pending.kind === 'cut'
      ? Infinity
      : pending.endOffset
    : checkpoint?.segments[0]!.baseOffset;
  const unlisted = [...files].flatMap(([base, kinds]) => (kinds.log && base >= (unlistedFrom ?? 0) ? [base] : []));
  const bases = [...new Set([...known.keys(), ...unlisted])].sort((a, b) => a - b);
  const startOffset = Math.max(checkpoint?.marks.startOffset ?? 0, bases[0] ?? 0);
  const report: LogReport = {
    endOffset: 0,
    bytes: 0,
    records: 0,
    damage: [],
    notes: [],
    startOffset,
    segments: bases.length,
  };
  const pace = (bytes: number): Promise<void> => Promise.resolve(progress?.(bytes));
  for (const [index, baseOffset] of bases.entries()) {
    const next = bases[index + 1];
    const swapped = pending?.kind === 'swap' && pending.baseOffset === baseOffset && names.includes(CLEANED_FILE);
    const path = swapped ? `${logPath}/${CLEANED_FILE}` : segmentPath(logPath, baseOffset, 'log');
    const stored = { path, baseOffset, next, summary: known.get(baseOffset), kinds: files.get(baseOffset) };
    await verifySegment({ disk, logPath, checkpoint, pace, report }, stored);
    const { endOffset } = report;
    const meant = !names.includes(IDENTITY_FILE) || (files.get(next ?? -1)?.sparse && next! - endOffset >= WIDE_GAP);
    if (next === undefined || endOffset >= next || meant) continue;
    report.damage.push({ path, position: 0, from: endOffset, to: next, reason: 'no segment holds them' });
  }
  return report;
}

interface StoredSegment {
  readonly path: string;
  readonly baseOffset: number;
  readonly next: number | undefined;
  readonly summary: SegmentSummary | undefined;
  readonly kinds: SegmentFiles | undefined;
}

interface Verification {
  readonly disk: Disk;
  readonly logPath: string;
  readonly checkpoint: Checkpoint | undefined;
  readonly pace: (bytes: number) => Promise<void>;
  readonly report: LogReport;
}

async function verifySegment(
  { disk, logPath, checkpoint, pace, report }: Verification,
  stored: StoredSegment,
): Promise<void> {
  const { path, baseOffset, summary } = stored;
  const truncating = checkpoint?.pending?.kind === 'cut';
  report.endOffset = summary?.endOffset ?? baseOffset;
  const opened = await unless('ENOENT', disk.open(path, 'read'));
  if (!opened) {
    const missing = { path, position: 0, from: baseOffset, to: report.endOffset, reason: 'the file is missing' };
    if (!truncating || stored.next !== undefined) report.damage.push(missing);
    return;
  }
  await withFile(opened, async (file) => {
    const size = await file.size();
    report.bytes += size;
    if (summary) {
      const reasons = new Map<number, string>();
      const explain = (position: number, reason: string): void => void reasons.set(position, reason);
      const found = await inspect(file, summary, { ...DEFAULT_TUNABLES, pace, explain });
      report.records += found.summary.records;
      for (const { from, to, position } of found.damage) {
        report.damage.push({ path, position, from, to, reason: reasons.get(position)! });
      }
      if (!(await SegmentIndex.load(disk, logPath, baseOffset, summary.index))) {
        report.notes.push({ path, note: 'its indexes are missing or wrong, and will be rebuilt' });
      }
    }
    if (truncating) return;
    const sparse = !checkpoint || stored.kinds?.sparse === true;
    const plan = { position: summary?.size ?? 0, offset: report.endOffset, size, endOffset: stored.next, sparse };
    const stopAtDamage = stored.next === undefined && checkpoint !== undefined;
    for await (const item of scan(file, { ...plan, stopAtDamage, pace })) addToReport(report, item, stored, size);
  });
}

function addToReport(
  report: LogReport,
  item: ScannedBatch | ScannedDamage,
  { path, next }: StoredSegment,
  size: number,
): void {
  if (item.kind === 'batch') {
    report.records += batch.recordCount(item.bytes);
    report.endOffset = batch.endOffset(item.bytes);
  } else if (next !== undefined || item.resume < size) {
    report.damage.push({ path, position: item.position, from: item.from, to: item.to, reason: item.reason });
    report.endOffset = item.to;
  } else {
    const note = `its last ${size - item.position} bytes, from offset ${item.from}, are a torn write and will be truncated`;
    report.notes.push({ path, note });
  }
}
