/**
 * A restarted leader normally takes a new epoch, which needs the store. While that is away it may go on in the epoch
 * that it led, if it can show that it still has all that it ever wrote in it.
 */
import type { SurveyAnswer } from '../../../../protocol/messages/peer.ts';
import type { ReplicaState } from '../replica-state.ts';
import { inIsr, isUsable } from '../statuses.ts';

/** What a leader leaves for its next process. A failed write or sync, or the start of a hand-over, withdraws it. */
export interface EpochNote {
  readonly epoch: number;
  readonly incarnation: string;
  readonly bootId: string;
  /** Every broker that was in the ISR, or proposed for it, in this epoch. A proposal may land after its process. */
  readonly voters: readonly number[];
  /** Every broker that fetched in this epoch. Each is aligned again before the log grows. */
  readonly followers: readonly number[];
}

interface Restarted {
  readonly broker: number;
  readonly bootId: string;
  readonly state: ReplicaState;
  readonly endOffset: number;
}

export function mayResume(note: EpochNote, self: Restarted, answers: readonly SurveyAnswer[]): boolean {
  const { broker, state } = self;
  const { status, incarnation } = state;
  const sameReplica = note.bootId === self.bootId && note.incarnation === incarnation;
  const stillLeads =
    isUsable(status, state) &&
    status.epoch === note.epoch &&
    status.leader === broker &&
    inIsr(status, { broker, incarnation });
  const wasOpen = state.history.at(-1)?.epoch === note.epoch;
  const knowsMore = ({ promisedEpoch, matchedEpoch, endOffset }: SurveyAnswer): boolean =>
    promisedEpoch > note.epoch || (matchedEpoch === note.epoch && endOffset > self.endOffset);
  return sameReplica && stillLeads && wasOpen && !answers.some(knowsMore);
}
