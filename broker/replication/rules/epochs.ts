import type { OffsetRange } from '../../log/log.ts';

/**
 * Where each leader epoch's records start, oldest first. A follower stores its leader's whole history, so entries
 * may lie beyond its own end. Two logs that have the same epoch at an offset are equal up to that offset.
 */
export type History = readonly { readonly epoch: number; readonly startOffset: number }[];

/** Epochs wholly below the log's start are kept up to this count, to compare with replicas that are far behind. */
const KEPT_EPOCHS = 64;

export function historyUpTo(history: History, endOffset: number): History {
  return history.filter((entry) => entry.startOffset <= endOffset);
}

/** The last epoch whose leader this log has followed up to that epoch's start, even if it then wrote nothing. */
export function matchedEpoch(history: History, endOffset: number): number {
  return history.findLast((entry) => entry.startOffset <= endOffset)?.epoch ?? 0;
}

export function withEpoch(history: History, epoch: number, log: { startOffset: number; endOffset: number }): History {
  const next = [...history.filter((entry) => entry.startOffset < log.endOffset), { epoch, startOffset: log.endOffset }];
  const lastExpired = next.findLastIndex((entry) => entry.startOffset < log.startOffset);
  return next.slice(Math.max(0, Math.min(lastExpired, next.length - KEPT_EPOCHS)));
}

export function sameHistory(a: History, b: History): boolean {
  return (
    a.length === b.length &&
    a.every((entry, i) => entry.epoch === b[i]?.epoch && entry.startOffset === b[i].startOffset)
  );
}

interface Copy {
  readonly history: History;
  readonly startOffset: number;
  readonly endOffset: number;
}

/** The offset below which the two logs are known to be equal. */
export function sharedEnd(ours: Copy, theirs: Copy): number {
  const end = Math.min(ours.endOffset, theirs.endOffset);
  const endOf = ({ history }: Copy, index: number): number => history[index + 1]?.startOffset ?? Infinity;
  for (let i = ours.history.length - 1; i >= 0; i--) {
    const entry = ours.history[i]!;
    const j = theirs.history.findLastIndex(({ epoch }) => epoch === entry.epoch);
    if (j === -1) continue;
    const to = Math.min(end, endOf(ours, i), endOf(theirs, j));
    if (to > Math.max(entry.startOffset, theirs.history[j]!.startOffset)) return to;
  }
  return 0;
}

export type Alignment =
  /** The leader lacks committed records from `offset` on. */
  | { readonly action: 'refuse'; readonly offset: number }
  /** `repair` means that confirmed records go too, to be copied again. */
  | { readonly action: 'truncate' | 'restart'; readonly offset: number; readonly repair: boolean }
  | { readonly action: 'keep' };

/** What a follower must do to its log before it may copy from this leader. */
export function align(
  ours: Copy & { readonly highWatermark: number; readonly damaged: readonly OffsetRange[] },
  leader: Copy & { readonly damaged: boolean },
  lossAccepted: boolean,
): Alignment {
  const shared = sharedEnd(ours, leader);
  const firstLost = Math.max(shared, ours.startOffset, leader.startOffset);
  if (firstLost < ours.highWatermark && !lossAccepted) return { action: 'refuse', offset: firstLost };

  // A damaged leader may lack the very records that we would give up to be repaired.
  const damage = leader.damaged ? undefined : ours.damaged.find((range) => range.to > leader.startOffset);
  const repair = damage !== undefined && damage.from < shared;
  const offset = repair ? damage.from : shared;
  if (offset < leader.startOffset || offset < ours.startOffset) {
    return { action: 'restart', offset: leader.startOffset, repair };
  }
  return offset < ours.endOffset ? { action: 'truncate', offset, repair } : { action: 'keep' };
}
