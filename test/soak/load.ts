import { once } from 'node:events';
import { createConnection } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { connect } from '#built/client/index.js';
import type { Client, ConsumedRecord } from '#built/client/index.js';
import type { Topic } from '../support/broker-set.ts';
import type { Random } from '../support/random.ts';

const PARTITIONS = 4;
const KEYS = 2000;
const RECORDS_PER_SEND = 50;
const PAUSE_MS = 200;
const PADDING = 'x'.repeat(300);
const ABORT = new Error('The application has changed its mind.');

export function topicsFor(retentionSeconds: number, endpoint: string): Topic[] {
  const archive = { url: 's3://history', endpoint, every: '5s' };
  const retention = { time: `${retentionSeconds}s` };
  return [
    {
      name: 'events',
      partitions: PARTITIONS,
      retention: { time: '1d' },
      archive: { ...archive, keepLocal: retention.time },
    },
    { name: 'transfers', partitions: 2, retention },
    { name: 'visits', retention, durability: 'replicated' },
    {
      name: 'accounts',
      cleanup: 'compact',
      segment: { size: '1Mi', time: '5s' },
      compaction: { maxLag: '5s' },
      archive,
    },
  ];
}

/** Each record names its own offset, so one that is lost or doubled shifts all that follow. */
const eventAt = (partition: number, offset: number) => `${partition}:${offset}:${PADDING}`;

function checkEvent(record: ConsumedRecord) {
  if (record.text() === eventAt(record.partition, record.offset)) return;
  throw new Error(`events-${record.partition} holds ${record.text()?.slice(0, 20)} at offset ${record.offset}`);
}

export async function until(what: string, condition: () => boolean | Promise<boolean>) {
  for (const deadline = performance.now() + 60_000; !(await condition()); await delay(100)) {
    if (performance.now() > deadline) throw new Error(`A minute was not enough for ${what}`);
  }
}

/** Producers, transactions, readers, a group whose members come and go, and short-lived connections. */
export class Load {
  readonly counts = { events: 0, updates: 0, transactions: 0, replayed: 0, members: 0, visits: 0, failedVisits: 0 };
  readonly #urls: string[];
  readonly #kafkaPorts: number[];
  readonly #client: Client;
  readonly #random: Random;
  readonly #acknowledged = Array<number>(PARTITIONS).fill(0);
  readonly #read = Array<number>(PARTITIONS).fill(0);
  readonly #readByGroup = Array<number>(PARTITIONS).fill(0);
  readonly #versions = new Map<string, string>();
  readonly #transfersRead = [0, 0];
  #writing = true;
  #reading = true;

  constructor(urls: string[], kafkaPorts: number[], random: Random) {
    this.#urls = urls;
    this.#kafkaPorts = kafkaPorts;
    this.#client = connect({ url: urls });
    this.#random = random;
  }

  /** Runs until `end` resolves, and then checks what is stored. Rejects at the first wrong record or error. */
  async run(end: Promise<unknown>) {
    const writers = [
      ...this.#acknowledged.map((_, partition) => this.#writeEvents(partition)),
      this.#updateAccounts(this.#random.fork()),
      this.#visit(this.#random.fork()),
      this.#transfer(this.#random.fork()),
      this.#replay(this.#random.fork()),
    ];
    const readers = [
      this.#tail(),
      this.#readTransfers(),
      this.#member(this.#client),
      this.#passingMembers(this.#random.fork()),
    ];
    const finish = async () => {
      await end;
      this.#writing = false;
      await Promise.all(writers);
      const all = this.#acknowledged.join();
      await until('the reader to get every acknowledged record', () => this.#read.join() === all);
      await until('the group to get every acknowledged record', () => this.#readByGroup.join() === all);
      await until('every committed transfer', () =>
        this.#transfersRead.every((read) => read === this.counts.transactions),
      );
      await this.#checkAccounts();
      this.#reading = false;
      await this.#client.close();
    };
    await Promise.all([...writers, ...readers, finish()]);
  }

  async #writeEvents(partition: number) {
    const compression = (['none', 'zstd', 'lz4', 'gzip'] as const)[partition];
    const producer = this.#client.producer({ topic: 'events', partition, compression });
    // By the clock, so that the rate, and with it the disk's use, is the same however long the writes take.
    for (let dueAt = performance.now(); this.#writing; dueAt += PAUSE_MS) {
      await delay(Math.max(0, dueAt - performance.now()));
      const first = this.#acknowledged[partition]!;
      const sends = Array.from({ length: RECORDS_PER_SEND }, (_, i) => producer.send(eventAt(partition, first + i)));
      for (const [i, { offset }] of (await Promise.all(sends)).entries()) {
        if (offset !== first + i) throw new Error(`events-${partition} stored record ${first + i} at ${offset}`);
      }
      this.#acknowledged[partition] = first + RECORDS_PER_SEND;
      this.counts.events += RECORDS_PER_SEND;
    }
  }

  async #updateAccounts(random: Random) {
    const producer = this.#client.producer({ topic: 'accounts' });
    for (; this.#writing; await delay(PAUSE_MS)) {
      const records = Array.from({ length: RECORDS_PER_SEND }, () => ({
        key: `account-${random.int(1, KEYS)}`,
        value: `${this.counts.updates++}:${PADDING}`,
      }));
      await producer.write(records);
      await producer.flush();
      for (const { key, value } of records) this.#versions.set(key, value);
    }
  }

  async #checkAccounts() {
    const stored = new Map<string | null, string | null>();
    for await (const { records } of this.#client.consume({ topic: 'accounts', untilEnd: true })) {
      for (const record of records) {
        if (!record.text()?.startsWith(`${record.offset}:`)) throw new Error(`accounts is wrong at ${record.offset}`);
        stored.set(record.keyText(), record.text());
      }
    }
    for (const [key, value] of this.#versions) {
      if (stored.get(key) !== value) throw new Error(`accounts has lost the last value of ${key}`);
    }
  }

  /** Committed transfers are numbered without a gap. One that is aborted has the number of the next. */
  async #transfer(random: Random) {
    for (; this.#writing; await delay(PAUSE_MS)) {
      const value = `${this.counts.transactions}`;
      try {
        await this.#client.transaction({ id: 'soak' }, async ({ send }) => {
          await Promise.all([0, 1].map((partition) => send('transfers', { partition, value })));
          if (random.chance(0.25)) throw ABORT;
        });
        this.counts.transactions++;
      } catch (error) {
        if (error !== ABORT) throw error;
      }
    }
  }

  async #readTransfers() {
    for await (const { partition, records } of this.#client.consume({ topic: 'transfers' })) {
      for (const record of records) {
        const due = this.#transfersRead[partition]!++;
        if (record.text() !== `${due}`) throw new Error(`transfers-${partition} gave ${record.text()} for ${due}`);
      }
    }
  }

  /** From anywhere in the history, most of which only the archive has. */
  async #replay(random: Random) {
    for (; this.#writing; await delay(5 * PAUSE_MS)) {
      const partition = random.int(0, PARTITIONS - 1);
      const from = random.int(0, this.#acknowledged[partition]!);
      const options = { topic: 'events', partitions: [partition], from, untilEnd: true };
      for await (const { records } of this.#client.consume(options)) {
        if (records[0]!.offset !== from) throw new Error(`events-${partition} gave ${records[0]!.offset} for ${from}`);
        records.forEach(checkEvent);
        this.counts.replayed += records.length;
        break;
      }
    }
  }

  async #tail() {
    for await (const { partition, records } of this.#client.consume({ topic: 'events' })) {
      for (const record of records) {
        const due = this.#read[partition]!++;
        if (record.offset !== due) throw new Error(`events-${partition} gave offset ${record.offset} for ${due}`);
        checkEvent(record);
      }
    }
  }

  /** A group may be given a record again, but must skip none. */
  async #member(client: Client) {
    this.counts.members++;
    for await (const { partition, records } of client.consumeGroup({ group: 'soak', topic: 'events' })) {
      for (const record of records) {
        const due = this.#readByGroup[partition]!;
        if (record.offset > due) throw new Error(`The group skipped ${due} to ${record.offset} of events-${partition}`);
        checkEvent(record);
        this.#readByGroup[partition] = Math.max(due, record.offset + 1);
      }
    }
  }

  async #passingMembers(random: Random) {
    while (this.#reading) {
      const client = connect({ url: this.#urls });
      await Promise.all([this.#member(client), delay(random.int(1000, 6000)).then(() => client.close())]);
    }
  }

  /** Every front door, often left without a goodbye. These meet brokers that are down, so some may fail. */
  async #visit(random: Random) {
    for (; this.#writing; await delay(PAUSE_MS)) {
      const broker = random.int(0, this.#urls.length - 1);
      const visit = random.pick([byClient, byJsonReader, byPost, byKafkaPort]);
      this.counts.visits++;
      const door = { url: this.#urls[broker]!, kafkaPort: this.#kafkaPorts[broker]! };
      await visit(door, AbortSignal.timeout(1000)).catch(() => this.counts.failedVisits++);
    }
    const { visits, failedVisits } = this.counts;
    if (failedVisits > visits / 2) throw new Error(`${failedVisits} of ${visits} short connections failed`);
  }
}

interface Door {
  url: string;
  kafkaPort: number;
}

async function byClient({ url }: Door, signal: AbortSignal) {
  const client = connect({ url });
  try {
    await client.producer({ topic: 'visits' }).send('client', { signal });
  } finally {
    await client.close({ signal: AbortSignal.abort() });
  }
}

async function byJsonReader({ url }: Door, signal: AbortSignal) {
  const socket = new WebSocket(new URL('/v1/topics/events/consume?from=latest', url)).on('error', () => {});
  await once(socket, 'message', { signal }).finally(() => socket.terminate());
}

async function byPost({ url }: Door, signal: AbortSignal) {
  const route = new URL('/v1/topics/visits/records', url.replace(/^ws/, 'http'));
  const headers = { 'content-type': 'application/json' };
  const reply = await fetch(route, { method: 'POST', headers, body: '{"value":"post"}', signal });
  const text = await reply.text();
  if (!reply.ok) throw new Error(text);
}

async function byKafkaPort({ kafkaPort }: Door, signal: AbortSignal) {
  const socket = createConnection(kafkaPort, '127.0.0.1').on('error', () => {});
  // ApiVersions, version 0.
  socket.write(Buffer.from('0000000a0012000000000001ffff', 'hex'));
  await once(socket, 'data', { signal }).finally(() => socket.destroy());
}
