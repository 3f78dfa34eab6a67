import type { LogtopicError } from '../../../protocol/errors.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { Log, LogRead, ReadableLog } from '../../log/log.ts';
import type { Cancellation } from '../../partition/leadership.ts';
import { Partition } from '../../partition/partition.ts';
import type { Replication } from '../../partition/partition.ts';
import { refusals } from '../../partition/refusals.ts';
import { Polls } from '../../partition/waiting.ts';
import type { PartitionFetch } from '../../partition/waiting.ts';
import type { PartitionSpec, PartitionStatus } from '../../store/store.ts';
import type { Replica, Role } from '../replica/replica.ts';
import { admit, needsIsrChange } from '../rules/admission.ts';
import type { Admission } from '../rules/admission.ts';
import { committedOffset, isTrimmed, mayOpen } from '../rules/commit.ts';
import type { Successor } from '../rules/election/hand-over.ts';
import type { EpochNote } from '../rules/election/resume.ts';
import { historyUpTo, withEpoch } from '../rules/epochs.ts';
import type { History } from '../rules/epochs.ts';
import { caughtUp, lagging, reviseIsr } from '../rules/isr.ts';
import { knowsTrim, Progress } from '../rules/progress.ts';
import type { LeaderView } from '../rules/progress.ts';
import { holders, inIsr } from '../rules/statuses.ts';
import type { ReplicaId } from '../rules/statuses.ts';
import { Archiving } from './archiving.ts';
import { Expiry } from './expiry.ts';
import { HandOver } from './hand-over.ts';
import { IsrChanges } from './isr-changes.ts';

/** An idle follower is answered after this many failover timeouts, so that offsets that rarely move get across. */
const IDLE_POLL_TIMEOUTS = 5;

const FIRST_RELEASE_PRODUCERS = 1_000;

interface FollowerFetch extends PartitionFetch {
  readonly waitMs: number;
  reply(read: LogRead | undefined): Reply<'replicate'>;
  /** Must follow, with or without a reply. */
  end(): void;
}

/**
 * Leads a partition for one epoch. The epoch opens, and takes writes, only once the whole ISR has stored its status.
 * Until then no replica records its start, so an epoch taken on a stale store leaves no trace in any election.
 */
export class Leader implements Role, Replication {
  readonly epoch: number;
  /** Set if an earlier process opened this epoch. It then leaves the ISR alone, and takes a new epoch when it can. */
  readonly resumed: EpochNote | undefined;
  readonly partition: Partition;
  readonly handOver: HandOver;
  readonly caughtUp = true;
  status: PartitionStatus;
  /** Absent unless the topic has, or had, an archive or one to restore from. */
  archiving: Archiving | undefined;
  readonly #replica: Replica;
  readonly #log: Log;
  readonly #progress: Progress;
  readonly #expiry: Expiry;
  readonly #changes: IsrChanges;
  readonly #polls = new Polls();
  /** By follower, when it was given the batches that it has yet to confirm. */
  readonly #givenAt = new Map<number, number>();
  #phase: 'closed' | 'opening' | 'open' = 'closed';
  #announced = false;
  #lagging: ReplicaId[] = [];
  #admission: Admission = { stall: undefined, noRoom: undefined };
  #unconfirmed: { offset: number; since: number } | undefined;
  #ticking = false;

  /** The log must be synced, and the status stored. */
  constructor(replica: Replica, status: PartitionStatus, resumed: EpochNote | undefined) {
    const { clock, bootId } = replica.context.system;
    const { epoch } = status;
    const voters = status.inSync.map(({ broker }) => broker);
    if (!resumed) replica.notes.store({ epoch, incarnation: replica.state.incarnation, bootId, voters, followers: [] });
    this.epoch = epoch;
    this.resumed = resumed;
    this.status = status;
    this.#replica = replica;
    this.#log = replica.log;
    this.partition = new Partition(replica, this);
    this.handOver = new HandOver(replica, this);
    this.#changes = new IsrChanges(replica, this);
    this.#progress = new Progress(clock.elapsed());
    this.#expiry = new Expiry(replica);
    this.#configureArchiving();
  }

  get open(): boolean {
    return this.#phase === 'open';
  }

  /** Set while nothing can commit. */
  get problem(): string | undefined {
    return this.#admission.stall?.message;
  }

  /** Set while writes are refused for want of room, here or on followers. */
  get noRoom(): LogtopicError | undefined {
    return this.#log.full
      ? refusals.noRoom(this.#replica.name, [this.status.leader], this.#created)
      : this.#admission.noRoom;
  }

  get refusal(): LogtopicError | undefined {
    if (this.archiving?.problem && this.noRoom) return refusals.notArchived(this.#replica.name, this.archiving.problem);
    return (this.handOver.pausesWrites ? this.noRoom : this.#admission.noRoom) ?? this.markerRefusal;
  }

  get markerRefusal(): LogtopicError | undefined {
    const { name } = this.#replica;
    if (this.handOver.pausesWrites) return refusals.handingOver(name);
    return this.#admission.stall ?? (this.open ? undefined : refusals.notReady(name));
  }

  get readable(): ReadableLog {
    return this.archiving && this.#replica.isTiered ? this.archiving.tiered : this.#log;
  }

  get notRestored(): LogtopicError | undefined {
    return this.archiving?.notRestored;
  }

  get expiredOffset(): number {
    return this.#expiry.expiredOffset;
  }

  get followersAreFull(): boolean {
    return this.#replica.entry.others.some((broker) => this.#progress.lastRequest(broker)?.full);
  }

  get syncs(): boolean {
    return this.#replica.settings.durability === 'fsync' || !this.#replica.mayConfirmUnsynced;
  }

  get knowsEnd(): boolean {
    return this.open && this.#lagging.length === 0;
  }

  get history(): History {
    return historyUpTo(this.#replica.state.history, this.partition.epochStart);
  }

  readonly mayBeRepaired = (): boolean =>
    this.#replica.entry.others.some((broker) => !this.#progress.lastRequest(broker)?.damaged);

  async trim(offset: number): Promise<void> {
    const replica = this.#replica;
    await replica.exclusive(async () => {
      this.partition.ended.throwIfAborted();
      if (offset > replica.trimmedOffset) await replica.save({ trimmedOffset: offset });
    });
    this.archiving?.configure();
    this.progressed();
  }

  isTrimmed(offset: number): boolean {
    return isTrimmed(offset, this.#view(), this.#progress);
  }

  /** Commits what can be committed. */
  advance(): void {
    const { partition } = this;
    if (partition.ended.aborted) return;
    this.#replica.wake();
    const view = this.#view();
    if (this.#phase === 'closed' && mayOpen(view, this.#progress)) this.#open();
    partition.commit(committedOffset(view, this.#progress) ?? 0, view.confirmedOffset, view.writtenOffset);
    if (!this.#announced && this.open && partition.established) {
      this.#announced = true;
      const { context, spec } = this.#replica;
      context.established(spec.topic, spec.partition, partition);
    }
  }

  follow(request: Request<'follow'>): Reply<'follow'> {
    this.#requireFormat(request);
    const { status, history } = this;
    const { startOffset, endOffset, highWatermark, damaged } = this.#log;
    const appendAges = this.#log.appendAges();
    return { status, history, startOffset, endOffset, highWatermark, damaged: damaged.length > 0, appendAges };
  }

  /** Takes what the request confirms. The service's scheduler then waits and reads for it. */
  replicate(request: Request<'replicate'>, cancellation: Cancellation): FollowerFetch {
    const { name, log, notes, context, timeoutMs } = this.#replica;
    const { offset, from, verify } = request;
    this.#requireFormat(request);
    if (offset > log.writtenOffset || request.syncedOffset > offset) {
      throw refusals.pastTheEnd(name, offset, log.writtenOffset);
    }
    notes.add('followers', from);
    const [askedAt, { expiredOffset }] = [this.#now(), this.#expiry];
    this.#progress.asked(request, this.#view(askedAt));
    this.#expiry.heard(request);
    const givenAt = this.#givenAt.get(from);
    if (this.#givenAt.delete(from)) context.meter.replicated((askedAt - givenAt!) / 1000);
    const end = (): void => {
      this.#replica.wake();
      this.#progress.answered(from, log.writtenOffset, this.#now());
    };
    try {
      this.advance();
      if (!inIsr(this.status, { broker: from, incarnation: request.incarnation })) void this.#changes.review();
      if (this.#lagging.length > 0 || request.full || this.#admission.noRoom) this.#judge();
    } catch (error) {
      end();
      throw error;
    }
    return {
      polls: this.#polls,
      waitMs: IDLE_POLL_TIMEOUTS * timeoutMs * Math.max(1, context.slowdown() / 2),
      maxBytes: request.maxBytes,
      found: undefined,
      hasNews: () =>
        offset < log.writtenOffset ||
        request.revision < this.status.revision ||
        (this.open && !request.matched) ||
        !knowsTrim(request, this.#replica.trimmedOffset) ||
        (this.syncs && request.syncedOffset < offset) ||
        (this.#ticking && this.#hasSlowNews(request, askedAt, expiredOffset)),
      read: (maxBytes) => {
        this.partition.ended.throwIfAborted();
        this.#requireFormat(request);
        // A follower takes no record of this epoch before it has stored where the epoch starts.
        const limit = request.matched ? log.writtenOffset : this.#firstOffsetOfEpoch();
        const wanted = offset < limit && !cancellation.cancelled;
        return wanted ? this.partition.read({ offset, maxBytes, verify }, limit, this.#hasIntactSuccessor) : undefined;
      },
      reply: (read) => this.#replyTo(request, read),
      end,
    };
  }

  exportProducers({ offset, all }: Request<'producers'>): { reply: Reply<'producers'>; payload: Uint8Array } {
    const payload = this.#log.exportProducers(offset, all ? undefined : FIRST_RELEASE_PRODUCERS);
    return { reply: { forgottenAgoMs: this.#log.producersForgottenAgoMs }, payload };
  }

  async exportSkipped({ offset, to }: Request<'transactions'>): Promise<Reply<'transactions'>> {
    return { ...(await this.#log.exportSkipped(offset, to)), format: this.#log.format };
  }

  /** Resolves once the follower is out of the ISR, if the minimum lets it go. */
  async letLeave(broker: number): Promise<void> {
    this.#progress.leave(broker);
    // The change under way may have been decided before this was known.
    await this.#changes.review();
    await this.#changes.review();
  }

  revised(spec: PartitionSpec): PartitionStatus | undefined {
    if (this.partition.ended.aborted || this.resumed) return undefined;
    const [view, progress] = [this.#view(), this.#progress];
    const revised = reviseIsr(spec, this.status, {
      lagging: lagging(view, progress),
      caughtUp: caughtUp(view, progress),
    });
    const wanted = this.archiving?.wanted(spec);
    return wanted ? { ...(revised ?? { ...this.status, revision: this.status.revision + 1 }), ...wanted } : revised;
  }

  reviewStatus(): void {
    void this.#changes.review();
  }

  /** Takes a later status of the same epoch, once it is stored. */
  update(status: PartitionStatus): void {
    this.status = status;
    this.reassigned();
    this.#judge();
    this.progressed();
  }

  reassigned(): void {
    this.#configureArchiving();
    // It cannot know what its last process proposed.
    if (this.resumed) return;
    const voters = [...this.status.inSync, ...(this.#changes.proposed?.inSync ?? [])];
    this.#replica.notes.keepOnly([...holders(this.#replica.spec), ...voters.map(({ broker }) => broker)]);
  }

  progressed(): void {
    this.#polls.check();
    this.advance();
  }

  tick(now: number): void {
    const view = this.#view(now);
    this.#progress.tick(view);
    if (this.#unconfirmed && this.#unconfirmed.offset <= view.confirmedOffset) this.#unconfirmed = undefined;
    if (view.confirmedOffset < this.#log.endOffset) {
      this.#unconfirmed ??= { offset: this.#log.endOffset, since: now };
      // The topic may have only just asked for syncs.
      this.partition.sync();
    }
    this.#judge();
    void this.#changes.review();
    this.#expiry.tick(now);
    if (this.#log.stableOffset < this.#log.highWatermark) this.partition.transactions.tick();
    this.#log.allowTombstoneRemoval(this.#cleanedEverywhere());
    this.#ticking = true;
    this.progressed();
    this.#ticking = false;
  }

  isIdle(now: number): boolean {
    const [view, log] = [this.#view(now), this.#log];
    const settled = this.open && !this.resumed && this.#lagging.length === 0 && !this.refusal && !log.full;
    if (!settled || !this.#changes.idle || !this.handOver.idle || this.#unconfirmed) return false;
    if (log.highWatermark < log.endOffset) return false;
    return this.#replica.entry.others.every((broker) => this.#progress.isWaiting(broker, view));
  }

  diskHangs(now: number): boolean {
    const since = Math.min(this.#unconfirmed?.since ?? now, this.#replica.taskStartedAt ?? now);
    return now - since > this.#replica.timeoutMs;
  }

  /** Whether it can commit, or is doing all that another leader could do to get there. */
  seesLeader(now: number): boolean {
    return !this.diskHangs(now) && !this.#waitsForStore(now);
  }

  /** In-sync replicas that could lead in its place. */
  successors(): Successor[] {
    const { peers } = this.#replica.context;
    const following = this.status.inSync
      .filter((replica) => replica.broker !== this.status.leader && !this.#lagging.includes(replica))
      .flatMap((replica) => this.#progress.of(replica) ?? [])
      .filter(({ broker }) => peers.get(broker).connected);
    return following.map(({ broker, last }) => ({
      broker,
      intact: !last.damaged,
      full: last.full,
      reached: following.every((other) => other.broker === broker || peers.get(broker).isCalledBy(other.broker)),
    }));
  }

  end(error: LogtopicError): void {
    this.partition.end(error);
    this.#polls.wakeAll();
  }

  get #created(): boolean {
    return this.#replica.settings.sharedBytes !== undefined;
  }

  #configureArchiving(): void {
    const { archive, restoreFrom } = this.#replica.settings;
    if (archive ?? restoreFrom ?? this.status.archive) this.archiving ??= new Archiving(this.#replica, this);
    this.archiving?.configure();
  }

  #now(): number {
    return this.#replica.context.system.clock.elapsed();
  }

  #view(now = this.#now()): LeaderView {
    const { writtenOffset, syncedOffset, highWatermark } = this.#log;
    const sync = this.syncs;
    return {
      now,
      status: this.status,
      proposed: this.#changes.proposed,
      resumed: this.resumed,
      open: this.open,
      sync,
      epochStart: this.partition.epochStart,
      writtenOffset,
      confirmedOffset: sync ? syncedOffset : writtenOffset,
      highWatermark,
      trimmedOffset: this.#replica.state.trimmedOffset,
      timeoutMs: this.#replica.timeoutMs,
      peers: this.#replica.context.peers,
    };
  }

  #replyTo({ from, revision }: Request<'replicate'>, read: LogRead | undefined): Reply<'replicate'> {
    const { log, context } = this.#replica;
    if (read) this.#givenAt.set(from, this.#now());
    else this.partition.ended.throwIfAborted();
    return {
      startOffset: log.startOffset,
      highWatermark: log.highWatermark,
      cleanedEverywhere: this.#cleanedEverywhere(),
      expiredOffset: this.#expiry.expiredOffset,
      trimmedOffset: this.#replica.state.trimmedOffset,
      removableOffset: this.archiving?.removableOffset,
      compactableOffset: this.#expiry.compactableOffset,
      open: this.open,
      sync: this.syncs,
      damaged: log.damaged.length > 0,
      status: revision < this.status.revision ? this.status : undefined,
      sparse: read?.sparse || undefined,
      format: log.format > 1 ? log.format : undefined,
      appendTime: read && context.directory.clock.latest(),
    };
  }

  /** What a follower need hear of only at a tick. Under load it travels with the batches. */
  #hasSlowNews({ from, full, highWatermark }: Request<'replicate'>, askedAt: number, expiredOffset: number): boolean {
    const { log, timeoutMs } = this.#replica;
    if (highWatermark < log.highWatermark || expiredOffset < this.#expiry.expiredOffset) return true;
    // Only a follower's next request says whether it has room.
    if ((full === true || log.full) && this.#now() >= askedAt + timeoutMs / 4) return true;
    return this.#now() - askedAt >= timeoutMs && this.#expiry.awaits(from);
  }

  readonly #hasIntactSuccessor = (): boolean => this.successors().some(({ intact }) => intact);

  #requireFormat({ from, format = 1 }: Request<'follow'>): void {
    if (format < this.#log.format) throw refusals.formatTooNew(this.#replica.name, from, this.#log.format);
  }

  #firstOffsetOfEpoch(): number {
    return this.resumed ? this.#replica.state.history.at(-1)!.startOffset : this.partition.epochStart;
  }

  #open(): void {
    const replica = this.#replica;
    this.#phase = 'opening';
    replica
      .exclusive(async () => {
        if (this.partition.ended.aborted) return;
        // After a loss of records, a trim that lies past the end would hide those that are yet to come.
        const trimmedOffset = Math.min(replica.trimmedOffset, this.#log.endOffset) || undefined;
        if (!this.resumed)
          await replica.save({
            history: withEpoch(replica.state.history, this.epoch, {
              startOffset: replica.startOffset,
              endOffset: this.#log.endOffset,
            }),
            trimmedOffset,
          });
        this.#phase = 'open';
        this.progressed();
      })
      .catch(() => undefined);
  }

  #waitsForStore(now: number): boolean {
    const overdue = this.resumed !== undefined || this.#changes.stuck(now);
    return overdue && needsIsrChange(this.#view(now), this.#progress, this.#lagging);
  }

  /** Works out who lags, and whether to take writes. */
  #judge(): void {
    if (this.partition.ended.aborted) return;
    const { name, entry, context } = this.#replica;
    const view = this.#view();
    this.#lagging = lagging(view, this.#progress);
    const full = entry.others.filter(
      (one) => this.#progress.lastRequest(one)?.full && context.peers.get(one).connected,
    );
    const waitsForStore = this.#waitsForStore(view.now);
    this.#admission = admit(name, this.status, { lagging: this.#lagging, full, waitsForStore, created: this.#created });
    if (this.#admission.stall) this.partition.stall(this.#admission.stall);
  }

  /** A tombstone may go once a majority finds it old, and no assigned replica can still hold what it deletes. */
  #cleanedEverywhere(): number {
    const own = Math.min(this.#log.cleanedOffset, this.#expiry.tombstoneOffset);
    if (own === 0) return 0;
    const { others } = this.#replica.entry;
    return Math.min(own, ...others.map((broker) => this.#progress.lastRequest(broker)?.cleanedOffset ?? 0));
  }
}

export function leaderOf(replica: Replica | undefined): Leader | undefined {
  return replica?.role instanceof Leader ? replica.role : undefined;
}
