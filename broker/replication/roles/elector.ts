import { within } from '../../../util/clock.ts';
import { hasCode, messageOf } from '../../../protocol/errors.ts';
import type { Standing } from '../../../protocol/messages/peer.ts';
import type { PartitionStatus } from '../../store/store.ts';
import { Follower } from './follower.ts';
import type { Leader } from './leader.ts';
import { best, canFailOver, heirs, lastKnown, predatesLoss } from '../rules/ranking.ts';
import type { RoleContext } from './role-context.ts';
import { holders, isMember, isUsable, sameStatus, takeOver } from '../rules/statuses.ts';
import type { Survey } from './survey.ts';

type Role = Leader | Follower | undefined;

/** Sees to it that a partition has a leader. Its timing decides only who tries when; the swap decides who leads. */
export class Elector {
  readonly #seat: RoleContext;
  readonly #survey: Survey;
  readonly #role: () => Role;
  #running = false;
  #notBefore = 0;
  #attempts = 0;
  #troubleSince: number | undefined;
  #claimedEpoch: number | undefined;
  #problem: string | undefined;

  constructor(seat: RoleContext, survey: Survey, role: () => Role) {
    this.#seat = seat;
    this.#survey = survey;
    this.#role = role;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** Whether this process swapped the epoch in. It says so once: a lead that has ended is never taken up again. */
  redeem(epoch: number): boolean {
    const claimed = this.#claimedEpoch === epoch;
    if (claimed) this.#claimedEpoch = undefined;
    return claimed;
  }

  /** Something has moved, so whatever trouble there was starts afresh. */
  reset(): void {
    this.#troubleSince = undefined;
    this.#attempts = 0;
    this.#notBefore = 0;
    this.#problem = undefined;
  }

  tick(now: number): void {
    if (this.#running || this.#seat.retiring() || this.#seat.copy.busy) return;
    const task = this.#due(now);
    if (!task || now < this.#notBefore) return;
    const { clock, random } = this.#seat.context.system;
    this.#running = true;
    const attempt = task();
    Promise.allSettled([attempt, this.#resumeUnless(attempt)])
      .then(() => attempt)
      .catch((error: unknown) => this.#report(`Cannot elect a leader: ${messageOf(error)}`))
      .finally(() => {
        this.#running = false;
        const waitMs = (Math.min(this.#attempts++, 10) * this.#timeoutMs) / 20;
        this.#notBefore = clock.elapsed() + waitMs * (0.5 + random());
      });
  }

  /** Swaps this member in as the next epoch's leader, unless the status has moved on. */
  async takeOver(from: PartitionStatus, dropLeader: boolean, cause: 'failover' | 'hand-over'): Promise<void> {
    const { entry, copy, context } = this.#seat;
    // The second try is for a version that moved because the spec did.
    for (let tries = 0; tries < 2; tries++) {
      const seen = tries === 0 && sameStatus(entry.stored.status, from) ? entry.stored : await entry.refresh();
      if (!seen || !sameStatus(seen.status, from) || !isUsable(from, copy.state) || !isMember(from, copy.id)) return;
      const status = takeOver(seen.spec, from, context.broker, dropLeader);
      this.#claimedEpoch = status.epoch;
      if (await entry.swap(seen, status)) return context.meter.elected(entry.spec.topic, cause);
    }
  }

  get #timeoutMs(): number {
    return this.#seat.entry.spec.settings.failoverTimeoutMs;
  }

  #due(now: number): (() => Promise<void>) | undefined {
    const { entry, copy } = this.#seat;
    const { status } = copy.state;
    const role = this.#role();
    const doubted = !isUsable(entry.stored.status, copy.state);
    const leaderless = role instanceof Follower ? role.suspectsLeader(now) : !role;
    const leader = role instanceof Follower ? undefined : role;
    if (!doubted && !leaderless && !leader?.stall && !leader?.resumed) {
      this.reset();
      return undefined;
    }
    const forMs = now - (this.#troubleSince ??= now);
    // A watch that is merely behind looks the same as a store that went back in time, but not for long.
    if (doubted && (!role || forMs > this.#timeoutMs / 2)) return () => this.#checkStore();
    if (leaderless && status) return forMs >= this.#turnMs(status, now) ? () => this.#failOver(status) : undefined;
    if (leader?.resumed && status) return () => this.#leaveResumedEpoch(leader, status);
    // A leader that is cut off from the store may have been replaced without hearing of it.
    if (leader?.stall && forMs > this.#timeoutMs / 2) return () => this.#askForNews();
    return undefined;
  }

  /** A new epoch is the better way on, so the store gets a moment to give one. */
  async #resumeUnless(attempt: Promise<void>): Promise<void> {
    const { context, copy, notes } = this.#seat;
    const possible = (): boolean => !this.#role() && notes.current?.epoch === (copy.state.status?.epoch ?? -1);
    if (!possible()) return;
    await within(context.system.clock, this.#timeoutMs / 8, attempt).catch(() => undefined);
    if (!possible()) return;
    const answers = await this.#survey.ask(this.#peers(), this.#timeoutMs / 4);
    await this.#adoptNews(answers);
    await this.#seat.resume(answers);
  }

  /** Once this write lands, none that an earlier process sent can, and the ISR may change again. */
  async #leaveResumedEpoch(leader: Leader, status: PartitionStatus): Promise<void> {
    if (leader.stall) await this.#askForNews();
    await this.takeOver(status, false, 'failover').catch((error: unknown) => {
      // The partition has a leader, and the watch reports the outage.
      if (!hasCode(error, 'STORE_UNAVAILABLE')) throw error;
    });
  }

  /** Members try in their order of preference, so that they seldom race. One that others cannot reach goes last. */
  #turnMs(status: PartitionStatus, now: number): number {
    const { broker: self, peers } = this.#seat.context;
    const order = this.#survey.brokers.filter(
      (broker) => broker !== status.leader && status.inSync.some((member) => member.broker === broker),
    );
    const callers = peers.callers(now);
    const missed = order.some((broker) => broker !== self && peers.get(broker).connected && !callers.includes(broker));
    const turn = missed && status.leader !== self ? order.length : Math.max(0, order.indexOf(self));
    return (turn * this.#timeoutMs) / 10;
  }

  #peers(): number[] {
    return this.#survey.brokers.filter((broker) => broker !== this.#seat.context.broker);
  }

  async #askForNews(): Promise<void> {
    await this.#adoptNews(await this.#survey.ask(this.#peers(), this.#timeoutMs / 4));
  }

  async #adoptNews(answers: readonly Standing[]): Promise<void> {
    for (const { status } of answers) if (status) await this.#seat.adopt(status);
  }

  async #failOver(status: PartitionStatus): Promise<void> {
    const { copy, entry, context } = this.#seat;
    if (!isMember(status, copy.id)) return this.#electAmongAll();
    const role = this.#role();
    const leaderIsGone = status.leader === context.broker || (role instanceof Follower && role.leaderRefuses);
    const needed = Math.min(status.minInSync, entry.spec.settings.minInSync) - 1;
    const others = this.#peers().filter((broker) => broker !== status.leader);
    const answers = await this.#survey.ask(others, this.#timeoutMs / 4);
    if (answers.length < needed && !leaderIsGone) {
      answers.push(...(await this.#survey.ask([status.leader], this.#timeoutMs / 4)));
    }
    await this.#adoptNews(answers);
    if (copy.state.status !== status) return;
    if (status.leader !== context.broker && answers.some((answer) => answer.seesLeader)) return;
    // A broker that is itself cut off could commit nothing, and would only unseat a leader that can.
    if (answers.length < needed && !leaderIsGone) {
      return this.#report(`Too few of the other brokers answer to replace broker ${status.leader} as the leader.`);
    }
    const committed = answers.filter((answer) => !predatesLoss(status, answer.matchedEpoch));
    if (committed.some((answer) => answer.highWatermark > copy.log.endOffset)) return this.#ownUpToLoss();
    await this.takeOver(status, true, 'failover');
  }

  /** Another copy knows of committed records that this one lacks. For a member, that means a volume rolled back. */
  async #ownUpToLoss(): Promise<void> {
    const { copy, entry } = this.#seat;
    const seen = await entry.refresh();
    await copy.exclusive(async () => {
      if (isMember(seen?.status, copy.id)) await copy.renewAsRolledBack();
    });
  }

  async #checkStore(): Promise<void> {
    const { entry, copy } = this.#seat;
    if (copy.state.status && isUsable((await entry.refresh())?.status, copy.state)) return;
    await this.#electAmongAll();
  }

  /** With no status to trust, or no member that is still the same copy, only all replicas together can choose. */
  async #electAmongAll(): Promise<void> {
    const { entry, context } = this.#seat;
    const recover = `run: logtopic recover ${entry.spec.topic} --partition ${entry.spec.partition}`;
    const { brokers } = this.#survey;
    const answers = await this.#survey.ask(brokers, this.#timeoutMs / 2);
    await this.#adoptNews(answers);
    if (canFailOver(entry.stored.status, answers)) return;
    const silent = brokers.filter((broker) => !answers.some((answer) => answer.broker === broker));
    if (silent.length > 0) {
      return this.#report(`No leader until broker ${silent.join(' and ')} answers. If it is gone for good, ${recover}`);
    }
    // The winner goes first. Others step in only if it sees no need, or cannot reach everyone.
    const waitedMs = context.system.clock.elapsed() - (this.#troubleSince ?? Infinity);
    if (best(entry.spec, answers).broker !== context.broker && waitedMs < 2 * this.#timeoutMs) return;

    const seen = await entry.refresh();
    if (!seen || canFailOver(seen.status, answers)) return;
    if (holders(seen.spec).some(({ broker }) => !brokers.includes(broker))) return;
    const last = lastKnown(seen.status, answers);
    if (last && heirs(last, answers).length === 0) {
      return this.#report(`Every in-sync copy has lost its data. To go on with what is left, ${recover}`);
    }
    const status = await this.#survey.propose(seen, answers, false);
    if (!status) return;
    // A winner elsewhere finds itself named in an epoch that it did not swap in, and takes the next one.
    if (status.leader === context.broker) this.#claimedEpoch = status.epoch;
    if (!(await entry.swap(seen, status))) return;
    context.meter.elected(entry.spec.topic, 'survey');
    if (status.possibleLoss?.epoch === status.epoch) {
      const { offset } = status.possibleLoss;
      context.system.logger.warn(
        { partition: entry.name, offset },
        'acknowledged records after this offset may be lost',
      );
    }
  }

  #report(problem: string): void {
    const { context, entry } = this.#seat;
    // Brokers that start together miss each other at first, which is not worth a warning.
    if (context.system.clock.elapsed() - (this.#troubleSince ?? Infinity) < this.#timeoutMs) return;
    if (problem !== this.#problem) context.system.logger.warn({ partition: entry.name, problem }, 'no leader elected');
    this.#problem = problem;
  }
}
