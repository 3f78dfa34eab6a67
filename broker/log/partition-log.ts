import { LogtopicError } from '../../protocol/errors.ts';
import * as batch from '../../protocol/records/batch.ts';
import { buildMarker, type Marker } from '../../protocol/records/markers.ts';
import { unlessFull } from './directory/layout.ts';
import { segmentBytesOn } from './directory/space-plan.ts';
import type { LogUsage } from './directory/space-plan.ts';
import type { Ages, AppendAge, Appended, AppendOptions, CopySource, Log, LogSettings } from './log.ts';
import type { OffsetRange, RecordAge, TimedOffset } from './log.ts';
import type { Given } from './parts.ts';
import type { AppendTimes } from './retention/append-times.ts';
import { agesOf, isDueToRoll } from './retention/retention.ts';
import { TRANSACTIONS_FORMAT } from './state/checkpoint.ts';
import { closedError } from './state/lifecycle.ts';
import type { ReplicaFile } from './state/replica-file.ts';
import { checkCopied, checkProduced } from './write/validation.ts';

type Needs = Given<
  'clock' | 'files' | 'identity' | 'name' | 'space' | 'tunables',
  {
    checkpointer: 'save' | 'saveToClose';
    hold: 'allow';
    lifecycle: 'assertUsable' | 'close' | 'exclusively' | 'idle' | 'stopped';
    offsets: 'commit' | 'highWatermark' | 'stableOffset' | 'startOffset';
    producers: 'check' | 'export' | 'exportLatest' | 'forgottenAgoMs' | 'import' | 'leave' | 'noteForgotten' | 'record';
    progress: 'abort' | 'cleanedOffset' | 'stored';
    segments: 'active' | 'all' | 'at' | 'damaged' | 'retireAll' | 'sizeBytes' | 'summaries';
    transactions: 'endOffset' | 'openTransaction' | 'record' | 'requireOutside';
    writer: 'admit' | 'append' | 'close' | 'roll' | 'syncedOffset' | 'writtenOffset';
  }
> & {
  readonly appendTimes: AppendTimes;
  readonly reader: Pick<Log, 'verify'>;
  readonly replicaFile: ReplicaFile;
  readonly transactional: { readonly format: number };
  readonly truncator: { readonly busy: boolean };
  /** Awaited as the log closes, once no more work can start. */
  onClosed(): Promise<void>;
};

/** What of a `Log` takes more than one of its parts. It owns the settings, and decides what may be appended. */
export class PartitionLog implements Partial<Log> {
  readonly tail: Log['tail'];
  readonly #needs: Needs;
  #settings: LogSettings;
  #closing: Promise<void> | undefined;

  constructor(settings: LogSettings, needs: Needs) {
    this.#settings = settings;
    this.#needs = needs;
    this.tail = needs.replicaFile.tail;
  }

  get startOffset(): number {
    return this.#needs.offsets.startOffset;
  }

  get endOffset(): number {
    return this.#needs.segments.active.endOffset;
  }

  get writtenOffset(): number {
    return this.#needs.writer.writtenOffset;
  }

  get syncedOffset(): number {
    return this.#needs.writer.syncedOffset;
  }

  get highWatermark(): number {
    return this.#needs.offsets.highWatermark;
  }

  get stableOffset(): number {
    return this.#needs.offsets.stableOffset;
  }

  get transactionalEnd(): number {
    return this.#needs.transactions.endOffset;
  }

  get format(): number {
    return this.#needs.transactional.format;
  }

  get cleanedOffset(): number {
    return this.#needs.progress.cleanedOffset;
  }

  get sizeBytes(): number {
    return this.#needs.segments.sizeBytes;
  }

  get segmentCount(): number {
    return this.#needs.segments.all.length;
  }

  get full(): boolean {
    return this.#needs.space.takesNoMore(this.#needs.identity.topic);
  }

  get wantsRoom(): boolean {
    return this.#needs.space.wantsRoom;
  }

  get damaged(): readonly OffsetRange[] {
    const { startOffset } = this;
    const { damaged } = this.#needs.segments;
    if (damaged.length === 0 || damaged[0]!.from >= startOffset) return damaged;
    return damaged.flatMap(({ from, to }) => (to > startOffset ? [{ from: Math.max(from, startOffset), to }] : []));
  }

  get usage(): LogUsage {
    const { identity, progress, segments } = this.#needs;
    const { settings, sizeBytes } = this;
    const { compactedOffset } = progress.stored;
    const summaries = settings.cleanup === 'delete' ? [] : segments.summaries;
    return { topic: identity.topic, settings, sizeBytes, compactedOffset, segments: summaries };
  }

  get settings(): LogSettings {
    return this.#settings;
  }

  configure(settings: LogSettings): void {
    const { cleanup, minCompactionLagMs, tombstoneRetentionMs } = this.#settings;
    const removesLess =
      settings.cleanup !== cleanup ||
      (settings.archive && !this.#settings.archive) ||
      settings.minCompactionLagMs > minCompactionLagMs ||
      settings.tombstoneRetentionMs > tombstoneRetentionMs;
    if (removesLess) this.#needs.progress.abort();
    this.#settings = settings;
  }

  append(sent: Uint8Array, epoch: number, options: AppendOptions = {}): Appended {
    const { appendTimes, clock, identity, name, producers, segments, tunables, writer } = this.#needs;
    const settings = this.#settings;
    this.#assertAppendable();
    const now = clock.now();
    const latestTime = clock.latest() + tunables.maxFutureMs;
    const bytes = checkProduced(sent, options.scanned, { topic: identity.topic, settings, latestTime });
    const original = producers.check(bytes, options);
    if (original) return original;
    this.#needs.transactions.requireOutside(bytes);
    this.#assertFormatTakes(bytes);
    const baseOffset = this.endOffset;
    const { expectOffset = baseOffset } = options;
    if (expectOffset !== baseOffset) {
      const message = `${name} ends at offset ${baseOffset}, not ${expectOffset}. Read up to there, and decide again.`;
      const details = { topic: identity.topic, partition: identity.partition, expectOffset, endOffset: baseOffset };
      throw new LogtopicError('OFFSET_CONFLICT', message, { details });
    }
    if (!Number.isSafeInteger(baseOffset + batch.recordCount(bytes))) {
      throw new LogtopicError('INVALID_BATCH', `${name} has used all offsets below 2^53. Use a new topic.`);
    }
    if (settings.sharedBytes !== undefined) this.#needs.space.requireShare(identity.topic);
    writer.admit(bytes.length, false);
    batch.stampBaseOffset(bytes, 0, baseOffset);
    batch.stampLeaderEpoch(bytes, 0, epoch);
    const appendTime = settings.timestamps === 'append' ? clock.wall() : undefined;
    if (appendTime !== undefined) batch.stampAppendTime(bytes, 0, appendTime);
    if (isDueToRoll(segments.active, settings, now)) writer.roll();
    // A leader that this replica once followed may have had more.
    appendTimes.forgetFrom(baseOffset);
    this.#store(bytes, now);
    return { baseOffset, endOffset: this.endOffset, appendTime };
  }

  appendMarker(marker: Marker, epoch: number): Appended {
    const { appendTimes, clock, writer } = this.#needs;
    const [bytes, baseOffset] = [buildMarker(marker, Math.floor(clock.now())), this.endOffset];
    this.#assertAppendable();
    this.#assertFormatTakes(bytes);
    writer.admit(bytes.length, this.#needs.transactions.openTransaction(marker.producerId) ? 'marker' : true);
    batch.stampBaseOffset(bytes, 0, baseOffset);
    batch.stampLeaderEpoch(bytes, 0, epoch);
    appendTimes.forgetFrom(baseOffset);
    this.#store(bytes, clock.now());
    return { baseOffset, endOffset: this.endOffset, appendTime: undefined };
  }

  appendCopied(batches: Uint8Array, source: CopySource): void {
    this.#assertAppendable();
    const checked = checkCopied(batches, this.endOffset, source);
    if (checked.length === 0) return;
    for (const bytes of checked) this.#assertFormatTakes(bytes);
    this.#needs.writer.admit(
      batches.length,
      checked.every((bytes) => batch.isControl(bytes)) ? 'marker' : (source.owed ?? false),
    );
    const now = this.#needs.clock.now();
    for (const bytes of checked) this.#store(bytes, now);
  }

  async verify(offset: number, maxBytes: number): Promise<void> {
    const { checkpointer, lifecycle, reader, segments } = this.#needs;
    const known = segments.damaged;
    await reader.verify(offset, maxBytes);
    if (segments.damaged !== known) await lifecycle.exclusively(() => checkpointer.save('both')).catch(unlessFull);
  }

  ageOf({ offset, timestamp }: TimedOffset): RecordAge {
    const { appendTimes, clock, tunables } = this.#needs;
    const now = clock.now();
    // Of a record that only the archive has, the timestamp is all that is known.
    const known = offset < this.startOffset && timestamp >= 0 ? timestamp : appendTimes.timeOf(offset, timestamp);
    const appendedAt = Math.min(now, known ?? now);
    const aheadMs = Math.min(Math.max(0, timestamp - appendedAt), tunables.maxFutureMs);
    return { waitedMs: Math.round(now - appendedAt), aheadMs: Math.round(aheadMs) };
  }

  appendAges(): AppendAge[] {
    return this.#needs.appendTimes.ages(this.#needs.clock.now());
  }

  adoptAppendAges(ages: readonly AppendAge[] | undefined): void {
    const { appendTimes, clock } = this.#needs;
    if (ages) appendTimes.adopt(ages, clock.now());
    else appendTimes.forgetFrom(this.endOffset);
  }

  /** The segments' summaries were made from their batches, so none needs reading again. */
  scanEpochs(): ReturnType<Log['scanEpochs']> {
    const all = this.#needs.segments.summaries.flatMap(({ epochs }) => epochs);
    const starts = all.filter(([epoch], index) => all[index - 1]?.[0] !== epoch);
    return Promise.resolve(starts.map(([epoch, startOffset]) => ({ epoch, startOffset })));
  }

  allowRemoval(offset: number, early: boolean): void {
    if (this.#needs.hold.allow(offset, early)) this.#needs.progress.abort();
  }

  closedEnd(offset: number): number | undefined {
    const { segments } = this.#needs;
    const segment = segments.at(offset);
    return segment === segments.active ? undefined : segment.endOffset;
  }

  commit(offset: number): void {
    this.#needs.offsets.commit(Math.min(offset, this.writtenOffset));
  }

  ages(): Ages {
    const { clock, progress, segments, tunables } = this.#needs;
    const { settings, stableOffset } = this;
    const time = { now: clock.now(), receipt: clock.receipt, maxFutureMs: tunables.maxFutureMs };
    return agesOf(segments.all, { settings, stableOffset, cleanings: progress.stored.cleanings, ...time });
  }

  get producersForgottenAgoMs(): number | undefined {
    return this.#needs.producers.forgottenAgoMs;
  }

  exportProducers(offset: number, most?: number): Uint8Array {
    const { producers } = this.#needs;
    return most === undefined ? producers.export(offset) : producers.exportLatest(offset, most);
  }

  async importProducers(exported: Uint8Array, forgottenAgoMs?: number): Promise<void> {
    const { checkpointer, lifecycle, producers } = this.#needs;
    await lifecycle.exclusively(() => {
      producers.import(exported, this.endOffset);
      producers.noteForgotten(forgottenAgoMs);
      return checkpointer.save('both');
    });
  }

  get replicaState(): string | undefined {
    return this.#needs.replicaFile.text;
  }

  get closing(): Promise<void> | undefined {
    return this.#closing;
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  /** Lets go of everything without storing anything. */
  async abandon(): Promise<void> {
    const { files, lifecycle, producers, replicaFile, segments, writer } = this.#needs;
    lifecycle.close();
    await Promise.all([lifecycle.idle(), replicaFile.idle(), writer.close()]);
    segments.retireAll();
    producers.leave();
    await files.settled();
    await this.#needs.onClosed();
  }

  async #close(): Promise<void> {
    const { checkpointer, lifecycle, progress, replicaFile } = this.#needs;
    progress.abort();
    try {
      await replicaFile.idle();
      await lifecycle.idle();
      if (!lifecycle.stopped) await lifecycle.exclusively(() => checkpointer.saveToClose());
    } finally {
      await this.abandon();
    }
  }

  #assertAppendable(): void {
    const { lifecycle, name, truncator } = this.#needs;
    lifecycle.assertUsable();
    if (this.#closing) throw closedError(name);
    if (truncator.busy) throw new LogtopicError('INTERNAL', `${name} was appended to while it was being truncated.`);
  }

  #assertFormatTakes(bytes: Uint8Array): void {
    if (!batch.isTransactional(bytes) || this.format >= TRANSACTIONS_FORMAT) return;
    throw new LogtopicError('INTERNAL', `${this.#needs.name} was given a transactional batch in storage format 1.`);
  }

  #store(bytes: Uint8Array, now: number): void {
    const { appendTimes, producers, space, transactions, writer } = this.#needs;
    writer.append(bytes, now, segmentBytesOn(space.totalBytes, this.#settings));
    appendTimes.note(batch.baseOffset(bytes), this.endOffset, now);
    transactions.record(bytes);
    producers.record(bytes);
  }
}
