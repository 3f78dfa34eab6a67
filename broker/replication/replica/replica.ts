import { sleep, within } from '../../../util/clock.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { Standing } from '../../../protocol/messages/peer.ts';
import type { PartitionStatus } from '../../store/store.ts';
import type { Context } from '../context.ts';
import { Elector } from '../roles/elector.ts';
import type { Entry } from './entry.ts';
import { Follower } from '../roles/follower.ts';
import { HandOver } from '../roles/hand-over.ts';
import { Leader } from '../roles/leader.ts';
import type { LocalCopy } from './local-copy.ts';
import { refusals } from '../../partition/refusals.ts';
import { mayResume } from '../roles/resume.ts';
import type { EpochNote, EpochNotes } from '../roles/resume.ts';
import type { RoleContext } from '../roles/role-context.ts';
import { isMember, isUsable } from '../rules/statuses.ts';
import { Survey } from '../roles/survey.ts';

/** Less than a full timeout, so that peers who began to suspect the leader at about the same time do not veto. */
const VETO_TIMEOUTS = 0.75;
const RETIRE_TIMEOUTS = 2;

/** A working copy of a partition: it stores each status, and then leads or follows as that says. */
export class Replica implements RoleContext {
  readonly context: Context;
  readonly entry: Entry;
  readonly copy: LocalCopy;
  readonly notes: EpochNotes;
  readonly #elector: Elector;
  #role: Leader | Follower | undefined;
  #handOver: HandOver | undefined;
  /** The highest epoch it has heard of or been asked to promise, stored or not. No role of an older one may start. */
  #newestEpoch = 0;
  #retiring = false;
  #ended = false;
  #hasCaughtUp = false;

  constructor(context: Context, entry: Entry, copy: LocalCopy, notes: EpochNotes) {
    this.context = context;
    this.entry = entry;
    this.copy = copy;
    this.notes = notes;
    const survey = new Survey(context, entry, (promise) => this.standing(promise));
    this.#elector = new Elector(this, survey, () => this.#role);
  }

  get leader(): Leader | undefined {
    return this.#role instanceof Leader ? this.#role : undefined;
  }

  get role(): 'leader' | 'follower' | 'waiting' {
    if (!this.#role) return 'waiting';
    return this.#role instanceof Leader ? 'leader' : 'follower';
  }

  /** Whether it is a member, and has shown since it opened that it holds all that is committed. */
  get inSync(): boolean {
    this.#hasCaughtUp ||= this.#role instanceof Leader || this.#role?.caughtUp === true;
    return this.#hasCaughtUp && this.#role !== undefined && isMember(this.copy.state.status, this.copy.id);
  }

  /** False while it leads and cannot take writes. */
  get writable(): boolean {
    return !this.leader || (this.leader.open && !this.leader.stall);
  }

  get problem(): string | undefined {
    return this.#elector.problem ?? (this.#role instanceof Leader ? this.#role.stall?.message : this.#role?.problem);
  }

  retiring(): boolean {
    return this.#retiring;
  }

  adopt(status: PartitionStatus): Promise<void> {
    const { copy } = this;
    const isNews = (): boolean =>
      !this.#ended &&
      isUsable(status, copy.state) &&
      (status.revision !== copy.state.status?.revision || (!this.#role && status.leader !== this.context.broker));
    if (!isNews()) return Promise.resolve();
    this.#leaveEpochsBelow(status.epoch);
    return copy.exclusive(async () => {
      if (!isNews()) return;
      if (status.revision !== copy.state.status?.revision) {
        const cleared = isMember(status, copy.id) ? { blank: false, lossy: false, rolledBack: undefined } : {};
        await copy.save({ status, promisedEpoch: status.epoch, ...cleared });
      }
      await this.#assumeRole(status);
    });
  }

  resume(answers: readonly Standing[]): Promise<void> {
    const { copy, context, notes } = this;
    return copy.exclusive(async () => {
      const { state, log } = copy;
      const self = { broker: context.broker, bootId: context.system.bootId, state, endOffset: log.endOffset };
      const note = notes.current;
      if (!this.#role && note && mayResume(note, self, answers)) await this.#lead(state.status!, note);
    });
  }

  /** Applies the spec. */
  async configure(): Promise<void> {
    const { copy, entry } = this;
    copy.log.configure(entry.spec.settings);
    this.leader?.reassigned();
    const settled = (entry.spec.settings.durability === 'replicated') === copy.mayConfirmUnsynced && !copy.busy;
    if (!settled && !this.#ended) await copy.setDurability(() => entry.spec.settings.durability);
  }

  tick(now: number): void {
    if (this.#ended) return;
    this.leader?.tick(now);
    void this.#handOver?.tick(now);
    this.#elector.tick(now);
  }

  /** Where it stands. With `promise`, it first gives up its role and stores that older epochs are over. */
  async standing(promise: number | undefined): Promise<Standing> {
    const { copy } = this;
    if (promise === undefined) return this.#standing();
    const check = (): void => {
      if (promise > copy.state.promisedEpoch && !this.#ended) return;
      throw refusals.notLeader(this.entry.name, this.context.broker, `It is already past epoch ${promise - 1}.`);
    };
    check();
    this.#leaveEpochsBelow(promise);
    return copy.exclusive(async () => {
      check();
      await copy.log.sync();
      await copy.save({ promisedEpoch: promise });
      this.#elector.reset();
      return this.#standing();
    });
  }

  /** The leader asks this member to lead. */
  async takeOver({ epoch, dropLeader }: Request<'takeOver'>): Promise<Reply<'takeOver'>> {
    const { copy, entry } = this;
    // The swap needs the latest revision, which may be on its way to the disk.
    await copy.exclusive(() => Promise.resolve());
    const { status } = copy.state;
    if (status?.epoch === epoch && !this.#retiring && !this.#ended) {
      await this.#elector.takeOver(status, dropLeader, 'hand-over');
    }
    return { status: entry.stored.status };
  }

  /** Gets out of the way before the broker stops, so that nobody has to wait for a timeout. */
  async retire(): Promise<void> {
    const { clock } = this.context.system;
    const timeoutMs = this.entry.spec.settings.failoverTimeoutMs;
    const deadline = clock.elapsed() + RETIRE_TIMEOUTS * timeoutMs;
    this.#retiring = true;
    while (this.leader?.successors().length && clock.elapsed() < deadline) {
      await (this.#handOver?.tick(clock.elapsed()) ?? sleep(clock, timeoutMs / 40));
    }
    if (this.#role instanceof Follower) await within(clock, timeoutMs, this.#role.leave()).catch(() => undefined);
  }

  /** From this call on it leads, follows and promises nothing. */
  end(error: LogtopicError): void {
    this.#ended = true;
    this.#retiring = true;
    this.#endRole(error);
  }

  /** This cannot wait for the disk: a leader whose disk hangs must still let its clients go. */
  #leaveEpochsBelow(epoch: number): void {
    this.#newestEpoch = Math.max(this.#newestEpoch, epoch);
    if (this.#role && this.#role.epoch < epoch) this.#endRole(refusals.notLeader(this.entry.name, this.context.broker));
  }

  #endRole(error: LogtopicError): void {
    this.#role?.end(error);
    this.#role = undefined;
    this.#handOver = undefined;
  }

  async #assumeRole(status: PartitionStatus): Promise<void> {
    const { copy, context } = this;
    if (this.#role) return this.leader?.update(status);
    this.#elector.reset();
    if (status.leader !== context.broker) {
      if (this.#isCurrent(status)) this.#role = new Follower(this, status);
    } else if (isMember(status, copy.id) && this.#elector.redeem(status.epoch)) {
      await this.#lead(status, undefined);
    }
  }

  #isCurrent(status: PartitionStatus): boolean {
    return !this.#ended && status.epoch >= this.#newestEpoch;
  }

  async #lead(status: PartitionStatus, resumed: EpochNote | undefined): Promise<void> {
    const { copy, context, entry } = this;
    await copy.log.sync();
    if (!this.#isCurrent(status)) return;
    const leader = new Leader(this, status, resumed);
    this.#role = leader;
    this.#handOver = new HandOver(this, leader);
    const fields = { partition: entry.name, epoch: status.epoch, from: copy.log.endOffset };
    context.system.logger.info(fields, resumed ? 'leading again in the same epoch until the store answers' : 'leading');
    leader.tick(context.system.clock.elapsed());
  }

  #standing(): Standing {
    const { log, state, id, matchedEpoch } = this.copy;
    const role = this.#role;
    const now = this.context.system.clock.elapsed();
    const recently = now - VETO_TIMEOUTS * this.entry.spec.settings.failoverTimeoutMs;
    return {
      ...id,
      promisedEpoch: state.promisedEpoch,
      status: state.status,
      matchedEpoch,
      startOffset: log.startOffset,
      endOffset: log.endOffset,
      highWatermark: log.highWatermark,
      blank: state.blank,
      lossy: state.lossy,
      damaged: log.damaged.length > 0,
      seesLeader: role instanceof Leader ? role.vouches(now) : role !== undefined && role.heardAt > recently,
    };
  }
}
