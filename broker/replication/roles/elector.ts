import { within } from '../../../util/clock.ts';
import { hasCode, messageOf } from '../../../protocol/errors.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { SurveyAnswer } from '../../../protocol/messages/peer.ts';
import type { PartitionStatus } from '../../store/store.ts';
import type { Replica } from '../replica/replica.ts';
import { judgeElection, judgeSurvey, silentAmong } from '../rules/election/all-replicas.ts';
import { answersNeeded, judgeFailover, mayLead, remedyFor, takeOver, turnMs } from '../rules/election/failover.ts';
import type { Remedy, Trouble } from '../rules/election/failover.ts';
import { mayResume } from '../rules/election/resume.ts';
import type { EpochNote } from '../rules/election/resume.ts';
import { holders, inIsr, isUsable, predatesLoss, sameStatus } from '../rules/statuses.ts';
import { catchUp } from './catch-up.ts';
import { Follower } from './follower.ts';
import { Leader, leaderOf } from './leader.ts';
import { Survey } from './survey.ts';

/** Gives a replica its role, and carries out the rules of election when its partition has no leader. */
export class Elector {
  #problem: string | undefined;
  /** Why the last epoch that it took could not begin. */
  #awaited: string | undefined;
  readonly #replica: Replica;
  readonly #survey: Survey;
  #running = false;
  #notBefore = 0;
  #attempts = 0;
  #troubleSince: number | undefined;
  /** The epoch that this process swapped in. It counts once: a leadership that has ended is never taken up again. */
  #claimedEpoch: number | undefined;

  constructor(replica: Replica) {
    this.#replica = replica;
    this.#survey = new Survey(replica.context, replica.entry, (promise) => replica.answerSurvey(promise));
  }

  get problem(): string | undefined {
    return this.#problem ?? (this.#replica.role ? undefined : this.#awaited);
  }

  get idle(): boolean {
    return !this.#running && this.#troubleSince === undefined;
  }

  /** Leads or follows, as a status says that the replica has stored. */
  async assumeRole(status: PartitionStatus): Promise<void> {
    const replica = this.#replica;
    if (replica.role) return leaderOf(replica)?.update(status);
    this.reset();
    if (status.leader !== replica.context.broker) {
      if (replica.isCurrent(status.epoch)) replica.role = new Follower(replica, status);
    } else if (inIsr(status, replica.id) && this.#claimedEpoch === status.epoch) {
      this.#claimedEpoch = undefined;
      await this.#lead(status, undefined);
    }
  }

  /** Something has moved, so whatever trouble there was starts afresh. */
  reset(): void {
    this.#troubleSince = undefined;
    this.#attempts = 0;
    this.#notBefore =
      this.#awaited && !this.#replica.role ? this.#replica.context.system.clock.elapsed() + this.#replica.timeoutMs : 0;
    this.#problem = undefined;
  }

  tick(now: number): void {
    const { context, retiring, busy } = this.#replica;
    if (this.#running || retiring || busy) return;
    const remedy = this.#remedy(now);
    if (!remedy || now < this.#notBefore) return;
    const { clock, random } = context.system;
    this.#running = true;
    const attempt = this.#remedies[remedy]();
    Promise.allSettled([attempt, this.#resumeUnless(attempt)])
      .then(() => attempt)
      .catch((error: unknown) => this.#report(`Cannot elect a leader: ${messageOf(error)}`))
      .finally(() => {
        this.#running = false;
        const waitMs = (Math.min(this.#attempts++, 10) * this.#replica.timeoutMs) / 20;
        this.#notBefore = clock.elapsed() + waitMs * (0.5 + random());
      });
  }

  /** The first attempts fail only because the other replicas are still opening, so the next need not back off. */
  hurry(now: number): void {
    if (this.#troubleMs < this.#replica.timeoutMs) this.#notBefore = this.#attempts = 0;
    this.tick(now);
  }

  /** The leader asks this replica to lead. */
  async acceptHandOver({ epoch, dropLeader }: Request<'takeOver'>): Promise<Reply<'takeOver'>> {
    const replica = this.#replica;
    // The swap needs the latest revision, which may be on its way to the disk.
    await replica.exclusive(() => Promise.resolve());
    const { status } = replica.state;
    if (status?.epoch === epoch && !replica.retiring) await this.#takeOver(status, dropLeader, 'hand-over');
    return { status: replica.entry.stored.status };
  }

  #remedy(now: number): Remedy | undefined {
    const { context, entry, spec, state, timeoutMs } = this.#replica;
    const { status } = state;
    const trouble = { doubted: !isUsable(entry.stored.status, state), role: this.#faring(now) };
    if (!trouble.doubted && trouble.role === 'working') return void this.reset();
    const forMs = now - (this.#troubleSince ??= now);
    const turn = status ? turnMs(spec, status, context.broker, context.peers.unheard(now)) : Infinity;
    return remedyFor(trouble, { forMs, turnMs: turn, timeoutMs });
  }

  #faring(now: number): Trouble['role'] {
    const { role } = this.#replica;
    if (role instanceof Follower) return role.suspectsLeader(now) ? 'suspicious' : 'working';
    if (!(role instanceof Leader)) return 'none';
    if (role.resumed) return 'resumed';
    return role.problem ? 'stalled' : 'working';
  }

  readonly #remedies: Record<Remedy, () => Promise<void>> = {
    checkStore: async () => {
      const replica = this.#replica;
      if (replica.state.status && isUsable((await replica.entry.refresh())?.status, replica.state)) return;
      await this.#electAmongAll();
    },
    failOver: () => this.#failOver(this.#replica.state.status!),
    // Once this write lands, none that an earlier process sent can, and the ISR may change again.
    leaveResumedEpoch: async () => {
      const { role, state } = this.#replica;
      if (role?.problem) await this.#remedies.askForNews();
      await this.#takeOver(state.status!, false, 'failover').catch((error: unknown) => {
        // The partition has a leader, and the watch reports the outage.
        if (!hasCode(error, 'STORE_UNAVAILABLE')) throw error;
      });
    },
    askForNews: async () => {
      await this.#adoptNews(await this.#ask(this.#replica.entry.others));
    },
  };

  async #failOver(status: PartitionStatus): Promise<void> {
    const replica = this.#replica;
    const { role, spec, id } = replica;
    if (!inIsr(status, id)) return this.#electAmongAll();
    const leaderIsGone = status.leader === id.broker || (role instanceof Follower && role.leaderRefuses);
    const needed = answersNeeded(spec, status, leaderIsGone);
    const answers = await this.#ask(replica.entry.others.filter((broker) => broker !== status.leader));
    if (answers.length < needed) answers.push(...(await this.#ask([status.leader])));
    await this.#adoptNews(answers);
    if (replica.state.status !== status) return;
    switch (judgeFailover(status, { broker: id.broker, endOffset: replica.log.endOffset }, answers, needed)) {
      case 'vetoed':
        return;
      case 'tooFewAnswers':
        return this.#report(`Too few of the other brokers answer to replace broker ${status.leader} as the leader.`);
      case 'lacksRecords':
        return this.#ownUpToLoss();
      case 'takeOver':
        await this.#takeOver(status, true, 'failover');
    }
  }

  /** Swaps this replica in as the next epoch's leader, unless the status has moved on. */
  async #takeOver(from: PartitionStatus, dropLeader: boolean, cause: 'failover' | 'hand-over'): Promise<void> {
    const { entry, context } = this.#replica;
    // The second try is for a version that moved because the spec did.
    for (let tries = 0; tries < 2; tries++) {
      const seen = tries === 0 && sameStatus(entry.stored.status, from) ? entry.stored : await entry.refresh();
      if (!seen || !mayLead(this.#replica.id, this.#replica.state, from, seen.status)) return;
      const status = takeOver(seen.spec, from, context.broker, dropLeader);
      this.#claimedEpoch = status.epoch;
      if (await entry.swap(seen, status)) return context.meter.elected(entry.spec.topic, cause);
    }
  }

  /** If the ISR still names a replica that lacks committed records, its volume was rolled back. */
  async #ownUpToLoss(): Promise<void> {
    const replica = this.#replica;
    const seen = await replica.entry.refresh();
    await replica.exclusive(async () => {
      if (inIsr(seen?.status, replica.id)) await replica.renewAsRolledBack();
    });
  }

  async #electAmongAll(): Promise<void> {
    const { name, entry, context, timeoutMs } = this.#replica;
    const { broker, system, meter } = context;
    const recover = `run: logtopic recover ${entry.spec.topic} --partition ${entry.spec.partition}`;
    const brokers = holders(entry.spec);
    const answers = await this.#survey.ask(brokers, timeoutMs / 2);
    await this.#adoptNews(answers);
    const known = { spec: entry.spec, status: entry.stored.status };
    const first = judgeSurvey(known, brokers, answers, { broker, waitedMs: this.#troubleMs });
    if (first === 'someAreSilent') {
      const silent = silentAmong(brokers, answers).join(' and ');
      this.#report(`No leader until broker ${silent} answers. If it is gone for good, ${recover}`);
    }
    const seen = first === 'hold' && (await entry.refresh());
    if (!seen) return;
    const second = judgeElection(seen, brokers, answers);
    if (second === 'dataLost')
      this.#report(`Every in-sync replica has lost its data. To go on with what is left, ${recover}`);
    const status = second === 'elect' && (await this.#survey.propose(seen, answers, false));
    if (!status) return;
    // A winner elsewhere finds itself named in an epoch that it did not swap in, and takes the next one.
    if (status.leader === broker) this.#claimedEpoch = status.epoch;
    if (!(await entry.swap(seen, status))) return;
    meter.elected(entry.spec.topic, 'survey');
    if (status.possibleLoss?.epoch !== status.epoch) return;
    const { offset } = status.possibleLoss;
    system.logger.warn({ partition: name, offset }, 'acknowledged records after this offset may be lost');
  }

  /** A new epoch is the better way on, so the store gets a moment to give one. */
  async #resumeUnless(attempt: Promise<void>): Promise<void> {
    const replica = this.#replica;
    const { context, notes, log } = replica;
    const possible = (): boolean => !replica.role && notes.current?.epoch === (replica.state.status?.epoch ?? -1);
    if (!possible()) return;
    await within(context.system.clock, replica.timeoutMs / 8, attempt).catch(() => undefined);
    if (!possible()) return;
    const answers = await this.#ask(replica.entry.others);
    await this.#adoptNews(answers);
    await replica.exclusive(async () => {
      const { role, state } = replica;
      const self = { broker: context.broker, bootId: context.system.bootId, state, endOffset: log.endOffset };
      const note = notes.current;
      if (!role && note && mayResume(note, self, answers)) await this.#lead(state.status!, note);
    });
  }

  async #lead(status: PartitionStatus, resumed: EpochNote | undefined): Promise<void> {
    const { name, log, context } = this.#replica;
    if (this.#replica.settings.archive && predatesLoss(status, this.#replica.matchedEpoch)) {
      try {
        await catchUp(this.#replica, status);
      } catch (error) {
        this.#awaited = `No leader until its archive can be read, since records were lost. ${messageOf(error)}`;
        return context.system.logger.warn({ partition: name, problem: this.#awaited }, 'no leader elected');
      }
    }
    this.#awaited = undefined;
    await log.sync();
    if (!this.#replica.isCurrent(status.epoch)) return;
    const leader = new Leader(this.#replica, status, resumed);
    this.#replica.role = leader;
    const fields = { partition: name, epoch: status.epoch, from: log.endOffset };
    context.system.logger.info(fields, resumed ? 'leading again in the same epoch until the store answers' : 'leading');
    leader.tick(context.system.clock.elapsed());
  }

  #ask(brokers: readonly number[]): Promise<SurveyAnswer[]> {
    return this.#survey.ask(brokers, this.#replica.timeoutMs / 4);
  }

  async #adoptNews(answers: readonly SurveyAnswer[]): Promise<void> {
    for (const { status } of answers) if (status) await this.#replica.adopt(status);
  }

  get #troubleMs(): number {
    return this.#replica.context.system.clock.elapsed() - (this.#troubleSince ?? Infinity);
  }

  #report(problem: string): void {
    const { context, name, timeoutMs } = this.#replica;
    // Brokers that start together miss each other at first, which is not worth a warning.
    if (this.#troubleMs < timeoutMs) return;
    if (problem !== this.#problem) context.system.logger.warn({ partition: name, problem }, 'no leader elected');
    this.#problem = problem;
  }
}
