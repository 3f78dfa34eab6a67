import { concat } from '../../protocol/bytes.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { MAX_FETCH_BYTES } from '../../protocol/messages/client.ts';
import type { TopicPartition } from '../../protocol/messages/fields.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type {
  Appended,
  AppendOptions,
  Log,
  LogDirectory,
  LogSettings,
  ReadableLog,
  StableRead,
  TimedOffset,
} from '../log/log.ts';
import type { Scanned } from '../log/scan/batch-scan.ts';
import type { ScanAsker } from '../log/scan/scan-scheduler.ts';
import type { Meter } from '../system/meter.ts';
import type { System } from '../system/system.ts';
import { activeProducers } from './active-producers.ts';
import { boundaryBefore, firstRecordAt, firstRecordFrom } from './first-record.ts';
import type { Cancellation, FetchOptions, Leadership } from './leadership.ts';
import { refusals } from './refusals.ts';
import { appendRestored, stampRestored, startAt } from './restore.ts';
import { type AskCoordinator, PartitionTransactions } from './transactions.ts';
import { Acknowledgements, Polls, waitForNews } from './waiting.ts';

type Epochs = Reply<'follow'>['history'];

/** The replica whose records are served. */
interface Local {
  readonly name: string;
  readonly log: Log;
  readonly settings: LogSettings;
  readonly trimmedOffset: number;
  /** Where readers find it to start. */
  readonly firstOffset: number;
  readonly spec: TopicPartition;
  readonly context: {
    readonly system: System;
    readonly meter: Meter;
    readonly directory: LogDirectory;
    readonly askCoordinator: AskCoordinator;
  };
  appendedBytes: number;
  /** An append is under way, and may hang. */
  wake(): void;
}

/** All that the data path needs to know of the other replicas. */
export interface Replication {
  readonly epoch: number;
  /** Whether the epoch takes writes, and is part of `history`. */
  readonly open: boolean;
  readonly history: Epochs;
  /** Whether records count only once they are synced. */
  readonly syncs: boolean;
  /** Why writes are refused, if they are. */
  readonly refusal: LogtopicError | undefined;
  /** As `refusal`, but not for want of room: a marker frees readers, and lets retention go on. */
  readonly markerRefusal: LogtopicError | undefined;
  /** What consumers read, which may begin in an archive. */
  readonly readable: ReadableLog;
  /** Set while the topic is being restored, and is of no use to readers or writers. */
  readonly notRestored: LogtopicError | undefined;
  /** Whether no later leader is likely to have records beyond this log's end. */
  readonly knowsEnd: boolean;
  /** Whether another replica, even one that is away, may have what is damaged here. */
  readonly mayBeRepaired: () => boolean;
  /** Calls `commit` with whatever can be committed now. */
  advance(): void;
  /** Stores the offset here, and has the followers store it. */
  trim(offset: number): Promise<void>;
  isTrimmed(offset: number): boolean;
}

// A failed sync reaches the replica as the log's `failed` event.
const ignore = (): void => {};

/** The data path of one partition for one epoch: it appends, reads, and keeps those who wait for a commit. */
export class Partition implements Leadership {
  readonly epoch: number;
  /** The log's end when this process began to lead. Nothing that was committed before then lies beyond it. */
  readonly epochStart: number;
  readonly #local: Local;
  readonly #log: Log;
  readonly #replication: Replication;
  readonly #ended = new AbortController();
  readonly ended: AbortSignal = this.#ended.signal;
  readonly #acks = { all: new Acknowledgements(), leader: new Acknowledgements(), none: new Acknowledgements() };
  readonly readers = new Polls();
  readonly #trims = new Polls();
  #transactions: PartitionTransactions | undefined;

  constructor(local: Local, replication: Replication) {
    this.epoch = replication.epoch;
    this.epochStart = local.log.endOffset;
    this.#local = local;
    this.#log = local.log;
    this.#replication = replication;
  }

  get established(): boolean {
    return this.#log.highWatermark >= this.epochStart;
  }

  get startOffset(): number {
    return this.#local.firstOffset;
  }

  get highWatermark(): number {
    return this.#log.highWatermark;
  }

  get stableOffset(): number {
    return this.#log.stableOffset;
  }

  get transactions(): PartitionTransactions {
    if (this.#transactions) return this.#transactions;
    const { name, log, spec, context } = this.#local;
    return (this.#transactions = new PartitionTransactions({
      name,
      named: { topic: spec.topic, topicId: spec.topicId, partition: spec.partition },
      log,
      clock: context.system.clock,
      logger: context.system.logger,
      hangingMs: context.directory.tunables.hangingTransactionMs,
      ask: context.askCoordinator,
      append: (batch, options) => this.produce(batch, 'all', options),
      appendMarker: async (marker) => {
        this.#requireNo(this.#replication.markerRefusal);
        return this.#await(log.appendMarker(marker, this.epoch), 'all');
      },
    }));
  }

  /** Where each leader epoch starts. Throws LEADER_NOT_READY until the last one is sure to stay. */
  history(): Epochs {
    if (this.#replication.open && this.established) return this.#replication.history;
    throw refusals.notReady(this.#local.name);
  }

  /** Looks at a batch's records, which may take a while, and changes nothing. `produce` takes the result. */
  check(bytes: Uint8Array, asker: ScanAsker): Scanned<'produced'> | Promise<Scanned<'produced'>> {
    return this.#local.context.directory.scans.run({ kind: 'produced', bytes }, asker);
  }

  produce(batch: Uint8Array, acks: 'all' | 'leader' | 'none', options?: AppendOptions): Promise<Appended> {
    try {
      this.#requireNo(this.#replication.notRestored ?? this.#replication.refusal);
      const appended = this.#log.append(batch, this.epoch, options);
      this.#local.appendedBytes += batch.length;
      return this.#await(appended, acks);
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
    this.#requireNo(this.#replication.notRestored ?? this.#replication.refusal);
    const { name, log, settings, context } = this.#local;
    const { clock, scans } = context.directory;
    appendRestored(log, batches, { name, offset, epoch: this.epoch, settings, now: clock.latest(), scanned });
    const { endOffset } = await this.#awaitRestored(batches);
    await startAt(log, startOffset, scans, this.ended);
    return endOffset;
  }

  /** As `restore`, for batches from an archive, which have been checked. */
  async refill(batches: readonly Uint8Array[]): Promise<void> {
    this.#requireNo(this.#replication.refusal);
    for (const bytes of batches) stampRestored(bytes, this.epoch);
    const all = concat(batches);
    this.#log.appendCopied(all, { epoch: this.epoch, sparse: true });
    await this.#awaitRestored(all);
  }

  /** It works on a full volume too, since it is a way to make room. Gives where the partition then starts. */
  async trim(offset: number | undefined, waitMs: number, cancellation: Cancellation): Promise<number> {
    const { name, log, context } = this.#local;
    this.ended.throwIfAborted();
    if (!this.#replication.open || !this.established) throw refusals.notReady(name);
    if (offset !== undefined && offset > log.highWatermark)
      throw refusals.pastTheEnd(name, offset, log.highWatermark, 'trim');
    const first = Math.min(offset ?? Infinity, log.stableOffset);
    await this.#replication.trim(first);
    const hasNews = (): boolean => this.ended.aborted || this.#replication.isTrimmed(first);
    await waitForNews(context.system.clock, [{ polls: this.#trims, hasNews }], waitMs, cancellation);
    this.ended.throwIfAborted();
    if (!hasNews()) throw new LogtopicError('TIMEOUT', `Not every in-sync replica of ${name} has stored the trim yet.`);
    const boundary = await boundaryBefore(log, first);
    this.ended.throwIfAborted();
    log.advanceStart(boundary);
    return this.startOffset;
  }

  /** Starts a sync, if records count only after one. */
  sync(): void {
    if (this.#replication.syncs) this.#log.sync().catch(ignore);
  }

  hasTransactionsFrom(offset: number): boolean {
    return offset < this.#log.transactionalEnd;
  }

  /** A leader that has been deposed unawares must not tell a reader that its position is wrong. */
  isPastTheEnd(offset: number): boolean {
    return offset > this.#log.endOffset && this.established && this.#replication.knowsEnd;
  }

  async fetch(options: FetchOptions): Promise<StableRead | undefined> {
    const { offset, maxBytes } = options;
    const { highWatermark } = this.#log;
    this.#requireNo(this.#replication.notRestored);
    if (this.isPastTheEnd(offset)) throw refusals.pastTheEnd(this.#local.name, offset, highWatermark);
    const { name, trimmedOffset } = this.#local;
    if (offset < trimmedOffset && maxBytes > 0)
      throw refusals.trimmed(name, offset, Math.max(trimmedOffset, this.startOffset));
    if (offset >= (options.uncommitted ? highWatermark : this.stableOffset) || maxBytes === 0) return undefined;
    const { mayBeRepaired, readable } = this.#replication;
    // No replica has what only the archive does.
    const repairable = offset < this.#log.startOffset ? () => false : mayBeRepaired;
    return this.read(options, options.uncommitted ? highWatermark : 'stable', repairable, readable);
  }

  /** Batches below `limit`. At damage that is `repairable`, the reader is told to wait rather than to skip records. */
  async read(
    { offset, maxBytes, verify, across }: FetchOptions,
    limit: number | 'stable',
    repairable: () => boolean,
    from: ReadableLog = this.#log,
  ): Promise<StableRead | undefined> {
    const { name, log, context } = this.#local;
    const bytes = Math.min(maxBytes, MAX_FETCH_BYTES);
    const startedAt = context.system.clock.elapsed();
    try {
      if (verify) await log.verify(offset, bytes);
      // Only one segment has been verified.
      across &&= !verify;
      return await (limit === 'stable'
        ? from.readStable(offset, bytes, across)
        : from.read(offset, limit, bytes, across));
    } catch (error) {
      this.ended.throwIfAborted();
      throw hasCode(error, 'DATA_DAMAGED') && repairable() ? refusals.awaitingRepair(name, error) : error;
    } finally {
      context.meter.located((context.system.clock.elapsed() - startedAt) / 1000);
    }
  }

  /** Where the committed records start and end, and the first of them from `time` or `offset` on. */
  async offsets({ time, offset, startOnly }: Request<'offsets'>, asker?: ScanAsker): Promise<Reply<'offsets'>> {
    const { name, log, context } = this.#local;
    this.#requireNo(startOnly ? undefined : this.#replication.notRestored);
    if (!this.established && !startOnly) throw refusals.notReady(name);
    const { startOffset } = this;
    const { stableOffset: endOffset, highWatermark, sizeBytes } = log;
    const { scans } = context.directory;
    const { readable } = this.#replication;
    let found: Reply<'offsets'>['found'];
    if (time !== undefined)
      found = await firstRecordAt(readable, { time, first: startOffset, limit: endOffset }, scans, asker);
    else if (offset !== undefined) found = await firstRecordFrom(readable, Math.max(offset, startOffset), scans, asker);
    const age = found && time === undefined ? log.ageOf(found) : undefined;
    return {
      startOffset,
      endOffset,
      highWatermark: highWatermark > endOffset ? highWatermark : undefined,
      sizeBytes,
      found,
      age,
    };
  }

  findTimestamp({ time, uncommitted }: Request<'findTimestamp'>, asker: ScanAsker): Promise<TimedOffset | undefined> {
    const [log, { context }] = [this.#replication.readable, this.#local];
    const [first, limit] = [this.startOffset, uncommitted ? this.highWatermark : this.stableOffset];
    if (time === undefined) return log.findLargestTime(limit, asker, first);
    if (uncommitted) return log.findTime(time, limit, asker, first);
    return firstRecordAt(log, { time, first, limit }, context.directory.scans, asker);
  }

  activeProducers(most: number): Reply<'activeProducers'> {
    return { producers: activeProducers(this.#log, most, this.#local.context.system.clock) };
  }

  /** Raises the high watermark to `offset`, and answers the readers and producers that waited for it. */
  commit(offset: number, confirmedOffset: number, writtenOffset: number): void {
    if (offset > this.#log.highWatermark) {
      this.#log.commit(offset);
      this.readers.check();
    }
    if (this.#trims.size > 0) this.#trims.check();
    this.#acks.all.releaseBelow(this.#log.highWatermark);
    this.#acks.leader.releaseBelow(confirmedOffset);
    this.#acks.none.releaseBelow(writtenOffset);
  }

  /** Lets go of the producers that wait for a commit. Their batches may still be committed. */
  stall(error: LogtopicError): void {
    this.#acks.all.rejectAll(error);
  }

  /** Resolves once all below `offset` is committed, the leadership ends, the time is up or the caller has gone. */
  async waitForCommit(offset: number, waitMs: number, cancellation?: Cancellation): Promise<void> {
    const hasNews = (): boolean => this.ended.aborted || this.highWatermark >= offset;
    await waitForNews(this.#local.context.system.clock, [{ polls: this.readers, hasNews }], waitMs, cancellation);
  }

  end(error: LogtopicError): void {
    this.#ended.abort(error);
    for (const waiting of Object.values(this.#acks)) waiting.rejectAll(error);
    this.readers.wakeAll();
    this.#trims.wakeAll();
  }

  #awaitRestored({ length }: Uint8Array): Promise<Appended> {
    const { endOffset } = this.#log;
    const acknowledged = this.#acks.all.wait({ baseOffset: endOffset, endOffset, appendTime: undefined });
    this.#local.appendedBytes += length;
    this.sync();
    this.#replication.advance();
    return acknowledged;
  }

  #await(appended: Appended, acks: 'all' | 'leader' | 'none'): Promise<Appended> {
    this.#local.wake();
    const acknowledged = this.#acks[acks].wait(appended);
    this.sync();
    // A repeated batch may be committed already.
    if (appended.endOffset <= this.#log.writtenOffset) this.#replication.advance();
    return acknowledged;
  }

  #requireNo(refusal: LogtopicError | undefined): void {
    this.ended.throwIfAborted();
    if (refusal) throw refusal;
  }
}
