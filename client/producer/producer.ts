import type { HeaderInput, RecordData } from '../../protocol/records/batch-builder.ts';
import { CODECS, requireCodec } from '../../protocol/codecs/codecs.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import { MAX_BATCH_BYTES } from '../../protocol/frame.ts';
import { Accumulator } from './accumulator.ts';
import type { AccumulatorOptions } from './accumulator.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { checkNames, checkRecord, SIGNATURES } from '../mistakes.ts';
import { choice, duration, invalid, topicName, wholeNumber } from '../options.ts';
import type { Acknowledgement, RecordCallback, OutgoingBatch } from './outgoing-batch.ts';
import { reasonOf, undelivered } from './partition-sender.ts';
import type { Acks } from './partition-sender.ts';
import { traceHeaders, withTraceHeaders } from '../tracing.ts';
import { abortable, onAbort } from '../../util/abort.ts';
import { deferred } from '../../util/deferred.ts';
import { Queue } from '../../util/queue.ts';
import type { Deferred } from '../../util/deferred.ts';

export interface ProducerOptions {
  topic: string;
  /** Where records go that name no partition. By default a key decides, and keyless batches take turns. */
  partition?: number | undefined;
  /** Default `all`. The others may lose or repeat records when a leader fails. */
  acks?: Acks | undefined;
  /** Whether a retry can never store a record twice. Needs `acks: 'all'`, and is then the default. */
  idempotent?: boolean | undefined;
  /** Default `none`. */
  compression?: Codec | undefined;
  /** The size, before compression, at which a batch is full. Default 256 KiB. */
  batchBytes?: number | undefined;
  /** The longest that a batch waits for more records. Default 0: until the next turn of the event loop. */
  lingerMs?: number | undefined;
  /** How much may be unacknowledged before callers wait. Default 32 MiB. */
  bufferBytes?: number | undefined;
  /** How long a buffered record is retried. Default 120,000; `Infinity` never gives up. */
  deliveryTimeoutMs?: number | undefined;
  /** How long records are retried while a full volume refuses them. Default: until `deliveryTimeoutMs`. */
  diskFullTimeoutMs?: number | undefined;
  /** Gives up all that is unacknowledged, and closes the producer. */
  signal?: AbortSignal | undefined;
}

export interface ProducerRecord {
  readonly key?: RecordData | undefined;
  /** Null deletes the key from a compacted topic. */
  readonly value: RecordData;
  readonly headers?: Readonly<Record<string, RecordData>> | readonly HeaderInput[] | undefined;
  /** Milliseconds since 1970. Default: now. */
  readonly timestamp?: number | undefined;
  readonly partition?: number | undefined;
}

/** Text or bytes alone are a record's value. */
export type Producible = ProducerRecord | string | Uint8Array;

interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface SendOptions extends Abortable {
  /** Store the record only if it gets this offset. Otherwise OFFSET_CONFLICT has the real end in `details.endOffset`. */
  expectOffset?: number | undefined;
}

/** The producers that a client must flush as it closes. An idle one is not among them, and so can be collected. */
export interface BusyProducers {
  readonly all: Set<Producer>;
  /** No producer takes records any more. */
  closing: boolean;
}

export let isIdle: (producer: Producer) => boolean;

/** A call that is waiting for its turn at the buffer. */
interface WaitingCall {
  /** Buffers what there is room for, and says whether the call is done. */
  readonly enter: (accumulator: Accumulator) => boolean;
  readonly reject: (error: unknown) => void;
  readonly signal: AbortSignal | undefined;
}

const MAX_WAITING_CALLS = 1_000_000;

/** Writes to one topic. Records for one partition are stored in the order of the calls that gave them. */
export class Producer {
  readonly #cluster: Cluster;
  readonly #topic: string;
  readonly #partition: number | undefined;
  readonly #settings: AccumulatorOptions;
  readonly #waiting = new Queue<WaitingCall>();
  readonly #flushes = new Set<{ batches: Set<OutgoingBatch>; done: Deferred<void> }>();
  readonly #stopped = new AbortController();
  readonly #signal: AbortSignal | undefined;
  readonly #busy: BusyProducers | undefined;
  /** Set while it has records, or a failure that nobody may have seen. */
  #release: (() => void)[] | undefined;
  #accumulator: Accumulator | undefined;
  #lookingUp = false;
  #admitting = false;
  #acknowledged = 0;
  #failure: LogtopicError | undefined;
  #closing: Promise<void> | undefined;

  static {
    isIdle = (producer) => producer.#release === undefined;
  }

  constructor(cluster: Cluster, options: ProducerOptions, busy?: BusyProducers) {
    const { signal, partition } = options;
    this.#cluster = cluster;
    this.#topic = topicName(options.topic);
    this.#partition = partition === undefined ? undefined : wholeNumber('partition', partition, 0);
    this.#settings = { ...settingsOf(options), onSettled: (batch, error) => this.#settled(batch, error) };
    signal?.throwIfAborted();
    cluster.closing.throwIfAborted();
    this.#signal = signal;
    this.#busy = busy;
  }

  /** How many records have been acknowledged. */
  get acknowledged(): number {
    return this.#acknowledged;
  }

  /** Known once `ready` has resolved. It grows with the topic. */
  get partitionCount(): number | undefined {
    return this.#accumulator?.view.partitions.length;
  }

  /** The size of what is buffered and not yet acknowledged. */
  get bufferedBytes(): number {
    return this.#accumulator?.bufferedBytes ?? 0;
  }

  /** Resolves once the record is acknowledged. An abort does not take back a record that is already buffered. */
  send(record: Producible, options?: SendOptions): Promise<Acknowledgement> {
    const { signal, expectOffset } = options ?? {};
    const acknowledged = new Promise<Acknowledgement>((resolve, reject) => {
      if (options) this.#checkOptions(options);
      checkRecord(this.#cluster.warn, record);
      const trace = traceHeaders();
      const enter = (accumulator: Accumulator): boolean => {
        this.#append(accumulator, record, this.#cluster.clock.now(), trace, { resolve, reject, expectOffset });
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
    const enter = (accumulator: Accumulator): boolean => {
      const now = this.#cluster.clock.now();
      for (; accumulator.bufferedBytes < this.#settings.bufferBytes; index++) {
        const next = iterator.next();
        if (next.done) {
          resolve();
          return true;
        }
        try {
          if (index === 0) checkRecord(this.#cluster.warn, next.value);
          this.#append(accumulator, next.value, now, trace, undefined);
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
      await abortable(
        new Promise<void>((resolve) => {
          const enter = (): boolean => (resolve(), true);
          this.#waiting.push({ enter, reject: () => resolve(), signal: undefined });
        }),
        signal,
      );
    }
    const batches = new Set(this.#accumulator?.unsettled);
    if (batches.size > 0) {
      const done = deferred();
      this.#flushes.add({ batches, done });
      this.#accumulator?.ripen();
      await abortable(done.promise, signal);
    }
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

  #checkOptions(options: SendOptions): void {
    checkNames(this.#cluster.warn, SIGNATURES.send, options);
    if (options.expectOffset === undefined) return;
    wholeNumber('expectOffset', options.expectOffset, 0);
    if (!this.#settings.idempotent) {
      const message = 'expectOffset needs an idempotent producer, or a retry would conflict with its own record.';
      throw new LogtopicError('INVALID_ARGUMENT', message);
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
    this.#accumulator?.ripen();
  }

  #restIfIdle(): void {
    if (this.#waiting.length === 0 && !this.#accumulator?.unsettled.size && !this.#failure) this.#rest();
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
    if (this.#accumulator) this.#admit();
    else if (!this.#lookingUp) void this.#lookUp();
  }

  async #lookUp(): Promise<void> {
    this.#lookingUp = true;
    try {
      const options = { create: true, signal: this.#stopped.signal, timeoutMs: this.#settings.deliveryTimeoutMs };
      const view = await this.#cluster.topic(this.#topic, options);
      this.#accumulator = new Accumulator(this.#cluster, view, this.#settings);
      this.#admit();
    } catch (error) {
      this.#rejectWaiting(toLogtopicError(error));
    } finally {
      this.#lookingUp = false;
      this.#restIfIdle();
    }
  }

  #admit(): void {
    const accumulator = this.#accumulator;
    // An iterable given to `write` runs the application's code, which may call the producer.
    if (!accumulator || this.#admitting) return;
    this.#admitting = true;
    for (let call = this.#waiting.first; call; call = this.#waiting.first) {
      if (accumulator.bufferedBytes >= this.#settings.bufferBytes) {
        accumulator.ripen();
        break;
      }
      try {
        call.signal?.throwIfAborted();
        if (!call.enter(accumulator)) continue;
      } catch (error) {
        call.reject(error);
      }
      if (this.#waiting.first === call) this.#waiting.shift();
    }
    this.#admitting = false;
    this.#restIfIdle();
  }

  #append(
    accumulator: Accumulator,
    record: Producible,
    now: number,
    trace: readonly HeaderInput[] | undefined,
    callback: RecordCallback | undefined,
  ): void {
    if (typeof record === 'string' || ArrayBuffer.isView(record)) {
      return accumulator.append(this.#partition, null, record, trace, now, callback);
    }
    // A missing value is more likely a mistake than a wish to delete the key.
    if (record?.value === undefined) {
      throw new LogtopicError(
        'INVALID_RECORD',
        'A record is text, bytes, or an object with a value (which may be null).',
      );
    }
    const { partition = this.#partition, key = null, value, headers, timestamp = now } = record;
    if (key !== null && typeof key !== 'string' && !ArrayBuffer.isView(key)) throw invalid('key', key, 'text or bytes');
    const all = withTraceHeaders(headers ? headerList(headers) : undefined, trace);
    accumulator.append(partition, key, value, all, timestamp, callback);
  }

  #settled(batch: OutgoingBatch, error: LogtopicError | undefined): void {
    if (!error) this.#acknowledged += batch.count;
    else if (!this.#failure && (batch.unattended || hasCode(error, 'TOPIC_REPLACED'))) {
      this.#failure = error;
      this.#rejectWaiting(reasonOf(error));
    }
    for (const flush of this.#flushes) {
      if (!flush.batches.delete(batch) || flush.batches.size > 0) continue;
      this.#flushes.delete(flush);
      flush.done.resolve();
    }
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
    this.#accumulator?.abort(error);
  }
}

function settingsOf(options: ProducerOptions): Omit<AccumulatorOptions, 'onSettled'> {
  const acks = choice('acks', options.acks ?? 'all', ['all', 'leader', 'none']);
  const { idempotent = acks === 'all' } = options;
  if (idempotent && acks !== 'all') throw invalid('acks', acks, "'all' for an idempotent producer");
  const codec = choice('compression', options.compression ?? 'none', CODECS);
  requireCodec(codec);
  const lingerMs = duration('lingerMs', options.lingerMs ?? 0);
  return {
    acks,
    idempotent,
    codec,
    lingerMs,
    batchBytes: wholeNumber('batchBytes', options.batchBytes ?? 256 * 1024, 1, MAX_BATCH_BYTES),
    bufferBytes: wholeNumber('bufferBytes', options.bufferBytes ?? 32 * 1024 * 1024, 1),
    deliveryTimeoutMs: duration('deliveryTimeoutMs', options.deliveryTimeoutMs ?? lingerMs + 120_000, lingerMs + 1),
    diskFullTimeoutMs: duration('diskFullTimeoutMs', options.diskFullTimeoutMs ?? Infinity),
  };
}

function headerList(headers: NonNullable<ProducerRecord['headers']>): readonly HeaderInput[] {
  if (Array.isArray(headers)) return headers as readonly HeaderInput[];
  // A Map or a Headers has no entries of its own, so its contents would be dropped without a word.
  if (typeof headers !== 'object' || Symbol.iterator in headers) {
    throw new LogtopicError(
      'INVALID_RECORD',
      "A record's headers must be a plain object, or a list of { key, value }.",
    );
  }
  return Object.entries(headers).map(([key, value]) => ({ key, value }));
}

function atIndex(error: unknown, index: number): unknown {
  if (!(error instanceof LogtopicError)) return error;
  return new LogtopicError(error.code, error.message, { details: { ...error.details, index } });
}
