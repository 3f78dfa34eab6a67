import type { Standing } from '../../../protocol/messages/peer.ts';
import type { PartitionSpec, PartitionStatus } from '../../store/store.ts';
import { isMember, isUsable, makeStatus } from './statuses.ts';

/** A copy that stayed silent during `recover` may hold later numbers than any we saw; the jump outruns them. */
const RECOVERY_JUMP = 1_000;

/**
 * The most advanced copy. The last batch's epoch would not do: a leader can commit an earlier epoch's records
 * without writing any of its own, and a longer log from an epoch in between must then lose.
 */
export function best(spec: PartitionSpec, answers: readonly Standing[]): Standing {
  const preference = (answer: Standing): number => spec.replicas.findIndex(({ broker }) => broker === answer.broker);
  return answers.toSorted(
    (a, b) =>
      b.matchedEpoch - a.matchedEpoch ||
      b.endOffset - a.endOffset ||
      Number(a.damaged) - Number(b.damaged) ||
      preference(a) - preference(b),
  )[0]!;
}

/** Whether ordinary failover is still possible. `status` must have been read after the answers were given. */
export function canFailOver(status: PartitionStatus | undefined, answers: readonly Standing[]): boolean {
  return answers.every((answer) => isUsable(status, answer)) && answers.some((answer) => isMember(status, answer));
}

/** The newest status that anyone remembers. */
export function lastKnown(
  status: PartitionStatus | undefined,
  answers: readonly Standing[],
): PartitionStatus | undefined {
  return [status, ...answers.map((answer) => answer.status)]
    .filter((candidate) => candidate !== undefined)
    .toSorted((a, b) => b.revision - a.revision)[0];
}

/** The answers from brokers that were last in sync and still have the log that they had then. */
export function heirs(last: PartitionStatus, answers: readonly Standing[]): Standing[] {
  return answers.filter(
    (answer) =>
      isMember(last, answer) || (!answer.blank && last.inSync.some((member) => member.broker === answer.broker)),
  );
}

export function nextEpoch(status: PartitionStatus | undefined, answers: readonly Standing[], jump: boolean): number {
  return Math.max(status?.epoch ?? 0, ...answers.map((answer) => answer.promisedEpoch)) + (jump ? RECOVERY_JUMP : 1);
}

/** The status that makes the best of the copies, which have all promised `epoch`, the only member. */
export function elect(
  spec: PartitionSpec,
  status: PartitionStatus | undefined,
  answers: readonly Standing[],
  { epoch, forced }: { epoch: number; forced: boolean },
): PartitionStatus {
  const winner = best(spec, answers);
  const last = lastKnown(status, answers);
  const revision = (last?.revision ?? 0) + (forced ? RECOVERY_JUMP : 1);
  const doubtful = last !== undefined && heirs(last, answers).every((heir) => heir.lossy);
  const possibleLoss =
    forced || doubtful
      ? { epoch, offset: winner.endOffset, cause: forced ? ('recover' as const) : ('restart' as const) }
      : last?.possibleLoss;
  return makeStatus({
    revision,
    epoch,
    leader: winner.broker,
    inSync: [{ broker: winner.broker, incarnation: winner.incarnation, since: revision }],
    minInSync: spec.settings.minInSync,
    ...(possibleLoss && { possibleLoss }),
  });
}

/** Whether a copy that has only matched this epoch may hold committed records that a later election gave up. */
export function predatesLoss(status: PartitionStatus, matchedEpoch: number): boolean {
  return matchedEpoch < (status.possibleLoss?.epoch ?? 0);
}
