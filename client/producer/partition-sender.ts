import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../protocol/messages/client.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { HeaderInput, RecordData } from '../../protocol/records/batch-builder.ts';
import type { Timer } from '../../util/clock.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { Retry, timedOut } from '../cluster/retry.ts';
import type { TopicView } from '../cluster/topic-view.ts';
import type { Connection } from '../transport/connection.ts';
import type { Backlog } from './backlog.ts';
import { batchLimit } from './options.ts';
import type { ProducerSettings } from './options.ts';
import { OutgoingBatch, provesNotStored, undelivered } from './outgoing-batch.ts';
import type { RecordCallback } from './outgoing-batch.ts';
import { tooLarge } from './record.ts';
import { Sequencer, TransactionSequencer } from './sequencer.ts';
import type { ProducerId } from './sequencer.ts';
import type { Unsettled } from './unsettled.ts';

/** What the senders of one producer share. */
export interface SenderContext {
  readonly cluster: Cluster;
  readonly view: TopicView;
  readonly settings: ProducerSettings;
  readonly producerId: ProducerId;
  readonly transaction?: { readonly id: string; readonly producerId: string; readonly epoch: number } | undefined;
  readonly unsettled: Unsettled;
  readonly backlog: Backlog;
  /** A batch has been acknowledged, or has failed for good. */
  readonly onSettled: (batch: OutgoingBatch, error: LogtopicError | undefined) => void;
}

/**
 * Brokers forget producers that have been silent for long. Learning of that during a retry leaves a batch's fate
 * unknown, so after a pause this long we start from sequence 0, which needs no memory.
 */
const FRESH_START_MS = 60_000;
const WITHDRAWN = new LogtopicError('CLOSED', 'The request was withdrawn.');

/**
 * Gathers one partition's records into batches, and delivers them in order. Those in flight are always the oldest, on
 * one connection, and their outcomes are acted on oldest first: when one fails, what the later ones say only follows
 * from that.
 */
export class PartitionSender {
  /** How many batches it has sealed. */
  sealed = 0;
  readonly #context: SenderContext;
  readonly #partition: number;
  /** Absent if the producer is not idempotent. */
  readonly #sequencer: Sequencer | TransactionSequencer | undefined;
  readonly #retry: Retry;
  /** The batch that takes records. */
  #open: OutgoingBatch | undefined;
  /** Whether the open batch has lingered enough. It still grows until there is room to send it. */
  #lingered = false;
  #lastBatchBytes = 0;
  /** Sealed batches, oldest first. */
  readonly #batches: OutgoingBatch[] = [];
  #inFlight = 0;
  #connection: Connection | undefined;
  /** Whether the last answer on this connection was a success. Until then, one batch goes at a time. */
  #proven: boolean;
  #recovery: AbortController | undefined;
  #lastError: LogtopicError | undefined;
  #expiry: Timer | undefined;
  #unwatchLeader: (() => void) | undefined;
  #sealedAt: number | undefined;
  /** When a full volume first refused a batch, if none has been stored since. */
  #fullSince: number | undefined;

  constructor(context: SenderContext, partition: number) {
    const { cluster, settings, producerId, transaction } = context;
    this.#context = context;
    this.#partition = partition;
    if (transaction) this.#sequencer = new TransactionSequencer(transaction);
    else if (settings.idempotent) this.#sequencer = new Sequencer(producerId, cluster.environment.random);
    this.#retry = new Retry(cluster.environment);
    this.#proven = settings.idempotent;
  }

  /** Whether another batch could be sent at once. */
  get hasRoom(): boolean {
    return this.#inFlight === this.#batches.length && this.#inFlight < MAX_BATCHES_IN_FLIGHT;
  }

  /** Copies the record in. If it does not fit into the open batch, this seals that batch instead and gives false. */
  append(
    key: RecordData,
    value: RecordData,
    headers: readonly HeaderInput[] | undefined,
    timestamp: number,
    callback: RecordCallback | undefined,
  ): boolean {
    const { cluster, view, settings, unsettled } = this.#context;
    const expectOffset = callback?.expectOffset;
    const open = this.#open;
    if (open) {
      if (expectOffset === undefined && open.builder.append(key, value, headers, timestamp)) {
        unsettled.bytes += open.added(timestamp, callback);
        return true;
      }
      this.#seal();
      if (expectOffset === undefined) return false;
    }

    const maxBytes = batchLimit(settings, view.maxBatchBytes);
    const initialBytes = Math.max(256, Math.ceil(this.#lastBatchBytes * 1.125));
    const batch = new OutgoingBatch({ maxBytes, initialBytes }, cluster.clock.elapsed() + settings.deliveryTimeoutMs);
    batch.builder.append(key, value, headers, timestamp);
    const oversized = batch.added(timestamp, callback) > maxBytes;
    if (oversized) this.#checkSize(batch);
    batch.expectOffset = expectOffset;
    unsettled.add(batch);
    this.#open = batch;
    if (oversized || expectOffset !== undefined) this.#seal();
    else unsettled.linger(this);
    return true;
  }

  endLinger(): void {
    this.#lingered = this.#open !== undefined;
    this.#sealIfDue();
  }

  /** Gives up on all that it holds. */
  abort(error: LogtopicError): void {
    const open = this.#open;
    this.#open = undefined;
    this.#lingered = false;
    this.#abortSealed(error);
    if (open) this.#reject(open, error);
  }

  #checkSize(batch: OutgoingBatch): void {
    const { cluster, view, settings } = this.#context;
    const sizeBytes = settings.compression === 'none' ? batch.sizeBytes : batch.encode(settings.compression).length;
    if (sizeBytes <= view.maxBatchBytes) return;
    cluster.use(view);
    throw tooLarge(view, sizeBytes);
  }

  /**
   * Sends a batch that is not full, once it has lingered. When the brokers are behind, it waits for those before it:
   * the buffer is then best spent on few large batches, not on five small ones for each partition.
   */
  #sealIfDue(): void {
    if (!this.#lingered || !this.hasRoom) return;
    const { unsettled, settings } = this.#context;
    if (this.#batches.length === 0 || unsettled.bytes < settings.bufferBytes / 4) this.#seal();
  }

  #seal(): void {
    const batch = this.#open!;
    this.#open = undefined;
    this.#lingered = false;
    this.#lastBatchBytes = batch.sizeBytes;
    this.sealed++;
    const now = this.#context.cluster.clock.elapsed();
    if (this.#batches.length === 0 && now - (this.#sealedAt ?? now) > FRESH_START_MS) this.#sequencer?.restart();
    this.#sealedAt = now;
    this.#batches.push(batch);
    this.#context.backlog.add(batch);
    this.#watchDeadline();
    this.#pump();
  }

  #abortSealed(error: LogtopicError): void {
    this.#withdraw();
    this.#sequencer?.restart();
    for (const batch of this.#batches.splice(0)) this.#fail(batch, error);
    this.#rest();
  }

  #pump(): void {
    if (this.#batches.length === 0) this.#rest();
    while (
      !this.#recovery &&
      this.#inFlight < Math.min(this.#batches.length, this.#proven ? MAX_BATCHES_IN_FLIGHT : 1)
    ) {
      const connection = this.#context.cluster.leaderOf(this.#context.view, this.#partition);
      // What is in flight on a connection that is no longer the leader's is about to fail.
      if (this.#inFlight > 0 && connection !== this.#connection) break;
      if (!connection) void this.#recover(undefined);
      else if (!this.#send(this.#batches[this.#inFlight]!, connection)) break;
    }
    this.#sealIfDue();
  }

  #send(batch: OutgoingBatch, connection: Connection): boolean {
    const { cluster, view, settings } = this.#context;
    const partition = this.#partition;
    const sequencer = this.#sequencer;
    // A conditional batch travels alone, so that a conflict leaves no other batch in doubt.
    if (this.#inFlight > 0 && (batch.expectOffset ?? this.#batches[0]!.expectOffset) !== undefined) return false;
    if (sequencer && !batch.stamp && !sequencer.hasRoomFor(batch.count)) {
      if (this.#inFlight > 0) return false;
      sequencer.restart();
    }
    // Without sequences, nothing would stop a new leader from taking a later batch after refusing an earlier one.
    if (!sequencer && connection !== this.#connection) this.#proven = false;
    this.#connection = connection;
    this.#context.backlog.remove(batch);
    const payload = batch.encode(settings.compression, batch.stamp ?? sequencer?.next(batch.count));
    const sentAgoMs = batch.beginAttempt(cluster.clock);
    const { topic, topicId } = view;
    const { expectOffset: offset } = batch;
    const { epoch } = view.partitions[partition]!;
    const options = { payload, once: !sequencer };
    const transactionalId = this.#context.transaction?.id;
    const { answer, cancel } =
      offset === undefined
        ? connection.send(
            'produce',
            { topic, topicId, partition, acks: settings.acks, sentAgoMs, transactionalId },
            options,
          )
        : connection.send('produceAt', { topic, topicId, partition, offset, epoch, sentAgoMs }, options);
    this.#unwatchLeader ??= view.onMove(partition, () => this.#leaderMoved());
    cluster.use(view);
    const attempt: OutgoingBatch['attempt'] = (batch.attempt = { cancel });
    this.#inFlight++;
    const { stamp } = batch;
    const settle = (outcome: Reply<'produce'> | LogtopicError): void => {
      if (batch.stamp === stamp && !connection.closed && provesNotStored(outcome)) batch.doubts--;
      attempt.outcome = outcome;
      if (batch.attempt === attempt) this.#actOnOutcomes();
    };
    answer.then(
      ({ reply }) => settle(reply),
      (error) => settle(toLogtopicError(error)),
    );
    return true;
  }

  /** The old leader may never answer. */
  #leaderMoved(): void {
    const error = this.#context.view.movedFrom(this.#connection!.broker, this.#partition);
    for (const { attempt } of this.#batches) attempt?.cancel(error);
  }

  #actOnOutcomes(): void {
    for (;;) {
      const batch = this.#batches[0];
      const outcome = batch?.attempt?.outcome;
      if (!batch || !outcome) break;
      if (outcome instanceof LogtopicError) {
        this.#refused(batch, outcome);
      } else {
        this.#takeOldest();
        this.#proven = true;
        this.#lastError = this.#fullSince = undefined;
        this.#retry.succeeded();
        this.#acknowledge(batch, outcome);
      }
    }
    this.#pump();
  }

  #refused(oldest: OutgoingBatch, error: LogtopicError): void {
    const sequencer = this.#sequencer;
    // The leader knows no such batch, and its offset is taken for good.
    if (error.code === 'OFFSET_CONFLICT' && Number(error.details.endOffset) > oldest.expectOffset!) oldest.doubts = 0;
    const outOfStep = hasCode(error, 'UNKNOWN_PRODUCER', 'OUT_OF_SEQUENCE');
    // A deposed leader lacks our last batches too, and believing it would mean giving this one up.
    if (!this.#fullForTooLong(error) && this.#retry.allows(error, outOfStep && oldest.mayBeStored)) {
      // A broker that refused this batch is about to answer the later ones, which may clear them of doubt too.
      this.#withdraw({ listen: provesNotStored(error) });
      this.#proven = false;
      void this.#recover(error);
      return;
    }
    this.#retry.succeeded();
    if (hasCode(error, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'CLOSED'))
      return this.#abortSealed(error);
    if (this.#context.transaction) return this.abort(error);
    if (!sequencer) return this.#fail(this.#takeOldest(), error);
    if (oldest.mayBeStored) return this.#abandonSent(error);

    // This batch is stored nowhere, so neither are the later ones, whose sequences follow its own. New numbers
    // cannot duplicate them. If the broker has merely forgotten us, this batch goes again too.
    const forgotten = outOfStep && oldest.stamp?.sequence !== 0;
    this.#withdraw();
    sequencer.restart();
    for (const batch of this.#batches) {
      batch.stamp = undefined;
      batch.doubts = 0;
    }
    if (!forgotten) this.#fail(this.#takeOldest(), error);
  }

  #fullForTooLong(error: LogtopicError): boolean {
    if (error.code !== 'DISK_FULL') return false;
    const now = this.#context.cluster.clock.elapsed();
    return now - (this.#fullSince ??= now) >= this.#context.settings.diskFullTimeoutMs;
  }

  /**
   * The oldest batch is given up with its fate unknown. Later ones that were sent cannot be numbered again, since
   * they too may be stored, or on their way; nor can they keep their numbers, which may follow a gap.
   */
  #abandonSent(error: LogtopicError): void {
    this.#withdraw();
    this.#sequencer?.restart();
    const unsent = this.#batches.findIndex((batch) => !batch.stamp);
    for (const batch of this.#batches.splice(0, unsent < 0 ? Infinity : unsent)) this.#fail(batch, error);
  }

  /** Stops waiting for all that is in flight. */
  #withdraw({ listen = false } = {}): void {
    const inFlight = this.#batches.slice(0, this.#inFlight);
    this.#inFlight = 0;
    const stored: [OutgoingBatch, Reply<'produce'>][] = [];
    for (const batch of inFlight) {
      const { cancel, outcome } = batch.attempt!;
      batch.attempt = undefined;
      if (!outcome && !listen) cancel(WITHDRAWN);
      if (outcome && !(outcome instanceof LogtopicError) && !this.#sequencer) stored.push([batch, outcome]);
    }
    // Without sequences, sending these again would store them twice.
    for (const [batch] of stored) this.#batches.splice(this.#batches.indexOf(batch), 1);
    for (const [batch, reply] of stored) this.#acknowledge(batch, reply);
  }

  /** Waits until there is a connection to a leader, backing off first if there was an error. */
  async #recover(firstError: LogtopicError | undefined): Promise<void> {
    const { cluster, view } = this.#context;
    const partition = this.#partition;
    const recovery = (this.#recovery = new AbortController());
    let error = firstError;
    let tried: number | null | undefined = this.#connection?.broker;
    try {
      for (;;) {
        if (error)
          await cluster.backOff(view, partition, tried, this.#retry, (this.#lastError = error), recovery.signal);
        tried = view.partitions[partition]?.leader;
        try {
          if (!cluster.leaderOf(view, partition)) await cluster.reach(view, partition, recovery.signal);
          break;
        } catch (failure) {
          if (!this.#retry.allows(failure)) throw failure;
          error = failure;
        }
      }
    } catch (failure) {
      if (!recovery.signal.aborted) this.#abortSealed(toLogtopicError(failure));
    }
    if (this.#recovery === recovery) this.#recovery = undefined;
    this.#pump();
  }

  #watchDeadline(): void {
    const oldest = this.#batches[0];
    if (this.#expiry || !oldest || oldest.deadline === Infinity) return;
    const { clock } = this.#context.cluster;
    this.#expiry = clock.after(Math.max(1, oldest.deadline - clock.elapsed()), () => {
      this.#expiry = undefined;
      this.#expire(clock.elapsed());
      this.#watchDeadline();
      this.#pump();
    });
  }

  #expire(now: number): void {
    const { view, settings } = this.#context;
    for (let oldest = this.#batches[0]; oldest && oldest.deadline <= now; oldest = this.#batches[0]) {
      const what = `Records for ${view.topic}-${this.#partition} were not acknowledged`;
      const last = this.#lastError;
      const error = last?.code === 'DISK_FULL' ? last : timedOut(what, settings.deliveryTimeoutMs, last);
      if (oldest.stamp) this.#abandonSent(error);
      else this.#fail(this.#takeOldest(), error);
    }
  }

  #takeOldest(): OutgoingBatch {
    const batch = this.#batches.shift()!;
    if (batch.attempt) {
      this.#inFlight--;
      if (!batch.attempt.outcome) batch.attempt.cancel(WITHDRAWN);
    }
    batch.attempt = undefined;
    return batch;
  }

  #acknowledge(batch: OutgoingBatch, reply: Reply<'produce'>): void {
    batch.resolve(this.#partition, reply);
    this.#context.onSettled(batch, undefined);
  }

  #fail(batch: OutgoingBatch, error: LogtopicError): void {
    this.#reject(batch, error);
    // Nobody can be told which records are missing, so none may be stored after the hole.
    if (batch.unattended) this.abort(error);
  }

  #reject(batch: OutgoingBatch, reason: LogtopicError): void {
    const error = undelivered(reason, batch.mayBeStored);
    batch.reject(error);
    this.#context.onSettled(batch, error);
  }

  #rest(): void {
    this.#expiry?.cancel();
    this.#recovery?.abort(WITHDRAWN);
    this.#unwatchLeader?.();
    this.#expiry = this.#recovery = this.#unwatchLeader = undefined;
  }
}
