import { exactText } from '../../protocol/bytes.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { detach } from './consumed-batch.ts';
import type { ConsumedRecord } from './consumed-batch.ts';
import { Consumer } from './consumer.ts';

export interface TableOptions {
  topic: string;
  /** Told of each change after the table has caught up. `record` is undefined where the key was deleted. */
  onChange?: ((key: string, record: ConsumedRecord | undefined) => void) | undefined;
  /** Gives up catching up, and later closes the table. */
  signal?: AbortSignal | undefined;
}

/**
 * The newest record of each key of a compacted topic, by the key's text. It follows the topic until it is closed.
 * Once it cannot, reading it throws the reason, rather than give values that grow ever older.
 */
export class Table implements ReadonlyMap<string, ConsumedRecord> {
  readonly #options: TableOptions;
  readonly #records = new Map<string, ConsumedRecord>();
  /** While it catches up, since partitions are then read out of step. */
  #tombstones: Map<string, Pick<ConsumedRecord, 'partition' | 'timestamp'>> | undefined = new Map();
  #consumer: Consumer | undefined;
  #failure: { error: unknown } | undefined;
  #finished = Promise.resolve();

  private constructor(options: TableOptions) {
    this.#options = options;
  }

  static async open(cluster: Cluster, options: TableOptions): Promise<Table> {
    const { topic, signal } = options;
    const table = new Table(options);
    const { compacted, topicId } = await cluster.topic(topic, { signal });
    if (!compacted) cluster.warn(`Topic ${topic} is not compacted, so a table of it loses keys as they expire.`);
    const history = new Consumer(cluster, { topic, topicId, untilEnd: true, signal });
    await table.#read(history);
    cluster.closing.throwIfAborted();
    table.#tombstones = undefined;
    table.#consumer = new Consumer(cluster, { topic, topicId, offsets: history.positions(), signal });
    table.#finished = table.#read(table.#consumer).catch((error: unknown) => {
      if (signal?.aborted) return;
      table.#failure = { error };
      throw error;
    });
    // Every later read reports it too.
    table.#finished.catch(() => {});
    return table;
  }

  /** Resolves once it is closed. Rejects if it can no longer follow the topic. */
  get finished(): Promise<void> {
    return this.#finished;
  }

  get size(): number {
    return this.#current.size;
  }

  get(key: string): ConsumedRecord | undefined {
    return this.#current.get(key);
  }

  has(key: string): boolean {
    return this.#current.has(key);
  }

  keys(): MapIterator<string> {
    return this.#current.keys();
  }

  values(): MapIterator<ConsumedRecord> {
    return this.#current.values();
  }

  entries(): MapIterator<[string, ConsumedRecord]> {
    return this.#current.entries();
  }

  forEach(visit: (record: ConsumedRecord, key: string, table: this) => void, thisArg?: unknown): void {
    for (const [key, record] of this.#current) visit.call(thisArg, record, key, this);
  }

  [Symbol.iterator](): MapIterator<[string, ConsumedRecord]> {
    return this.entries();
  }

  /** Stops following. What it holds can still be read. */
  close(): void {
    this.#consumer?.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
    await this.#finished;
  }

  get #current(): Map<string, ConsumedRecord> {
    if (this.#failure) throw this.#failure.error;
    return this.#records;
  }

  async #read(consumer: Consumer): Promise<void> {
    for await (const { records } of consumer) for (const record of records) this.#apply(record);
  }

  #apply(record: ConsumedRecord): void {
    const { topic, partition, offset, timestamp } = record;
    if (record.key === null) return;
    const key = exactText(record.key);
    if (key === undefined) {
      const message = `A table needs keys that are text, and the one at offset ${offset} of ${topic}-${partition} is not UTF-8.`;
      throw new LogtopicError('INVALID_RECORD', message, { details: { topic, partition, offset } });
    }
    // A key moves when partitions are added, and only time orders the records of two partitions.
    const known = this.#tombstones && (this.#records.get(key) ?? this.#tombstones.get(key));
    if (known && known.partition !== partition && known.timestamp > timestamp) return;
    const kept = record.value === null ? undefined : detach(record);
    if (kept) this.#records.set(key, kept);
    else this.#records.delete(key);
    if (!this.#tombstones) this.#options.onChange?.(key, kept);
    else if (!kept) this.#tombstones.set(key, { partition, timestamp });
  }
}
