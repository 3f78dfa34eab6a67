/** When a leader refuses writes, rather than let them pile up behind replicas that cannot be dropped. */
import type { LogtopicError } from '../../../protocol/errors.ts';
import { refusals } from '../../partition/refusals.ts';
import type { PartitionStatus } from '../../store/store.ts';
import { possibleIsr } from './commit.ts';
import type { LeaderView, Progress } from './progress.ts';
import type { ReplicaId } from './statuses.ts';

/** Whether nothing can commit until a change of the ISR lands. */
export function needsIsrChange(view: LeaderView, progress: Progress, lagging: readonly ReplicaId[]): boolean {
  const short = lagging.length > 0 || view.status.inSync.length < view.status.minInSync;
  return short || possibleIsr(view, progress).some((replica) => progress.lags(replica, view));
}

interface IsrHealth {
  readonly lagging: readonly ReplicaId[];
  /** The followers whose volumes refuse the partition's records. */
  readonly full: readonly number[];
  /** A change of the ISR is needed, and overdue. */
  readonly waitsForStore: boolean;
  readonly created?: boolean;
}

export interface Admission {
  /** Nothing can commit, so the writes that wait for a commit fail too. */
  readonly stall: LogtopicError | undefined;
  /** A write could not commit for want of room on followers, so it is refused before it is appended. */
  readonly noRoom: LogtopicError | undefined;
}

export function admit(
  name: string,
  { inSync, minInSync }: PartitionStatus,
  { lagging, full, waitsForStore, created }: IsrHealth,
): Admission {
  const working = inSync.filter((replica) => !lagging.includes(replica));
  const withRoom = working.filter(({ broker }) => !full.includes(broker));
  const noRoom = full.length > 0 && withRoom.length < minInSync ? refusals.noRoom(name, full, created) : undefined;
  if (working.length < minInSync) return { stall: refusals.tooFewReplicas(name, working.length, minInSync), noRoom };
  return { stall: waitsForStore ? refusals.storeOutOfReach(name) : undefined, noRoom };
}
