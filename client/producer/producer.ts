import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { HeaderInput, RecordData } from '../../protocol/records/batch-builder.ts';
import { abortable, onAbort } from '../../util/abort.ts';
import { deferred } from '../../util/deferred.ts';
import { Queue } from '../../util/queue.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { invalid, topicName, wholeNumber } from '../options.ts';
import { traceHeaders, withTraceHeaders } from '../tracing.ts';
import { Backlog } from './backlog.ts';
import { checkSendOptions, settingsOf } from './options.ts';
import type { Abortable, ProducerOptions, ProducerSettings, SendOptions } from './options.ts';
import { reasonOf, undelivered } from './outgoing-batch.ts';
import type { Acknowledgement, OutgoingBatch, RecordCallback } from './outgoing-batch.ts';
import type { SenderContext } from './partition-sender.ts';
import { Partitioner } from './partitioner.ts';
import { checkRecord, headerList, notARecord } from './record.ts';
import type { Producible } from './record.ts';
import { randomProducerId } from './sequencer.ts';
import { Unsettled } from './unsettled.ts';

/** The producers that a client must flush as it closes. An idle one is not among them, and so can be collected. */
export interface BusyProducers {
  readonly all: Set<Producer>;
  /** No producer takes records any more. */
  closing: boolean;
}

/** The one transaction that a producer writes in. */
export type InTransaction = NonNullable<SenderContext['transaction']> & {
  /** As `Cluster.topic`, from memory where it can. */
  readonly lookUp: Cluster['topic'];
};

export let isIdle: (producer: Producer) => boolean;

/** A call that is waiting for its turn at the buffer. */
interface WaitingCall {
  /** Buffers what there is room for, and says whether the call is done. */
  readonly enter: (partitioner: Partitioner) => boolean;
  readonly reject: (error: unknown) => void;
  readonly signal: AbortSignal | undefined;
}

const MAX_WAITING_CALLS = 1_000_000;

/** Holds the promise of the record that was just appended. */
class LatestRecord implements RecordCallback {
  #promise: Promise<Acknowledgement> | undefined;

  listen(settled: Promise<void>, next: () => Acknowledgement): void {
    this.#promise = settled.then(next);
  }

  take(): Promise<Acknowledgement> {
    const promise = this.#promise!;
    this.#promise = undefined;
    return promise;
  }
}

const LATEST = new LatestRecord();

/** Writes to one topic. Records for one partition are stored in the order of the calls that gave them. */
export class Producer {
  readonly #cluster: Cluster;
  readonly #topic: string;
  readonly #partition: number | undefined;
  readonly #settings: ProducerSettings;
  readonly #waiting = new Queue<WaitingCall>();
  readonly #unsettled: Unsettled;
  readonly #backlog: Backlog;
  readonly #stopped = new AbortController();
  readonly #signal: AbortSignal | undefined;
  readonly #busy: BusyProducers | undefined;
  readonly #transaction: InTransaction | undefined;
  /** Set while it has records, or a failure that nobody may have seen. */
  #release: (() => void)[] | undefined;
  /** Set once the topic has been found. */
  #partitioner: Partitioner | undefined;
  #lookingUp = false;
  #admitting = false;
  #acknowledged = 0;
  #failure: LogtopicError | undefined;
  #closing: Promise<void> | undefined;

  static {
    isIdle = (producer) => producer.#release === undefined;
  }

  constructor(cluster: Cluster, options: ProducerOptions, busy?: BusyProducers, transaction?: InTransaction) {
    const { signal, partition } = options;
    this.#cluster = cluster;
    this.#topic = topicName(options.topic);
    this.#partition = partition === undefined ? undefined : wholeNumber('partition', partition, 0);
    this.#settings = settingsOf(options);
    this.#unsettled = new Unsettled(cluster.clock, this.#settings.lingerMs);
    this.#backlog = new Backlog(cluster.clock, () => this.#admit());
    signal?.throwIfAborted();
    cluster.closing.throwIfAborted();
    this.#signal = signal;
    this.#busy = busy;
    this.#transaction = transaction;
  }

  /** How many records have been acknowledged. */
  get acknowledged(): number {
    return this.#acknowledged;
  }

  /** Known once `ready` has resolved. It grows with the topic. */
  get partitionCount(): number | undefined {
    return this.#partitioner?.view.partitions.length;
  }

  /** The size of what is buffered and not yet acknowledged. */
  get bufferedBytes(): number {
    return this.#unsettled.bytes;
  }

  /** Resolves once the record is acknowledged. An abort does not take back a record that is already buffered. */
  send(record: Producible, options?: SendOptions): Promise<Acknowledgement> {
    if (!options && this.#takesAtOnce) return this.#sendAtOnce(record);
    const { signal, expectOffset } = options ?? {};
    const acknowledged = new Promise<Acknowledgement>((resolve, reject) => {
      if (options) checkSendOptions(this.#cluster.warn, options, this.#settings.idempotent);
      checkRecord(this.#cluster.warn, record);
      const trace = traceHeaders();
      const listen: RecordCallback['listen'] = (settled, next) => void settled.then(() => resolve(next()), reject);
      const enter = (partitioner: Partitioner): boolean => {
        this.#append(partitioner, record, this.#cluster.clock.now(), trace, { listen, expectOffset });
        return true;
      };
      this.#enqueue({ enter, reject, signal });
    });
    return abortable(acknowledged, signal);
  }

  /**
   * The bulk path, with no promise for each record: resolves once all are buffered, and `flush` says when they are
   * stored. At a bad record it rejects, with its index in `details.index`; those before it are still sent.
   */
  async write(records: Iterable<Producible>, { signal }: Abortable = {}): Promise<void> {
    if (typeof records === 'string' || ArrayBuffer.isView(records) || !records?.[Symbol.iterator]) {
      throw new LogtopicError('INVALID_ARGUMENT', 'write takes a list of records. For a single one, use send.');
    }
    const { promise: buffered, resolve, reject } = deferred();
    const iterator = records[Symbol.iterator]();
    const trace = traceHeaders();
    let index = 0;
    const enter = (partitioner: Partitioner): boolean => {
      const now = this.#cluster.clock.now();
      for (; this.#unsettled.bytes < this.#settings.bufferBytes && !this.#backlog.full; index++) {
        const next = iterator.next();
        if (next.done) {
          resolve();
          return true;
        }
        try {
          if (index === 0) checkRecord(this.#cluster.warn, next.value);
          this.#append(partitioner, next.value, now, trace, undefined);
        } catch (error) {
          throw atIndex(error, index);
        }
      }
      return false;
    };
    const stop = (error: unknown): void => {
      reject(error);
      iterator.return?.();
    };
    this.#enqueue({ enter, reject: stop, signal });
    return abortable(buffered, signal);
  }

  /** Resolves when the topic is found and the buffer has room. It paces callers that do not await each `send`. */
  ready(options?: Abortable): Promise<void> {
    return this.write([], options);
  }

  /** Resolves once all records given so far are settled. Rejects if one that was given to `write` has failed. */
  async flush({ signal }: Abortable = {}): Promise<void> {
    if (this.#waiting.length > 0) {
      const { promise: reached, resolve } = deferred();
      this.#waiting.push({ enter: () => (resolve(), true), reject: () => resolve(), signal: undefined });
      await abortable(reached, signal);
    }
    if (!this.#unsettled.empty) await abortable(this.#unsettled.flush(), signal);
    if (this.#failure) throw this.#failure;
  }

  /** Takes no more records, flushes, and releases everything. An abort gives up what is unacknowledged. */
  close({ signal }: Abortable = {}): Promise<void> {
    const abort = (): void => this.#abort(new LogtopicError('CLOSED', 'The producer was closed.'));
    this.#closing ??= this.flush().finally(abort);
    return this.#closing.finally(onAbort(signal, abort));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Whether it is under way and open, with room and no call waiting. */
  get #takesAtOnce(): boolean {
    if (!this.#release || !this.#partitioner || this.#failure || this.#closing || this.#busy?.closing) return false;
    return this.#waiting.length === 0 && this.#unsettled.bytes < this.#settings.bufferBytes;
  }

  #sendAtOnce(record: Producible): Promise<Acknowledgement> {
    const { warn, clock } = this.#cluster;
    try {
      checkRecord(warn, record);
      this.#append(this.#partitioner!, record, clock.now(), traceHeaders(), LATEST);
      return LATEST.take();
    } catch (error) {
      return Promise.reject(error as Error);
    }
  }

  #wake(): void {
    const [signal, { closing }] = [this.#signal, this.#cluster];
    this.#busy?.all.add(this);
    this.#release = [
      onAbort(signal, () =>
        this.#abort(new LogtopicError('CLOSED', 'The producer was aborted.', { cause: signal?.reason })),
      ),
      onAbort(closing, () => this.#abort(toLogtopicError(closing.reason))),
    ];
  }

  #rest(): void {
    this.#busy?.all.delete(this);
    for (const release of this.#release ?? []) release();
    this.#release = undefined;
    // A timer for lingering may have outlasted its batch.
    this.#unsettled.endLinger();
  }

  #restIfIdle(): void {
    if (this.#waiting.length === 0 && this.#unsettled.empty && !this.#failure) this.#rest();
  }

  #enqueue(call: WaitingCall): void {
    call.signal?.throwIfAborted();
    if (this.#failure) throw this.#failure;
    const aborted = this.#stopped.signal.aborted || this.#signal?.aborted || this.#cluster.closing.aborted;
    if (this.#closing || this.#busy?.closing || aborted) {
      throw undelivered(new LogtopicError('CLOSED', `The producer for ${this.#topic} is closed.`), false);
    }
    if (this.#waiting.length >= MAX_WAITING_CALLS) {
      const message = `${MAX_WAITING_CALLS} calls are waiting for the producer's buffer. Await send or ready, or use write.`;
      throw undelivered(new LogtopicError('OVERLOADED', message), false);
    }
    if (!this.#release) this.#wake();
    this.#waiting.push(call);
    if (this.#partitioner) this.#admit();
    else if (!this.#lookingUp) void this.#lookUp();
  }

  async #lookUp(): Promise<void> {
    this.#lookingUp = true;
    try {
      const options = { create: true, signal: this.#stopped.signal, timeoutMs: this.#settings.deliveryTimeoutMs };
      const view = await (this.#transaction?.lookUp(this.#topic, options) ?? this.#cluster.topic(this.#topic, options));
      this.#partitioner = new Partitioner({
        cluster: this.#cluster,
        view,
        settings: this.#settings,
        producerId: randomProducerId(this.#cluster.environment.random),
        transaction: this.#transaction,
        unsettled: this.#unsettled,
        backlog: this.#backlog,
        onSettled: (batch, error) => this.#settled(batch, error),
      });
      this.#admit();
    } catch (error) {
      this.#rejectWaiting(toLogtopicError(error));
    } finally {
      this.#lookingUp = false;
      this.#restIfIdle();
    }
  }

  #admit(): void {
    const partitioner = this.#partitioner;
    // An iterable given to `write` runs the application's code, which may call the producer.
    if (!partitioner || this.#admitting) return;
    this.#admitting = true;
    for (let call = this.#waiting.first; call; call = this.#waiting.first) {
      if (this.#unsettled.bytes >= this.#settings.bufferBytes) {
        this.#unsettled.endLinger();
        break;
      }
      try {
        call.signal?.throwIfAborted();
        if (!call.enter(partitioner)) {
          if (this.#unsettled.bytes < this.#settings.bufferBytes) break;
          continue;
        }
      } catch (error) {
        call.reject(error);
      }
      if (this.#waiting.first === call) this.#waiting.shift();
    }
    this.#admitting = false;
    this.#restIfIdle();
  }

  /** Copies the record into a batch of its partition, or throws having changed nothing. */
  #append(
    partitioner: Partitioner,
    given: Producible,
    now: number,
    trace: readonly HeaderInput[] | undefined,
    callback: RecordCallback | undefined,
  ): void {
    let partition = this.#partition;
    let key: RecordData = null;
    let value: RecordData;
    let headers = trace;
    let timestamp = now;
    if (typeof given === 'string' || ArrayBuffer.isView(given)) {
      value = given;
    } else {
      if (given?.value === undefined) throw notARecord();
      ({ partition = this.#partition, key = null, value, timestamp = now } = given);
      if (key !== null && typeof key !== 'string' && !ArrayBuffer.isView(key))
        throw invalid('key', key, 'text or bytes');
      if (given.headers) headers = withTraceHeaders(headerList(given.headers), trace);
    }
    partitioner.check(partition, key, callback?.expectOffset);
    // A full batch is sealed, after which a record without a key goes to another partition.
    while (!partitioner.senderFor(partition, key).append(key, value, headers, timestamp, callback));
  }

  #settled(batch: OutgoingBatch, error: LogtopicError | undefined): void {
    if (!error) this.#acknowledged += batch.count;
    else if (!this.#failure && (batch.unattended || hasCode(error, 'TOPIC_REPLACED'))) {
      this.#failure = error;
      this.#rejectWaiting(reasonOf(error));
    }
    this.#unsettled.remove(batch);
    this.#backlog.remove(batch);
    // Later, so that the sender is not entered again while it is settling batches.
    if (this.#waiting.length > 0) void Promise.resolve().then(() => this.#admit());
    else this.#restIfIdle();
  }

  #rejectWaiting(error: LogtopicError): void {
    const refusal = undelivered(error, false);
    while (this.#waiting.length > 0) this.#waiting.shift()!.reject(refusal);
  }

  #abort(error: LogtopicError): void {
    if (this.#stopped.signal.aborted) return;
    this.#stopped.abort(error);
    this.#rest();
    this.#rejectWaiting(error);
    for (const sender of this.#partitioner?.senders ?? []) sender?.abort(error);
    this.#unsettled.endLinger();
  }
}

function atIndex(error: unknown, index: number): unknown {
  if (!(error instanceof LogtopicError)) return error;
  return new LogtopicError(error.code, error.message, { details: { ...error.details, index } });
}
