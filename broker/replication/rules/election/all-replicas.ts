/** Who may become leader when no in-sync replica can take over: the most advanced of all, once all have answered. */
import type { Reply } from '../../../../protocol/messages/operations.ts';
import type { SurveyAnswer } from '../../../../protocol/messages/peer.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition } from '../../../store/store.ts';
import { holders, inIsr, isUsable, makeStatus } from '../statuses.ts';

/** A replica that stayed silent during `recover` may hold later numbers than any we saw; the jump outruns them. */
const RECOVERY_JUMP = 1_000;

/**
 * The most advanced replica. The last batch's epoch would not do: a leader can commit an earlier epoch's records
 * without writing any of its own, and a longer log from an epoch in between must then lose.
 */
export function best(spec: PartitionSpec, answers: readonly SurveyAnswer[]): SurveyAnswer {
  const preference = (answer: SurveyAnswer): number =>
    spec.replicas.findIndex(({ broker }) => broker === answer.broker);
  return answers.toSorted(
    (a, b) =>
      b.matchedEpoch - a.matchedEpoch ||
      b.endOffset - a.endOffset ||
      Number(a.damaged) - Number(b.damaged) ||
      preference(a) - preference(b),
  )[0]!;
}

/** Whether ordinary failover is still possible. `status` must have been read after the answers were given. */
export function canFailOver(status: PartitionStatus | undefined, answers: readonly SurveyAnswer[]): boolean {
  return answers.every((answer) => isUsable(status, answer)) && answers.some((answer) => inIsr(status, answer));
}

/** The newest status that anyone remembers. */
function lastKnown(status: PartitionStatus | undefined, answers: readonly SurveyAnswer[]): PartitionStatus | undefined {
  return [status, ...answers.map((answer) => answer.status)]
    .filter((candidate) => candidate !== undefined)
    .toSorted((a, b) => b.revision - a.revision)[0];
}

/** The answers from brokers that were last in sync and still have the log that they had then. */
function heirs(last: PartitionStatus, answers: readonly SurveyAnswer[]): SurveyAnswer[] {
  return answers.filter(
    (answer) => inIsr(last, answer) || (!answer.blank && last.inSync.some(({ broker }) => broker === answer.broker)),
  );
}

export function silentAmong(brokers: readonly number[], answers: readonly SurveyAnswer[]): number[] {
  return brokers.filter((broker) => !answers.some((answer) => answer.broker === broker));
}

/** Whether this broker should hold the election, given the answers of the brokers that it `asked`. */
export function judgeSurvey(
  { spec, status }: Pick<StoredPartition, 'spec' | 'status'>,
  asked: readonly number[],
  answers: readonly SurveyAnswer[],
  self: { broker: number; waitedMs: number },
): 'wait' | 'someAreSilent' | 'hold' {
  if (canFailOver(status, answers)) return 'wait';
  if (silentAmong(asked, answers).length > 0) return 'someAreSilent';
  // The winner goes first. Others step in only if it sees no need, or cannot reach everyone.
  const defers = best(spec, answers).broker !== self.broker && self.waitedMs < 2 * spec.settings.failoverTimeoutMs;
  return defers ? 'wait' : 'hold';
}

/** Whether the election may go ahead on what the store had after the answers were given. */
export function judgeElection(
  { spec, status }: Pick<StoredPartition, 'spec' | 'status'>,
  asked: readonly number[],
  answers: readonly SurveyAnswer[],
): 'wait' | 'dataLost' | 'elect' {
  if (canFailOver(status, answers) || holders(spec).some((broker) => !asked.includes(broker))) return 'wait';
  const last = lastKnown(status, answers);
  return last && heirs(last, answers).length === 0 ? 'dataLost' : 'elect';
}

export function nextEpoch(
  status: PartitionStatus | undefined,
  answers: readonly SurveyAnswer[],
  jump: boolean,
): number {
  return Math.max(status?.epoch ?? 0, ...answers.map((answer) => answer.promisedEpoch)) + (jump ? RECOVERY_JUMP : 1);
}

/** Whether every replica that answered has also promised, and has not become another incarnation in between. */
export function allPromised(answers: readonly SurveyAnswer[], promised: readonly SurveyAnswer[]): boolean {
  return answers.every((answer, i) => promised[i]?.incarnation === answer.incarnation);
}

/** The status that makes the best of the replicas, which have all promised `epoch`, the whole ISR. */
export function elect(
  spec: PartitionSpec,
  status: PartitionStatus | undefined,
  answers: readonly SurveyAnswer[],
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
  const mayJump = (forced || doubtful) && spec.settings.cleanup === 'delete';
  return makeStatus({
    revision,
    epoch,
    leader: winner.broker,
    inSync: [{ broker: winner.broker, incarnation: winner.incarnation, since: revision }],
    minInSync: spec.settings.minInSync,
    ...(possibleLoss && { possibleLoss }),
    // The winner may go on from the archive's end, and readers must then know to look there.
    ...(last?.archive && { archive: mayJump ? { ...last.archive, tiered: true } : last.archive }),
    ...(last?.restore && { restore: last.restore }),
  });
}

/** What `logtopic recover` shows a person before it elects among the replicas that answer. */
export function planRecovery(
  spec: PartitionSpec,
  status: PartitionStatus | undefined,
  answers: readonly SurveyAnswer[],
): Omit<Reply<'recover'>, 'silent'> {
  const { broker: leader, endOffset } = best(spec, answers);
  const last = lastKnown(status, answers);
  const wereInSync = last ? heirs(last, answers) : [];
  const copies = answers.map((answer) => {
    const { broker, startOffset, endOffset } = answer;
    return { broker, startOffset, endOffset, wasInSync: wereInSync.includes(answer) };
  });
  return { leader, endOffset, knownCommitted: Math.max(...answers.map((answer) => answer.highWatermark)), copies };
}
