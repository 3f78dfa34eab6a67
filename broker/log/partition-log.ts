import * as batch from '../../protocol/records/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { checkCopied, checkProduced } from './write/validation.ts';
import { appendTimeOf, fitToSegments, forgetFrom, MAX_APPEND_RUNS, noteAppend } from './retention/append-times.ts';
import type { AppendRun } from './retention/append-times.ts';
import type { LogContext } from './context.ts';
import { MAX_SEGMENT_SPAN, storageError, unlessFull } from './directory/layout.ts';
import { closedError, LogState } from './state/log-state.ts';
import type { StateParts } from './state/log-state.ts';
import type { Ages, Appended, AppendOptions, CopySource, Log, LogRead, LogSettings, OffsetRange } from './log.ts';
import type { AppendAge, RecordAge } from './log.ts';
import type { MirroredFile } from './state/mirrored-file.ts';
import { Reader } from './read/reader.ts';
import { WIDE_GAP } from './recovery/recovery.ts';
import { agesOf, isDueToRoll } from './retention/retention.ts';
import type { ScanAsker } from './scan/scan-scheduler.ts';
import { Segment } from './segment/segment.ts';
import { Limiter } from '../../util/limiter.ts';

export interface LogParts extends StateParts {
  readonly replicaFile: MirroredFile;
  readonly replicaState: string | undefined;
}

export class PartitionLog implements Log {
  readonly state: LogState;
  readonly tail: Log['tail'];
  replicaState: string | undefined;
  closing: Promise<void> | undefined;
  /** Awaited as the log closes, once no more work can start. */
  onClose: () => Promise<void> = () => Promise.resolve();
  readonly #reader: Reader;
  /** The array that the checkpoint stores. */
  readonly #appendTimes: AppendRun[];
  readonly #replicaFile: MirroredFile;
  readonly #replicaSaves = new Limiter(1);
  /** Truncations and the like that have been asked for and are not done. */
  #cuts = 0;

  constructor(context: LogContext, parts: LogParts) {
    const state = (this.state = new LogState(context, parts));
    this.tail = state.marks.tail;
    this.replicaState = parts.replicaState;
    this.#reader = new Reader(context, state.segments, state.access, state);
    this.#replicaFile = parts.replicaFile;
    this.#appendTimes = state.marks.appendTimes ??= [];
    const summaries = state.segments.all.map(({ summary }) => summary);
    fitToSegments(this.#appendTimes, summaries, context.clock.now());
  }

  get startOffset(): number {
    return this.state.startOffset;
  }

  get endOffset(): number {
    return this.state.segments.active.endOffset;
  }

  get writtenOffset(): number {
    return this.state.writer.writtenOffset;
  }

  get syncedOffset(): number {
    return this.state.writer.syncedOffset;
  }

  get highWatermark(): number {
    return this.state.marks.highWatermark;
  }

  get cleanedOffset(): number {
    return this.state.cleanedOffset;
  }

  get sizeBytes(): number {
    return this.state.segments.sizeBytes;
  }

  get segmentCount(): number {
    return this.state.segments.all.length;
  }

  get full(): boolean {
    return this.state.context.space.refuses(this.state.identity.topic);
  }

  get damaged(): readonly OffsetRange[] {
    const { segments, startOffset } = this.state;
    const { damaged } = segments;
    if (damaged.length === 0 || damaged[0]!.from >= startOffset) return damaged;
    return damaged.flatMap(({ from, to }) => (to > startOffset ? [{ from: Math.max(from, startOffset), to }] : []));
  }

  /** Stores what recovery found, where that cannot wait. */
  async finishRecovery(needsTruncation: boolean, needsCheckpoint: boolean): Promise<void> {
    const { state } = this;
    if (needsTruncation) await state.change({ kind: 'cut' }, []);
    else if (needsCheckpoint) await state.checkpoint('both');
  }

  configure(settings: LogSettings): void {
    const { cleanup, minCompactionLagMs, tombstoneRetentionMs } = this.state.settings;
    const removesLess =
      settings.cleanup !== cleanup ||
      settings.minCompactionLagMs > minCompactionLagMs ||
      settings.tombstoneRetentionMs > tombstoneRetentionMs;
    if (removesLess) this.state.compaction?.abort();
    this.state.settings = settings;
  }

  append(sent: Uint8Array, epoch: number, options: AppendOptions = {}): Appended {
    const { context, identity, producers, settings } = this.state;
    this.#assertAppendable();
    const now = context.clock.now();
    const latestTime = context.clock.latest() + context.tunables.maxFutureMs;
    const bytes = checkProduced(sent, options.scanned, { topic: identity.topic, settings, latestTime });
    const original = producers.check(bytes, options);
    if (original) return original;
    const baseOffset = this.endOffset;
    const { expectOffset = baseOffset } = options;
    if (expectOffset !== baseOffset) {
      const message = `${context.name} ends at offset ${baseOffset}, not ${expectOffset}. Read up to there, and decide again.`;
      const details = { topic: identity.topic, partition: identity.partition, expectOffset, endOffset: baseOffset };
      throw new LogtopicError('OFFSET_CONFLICT', message, { details });
    }
    if (!Number.isSafeInteger(baseOffset + batch.recordCount(bytes))) {
      throw new LogtopicError('INVALID_BATCH', `${context.name} has used all offsets below 2^53. Use a new topic.`);
    }
    this.#admit(bytes.length);
    batch.stampBaseOffset(bytes, 0, baseOffset);
    batch.stampLeaderEpoch(bytes, 0, epoch);
    const appendTime = settings.timestamps === 'append' ? context.clock.wall() : undefined;
    if (appendTime !== undefined) batch.stampAppendTime(bytes, 0, appendTime);
    this.#rollIfDue(now);
    // A leader that this replica once followed may have had more.
    forgetFrom(this.#appendTimes, baseOffset);
    this.#queue(bytes, now);
    return { baseOffset, endOffset: this.endOffset, appendTime };
  }

  appendCopied(batches: Uint8Array, source: CopySource): void {
    this.#assertAppendable();
    const checked = checkCopied(batches, this.endOffset, source);
    if (checked.length === 0) return;
    this.#admit(batches.length, source.owed);
    const now = this.state.context.clock.now();
    for (const bytes of checked) this.#queue(bytes, now);
  }

  skipDamaged(offset: number): Promise<void> {
    return this.#cut(async ({ segments, context }) => {
      const { active } = segments;
      if (offset <= active.endOffset) return;
      const kept = new Segment({ ...active.summary }, active.index);
      kept.summary.appendTime ||= context.clock.now();
      kept.addDamage({ from: active.endOffset, to: offset, position: active.size, resume: active.size });
      await this.state.cut(segments.all.length - 1, kept, offset);
      this.state.progressed();
    });
  }

  flush(): Promise<void> {
    return this.state.writer.flush();
  }

  sync(): Promise<void> {
    return this.state.writer.sync();
  }

  read(offset: number, limit: number, maxBytes: number): Promise<LogRead | undefined> {
    return this.#reader.read(offset, limit, maxBytes);
  }

  async verify(offset: number, maxBytes: number): Promise<void> {
    const { state } = this;
    const known = state.segments.damaged;
    await this.#reader.verify(offset, maxBytes);
    if (state.segments.damaged !== known) await state.exclusively(() => state.checkpoint('both')).catch(unlessFull);
  }

  findTime(time: number, limit: number, asker?: ScanAsker): Promise<{ offset: number; timestamp: number } | undefined> {
    return this.#reader.findTime(time, limit, asker);
  }

  ageOf({ offset, timestamp }: { offset: number; timestamp: number }): RecordAge {
    const { clock, tunables } = this.state.context;
    const now = clock.now();
    const appendedAt = Math.min(now, appendTimeOf(this.#appendTimes, offset, timestamp) ?? now);
    const aheadMs = Math.min(Math.max(0, timestamp - appendedAt), tunables.maxFutureMs);
    return { waitedMs: Math.round(now - appendedAt), aheadMs: Math.round(aheadMs) };
  }

  appendAges(): AppendAge[] {
    const now = this.state.context.clock.now();
    return this.#appendTimes.map(([from, to, first, last]) => ({
      from,
      to,
      oldestMs: now - first,
      newestMs: now - last,
    }));
  }

  adoptAppendAges(ages: readonly AppendAge[] | undefined): void {
    if (!ages) return forgetFrom(this.#appendTimes, this.endOffset);
    const now = this.state.context.clock.now();
    const runs = ages.map(({ from, to, oldestMs, newestMs }): AppendRun => [from, to, now - oldestMs, now - newestMs]);
    this.#appendTimes.splice(0, Infinity, ...runs.slice(-MAX_APPEND_RUNS));
  }

  /** The segments' summaries were made from their batches, so none needs reading again. */
  scanEpochs(): Promise<{ epoch: number; startOffset: number }[]> {
    const starts: { epoch: number; startOffset: number }[] = [];
    for (const { summary } of this.state.segments.all) {
      for (const [epoch, startOffset] of summary.epochs) {
        if (starts.at(-1)?.epoch !== epoch) starts.push({ epoch, startOffset });
      }
    }
    return Promise.resolve(starts);
  }

  commit(offset: number): void {
    this.#raise('highWatermark', Math.min(offset, this.writtenOffset));
  }

  ages(): Ages {
    const { context, marks, segments, settings } = this.state;
    const { clock, tunables } = context;
    const { highWatermark, cleanings } = marks;
    const time = { now: clock.now(), receipt: clock.receipt, maxFutureMs: tunables.maxFutureMs };
    return agesOf(segments.all, { settings, highWatermark, cleanings, ...time });
  }

  allowCompaction(offset: number): void {
    this.state.compactionLimit = offset;
  }

  allowTombstoneRemoval(offset: number): void {
    if (offset < this.state.tombstoneLimit) this.state.compaction?.abort();
    this.state.tombstoneLimit = offset;
  }

  advanceStart(offset: number): void {
    this.#raise('startOffset', Math.min(offset, this.highWatermark));
  }

  truncate(offset: number): Promise<void> {
    return this.#cut(async (state) => {
      if (offset >= this.endOffset) return;
      const { index, kept, endOffset } = await this.#reader.planTruncation(offset);
      await state.cut(index, kept, endOffset);
    });
  }

  restartAt(offset: number): Promise<void> {
    return this.#cut(async (state) => {
      Object.assign(state.marks, { startOffset: offset, highWatermark: offset, compactedOffset: 0, cleanings: [] });
      state.tombstoneLimit = 0;
      state.producers.truncate(0);
      await state.cut(0, undefined, offset);
      state.progressed();
    });
  }

  get producersForgottenAgoMs(): number | undefined {
    return this.state.producers.forgottenAgoMs;
  }

  exportProducers(offset: number, most?: number): Uint8Array {
    const { producers } = this.state;
    return most === undefined ? producers.export(offset) : producers.exportLatest(offset, most);
  }

  async importProducers(exported: Uint8Array, forgottenAgoMs?: number): Promise<void> {
    const { state } = this;
    await state.exclusively(() => {
      state.producers.import(exported, this.endOffset);
      state.producers.noteForgotten(forgottenAgoMs);
      return state.checkpoint('both');
    });
  }

  async saveReplicaState(text: string): Promise<void> {
    const { state } = this;
    await this.#replicaSaves.run(async () => {
      const { path, space } = state.context;
      state.assertUsable();
      try {
        await space.withReserve(() => this.#replicaFile.save(JSON.stringify(text)));
      } catch (error) {
        throw state.fail(storageError(path, error));
      }
      this.replicaState = text;
    });
    // Until now, every opening had to report the tail again: replication had not stored what follows from it.
    if (state.marks.tail === 'whole') return;
    state.marks.tail = 'whole';
    await state.exclusively(() => state.checkpoint('one')).catch(unlessFull);
  }

  close(): Promise<void> {
    return (this.closing ??= this.#close());
  }

  /** Lets go of everything without storing anything. */
  async abandon(): Promise<void> {
    const { state } = this;
    state.reporting = false;
    state.stop(closedError(state.context.name));
    await Promise.all([state.idle(), this.#replicaSaves.idle(), state.writer.close()]);
    state.segments.retireAll();
    state.context.producerBudget.leave(state.producers);
    await state.context.files.settled();
    await this.onClose();
  }

  async #close(): Promise<void> {
    const { state } = this;
    state.compaction?.abort();
    try {
      await this.#replicaSaves.idle();
      await state.idle();
      if (state.stopped) return;
      await state.exclusively(async () => {
        await state.writer.sync();
        if (state.segments.changed || state.halfSaved) await state.checkpoint('both').catch(unlessFull);
      });
    } finally {
      await this.abandon();
    }
  }

  #raise(mark: 'highWatermark' | 'startOffset', offset: number): void {
    const { marks, segments } = this.state;
    if (offset <= marks[mark]) return;
    marks[mark] = offset;
    segments.changed = true;
  }

  #assertAppendable(): void {
    const { name } = this.state.context;
    this.state.assertUsable();
    if (this.closing) throw closedError(name);
    if (this.#cuts > 0) throw new LogtopicError('INTERNAL', `${name} was appended to while it was being truncated.`);
  }

  #admit(bytes: number, owed = false): void {
    const { context, identity, writer } = this.state;
    if (writer.queuedBytes > context.tunables.maxQueuedBytes) {
      const message = `The disk is ${writer.queuedBytes} bytes behind on ${context.name}. Try again shortly.`;
      throw new LogtopicError('OVERLOADED', message);
    }
    context.space.admit(identity.topic, bytes, owed);
  }

  #rollIfDue(now: number): void {
    if (isDueToRoll(this.state.segments.active, this.state.settings, now)) this.state.roll();
  }

  #queue(bytes: Uint8Array, now: number): void {
    const { state } = this;
    let segment = state.segments.active;
    const baseOffset = batch.baseOffset(bytes);
    const wasSparse = segment.summary.sparse;
    const gap = baseOffset - segment.endOffset;
    if (gap >= WIDE_GAP) {
      Object.assign(segment.summary, { endOffset: baseOffset, sparse: true });
      segment = state.roll();
      segment.summary.sparse = true;
    } else if (segment.size > 0) {
      const tooLarge = segment.size + bytes.length > Math.min(state.segmentBytes, MAX_SEGMENT_SPAN);
      if (tooLarge || batch.endOffset(bytes) - segment.baseOffset > MAX_SEGMENT_SPAN) segment = state.roll();
    }
    const hasFirstGap = gap > 0 && (segment.size === 0 || !wasSparse);
    if (segment.size === 0) segment.summary.firstAppendTime = now;
    segment.summary.appendTime = Math.max(segment.summary.appendTime, now);
    segment.addRecent(bytes, state.context.tunables.indexIntervalBytes);
    noteAppend(this.#appendTimes, baseOffset, segment.endOffset, now);
    state.producers.record(bytes);
    state.segments.changed = true;
    state.writer.push(segment, bytes, hasFirstGap);
  }

  /** Runs a job that moves the end of the log, once all that was appended is synced. */
  async #cut(job: (state: LogState) => Promise<void>): Promise<void> {
    const { state } = this;
    this.#cuts++;
    try {
      await state.exclusively(async () => {
        await state.writer.sync();
        await job(state);
      });
    } finally {
      this.#cuts--;
    }
  }
}
