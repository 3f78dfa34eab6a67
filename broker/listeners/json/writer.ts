import type { Acknowledgement } from '../../../client/producer/outgoing-batch.ts';
import type { Producer } from '../../../client/producer/producer.ts';
import type { TopicView } from '../../../client/cluster/topic-view.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { Limiter } from '../../../util/limiter.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import type { ParsedRecord } from '../../../protocol/records/record-json.ts';
import { errorBody, statusOf } from '../http/responses.ts';
import type { PostedRecord } from './body.ts';
import type { InnerClient } from './inner-clients.ts';
import type { Lease } from './producer-pool.ts';

/** The answer to one message or POST. */
export interface Verdict {
  readonly status: number;
  readonly body: object;
}

interface Stored {
  readonly offsets: (Acknowledgement | null)[];
  readonly failure: LogtopicError | undefined;
}

const ROUND_RECORDS = 4096;
const SKEW_MS = 10_000;

export function failed(cause: unknown): Verdict {
  const error = toLogtopicError(cause);
  return { status: statusOf(error), body: errorBody(error) };
}

/** Stores one caller's records in one topic, in the order of the calls. */
export class JsonWriter {
  readonly #client: InnerClient;
  readonly #topic: string;
  readonly #partition: number | undefined;
  #lease: Lease | undefined;
  readonly #turns = new Limiter(1);

  /** Takes over one lease of the client. */
  constructor(client: InnerClient, topic: string, partition: number | undefined) {
    this.#client = client;
    this.#topic = topic;
    this.#partition = partition;
  }

  /** Never rejects. */
  write(records: readonly PostedRecord[]): Promise<Verdict> {
    const sent = this.#turns.run(() => this.#send(records));
    return sent.then(({ outcome }) => outcome).then(verdictOf, failed);
  }

  /** Call it once, when every `write` has resolved. */
  close(): void {
    if (this.#lease) this.#client.producers.giveBack(this.#lease);
    this.#client.release();
  }

  async #send(posted: readonly PostedRecord[]): Promise<{ outcome: Promise<Stored> }> {
    const { producers, cluster } = this.#client;
    // A refusal may rest on settings that have changed since, so it is only made on fresh ones.
    let records = this.#lease ? this.#route(this.#lease.view, posted) : [];
    if (!this.#lease || this.#lease.view.replaced || firstRefusal(this.#lease.view, records)) {
      const view = await this.#client.lookUp(this.#topic, { create: true, timeoutMs: producers.timeoutMs });
      records = this.#route(view, posted);
      const refusal = firstRefusal(view, records);
      if (refusal) throw refusal;
      if (this.#lease?.view !== view) {
        const lease = producers.take(view);
        if (this.#lease) producers.giveBack(this.#lease);
        this.#lease = lease;
      }
    }
    const { producer } = this.#lease;
    producers.widen(this.#lease, records.length);
    // The leader may refuse a time that is yet to come, and with it the batch: keep other messages out of that one.
    const soon = cluster.clock.now() + SKEW_MS;
    const alone = records.some(({ timestamp = 0 }) => timestamp > soon);
    if (alone) await producer.flush();
    const outcome = sendInRounds(producer, records);
    if (alone || records.length > ROUND_RECORDS) await outcome;
    return { outcome };
  }

  /** As `logtopic produce` does: records read from a wider topic are folded, which keeps each partition's order. */
  #route({ partitions: { length } }: TopicView, records: readonly PostedRecord[]): ParsedRecord[] {
    return records.map((record) => {
      const own = record.readBack && record.partition !== undefined ? record.partition % length : record.partition;
      const partition = this.#partition ?? own;
      return partition === record.partition ? record : { ...record, partition };
    });
  }
}

/** A record under way costs far more memory than its text, so a long list goes in rounds, up to the first failure. */
async function sendInRounds(producer: Producer, records: readonly ParsedRecord[]): Promise<Stored> {
  const offsets: Stored['offsets'] = [];
  let failure: LogtopicError | undefined;
  while (offsets.length < records.length && !failure) {
    const round = records.slice(offsets.length, offsets.length + ROUND_RECORDS);
    for (const result of await Promise.allSettled(round.map((record) => producer.send(record)))) {
      offsets.push(result.status === 'fulfilled' ? result.value : null);
      if (result.status === 'rejected') failure ??= toLogtopicError(result.reason);
    }
  }
  while (offsets.length < records.length) offsets.push(null);
  return { offsets, failure };
}

/** What the producer would refuse halfway through, found before any record is stored. */
function firstRefusal(view: TopicView, records: readonly ParsedRecord[]): LogtopicError | undefined {
  for (const [index, record] of records.entries()) {
    const error = refusalOf(view, record);
    if (!error) continue;
    const message = `${records.length > 1 ? `Record ${index}: ` : ''}${error.message} Nothing was stored.`;
    return new LogtopicError(error.code, message, { details: { ...error.details, index } });
  }
  return undefined;
}

function refusalOf(view: TopicView, record: ParsedRecord): LogtopicError | undefined {
  const { topic, maxBatchBytes } = view;
  const { key, value, headers = [], partition } = record;
  if (partition !== undefined && !view.partitions[partition]) return view.noSuchPartition(partition);
  if (key === null && view.compacted) {
    return new LogtopicError('KEY_REQUIRED', `Topic ${topic} is compacted, so every record needs a "key".`);
  }
  let length = (key?.length ?? 0) + (value?.length ?? 0);
  for (const header of headers) length += 4 + header.key.length + (header.value?.length ?? 0);
  // A character takes three bytes at most, so only a record near the limit has to be measured.
  if (3 * length + 128 <= maxBatchBytes) return undefined;
  const sizeBytes = buildBatch([record]).length;
  if (sizeBytes <= maxBatchBytes) return undefined;
  const message = `It takes ${sizeBytes} bytes, and topic ${topic} accepts ${maxBatchBytes}. Split it, or raise maxBatchSize.`;
  return new LogtopicError('TOO_LARGE', message, { details: { sizeBytes, maxBatchBytes } });
}

function verdictOf({ offsets, failure }: Stored): Verdict {
  if (!failure) return { status: 200, body: { offsets } };
  const stored = offsets.some((offset) => offset !== null) ? { stored: offsets } : {};
  return { status: statusOf(failure), body: { error: { ...errorBody(failure).error, ...stored } } };
}
