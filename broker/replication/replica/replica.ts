import { Limiter } from '../../../util/limiter.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import type { SurveyAnswer } from '../../../protocol/messages/peer.ts';
import type { Log, LogEvents } from '../../log/log.ts';
import { refusals } from '../../partition/refusals.ts';
import type { PartitionSettings, PartitionSpec, PartitionStatus } from '../../store/store.ts';
import type { Context } from '../context.ts';
import { matchedEpoch } from '../rules/epochs.ts';
import { afterAdopting, doubtAtRestart, firstState, newIncarnation, parseState } from '../rules/replica-state.ts';
import type { ReplicaState } from '../rules/replica-state.ts';
import { holders, inIsr, isUsable } from '../rules/statuses.ts';
import type { ReplicaId } from '../rules/statuses.ts';
import type { EpochNotes } from './epoch-notes.ts';
import type { StoreEntry } from './store-entry.ts';

/** Leading or following, for one epoch. */
export interface Role {
  readonly epoch: number;
  readonly problem: string | undefined;
  /** Whether the replica holds all that is committed, as far as it was last told. */
  readonly caughtUp: boolean;
  /** Whether it is a working leader, or has lately heard from one. */
  seesLeader(now: number): boolean;
  /** Whether ticks would find nothing to do until it wakes its replica, or a peer ceases to be steady. */
  isIdle(now: number): boolean;
  woken?(): void;
  /** The assigned replicas may have changed. */
  reassigned?(): void;
  end(error: LogtopicError): void;
}

/** What outlives a failure of the log, and hears what becomes of the replica. */
export interface ReplicaHost extends LogEvents {
  readonly context: Context;
  readonly entry: StoreEntry;
  readonly notes: EpochNotes;
  failed(error: unknown): void;
  /** The status is stored, and may be acted on. No other task of the replica runs until this resolves. */
  adopted(status: PartitionStatus): Promise<void>;
  promised(): void;
  wake(): void;
}

/** This broker's open log of a partition, the replication state stored beside it, and the role that it plays. */
export class Replica {
  readonly context: Context;
  readonly entry: StoreEntry;
  readonly notes: EpochNotes;
  readonly name: string;
  readonly log: Log;
  role: Role | undefined;
  /** The broker is stopping, so this replica takes on nothing new. */
  retiring = false;
  appendedBytes = 0;
  readonly #host: ReplicaHost;
  readonly #queue = new Limiter(1);
  #state: ReplicaState;
  /** The highest epoch it has heard of or been asked to promise, stored or not. No role of an older one may start. */
  #newestEpoch = 0;
  readonly #ended = new AbortController();
  #hasCaughtUp = false;
  #becomingDurable = false;
  #tasks = 0;
  #taskStartedAt: number | undefined;

  private constructor(host: ReplicaHost, log: Log, state: ReplicaState) {
    this.context = host.context;
    this.entry = host.entry;
    this.notes = host.notes;
    this.name = host.entry.name;
    this.log = log;
    this.#host = host;
    this.#state = state;
  }

  static async open(host: ReplicaHost, afterFailure: boolean): Promise<Replica> {
    const { directory, volumeId, system } = host.context;
    const { spec } = host.entry;
    const { topic, topicId, partition, settings, creation } = spec;
    const log = await directory.open({ topic, topicId, partition, created: creation !== undefined }, settings, host);
    try {
      const saved = parseState(log.replicaState);
      const state = saved ?? firstState(newIncarnation(system.random), volumeId, await log.scanEpochs());
      const replica = new Replica(host, log, state);
      const hasPeers = holders(spec).length > 1;
      const doubt = doubtAtRestart(state, { volumeId, bootId: system.bootId, tail: log.tail, hasPeers, afterFailure });
      if (doubt) await replica.renew(doubt.reason, doubt.change);
      else if (!saved || log.tail !== 'whole') await replica.save({});
      return replica;
    } catch (error) {
      await log.close().catch(() => undefined);
      throw error;
    }
  }

  get spec(): PartitionSpec {
    return this.entry.spec;
  }

  get settings(): PartitionSettings {
    return this.entry.spec.settings;
  }

  get timeoutMs(): number {
    return this.settings.failoverTimeoutMs;
  }

  get state(): ReplicaState {
    return this.#state;
  }

  get id(): ReplicaId {
    return { broker: this.context.broker, incarnation: this.#state.incarnation };
  }

  /** Readers see nothing below it. The log itself starts only between batches. */
  get trimmedOffset(): number {
    return this.#state.trimmedOffset ?? 0;
  }

  /** Whether its archive may hold records that the volumes do not. One at a new url may, until it has been listed. */
  get isTiered(): boolean {
    return this.#state.status?.archive?.tiered === true && this.settings.archive !== undefined;
  }

  /** Of the whole log, wherever it lies. */
  get startOffset(): number {
    return Math.min(this.log.startOffset, this.isTiered ? this.#state.status!.archive!.floor : Infinity);
  }

  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  get firstOffset(): number {
    return Math.max(this.startOffset, Math.min(this.trimmedOffset, this.log.highWatermark));
  }

  get matchedEpoch(): number {
    return matchedEpoch(this.#state.history, this.log.endOffset);
  }

  /** Only once it is stored that a power cut would take confirmed records with it. */
  get mayConfirmUnsynced(): boolean {
    return !this.#becomingDurable && this.#state.unsyncedInBoot === this.context.system.bootId;
  }

  get busy(): boolean {
    return this.#tasks > 0;
  }

  get taskStartedAt(): number | undefined {
    return this.#taskStartedAt;
  }

  /** Whether it is in the ISR, and has shown since it opened that it holds all that is committed. */
  get inSync(): boolean {
    this.#hasCaughtUp ||= this.role?.caughtUp === true;
    return this.#hasCaughtUp && this.role !== undefined && inIsr(this.#state.status, this.id);
  }

  /** Has it ticked again, if it was idle. */
  wake(): void {
    this.#host.wake();
  }

  /** Whether a role of this epoch may still start. */
  isCurrent(epoch: number): boolean {
    return !this.ended.aborted && epoch >= this.#newestEpoch;
  }

  /** Stores and acts on a status, if it is news. Resolves when that is done. */
  adopt(status: PartitionStatus): Promise<void> {
    const isStored = (): boolean => status.revision === this.#state.status?.revision;
    const isNews = (): boolean =>
      !this.ended.aborted &&
      isUsable(status, this.#state) &&
      (!isStored() || (!this.role && status.leader !== this.context.broker));
    if (!isNews()) return Promise.resolve();
    this.#leaveEpochsBelow(status.epoch);
    return this.exclusive(async () => {
      if (!isNews()) return;
      if (!isStored()) await this.save(afterAdopting(status, this.id));
      await this.#host.adopted(status);
    });
  }

  /** Where it stands. With `promise`, it first gives up its role and stores that older epochs are over. */
  async answerSurvey(promise: number | undefined): Promise<SurveyAnswer> {
    if (promise === undefined) return this.#surveyAnswer();
    const check = (): void => {
      if (promise > this.#state.promisedEpoch && !this.ended.aborted) return;
      throw refusals.notLeader(this.name, this.context.broker, `It is already past epoch ${promise - 1}.`);
    };
    check();
    this.#leaveEpochsBelow(promise);
    return this.exclusive(async () => {
      check();
      await this.log.sync();
      await this.save({ promisedEpoch: promise });
      this.#host.promised();
      return this.#surveyAnswer();
    });
  }

  /** Applies the spec, and stores whether it may confirm records before they are synced. */
  async configure(): Promise<void> {
    const lazy = (): boolean => this.settings.durability === 'replicated';
    this.log.configure(this.settings);
    this.role?.reassigned?.();
    if (this.ended.aborted || (lazy() === this.mayConfirmUnsynced && !this.busy)) return;
    await this.exclusive(async () => {
      if (lazy() === this.mayConfirmUnsynced) return;
      if (!lazy()) return this.#becomeDurable();
      await this.save({ unsyncedInBoot: this.context.system.bootId });
    });
  }

  /** Runs tasks one at a time, in order. Whatever saves the state or truncates the log goes through here. */
  exclusive<T>(task: () => Promise<T>): Promise<T> {
    this.wake();
    this.#tasks++;
    return this.#queue.run(async () => {
      this.#taskStartedAt = this.context.system.clock.elapsed();
      try {
        return await task();
      } finally {
        this.#taskStartedAt = undefined;
        this.#tasks--;
      }
    });
  }

  /** `state` shows the change only once it is durable. */
  async save(change: Partial<ReplicaState>): Promise<void> {
    const state = { ...this.#state, ...change };
    try {
      await this.log.saveReplicaState(JSON.stringify(state));
    } catch (error) {
      // Either text may be on the disk now; only opening the log again can tell.
      this.#host.failed(error);
      throw error;
    }
    this.#state = state;
  }

  /** Becomes a new incarnation, which is in no ISR, and keeps its log. */
  async renew(reason: string, change: Partial<ReplicaState>): Promise<void> {
    const { random, logger } = this.context.system;
    await this.save({ ...change, incarnation: newIncarnation(random) });
    logger.warn({ partition: this.name, reason }, 'this replica may lack records it confirmed, so it counts as new');
  }

  /** For an in-sync replica that turns out to lack committed records. */
  renewAsRolledBack(): Promise<void> {
    return this.renew('it lacks committed records', { lossy: true, rolledBack: true });
  }

  /** From this call on it leads, follows and promises nothing. */
  end(error: LogtopicError): void {
    this.#ended.abort(error);
    this.retiring = true;
    this.role?.end(error);
    this.role = undefined;
  }

  /** With `clean`, stores what lets a replica that confirms before syncing stay in sync across a reboot. */
  close(clean: boolean): Promise<void> {
    return this.exclusive(async () => {
      try {
        if (clean && this.#state.unsyncedInBoot !== undefined) await this.#becomeDurable();
      } finally {
        await this.log.close();
      }
    });
  }

  async #becomeDurable(): Promise<void> {
    this.#becomingDurable = true;
    await this.log.sync();
    await this.save({ unsyncedInBoot: undefined });
    this.#becomingDurable = false;
  }

  /** This cannot wait for the disk: a leader whose disk hangs must still let its clients go. */
  #leaveEpochsBelow(epoch: number): void {
    this.#newestEpoch = Math.max(this.#newestEpoch, epoch);
    if (!this.role || this.role.epoch >= epoch) return;
    this.role.end(refusals.notLeader(this.name, this.context.broker));
    // Only its current leader's word counts.
    this.log.allowRemoval(0, false);
    this.role = undefined;
  }

  #surveyAnswer(): SurveyAnswer {
    const { promisedEpoch, status, blank, lossy } = this.#state;
    const { startOffset, endOffset, highWatermark, damaged } = this.log;
    return {
      ...this.id,
      promisedEpoch,
      status,
      matchedEpoch: this.matchedEpoch,
      startOffset,
      endOffset,
      highWatermark,
      blank,
      lossy,
      damaged: damaged.length > 0,
      seesLeader: this.role?.seesLeader(this.context.system.clock.elapsed()) ?? false,
    };
  }
}
