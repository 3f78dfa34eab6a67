import { sleep } from '../../util/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { ConsumedBatch } from './consumed-batch.ts';
import { Fetcher } from './fetcher.ts';
import type { FetchOptions } from './fetcher.ts';
import type { Filter } from './partition-reader.ts';
import { checkTime } from '../mistakes.ts';
import { invalid, topicName, wholeNumber } from '../options.ts';
import { checkPosition } from './position.ts';
import type { Position } from './position.ts';
import { topicReplaced } from '../cluster/topic-view.ts';
import type { TopicView } from '../cluster/topic-view.ts';
import { abortable, onAbort } from '../../util/abort.ts';
import { deferred } from '../../util/deferred.ts';
import { Notifier } from '../../util/notifier.ts';
import type { Deferred } from '../../util/deferred.ts';

export interface ConsumeOptions extends FetchOptions {
  topic: string;
  /** Default: all, including those added later, which are read from their start. */
  partitions?: readonly number[] | undefined;
  /** Where to start; default `earliest`. */
  from?: Position | undefined;
  /** Offsets by partition, as `positions()` gave them. They win over `from`. */
  offsets?: Readonly<Record<number, number>> | undefined;
  /** The id of the topic that stored offsets belong to. If it was made again since, reading fails. */
  topicId?: string | undefined;
  /** End the loop at the records that were there when it began. */
  untilEnd?: boolean | undefined;
  /** Makes the loop throw the signal's reason. */
  signal?: AbortSignal | undefined;
}

export const FINISHED = new LogtopicError('CLOSED', 'The consumer was closed.');
const TURN_MS = 5;

/** Reads one topic, as an async iterable of batches. It does nothing until it is iterated, or `ready` is called. */
export class Consumer implements AsyncIterable<ConsumedBatch> {
  readonly #cluster: Cluster;
  readonly #options: ConsumeOptions;
  readonly #fetcher: Fetcher;
  readonly #news = new Notifier();
  readonly #stopped = new AbortController();
  readonly #release: (() => void)[] = [];
  /** Seeks and pauses that were asked for before the partition was known. */
  readonly #starts = new Map<number, Position>();
  readonly #paused = new Map<number, boolean>();
  #from: Position;
  #allPaused = false;
  #view: TopicView | undefined;
  #starting: Promise<void> | undefined;
  #located: Deferred<void> | undefined;
  #iterated = false;

  constructor(cluster: Cluster, options: ConsumeOptions, filter?: Filter) {
    const { topic, partitions, from = 'earliest', offsets = {} } = options;
    topicName(topic);
    if (partitions && !(Array.isArray(partitions) && partitions.length > 0)) {
      throw invalid('partitions', partitions, 'a list of at least one number');
    }
    options.partitions?.forEach((partition) => wholeNumber('partition', partition, 0));
    for (const [partition, offset] of Object.entries(offsets)) {
      this.#starts.set(wholeNumber('partition', Number(partition), 0), wholeNumber('offset', offset, 0));
    }
    this.#from = checkPosition('from', from);
    if (from instanceof Date) checkTime(cluster.warn, 'from', from.getTime());
    this.#cluster = cluster;
    this.#options = options;
    this.#fetcher = new Fetcher(cluster, options, () => this.#hear(), filter);
  }

  /** Known once the topic has been found. */
  get topicId(): string | undefined {
    return this.#view?.topicId;
  }

  /** Resolves once every partition's position is fixed. With `from: 'latest'`, all that is produced after is read. */
  async ready(): Promise<void> {
    await this.#start();
    const { promise } = (this.#located ??= deferred());
    const located = abortable(promise, this.#stopped.signal);
    this.#hear();
    await located;
  }

  /** By partition, the offset after the last batch that was handed over. */
  positions(): Record<number, number> {
    const positions: Record<number, number> = {};
    for (const { partition, position } of this.#fetcher.readers)
      if (position !== undefined) positions[partition] = position;
    return positions;
  }

  /** The next batch of that partition, or of each one, starts at the position. */
  seek(position: Position, partition?: number): void {
    checkPosition('position', position);
    if (partition !== undefined) this.#checkOurs(partition);
    if (this.#view) {
      for (const reader of this.#fetcher.readers)
        if ((partition ?? reader.partition) === reader.partition) reader.seek(position);
    } else if (partition === undefined) {
      this.#starts.clear();
      this.#from = position;
    } else {
      this.#starts.set(partition, position);
    }
    this.#news.notify();
  }

  /** Hands over nothing more of these partitions, or of any, until they are resumed. */
  pause(partitions?: readonly number[]): void {
    this.#setPaused(partitions, true);
  }

  resume(partitions?: readonly number[]): void {
    this.#setPaused(partitions, false);
  }

  /** Ends the loop without an error. Leaving the loop in any way does this too. */
  close(): void {
    this.#stop(FINISHED);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve(this.close());
  }

  [Symbol.asyncIterator](): AsyncIterator<ConsumedBatch, void> {
    if (this.#iterated) {
      const message = `This consumer of ${this.#options.topic} already has a reader, or had one. Call consume again for another.`;
      throw new LogtopicError('INVALID_ARGUMENT', message);
    }
    this.#iterated = true;
    const batches = this.#batches();
    return {
      next: () => batches.next(),
      // A generator's own `return` would queue behind a `next` that is waiting for records.
      return: () => (this.close(), batches.return()),
    };
  }

  async *#batches(): AsyncGenerator<ConsumedBatch, void> {
    const { signal } = this.#stopped;
    try {
      await this.#start();
      const { clock } = this.#cluster;
      for (let restedAt = clock.elapsed(); ;) {
        // Prefetched batches come without a turn of the event loop, which sockets, timers and signals all need.
        if (clock.elapsed() - restedAt > TURN_MS) {
          await sleep(clock, 0);
          restedAt = clock.elapsed();
        }
        signal.throwIfAborted();
        const batch = this.#fetcher.poll();
        if (batch) yield batch;
        else if (this.#options.untilEnd && [...this.#fetcher.readers].every(({ finished }) => finished)) return;
        else restedAt = await this.#news.wait(signal).then(() => clock.elapsed());
      }
    } catch (error) {
      if (signal.reason !== FINISHED) throw signal.aborted ? signal.reason : error;
    } finally {
      this.close();
    }
  }

  #start(): Promise<void> {
    return (this.#starting ??= this.#open().catch((error: unknown) => {
      this.#stop(error);
      throw error;
    }));
  }

  async #open(): Promise<void> {
    const { topic, topicId, partitions, untilEnd = false, signal } = this.#options;
    this.#stopped.signal.throwIfAborted();
    this.#release.push(onAbort(signal, () => this.#stop(signal?.reason)));
    this.#release.push(onAbort(this.#cluster.closing, () => this.close()));
    // Waiting for records counts as a first use of the topic; asking what it already holds does not.
    const create = !untilEnd && topicId === undefined;
    let awaited = false;
    const onAwait = (): void => void (awaited = true);
    const view = await this.#cluster.topic(topic, { create, onAwait, signal: this.#stopped.signal });
    this.#stopped.signal.throwIfAborted();
    if (topicId !== undefined && topicId !== view.topicId) throw topicReplaced(topic, topicId, view.topicId);
    for (const partition of [...(partitions ?? []), ...this.#starts.keys()]) {
      if (!view.partitions[partition]) throw view.noSuchPartition(partition);
    }
    this.#view = view;
    const add = (from: Position): void => {
      for (const partition of partitions ?? view.partitions.keys()) {
        if (this.#fetcher.get(topic, partition)) continue;
        const reader = this.#fetcher.add(view, partition, this.#starts.get(partition) ?? from, { untilEnd });
        reader.setPaused(this.#paused.get(partition) ?? this.#allPaused);
      }
    };
    // All of a topic that was waited for is later than the consumer's start.
    add(awaited && this.#from === 'latest' ? 'earliest' : this.#from);
    if (!partitions && !untilEnd) this.#release.push(view.onGrow(() => add('earliest')));
  }

  #hear(): void {
    this.#news.notify();
    const located = this.#located;
    if (!located) return;
    for (const reader of this.#fetcher.readers) {
      if (reader.located) continue;
      if (!reader.error) return;
      located.reject(reader.error);
      return this.#stop(reader.error);
    }
    this.#located = undefined;
    located.resolve();
  }

  #setPaused(partitions: readonly number[] | undefined, paused: boolean): void {
    partitions?.forEach((partition) => this.#checkOurs(partition));
    if (partitions) {
      for (const partition of partitions) this.#paused.set(partition, paused);
    } else {
      this.#paused.clear();
      this.#allPaused = paused;
    }
    for (const reader of this.#fetcher.readers) reader.setPaused(this.#paused.get(reader.partition) ?? this.#allPaused);
  }

  #checkOurs(partition: number): void {
    const { topic, partitions } = this.#options;
    wholeNumber('partition', partition, 0);
    if (this.#view ? this.#fetcher.get(topic, partition) : (partitions?.includes(partition) ?? true)) return;
    throw new LogtopicError('INVALID_ARGUMENT', `This consumer does not read partition ${partition} of ${topic}.`);
  }

  #stop(reason: unknown): void {
    this.#stopped.abort(reason);
    this.#fetcher.close();
    for (const release of this.#release.splice(0)) release();
  }
}
