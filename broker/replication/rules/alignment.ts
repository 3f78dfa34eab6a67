/** How a follower makes its log a prefix of its leader's. */
import type { Reply } from '../../../protocol/messages/operations.ts';
import type { OffsetRange } from '../../log/log.ts';
import type { PartitionStatus } from '../../store/store.ts';
import { inIsr } from './statuses.ts';
import type { ReplicaId } from './statuses.ts';

type LogShape = Pick<Reply<'follow'>, 'history' | 'startOffset' | 'endOffset'>;

/** The offset below which the two logs are known to be equal. */
export function sharedEnd(ours: LogShape, theirs: LogShape): number {
  const end = Math.min(ours.endOffset, theirs.endOffset);
  const endOf = ({ history }: LogShape, index: number): number => history[index + 1]?.startOffset ?? Infinity;
  for (let i = ours.history.length - 1; i >= 0; i--) {
    const entry = ours.history[i]!;
    const j = theirs.history.findLastIndex(({ epoch }) => epoch === entry.epoch);
    if (j === -1) continue;
    const to = Math.min(end, endOf(ours, i), endOf(theirs, j));
    if (to > Math.max(entry.startOffset, theirs.history[j]!.startOffset)) return to;
  }
  return 0;
}

type Alignment =
  /** The leader lacks committed records from `offset` on. */
  | { readonly action: 'refuse'; readonly offset: number }
  /** `repair` means that confirmed records go too, to be copied again. */
  | { readonly action: 'truncate' | 'restart'; readonly offset: number; readonly repair: boolean }
  | { readonly action: 'keep' };

/** What a follower must do to its log before it may copy from this leader. */
export function align(
  ours: LogShape & {
    readonly highWatermark: number;
    readonly damaged: readonly OffsetRange[];
    readonly compacted?: boolean;
  },
  leader: LogShape & { readonly damaged: boolean },
  lossAccepted: boolean,
): Alignment {
  const shared = sharedEnd(ours, leader);
  const firstLost = Math.max(shared, ours.startOffset, leader.startOffset);
  if (firstLost < ours.highWatermark && !lossAccepted) return { action: 'refuse', offset: firstLost };

  // A damaged leader may lack the very records that we would give up to be repaired.
  const damage = leader.damaged ? undefined : ours.damaged.find((range) => range.to > leader.startOffset);
  const repair = damage !== undefined && damage.from < shared;
  const offset = repair ? damage.from : shared;
  // Compaction may have removed records for the sake of later ones, which are now given up.
  const thinned = ours.compacted === true && lossAccepted && shared < ours.highWatermark && !leader.damaged;
  if (offset < leader.startOffset || offset < ours.startOffset || thinned) {
    return { action: 'restart', offset: leader.startOffset, repair };
  }
  return offset < ours.endOffset ? { action: 'truncate', offset, repair } : { action: 'keep' };
}

/** Every in-sync replica has confirmed all that is committed, so one that lacks some has gone back in time. */
export function wentBackInTime(
  self: ReplicaId & { readonly status: PartitionStatus | undefined; readonly endOffset: number },
  leader: Pick<Reply<'follow'>, 'status' | 'highWatermark'>,
): boolean {
  const { status, endOffset } = self;
  return status?.revision === leader.status.revision && inIsr(status, self) && endOffset < leader.highWatermark;
}

type Fetched = Pick<Reply<'replicate'>, 'open' | 'damaged' | 'sparse'>;

/** Whether the leader's epoch has opened since the follower was aligned, or the leader can repair its damage. */
export function mustAlignAgain(leader: Fetched, matched: boolean, damaged: readonly OffsetRange[]): boolean {
  return (leader.open && !matched) || (damaged.length > 0 && !leader.damaged);
}

/** A gap in the batches may be where a tombstone was, so nothing that a replica from an earlier time holds is safe. */
export function mayMissTombstones(leader: Fetched, rolledBack = false): boolean {
  return rolledBack && leader.sparse === true && !leader.damaged;
}
