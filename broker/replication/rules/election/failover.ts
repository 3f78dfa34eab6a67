/** Who may become leader: an in-sync replica, by swapping itself in. Timing decides only who tries when. */
import type { SurveyAnswer } from '../../../../protocol/messages/peer.ts';
import type { PartitionSpec, PartitionStatus } from '../../../store/store.ts';
import { holders, inIsr, isUsable, makeStatus, predatesLoss, sameStatus } from '../statuses.ts';
import type { Known, ReplicaId } from '../statuses.ts';

/** Whether a replica may build the next epoch on `from`, given what the store has now. */
export function mayLead(
  self: ReplicaId,
  known: Known,
  from: PartitionStatus,
  stored: PartitionStatus | undefined,
): boolean {
  return sameStatus(stored, from) && isUsable(from, known) && inIsr(from, self);
}

/** The status that it swaps in. It adds nobody, since only a leader knows who has caught up. */
export function takeOver(
  spec: PartitionSpec,
  status: PartitionStatus,
  broker: number,
  dropLeader: boolean,
): PartitionStatus {
  const minInSync = Math.min(status.minInSync, spec.settings.minInSync);
  const drop = dropLeader && status.leader !== broker && status.inSync.length > minInSync;
  return makeStatus({
    ...status,
    revision: status.revision + 1,
    epoch: status.epoch + 1,
    leader: broker,
    inSync: status.inSync.filter((replica) => !drop || replica.broker !== status.leader),
    minInSync,
  });
}

/** Whether a follower begins a failover, when its leader has not vouched for the partition for `silentMs`. */
export function suspects(silentMs: number, refusesConnections: boolean, timeoutMs: number): boolean {
  return refusesConnections || silentMs > timeoutMs;
}

/** Less than a full timeout, so that peers who began to suspect the leader at about the same time do not veto. */
export function vetoes(silentMs: number, timeoutMs: number): boolean {
  return silentMs < 0.75 * timeoutMs;
}

export interface Trouble {
  /** The store's status cannot follow from what this replica has acted on. */
  readonly doubted: boolean;
  /** How its role is faring: `suspicious` for a follower whose leader is silent or refuses connections. */
  readonly role: 'none' | 'working' | 'suspicious' | 'stalled' | 'resumed';
}

export type Remedy = 'checkStore' | 'failOver' | 'leaveResumedEpoch' | 'askForNews';

/** What to do about trouble that has lasted `forMs`, if anything yet. */
export function remedyFor(
  { doubted, role }: Trouble,
  { forMs, turnMs, timeoutMs }: { forMs: number; turnMs: number; timeoutMs: number },
): Remedy | undefined {
  const lasting = forMs > timeoutMs / 2;
  // A watch that is merely behind looks the same as a store that went back in time, but not for long.
  if (doubted && (role === 'none' || lasting)) return 'checkStore';
  if (role === 'none' || role === 'suspicious') return forMs >= turnMs ? 'failOver' : undefined;
  if (role === 'resumed') return 'leaveResumedEpoch';
  // A leader that is cut off from the store may have been replaced without hearing of it.
  return role === 'stalled' && lasting ? 'askForNews' : undefined;
}

/** Candidates try in their order of preference, so that they seldom race. One that others cannot reach goes last. */
export function turnMs(spec: PartitionSpec, status: PartitionStatus, self: number, unheard: readonly number[]): number {
  const order = holders(spec).filter(
    (broker) => broker !== status.leader && status.inSync.some((replica) => replica.broker === broker),
  );
  const missed = order.some((broker) => unheard.includes(broker));
  const turn = missed && status.leader !== self ? order.length : Math.max(0, order.indexOf(self));
  return (turn * spec.settings.failoverTimeoutMs) / 10;
}

/** A broker that is itself cut off could commit nothing, and would only unseat a leader that can. */
export function answersNeeded(spec: PartitionSpec, status: PartitionStatus, leaderIsGone: boolean): number {
  return leaderIsGone ? 0 : Math.min(status.minInSync, spec.settings.minInSync) - 1;
}

/** What an in-sync replica that misses its leader makes of the other replicas' answers. */
export function judgeFailover(
  status: PartitionStatus,
  self: { broker: number; endOffset: number },
  answers: readonly SurveyAnswer[],
  needed: number,
): 'vetoed' | 'tooFewAnswers' | 'lacksRecords' | 'takeOver' {
  if (status.leader !== self.broker && answers.some((answer) => answer.seesLeader)) return 'vetoed';
  if (answers.length < needed) return 'tooFewAnswers';
  const current = answers.filter((answer) => !predatesLoss(status, answer.matchedEpoch));
  return current.some((answer) => answer.highWatermark > self.endOffset) ? 'lacksRecords' : 'takeOver';
}
