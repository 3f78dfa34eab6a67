/** What a leader uploads next, what it wants in the partition's status, and what its replicas may remove. No I/O. */
import type { ArchiveStatus, PartitionSettings } from '../../../crds/partition.ts';
import type { Log, OffsetRange } from '../../log/log.ts';
import { compacts } from '../../log/retention/retention.ts';
import { archiveMissing, unavailable } from '../bucket/bucket.ts';
import type { Contents } from '../format/contents.ts';
import { floorByRetention } from '../format/deleting.ts';
import type { Claim } from '../format/keys.ts';

export interface Standing {
  readonly log: Pick<Log, 'startOffset' | 'stableOffset' | 'format' | 'closedEnd'>;
  readonly contents: Contents;
  /** What this log cannot read, and no other replica has. */
  readonly lost: readonly OffsetRange[];
}

/** How far the archive holds this log without a gap: in closed segments, and in all. */
export function archivedEnds({ log, contents, lost }: Standing): { segments: number; all: number } {
  const segments = contents.endOfRun(Math.max(contents.floor, log.startOffset), 'segments', lost);
  return { segments, all: contents.endOfRun(segments, 'all', lost) };
}

export function epochAt({ history }: Contents, offset: number): number {
  return history.findLast(({ startOffset }) => startOffset <= offset)?.epoch ?? 0;
}

/** The lowest of these offsets that lies beyond `from`. */
function nextOf(from: number, offsets: readonly number[]): number {
  return offsets.reduce((least, offset) => (offset > from ? Math.min(least, offset) : least), Infinity);
}

/** An object never spans two epochs, so that its name says in which histories it counts. */
function withinEpoch({ contents, lost }: Standing, from: number, to: number): OffsetRange {
  const stops = [to, ...contents.history.map(({ startOffset }) => startOffset), ...lost.map((range) => range.from)];
  return { from, to: nextOf(from, stops) };
}

export function nextSegment(standing: Standing): OffsetRange | undefined {
  const from = archivedEnds(standing).segments;
  const end = standing.log.closedEnd(from) ?? Infinity;
  return end <= standing.log.stableOffset ? withinEpoch(standing, from, end) : undefined;
}

export function nextTail(standing: Standing): OffsetRange | undefined {
  const { log } = standing;
  const from = archivedEnds(standing).all;
  const end = Math.min(log.stableOffset, log.closedEnd(from) ?? Infinity);
  return from < end ? withinEpoch(standing, from, end) : undefined;
}

/** Of a generation that has come to `offset`, and ends at `endOffset`. */
export function nextOfGeneration({ log, lost }: Standing, offset: number, endOffset: number): OffsetRange | undefined {
  const from = lost.reduce((at, range) => (range.from <= at ? Math.max(at, range.to) : at), offset);
  const stops = [endOffset, log.closedEnd(from) ?? Infinity, ...lost.map((range) => range.from)];
  return from < endOffset ? { from, to: nextOf(from, stops) } : undefined;
}

/** Whether the archive has the only copy of some records. */
export function hasOnlyCopy(status: ArchiveStatus | undefined, { startOffset }: { startOffset: number }): boolean {
  return status?.tiered === true && status.floor < startOffset;
}

export interface Wishes {
  readonly settings: PartitionSettings;
  /** The least that the floor must be, whatever the retention. */
  readonly least: number;
  readonly expiredOffset: number;
  /** By the earlier of the broker's clock and the store's. */
  readonly now: number;
  /** Whether the volumes are to drop records that the archive keeps. */
  readonly drops: boolean;
}

export function wantedStatus(
  { log, contents }: Standing,
  stored: ArchiveStatus | undefined,
  { settings, least, expiredOffset, now, drops }: Wishes,
): ArchiveStatus {
  const { url, keepLocalMs } = settings.archive!;
  // An archive that is new to the status may have been copied here, or have been in use before.
  const start = hasOnlyCopy(stored, log) ? stored!.floor : log.startOffset;
  const continues = contents.floor < Math.min(log.startOffset, contents.endOffset) && contents.endOffset >= start;
  const first = continues ? { floor: contents.floor, tiered: true } : { floor: log.startOffset };
  const before: Omit<ArchiveStatus, 'url'> = stored?.url === url ? stored : first;
  // A reader must not get a value from the archive whose tombstone compaction has taken from the volumes.
  const isWhole = settings.cleanup === 'compact-and-delete' && before.floor >= Math.max(log.startOffset, expiredOffset);
  const tiered = (before.tiered === true && !isWhole) || drops;
  // Until it holds more than the volumes, it keeps just what they do.
  const expired = tiered || keepLocalMs !== undefined ? floorByRetention(contents, settings, now) : expiredOffset;
  return {
    url,
    floor: Math.max(before.floor, contents.floor, least, expired),
    ...(tiered && { tiered }),
    ...(contents.generation && { generation: contents.generation.id }),
  };
}

/** Below it, replicas may delete and compact. Before readers know to look in the archive, that is only what has expired. */
export function removableOffset(
  standing: Standing,
  status: ArchiveStatus,
  settings: PartitionSettings,
  wantsRoom: boolean,
): number {
  const { log } = standing;
  const waits = settings.archive!.keepLocalMs !== undefined && !(status.tiered && log.format > 1);
  // Compaction could not reach the values that only the archive has, and would drop their tombstones.
  if (waits || (compacts(settings) && hasOnlyCopy(status, log))) return status.floor;
  // A disk may recover, and a follower that has other damage may have these offsets.
  return archivedEnds(wantsRoom || compacts(settings) ? standing : { ...standing, lost: [] }).segments;
}

interface Claimant {
  readonly owner: string;
  readonly epoch: number;
  readonly takeOverFrom: string | undefined;
  /** Where its volumes start, if they have ever been archived here. */
  readonly startOffset: number | undefined;
  /** Whether this archive should have records that the volumes do not. */
  readonly onlyCopy: boolean;
  readonly place: string;
}

/** Gives the claim that must be written first, if any. Throws if the archive is not this leader's to change. */
export function claimNeeded(contents: Contents, claimant: Claimant): Claim | undefined {
  const { owner, epoch, takeOverFrom, startOffset, onlyCopy, place } = claimant;
  const { term, head, objects } = contents;
  if (term === 0 && onlyCopy) throw archiveMissing(place);
  if (term === 0) return { term: 1, offset: 0, owner };
  const other = head.claims.find((claim) => claim.term === term && claim.owner !== owner)?.owner;
  if (other === undefined) {
    if (!objects.some((object) => object.term === term && object.leaderEpoch > epoch)) return undefined;
    const message = `A later leader has written to ${place}. If this lasts, the volumes are from an earlier time: restore into a new topic.`;
    throw unavailable('ArchiveAhead', message);
  }
  if (takeOverFrom === other && startOffset !== undefined) return { term: term + 1, offset: startOffset, owner };
  const remedy =
    startOffset === undefined
      ? 'These volumes know nothing of it. Give another archive.url, or fill a new topic with restoreFrom.'
      : `These volumes are a copy, so they only read it. Once the original has stopped for good, set archive.takeOverFrom: ${other}`;
  throw unavailable('OwnedElsewhere', `${place} is written by ${other}, and this is ${owner}. ${remedy}`);
}
