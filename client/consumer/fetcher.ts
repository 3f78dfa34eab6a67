import { giveBack } from '../../util/buffer-pool.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_FETCH_BYTES } from '../../protocol/messages/client.ts';
import { Budget } from './prefetch-budget.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { forgetRecords } from './consumed-batch.ts';
import type { ConsumedBatch } from './consumed-batch.ts';
import { wholeNumber } from '../options.ts';
import { PartitionReader } from './partition-reader.ts';
import type { Filter, ReaderContext, Skipped } from './partition-reader.ts';
import type { Position } from './position.ts';
import type { TopicView } from '../cluster/topic-view.ts';

export interface FetchOptions {
  /** The most that is fetched ahead of the reader, over all partitions. Default 32 MiB. */
  prefetchBytes?: number | undefined;
  /** The most that one fetch asks for. A larger batch is delivered all the same. Default 2 MiB. */
  fetchBytes?: number | undefined;
  /** The most records in one batch. By default a batch has all that was stored, or arrived, together. */
  maxRecords?: number | undefined;
  /**
   * Reads faster, into memory that is used again. A batch's bytes, keys, values and headers are then good only until
   * the loop asks for the next batch: copy what you keep.
   */
  reuseBuffers?: boolean | undefined;
  /** Step over records that retention deleted before they were read, instead of failing with OFFSET_EXPIRED. */
  skipExpired?: boolean | undefined;
  /** Step over records that a disk damaged, instead of failing with DATA_DAMAGED. */
  skipDamaged?: boolean | undefined;
  /** Told of each range that is stepped over, in its place among the batches. */
  onSkip?: ((skipped: Skipped) => void) | undefined;
}

export function prefetchBytesOf({ prefetchBytes }: FetchOptions): number {
  return wholeNumber('prefetchBytes', prefetchBytes ?? 32 * 1024 * 1024, 1);
}

/** One partition that is being read. A way of reading that offers no seeking or pausing leaves those out. */
export type Reading = Pick<PartitionReader, 'position' | 'located'> &
  Partial<Pick<PartitionReader, 'error' | 'finished' | 'seek' | 'setPaused'>>;

/** What a group's member needs of a `Fetcher`. The JSON routes bring their own. */
export interface Readings {
  add(view: TopicView, partition: number, from: Position, options: { untilEnd: boolean }): Reading;
  remove(topic: string, partition: number): void;
  /** After `remove`: resolves once the work that was begun on the partition is over. */
  drained?(topic: string, partition: number): Promise<void>;
  /** The partition is no longer the member's. With this, losses are noticed while the member is leaving too. */
  release?(topic: string, partition: number): void;
  poll(): ConsumedBatch | undefined;
}

/** `onNews` is to be called when a reading has found its start. Nothing may be delivered from `trustedUntil` on. */
export type MakeReadings = (member: { onNews: () => void; trustedUntil: () => number }) => Readings;

/**
 * Reads a changing set of partitions, of any topics, within one memory budget, and hands their batches over in
 * turns. It never blocks: its owner polls, and sleeps until `onNews`.
 */
export class Fetcher implements Readings {
  readonly #context: ReaderContext;
  readonly #readers = new Map<string, PartitionReader>();
  /** Those with something to take, in the order of their turns. */
  readonly #ready = new Set<PartitionReader>();
  #handed: ConsumedBatch | undefined;
  /** Memory that at most the batch in the application's hands still needs. */
  #emptied: Uint8Array | undefined;

  constructor(cluster: Cluster, options: FetchOptions, onNews: () => void, filter?: Filter) {
    const prefetchBytes = prefetchBytesOf(options);
    const fetchBytes = wholeNumber('fetchBytes', options.fetchBytes ?? 2 * 1024 * 1024, 1, MAX_FETCH_BYTES);
    const most = Math.min(fetchBytes, Math.ceil(prefetchBytes / 4));
    this.#context = {
      cluster,
      filter,
      budget: new Budget(prefetchBytes),
      maxRecords: options.maxRecords === undefined ? Infinity : wholeNumber('maxRecords', options.maxRecords, 1),
      reuseBuffers: options.reuseBuffers ?? false,
      skipExpired: options.skipExpired ?? false,
      skipDamaged: options.skipDamaged ?? false,
      // Smaller fetches give many partitions their turns sooner.
      fetchBytes: () => (this.#readers.size > 8 ? Math.ceil(most / 2) : most),
      onSkip: (skipped) => options.onSkip?.(skipped),
      onNews: (reader) => {
        if (reader.hasNews) this.#ready.add(reader);
        onNews();
      },
      onEmptied: (payload) => (this.#emptied = payload),
    };
  }

  get readers(): IterableIterator<PartitionReader> {
    return this.#readers.values();
  }

  /** Starts fetching. The reader has `position`, `seek` and `setPaused`. */
  add(view: TopicView, partition: number, from: Position, { untilEnd = false } = {}): PartitionReader {
    if (this.get(view.topic, partition)) {
      throw new LogtopicError('INVALID_ARGUMENT', `Partition ${view.topic}-${partition} is already being read.`);
    }
    const reader = new PartitionReader(this.#context, view, partition, from, untilEnd);
    this.#readers.set(partitionKey(view.topic, partition), reader);
    reader.restart();
    return reader;
  }

  get(topic: string, partition: number): PartitionReader | undefined {
    return this.#readers.get(partitionKey(topic, partition));
  }

  /** Nothing more of the partition is handed over, even if it was already fetched. */
  remove(topic: string, partition: number): void {
    const reader = this.get(topic, partition);
    if (!reader) return;
    this.#readers.delete(partitionKey(topic, partition));
    this.#ready.delete(reader);
    reader.stop();
  }

  /**
   * The next batch, if any is here. Throws the error of a partition that cannot go on. Call it only once the
   * application has finished with the batch before.
   */
  poll(wanted?: (reader: PartitionReader) => boolean): ConsumedBatch | undefined {
    if (this.#handed) forgetRecords(this.#handed);
    if (this.#emptied) giveBack(this.#emptied);
    this.#handed = this.#emptied = undefined;
    for (const reader of this.#ready) {
      if (wanted && !wanted(reader)) continue;
      this.#ready.delete(reader);
      const batch = reader.take();
      if (reader.hasNews) this.#ready.add(reader);
      if (batch) return (this.#handed = batch);
    }
    return undefined;
  }

  close(): void {
    for (const reader of this.#readers.values()) reader.stop();
    this.#ready.clear();
  }
}

export function partitionKey(topic: string, partition: number): string {
  return `${partition} ${topic}`;
}
