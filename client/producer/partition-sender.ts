import type { Timer } from '../../util/clock.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../protocol/messages/client.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { Connection } from '../transport/connection.ts';
import type { OutgoingBatch } from './outgoing-batch.ts';
import { Retry, timedOut } from '../cluster/retry.ts';
import type { Sequencer } from './sequencer.ts';
import type { TopicView } from '../cluster/topic-view.ts';

export type Acks = 'all' | 'leader' | 'none';

export interface SenderOptions {
  readonly cluster: Cluster;
  readonly view: TopicView;
  readonly partition: number;
  readonly acks: Acks;
  readonly codec: Codec;
  readonly deliveryTimeoutMs: number;
  readonly diskFullTimeoutMs: number;
  /** Absent if the producer is not idempotent. */
  readonly sequencer: Sequencer | undefined;
  /** The sender has room and nothing to send, so a batch that is not full is welcome. */
  readonly onHungry: () => void;
  readonly onSettled: (batch: OutgoingBatch, outcome: Reply<'produce'> | LogtopicError) => void;
}

/**
 * Brokers forget producers that have been silent for long. Learning of that during a retry leaves a batch's fate
 * unknown, so after a pause this long we start from sequence 0, which needs no memory.
 */
const FRESH_START_MS = 60_000;
const WITHDRAWN = new LogtopicError('CLOSED', 'The request was withdrawn.');

/**
 * Delivers one partition's batches in order. Those in flight are always the oldest, on one connection, and their
 * outcomes are acted on oldest first: when one fails, what the later ones say only follows from that.
 */
export class PartitionSender {
  readonly #options: SenderOptions;
  readonly #retry: Retry;
  readonly #batches: OutgoingBatch[] = [];
  #inFlight = 0;
  #connection: Connection | undefined;
  /** Whether the last answer on this connection was a success. Until then, one batch goes at a time. */
  #proven: boolean;
  #recovery: AbortController | undefined;
  #lastError: LogtopicError | undefined;
  #expiry: Timer | undefined;
  #pushedAt: number | undefined;
  /** When a full volume first refused a batch, if none has been stored since. */
  #fullSince: number | undefined;

  constructor(options: SenderOptions) {
    this.#options = options;
    this.#retry = new Retry(options.cluster.environment);
    this.#proven = options.sequencer !== undefined;
  }

  get hungry(): boolean {
    return this.#inFlight === this.#batches.length && this.#inFlight < MAX_BATCHES_IN_FLIGHT;
  }

  get idle(): boolean {
    return this.#batches.length === 0;
  }

  push(batch: OutgoingBatch): void {
    const { cluster, sequencer } = this.#options;
    const now = cluster.clock.elapsed();
    if (this.#batches.length === 0 && now - (this.#pushedAt ?? now) > FRESH_START_MS) sequencer?.restart();
    this.#pushedAt = now;
    this.#batches.push(batch);
    this.#watchDeadline();
    this.#pump();
  }

  /** Gives up on all that it holds. */
  abort(error: LogtopicError): void {
    this.#withdraw();
    this.#options.sequencer?.restart();
    for (const batch of this.#batches.splice(0)) this.#fail(batch, error);
    this.#rest();
  }

  #pump(): void {
    if (this.#batches.length === 0) this.#rest();
    while (
      !this.#recovery &&
      this.#inFlight < Math.min(this.#batches.length, this.#proven ? MAX_BATCHES_IN_FLIGHT : 1)
    ) {
      const { cluster, view, partition } = this.#options;
      const connection = cluster.leaderOf(view, partition);
      // What is in flight on a connection that is no longer the leader's is about to fail.
      if (this.#inFlight > 0 && connection !== this.#connection) break;
      if (!connection) void this.#recover(undefined);
      else if (!this.#send(this.#batches[this.#inFlight]!, connection)) break;
    }
    if (this.hungry) this.#options.onHungry();
  }

  #send(batch: OutgoingBatch, connection: Connection): boolean {
    const { cluster, view, partition, acks, codec, sequencer } = this.#options;
    // A conditional batch travels alone, so that a conflict leaves no other batch in doubt.
    if (this.#inFlight > 0 && (batch.expectOffset ?? this.#batches[0]!.expectOffset) !== undefined) return false;
    if (sequencer && !batch.stamp && !sequencer.hasRoomFor(batch.count)) {
      if (this.#inFlight > 0) return false;
      sequencer.restart();
    }
    // Without sequences, nothing would stop a new leader from taking a later batch after refusing an earlier one.
    if (!sequencer && connection !== this.#connection) this.#proven = false;
    this.#connection = connection;
    const payload = batch.encode(codec, batch.stamp ?? sequencer?.next(batch.count));
    const sentAgoMs = batch.beginAttempt(cluster.clock);
    const { topic, topicId } = view;
    const { expectOffset: offset } = batch;
    const [op, request] =
      offset === undefined
        ? (['produce', { topic, topicId, partition, acks, sentAgoMs }] as const)
        : ([
            'produceAt',
            { topic, topicId, partition, offset, epoch: view.partitions[partition]!.epoch, sentAgoMs },
          ] as const);
    const { answer, cancel } = cluster.send(connection, view, partition, op, request, { payload, once: !sequencer });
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
        this.#options.onSettled(batch, outcome);
      }
    }
    this.#pump();
  }

  #refused(oldest: OutgoingBatch, error: LogtopicError): void {
    const { sequencer } = this.#options;
    // The leader knows no such batch, and its place is taken for good.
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
    if (hasCode(error, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'CLOSED')) return this.abort(error);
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
    const now = this.#options.cluster.clock.elapsed();
    return now - (this.#fullSince ??= now) >= this.#options.diskFullTimeoutMs;
  }

  /**
   * The oldest batch is given up with its fate unknown. Later ones that were sent cannot be numbered again, since
   * they too may be stored, or on their way; nor can they keep their numbers, which may follow a gap.
   */
  #abandonSent(error: LogtopicError): void {
    this.#withdraw();
    this.#options.sequencer?.restart();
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
      if (outcome && !(outcome instanceof LogtopicError) && !this.#options.sequencer) stored.push([batch, outcome]);
    }
    // Without sequences, sending these again would store them twice.
    for (const [batch] of stored) this.#batches.splice(this.#batches.indexOf(batch), 1);
    for (const [batch, reply] of stored) this.#options.onSettled(batch, reply);
  }

  /** Waits until there is a connection to a leader, backing off first if there was an error. */
  async #recover(firstError: LogtopicError | undefined): Promise<void> {
    const { cluster, view, partition } = this.#options;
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
      if (!recovery.signal.aborted) this.abort(toLogtopicError(failure));
    }
    if (this.#recovery === recovery) this.#recovery = undefined;
    this.#pump();
  }

  #watchDeadline(): void {
    const oldest = this.#batches[0];
    if (this.#expiry || !oldest || oldest.deadline === Infinity) return;
    const { clock } = this.#options.cluster;
    this.#expiry = clock.after(Math.max(1, oldest.deadline - clock.elapsed()), () => {
      this.#expiry = undefined;
      this.#expire(clock.elapsed());
      this.#watchDeadline();
      this.#pump();
    });
  }

  #expire(now: number): void {
    const { view, partition, deliveryTimeoutMs } = this.#options;
    for (let oldest = this.#batches[0]; oldest && oldest.deadline <= now; oldest = this.#batches[0]) {
      const what = `Records for ${view.topic}-${partition} were not acknowledged`;
      const last = this.#lastError;
      const error = last?.code === 'DISK_FULL' ? last : timedOut(what, deliveryTimeoutMs, last);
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

  #fail(batch: OutgoingBatch, error: LogtopicError): void {
    this.#options.onSettled(batch, undelivered(error, batch.mayBeStored));
  }

  #rest(): void {
    this.#expiry?.cancel();
    this.#recovery?.abort(WITHDRAWN);
    this.#expiry = this.#recovery = undefined;
  }
}

/** A broker that answers NOT_LEADER, say, may have appended the batch first, and a follower may have copied it. */
function provesNotStored(outcome: Reply<'produce'> | LogtopicError): boolean {
  if (!(outcome instanceof LogtopicError)) return false;
  if (outcome.retriable) return hasCode(outcome, 'LEADER_NOT_READY', 'OVERLOADED', 'CORRUPT_BATCH', 'DISK_FULL');
  return !hasCode(outcome, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'CLOSED', 'INTERNAL');
}

/** Says what became of the records, which decides whether the application may send them again. */
export function undelivered(error: LogtopicError, mayBeStored: boolean): LogtopicError {
  const fate = mayBeStored ? 'The records may have been stored.' : 'The records were not stored.';
  return new LogtopicError(error.code, `${error.message} ${fate}`, {
    cause: error,
    details: { ...error.details, mayBeStored },
    retriable: error.retriable && !mayBeStored,
  });
}

/** The error that `undelivered` was given. */
export function reasonOf(error: LogtopicError): LogtopicError {
  return error.cause as LogtopicError;
}
