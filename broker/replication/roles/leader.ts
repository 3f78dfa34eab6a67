import { hasCode } from '../../../protocol/errors.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { MAX_FETCH_BYTES } from '../../../protocol/messages/client.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import type { Scanned } from '../../log/scan/batch-scan.ts';
import type { Appended, AppendOptions, Log, LogRead, RecordAge } from '../../log/log.ts';
import type { ScanAsker } from '../../log/scan/scan-scheduler.ts';
import type { PartitionSpec, PartitionStatus } from '../../store/store.ts';
import { historyUpTo, withEpoch } from '../rules/epochs.ts';
import { Expiry } from './expiry.ts';
import { firstRecordFrom } from '../../partition/first-record.ts';
import type { Cancellation, FetchOptions, Leadership, Successor } from '../../partition/leadership.ts';
import type { Liveness } from '../peers/peers.ts';
import { Progress } from '../rules/progress.ts';
import type { LeaderView } from '../rules/progress.ts';
import { refusals } from '../../partition/refusals.ts';
import { appendRestored, startAt } from '../../partition/restore.ts';
import type { EpochNote } from './resume.ts';
import { followersLackRoom } from '../rules/room.ts';
import type { RoleContext } from './role-context.ts';
import { IsrChanges } from './isr-changes.ts';
import { holders, isMember, reviseSet } from '../rules/statuses.ts';
import type { ReplicaId } from '../rules/statuses.ts';
import { Acknowledgements, Polls } from '../../partition/waiting.ts';

/** An idle follower is answered after this many failover timeouts, so that marks that rarely move get across. */
const IDLE_POLL_TIMEOUTS = 5;

const FIRST_RELEASE_PRODUCERS = 1_000;

const ignore = (): void => {};

/**
 * Leads a partition for one epoch. The epoch opens, and takes writes, only once every member has stored its
 * status. Until then no copy records its start, so an epoch taken on a stale store leaves no trace in any ranking.
 */
export class Leader implements Leadership {
  readonly epoch: number;
  /** Set if an earlier process opened this epoch. It then leaves the ISR alone, and takes a new epoch when it can. */
  readonly resumed: EpochNote | undefined;
  readonly #seat: RoleContext;
  readonly #log: Log;
  /** The log's end when this process began to lead. Nothing that was committed before then lies beyond it. */
  readonly #epochStart: number;
  readonly #ended = new AbortController();
  readonly #progress: Progress;
  readonly #expiry: Expiry;
  readonly #changes: IsrChanges;
  readonly #acks = { all: new Acknowledgements(), leader: new Acknowledgements(), none: new Acknowledgements() };
  readonly #readers: Polls;
  readonly #followers: Polls;
  /** By follower, when it was given the batches that it has yet to confirm. */
  readonly #givenAt = new Map<number, number>();
  #status: PartitionStatus;
  #phase: 'closed' | 'opening' | 'open' = 'closed';
  #announced = false;
  #lagging: ReplicaId[] = [];
  #stall: LogtopicError | undefined;
  #followersFull: LogtopicError | undefined;
  #unconfirmed: { offset: number; since: number } | undefined;
  #ticking = false;
  /** Set during a hand-over, so that the successor has every record. */
  paused = false;

  /** The log must be synced, and the status stored. */
  constructor(seat: RoleContext, status: PartitionStatus, resumed: EpochNote | undefined) {
    const { clock, bootId } = seat.context.system;
    const { epoch } = status;
    const voters = status.inSync.map(({ broker }) => broker);
    if (!resumed) seat.notes.begin({ epoch, incarnation: seat.copy.state.incarnation, bootId, voters, followers: [] });
    this.epoch = epoch;
    this.resumed = resumed;
    this.#seat = seat;
    this.#log = seat.copy.log;
    this.#status = status;
    this.#epochStart = this.#log.endOffset;
    this.#progress = new Progress(clock.elapsed());
    this.#expiry = new Expiry(seat);
    this.#readers = new Polls(clock);
    this.#followers = new Polls(clock);
    this.#changes = new IsrChanges(seat, {
      ended: this.ended,
      status: () => this.#status,
      decide: (spec) => this.#revised(spec),
      settled: () => this.#advance(),
    });
  }

  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  get established(): boolean {
    return this.#log.highWatermark >= this.#epochStart;
  }

  get startOffset(): number {
    return this.#log.startOffset;
  }

  get highWatermark(): number {
    return this.#log.highWatermark;
  }

  get sizeBytes(): number {
    return this.#log.sizeBytes;
  }

  get open(): boolean {
    return this.#phase === 'open';
  }

  /** Why writes are refused, if they are. */
  get stall(): LogtopicError | undefined {
    return this.#stall;
  }

  /** Set while writes are refused for want of room, here or on followers. */
  get noRoom(): LogtopicError | undefined {
    return this.#log.full ? refusals.noRoom(this.#seat.entry.name, [this.#status.leader]) : this.#followersFull;
  }

  produce(batch: Uint8Array, acks: 'all' | 'leader' | 'none', options?: AppendOptions): Promise<Appended> {
    try {
      this.#requireWritable();
      const appended = this.#log.append(batch, this.epoch, options);
      this.#seat.copy.appendedBytes += batch.length;
      const acknowledged = this.#acks[acks].wait(appended);
      // A failed sync reaches the replica as the log's `failed` event.
      if (this.#syncs) this.#log.sync().catch(ignore);
      // A repeated batch may be past every mark already.
      if (appended.endOffset <= this.#log.writtenOffset) this.#advance();
      return acknowledged;
    } catch (error) {
      return Promise.reject(error instanceof Error ? error : new Error(String(error)));
    }
  }

  /** Appends batches at their own offsets, and resolves to the log's end once that is committed. */
  async restore(
    { offset, startOffset = 0 }: Request<'restore'>,
    batches: Uint8Array,
    scanned: readonly Scanned<'stored'>[],
  ): Promise<number> {
    this.#requireWritable();
    const { entry, context, copy } = this.#seat;
    const now = context.directory.clock.latest();
    appendRestored(this.#log, batches, {
      name: entry.name,
      offset,
      epoch: this.epoch,
      settings: entry.spec.settings,
      now,
      scanned,
    });
    copy.appendedBytes += batches.length;
    const { endOffset } = this.#log;
    const acknowledged = this.#acks.all.wait({ baseOffset: offset, endOffset, appendTime: undefined });
    if (this.#syncs) this.#log.sync().catch(ignore);
    this.#advance();
    await acknowledged;
    await startAt(this.#log, startOffset, context.directory.scans, this.ended);
    return endOffset;
  }

  async fetch(options: FetchOptions, cancellation?: Cancellation): Promise<LogRead | undefined> {
    const { offset, maxBytes, waitMs, verify } = options;
    const log = this.#log;
    this.ended.throwIfAborted();
    // A leader that has been deposed unawares must not tell a reader that its position is wrong.
    if (offset > log.endOffset && this.open && this.established && this.#lagging.length === 0) {
      throw refusals.pastTheEnd(this.#seat.entry.name, offset, log.highWatermark);
    }
    if (offset >= log.highWatermark && waitMs > 0) {
      await this.#readers.wait(() => offset < log.highWatermark, waitMs, cancellation);
      this.ended.throwIfAborted();
    }
    if (offset >= log.highWatermark || maxBytes === 0 || cancellation?.cancelled) return undefined;
    // A reader waits for any copy that may be whole, even one that is away, rather than be told to skip records.
    const mayBeWhole = (): boolean => this.#peers().some((broker) => !this.#progress.isDamaged(broker));
    return this.#read({ offset, maxBytes, verify }, log.highWatermark, mayBeWhole);
  }

  async findTime(time: number, asker?: ScanAsker): Promise<{ offset: number; timestamp: number } | undefined> {
    this.ended.throwIfAborted();
    return this.#log.findTime(time, this.#log.highWatermark, asker);
  }

  async findOffset(offset: number, asker?: ScanAsker): Promise<{ offset: number; timestamp: number } | undefined> {
    this.ended.throwIfAborted();
    return firstRecordFrom(this.#log, offset, this.#seat.context.directory.scans, asker);
  }

  ageOf(record: { offset: number; timestamp: number }): RecordAge {
    return this.#log.ageOf(record);
  }

  follow(): Reply<'follow'> {
    const { startOffset, endOffset, highWatermark, damaged } = this.#log;
    const history = historyUpTo(this.#seat.copy.state.history, this.#epochStart);
    const offsets = { startOffset, endOffset, highWatermark };
    return {
      status: this.#status,
      history,
      ...offsets,
      damaged: damaged.length > 0,
      appendAges: this.#log.appendAges(),
    };
  }

  async replicate(
    request: Request<'replicate'>,
    cancellation: Cancellation,
  ): Promise<{ reply: Reply<'replicate'>; read: LogRead | undefined }> {
    const log = this.#log;
    const { offset, from } = request;
    if (offset > log.writtenOffset || request.syncedOffset > offset) {
      throw refusals.pastTheEnd(this.#seat.entry.name, offset, log.writtenOffset);
    }
    this.#seat.notes.add('followers', from);
    const [askedAt, { expiredOffset }] = [this.#now(), this.#expiry];
    this.#progress.asked(request, this.#view(), askedAt);
    this.#expiry.heard(request);
    const givenAt = this.#givenAt.get(from);
    if (this.#givenAt.delete(from)) this.#seat.context.meter.replicated((this.#now() - givenAt!) / 1000);
    try {
      this.#advance();
      if (!isMember(this.#status, { broker: from, incarnation: request.incarnation })) void this.#changes.review();
      if (this.#lagging.length > 0 || request.full || this.#followersFull) this.#judge();
      const staleAt = this.#now() + this.#timeoutMs / 4;
      const hasNews = (): boolean =>
        offset < log.writtenOffset ||
        request.revision < this.#status.revision ||
        (this.open && !request.matched) ||
        (this.#syncs && request.syncedOffset < offset) ||
        // Only a follower's next request says whether it has room.
        (this.#ticking && (request.full === true || log.full) && this.#now() >= staleAt) ||
        // The high watermark alone can wait for the next tick; under load it travels with the batches.
        (this.#ticking && (request.highWatermark < log.highWatermark || expiredOffset < this.#expiry.expiredOffset)) ||
        (this.#ticking && this.#now() - askedAt >= this.#timeoutMs && this.#expiry.awaits(from));
      if (!hasNews()) await this.#followers.wait(hasNews, IDLE_POLL_TIMEOUTS * this.#timeoutMs, cancellation);
      this.ended.throwIfAborted();
      // A follower takes no record of this epoch before it has stored where the epoch starts.
      const limit = request.matched ? log.writtenOffset : this.#firstOffsetOfEpoch();
      const wanted = offset < limit && !cancellation.cancelled;
      const read = wanted
        ? await this.#read(request, limit, () => this.successors().some(({ intact }) => intact))
        : undefined;
      if (read) this.#givenAt.set(from, this.#now());
      const reply = {
        startOffset: log.startOffset,
        highWatermark: log.highWatermark,
        cleanedEverywhere: this.#cleanedEverywhere(),
        expiredOffset: this.#expiry.expiredOffset,
        compactableOffset: this.#expiry.compactableOffset,
        open: this.open,
        sync: this.#syncs,
        damaged: log.damaged.length > 0,
        status: request.revision < this.#status.revision ? this.#status : undefined,
        sparse: read?.sparse || undefined,
        appendTime: read && this.#seat.context.directory.clock.latest(),
      };
      return { reply, read };
    } finally {
      this.#progress.answered(from, log.writtenOffset, this.#now());
    }
  }

  exportProducers({ offset, all }: Request<'producers'>): { reply: Reply<'producers'>; payload: Uint8Array } {
    const payload = this.#log.exportProducers(offset, all ? undefined : FIRST_RELEASE_PRODUCERS);
    return { reply: { forgottenAgoMs: this.#log.producersForgottenAgoMs }, payload };
  }

  /** Resolves once the follower is out of the set, if the minimum lets it go. */
  async letLeave(broker: number): Promise<void> {
    this.#progress.leave(broker);
    // The change under way may have been decided before this was known.
    await this.#changes.review();
    await this.#changes.review();
  }

  /** Takes a later status of the same epoch, once it is stored. */
  update(status: PartitionStatus): void {
    this.#status = status;
    this.reassigned();
    this.#judge();
    this.progressed();
  }

  /** The assigned replicas or the ISR may have changed. */
  reassigned(): void {
    // It cannot know what its last process proposed.
    if (this.resumed) return;
    const named = [
      ...holders(this.#seat.entry.spec),
      ...this.#status.inSync,
      ...(this.#changes.proposed?.inSync ?? []),
    ];
    this.#seat.notes.keepOnly(named.map(({ broker }) => broker));
  }

  progressed(): void {
    this.#followers.check();
    this.#advance();
  }

  tick(now: number): void {
    const view = this.#view();
    this.#progress.tick(view, now);
    if (this.#unconfirmed && this.#unconfirmed.offset <= view.confirmedOffset) this.#unconfirmed = undefined;
    if (view.confirmedOffset < this.#log.endOffset) {
      this.#unconfirmed ??= { offset: this.#log.endOffset, since: now };
      // The topic may have only just asked for syncs.
      if (view.sync) this.#log.sync().catch(ignore);
    }
    this.#judge();
    void this.#changes.review();
    this.#expiry.tick(now);
    this.#log.allowTombstoneRemoval(this.#cleanedEverywhere());
    this.#ticking = true;
    this.progressed();
    this.#ticking = false;
  }

  diskHangs(now: number): boolean {
    const since = Math.min(this.#unconfirmed?.since ?? now, this.#seat.copy.taskStartedAt ?? now);
    return now - since > this.#timeoutMs;
  }

  /** Whether it can commit, or is doing all that another leader could do to get there. */
  vouches(now: number): boolean {
    return !this.diskHangs(now) && !this.#waitsForStore(now);
  }

  /** Members that could lead in its place. */
  successors(): Successor[] {
    const { peers } = this.#seat.context;
    const brokers = this.#status.inSync
      .filter((member) => member.broker !== this.#status.leader && this.#progress.isFollowing(member))
      .filter((member) => !this.#lagging.includes(member) && peers.get(member.broker).connected)
      .map((member) => member.broker);
    return brokers.map((broker) => ({
      broker,
      intact: !this.#progress.isDamaged(broker),
      full: this.#progress.isFull(broker),
      reached: brokers.every((other) => other === broker || peers.get(broker).isCalledBy(other)),
    }));
  }

  /** Resolves once all that was appended is committed, or after `waitMs`. */
  async drain(waitMs: number): Promise<void> {
    const drained = (): boolean => this.#log.highWatermark >= this.#log.endOffset;
    if (!drained()) await this.#readers.wait(drained, waitMs);
  }

  end(error: LogtopicError): void {
    this.#ended.abort(error);
    for (const waiting of Object.values(this.#acks)) waiting.rejectAll(error);
    this.#readers.wakeAll();
    this.#followers.wakeAll();
  }

  #requireWritable(): void {
    this.ended.throwIfAborted();
    if (this.paused) throw this.noRoom ?? refusals.handingOver(this.#seat.entry.name);
    if (this.#followersFull) throw this.#followersFull;
    if (this.#stall) throw this.#stall;
    if (!this.open) throw refusals.notReady(this.#seat.entry.name);
  }

  get #syncs(): boolean {
    return this.#seat.entry.spec.settings.durability === 'fsync' || !this.#seat.copy.mayConfirmUnsynced;
  }

  get #timeoutMs(): number {
    return this.#seat.entry.spec.settings.failoverTimeoutMs;
  }

  #now(): number {
    return this.#seat.context.system.clock.elapsed();
  }

  readonly #liveness = (broker: number): Liveness => this.#seat.context.peers.get(broker);

  #view(): LeaderView {
    const { writtenOffset, syncedOffset, highWatermark } = this.#log;
    const sync = this.#syncs;
    return {
      broker: this.#status.leader,
      status: this.#status,
      proposed: this.#changes.proposed,
      resumed: this.resumed,
      open: this.open,
      sync,
      epochStart: this.#epochStart,
      writtenOffset,
      confirmedOffset: sync ? syncedOffset : writtenOffset,
      highWatermark,
      timeoutMs: this.#timeoutMs,
    };
  }

  async #read(
    { offset, maxBytes, verify }: Omit<FetchOptions, 'waitMs'>,
    limit: number,
    repairable: () => boolean,
  ): Promise<LogRead | undefined> {
    const bytes = Math.min(maxBytes, MAX_FETCH_BYTES);
    const startedAt = this.#now();
    try {
      if (verify) await this.#log.verify(offset, bytes);
      return await this.#log.read(offset, limit, bytes);
    } catch (error) {
      this.ended.throwIfAborted();
      throw hasCode(error, 'DATA_DAMAGED') && repairable()
        ? refusals.awaitingRepair(this.#seat.entry.name, error)
        : error;
    } finally {
      this.#seat.context.meter.located((this.#now() - startedAt) / 1000);
    }
  }

  #firstOffsetOfEpoch(): number {
    return this.resumed ? this.#seat.copy.state.history.at(-1)!.startOffset : this.#epochStart;
  }

  #peers(): number[] {
    return holders(this.#seat.entry.spec).flatMap(({ broker }) => (broker === this.#status.leader ? [] : [broker]));
  }

  #revised(spec: PartitionSpec): PartitionStatus | undefined {
    if (this.ended.aborted || this.resumed) return undefined;
    const [view, now] = [this.#view(), this.#now()];
    const lagging = this.#progress.lagging(view, now, this.#liveness);
    return reviseSet(spec, this.#status, { lagging, caughtUp: this.#progress.caughtUp(view, now, this.#liveness) });
  }

  /** Commits what can be committed, and answers whoever waited for that. */
  #advance(): void {
    if (this.ended.aborted) return;
    const log = this.#log;
    const view = this.#view();
    if (this.#phase === 'closed' && this.#progress.mayOpen(view)) this.#open();
    const committed = this.#progress.committed(view, this.#now()) ?? 0;
    if (committed > view.highWatermark) {
      log.commit(committed);
      this.#readers.check();
    }
    this.#acks.all.releaseBelow(log.highWatermark);
    this.#acks.leader.releaseBelow(view.confirmedOffset);
    this.#acks.none.releaseBelow(view.writtenOffset);
    if (!this.#announced && this.open && this.established) {
      this.#announced = true;
      const { topic, partition } = this.#seat.entry.spec;
      this.#seat.context.established(topic, partition, this);
    }
  }

  #open(): void {
    const { copy } = this.#seat;
    this.#phase = 'opening';
    copy
      .exclusive(async () => {
        if (this.ended.aborted) return;
        if (!this.resumed) await copy.save({ history: withEpoch(copy.state.history, this.epoch, this.#log) });
        this.#phase = 'open';
        this.progressed();
      })
      .catch(ignore);
  }

  /** Whether nothing can commit until a change of the set lands, and that is overdue. */
  #waitsForStore(now: number): boolean {
    if (!this.resumed && !this.#changes.stuck(now)) return false;
    const short = this.#lagging.length > 0 || this.#status.inSync.length < this.#status.minInSync;
    return short || this.#progress.awaitsOutsider(this.#view(), now, this.#liveness);
  }

  /** Works out who lags, and refuses writes rather than let them pile up behind members that cannot be dropped. */
  #judge(): void {
    if (this.ended.aborted) return;
    const now = this.#now();
    const { name } = this.#seat.entry;
    const { inSync, minInSync } = this.#status;
    this.#lagging = this.#progress.lagging(this.#view(), now, this.#liveness);
    const live = inSync.length - this.#lagging.length;
    if (live < minInSync) this.#stall = refusals.tooFewReplicas(name, live, minInSync);
    else if (this.#waitsForStore(now)) this.#stall = refusals.storeOutOfReach(name);
    else this.#stall = undefined;
    if (this.#stall) this.#acks.all.rejectAll(this.#stall);
    const { peers } = this.#seat.context;
    const full = this.#peers().filter((broker) => this.#progress.isFull(broker) && peers.get(broker).connected);
    const working = inSync.flatMap((member) => (this.#lagging.includes(member) ? [] : [member.broker]));
    this.#followersFull = followersLackRoom(full, working, minInSync) ? refusals.noRoom(name, full) : undefined;
  }

  /** A tombstone may go once a majority finds it old, and no assigned replica can still hold what it deletes. */
  #cleanedEverywhere(): number {
    const own = Math.min(this.#log.cleanedOffset, this.#expiry.tombstoneOffset);
    return own === 0 ? 0 : Math.min(own, ...this.#peers().map((broker) => this.#progress.cleanedOffset(broker)));
  }
}
