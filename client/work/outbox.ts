import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_FUTURE_MS } from '../../protocol/messages/client.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { decodeRecords } from '../../protocol/records/records.ts';
import { sum } from '../../util/collections.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { ConsumedRecord } from '../consumer/consumed-batch.ts';
import { checkRecord, headerList, keyRequired, notARecord, tooLarge } from '../producer/record.ts';
import type { ProducerRecord, Producible } from '../producer/record.ts';
import { traceHeaders, withTraceHeaders } from '../tracing.ts';
import type { KnownTopics } from '../transaction/known-topics.ts';

const LOOK_UP_MS = 120_000;
/** What a held record takes beside its batch. */
const HELD_BYTES = 600;

/** A record that a handler has sent, checked and copied, until it goes out in a transaction. */
export interface Held {
  readonly topic: string;
  readonly partition: number | undefined;
  /** A batch of it alone. */
  readonly bytes: Uint8Array;
}

export function recordOf({ partition, bytes }: Held): ProducerRecord {
  const { key, value, headers, timestamp } = decodeRecords(bytes)[0]!;
  return { key, value, headers, timestamp, partition };
}

/** What one attempt sends. A record that its topic would refuse fails the attempt, and not a whole transaction. */
export class AttemptSends {
  readonly #cluster: Cluster;
  readonly #topics: KnownTopics;
  readonly #sends: Promise<Held>[] = [];
  #ended = false;
  #failed = false;

  constructor(cluster: Cluster, topics: KnownTopics) {
    this.#cluster = cluster;
    this.#topics = topics;
  }

  readonly send = (topic: string, record: Producible): Promise<void> => {
    if (this.#ended) {
      const message =
        'This attempt has ended, so nothing that it sends counts. Await whatever sends before the handler returns.';
      const refused = Promise.reject(new LogtopicError('INVALID_TRANSACTION_STATE', message));
      if (this.#failed) refused.catch(ignore);
      return refused;
    }
    const holding = this.#hold(topic, record instanceof ConsumedRecord ? record.forward() : record);
    this.#sends.push(holding);
    const sent = holding.then(ignore);
    // The attempt reports it.
    sent.catch(ignore);
    return sent;
  };

  /** Takes no more, and gives what was sent. */
  finish(): Promise<Held[]> {
    this.#ended = true;
    return Promise.all(this.#sends);
  }

  /** The attempt has failed, though some of its work may go on sending. */
  abandon(): void {
    this.#ended = this.#failed = true;
  }

  async #hold(topic: string, given: Producible): Promise<Held> {
    const { warn, clock } = this.#cluster;
    checkRecord(warn, given);
    const record = typeof given === 'string' || ArrayBuffer.isView(given) ? { value: given } : given;
    if (record?.value === undefined) throw notARecord();
    const { key = null, value, partition, timestamp = clock.now() } = record;
    const own = record.headers;
    const headers = own ? withTraceHeaders(headerList(own), traceHeaders()) : traceHeaders();
    const bytes = buildBatch([{ key, value, headers, timestamp }]);
    if (timestamp > clock.now() + MAX_FUTURE_MS) {
      const message = `A record for ${topic} has timestamp ${timestamp}, over an hour ahead. Give milliseconds since 1970.`;
      throw new LogtopicError('INVALID_TIMESTAMP', message, { details: { timestamp } });
    }
    const view = await this.#topics.lookUp(topic, { create: true, timeoutMs: LOOK_UP_MS });
    this.#cluster.use(view);
    if (key === null && view.compacted) throw keyRequired(topic);
    if (bytes.length > view.maxBatchBytes) throw tooLarge(view, bytes.length);
    if (partition !== undefined && !view.partitions[partition]) throw view.noSuchPartition(partition);
    return { topic, partition, bytes };
  }
}

/** What the finished records of one partition have sent, until it is committed with their offsets. */
export class Outbox {
  readonly #limit: () => number;
  #items: { readonly offset: number; readonly held: readonly Held[] }[] = [];
  #bytes = 0;

  constructor(limit: () => number) {
    this.#limit = limit;
  }

  /** No further record is taken up meanwhile. */
  get full(): boolean {
    return this.#bytes > this.#limit();
  }

  add(offset: number, held: readonly Held[]): void {
    if (held.length === 0) return;
    this.#items.push({ offset, held });
    this.#bytes += sizeOf(held);
  }

  /** In the order in which their records were finished. */
  below(offset: number): Held[] {
    return this.#items.flatMap((item) => (item.offset < offset ? item.held : []));
  }

  keep(wanted: (offset: number) => boolean): void {
    this.#items = this.#items.filter(({ offset }) => wanted(offset));
    this.#bytes = sum(this.#items, ({ held }) => sizeOf(held));
  }
}

const sizeOf = (held: readonly Held[]): number => sum(held, ({ bytes }) => bytes.length + HELD_BYTES);

function ignore(): void {}
