// The loads of Driver.java, through logtopic's own client.
import { setTimeout as delay } from 'node:timers/promises';
import { connect } from '#built/client/index.js';
import type { Client, Producer, ProducerRecord } from '#built/client/index.js';
import type { Broker } from '../broker.ts';
import { percentile, timed } from '../harness.ts';
import type { Values } from '../records.ts';
import { KEYS } from './system.ts';
import type { LogTopic, Timed, Work } from './system.ts';

/** Records for each partition between looks at the clock. */
const STRIDE = 16;

export class LogtopicTopic implements LogTopic {
  readonly name: string;
  readonly #broker: Broker;
  readonly #partitions: number;
  #first = 0;
  #next: number;

  /** `written` records are there already. */
  constructor(broker: Broker, name: string, partitions: number, written = 0) {
    this.name = name;
    this.#broker = broker;
    this.#partitions = partitions;
    this.#next = written;
  }

  get written(): number {
    return this.#next;
  }

  #producer({ tuning }: Work, client: Client = this.#broker.client): Producer {
    return client.producer({ topic: this.name, ...tuning });
  }

  #take(values: Values): ProducerRecord {
    const index = this.#next++;
    return { partition: index % this.#partitions, value: values.at(index) };
  }

  *#upTo(end: number, values: Values): Generator<ProducerRecord> {
    while (this.#next < end) yield this.#take(values);
  }

  async #open(work: Work): Promise<Producer> {
    const producer = this.#producer(work);
    this.#first = this.#next;
    await producer.write(this.#upTo(this.#next + this.#partitions, work.values));
    await producer.flush();
    return producer;
  }

  *#untilTime(deadline: number, values: Values): Generator<ProducerRecord> {
    while (performance.now() < deadline) {
      for (let left = STRIDE * this.#partitions; left > 0; left--) yield this.#take(values);
    }
  }

  async produce(work: Work): Promise<Timed> {
    const producer = await this.#open(work);
    const from = this.#next;
    const seconds = await timed(async () => {
      const deadline = performance.now() + 1000 * work.seconds;
      if (work.sendEach) await this.#sendUntil(deadline, producer, work.values);
      else await producer.write(this.#untilTime(deadline, work.values));
      await producer.close();
    });
    return { count: this.#next - from, seconds };
  }

  /** A failure is an unhandled rejection, which ends the run. */
  async #sendUntil(deadline: number, producer: Producer, values: Values): Promise<void> {
    while (performance.now() < deadline) {
      for (let left = STRIDE * this.#partitions; left > 0; left--) void producer.send(this.#take(values));
      await producer.ready();
    }
  }

  async produceKeyed(work: Work): Promise<Timed> {
    const keys = Array.from({ length: KEYS }, (_, key): Uint8Array => Buffer.from(`user-${key}`));
    const take = (): ProducerRecord => ({ key: keys[this.#next % KEYS], value: work.values.at(this.#next++) });
    const untilTime = function* (deadline: number): Generator<ProducerRecord> {
      while (performance.now() < deadline) for (let left = 4 * STRIDE; left > 0; left--) yield take();
    };
    const producer = this.#producer(work);
    await producer.send(take());
    const from = this.#next;
    const seconds = await timed(async () => {
      await producer.write(untilTime(performance.now() + 1000 * work.seconds));
      await producer.close();
    });
    return { count: this.#next - from, seconds };
  }

  async survey({ values }: Work): Promise<void> {
    let [read, sum] = [0, 0];
    for await (const { records } of this.#broker.client.consume({ topic: this.name, untilEnd: true })) {
      for (const record of records) sum += values.identify(record.value);
      read += records.length;
    }
    if (read !== this.#next || sum !== values.sumOfIds(read)) throw new Error('Other records were read than written');
  }

  async consume({ values, seconds: produceSeconds, tuning }: Work): Promise<Timed> {
    const [from, partitions] = [this.#first / this.#partitions, this.#partitions];
    let [count, seconds] = [0, 0];
    while (seconds < produceSeconds / 2) {
      let read = 0;
      seconds += await timed(async () => {
        for await (const { records } of this.#broker.client.consume({
          topic: this.name,
          from,
          untilEnd: true,
          reuseBuffers: tuning !== undefined,
        })) {
          for (const record of records) values.check(record.offset * partitions + record.partition, record.value);
          read += records.length;
        }
      });
      if (read !== this.#next - this.#first) throw new Error(`${read} of ${this.#next - this.#first} were read back`);
      count += read;
    }
    return { count, seconds };
  }

  async crowd(work: Work, size: number): Promise<Timed> {
    const { values } = work;
    const clients = Array.from({ length: size }, () => connect({ url: this.#broker.url }));
    try {
      const producers = clients.map((client) => this.#producer(work, client));
      const send = (producer: Producer, number: number): Promise<unknown> =>
        producer.send({ partition: number % this.#partitions, value: values.at(this.#next++) });
      await Promise.all(producers.map(send));
      const deadline = performance.now() + 1000 * work.seconds;
      const keepSending = async (producer: Producer, number: number): Promise<void> => {
        while (performance.now() < deadline) await send(producer, number);
      };
      const seconds = await timed(() => Promise.all(producers.map(keepSending)));
      await this.survey(work);
      return { count: this.#next - size, seconds };
    } finally {
      await Promise.all(clients.map((client) => client.close({ signal: AbortSignal.abort() })));
    }
  }

  async transact(work: Work, size: number, waits?: true): Promise<Timed> {
    const clients = Array.from({ length: size }, () => connect({ url: this.#broker.url }));
    try {
      const commit = (client: Client, number: number, untilReadable = true): Promise<unknown> =>
        client.transaction({ id: `${this.name}-${number}`, untilReadable }, (tx) =>
          Promise.all(
            [number, number + 1].map((place) =>
              tx.send(this.name, { partition: place % this.#partitions, value: work.values.at(this.#next++) }),
            ),
          ),
        );
      const commitOnce = (): Promise<unknown> => Promise.all(clients.map((client, number) => commit(client, number)));
      await commitOnce();
      const deadline = performance.now() + 1000 * work.seconds;
      const keepCommitting = async (client: Client, number: number): Promise<void> => {
        while (performance.now() < deadline) await commit(client, number, waits ?? false);
      };
      const seconds = await timed(() => Promise.all(clients.map(keepCommitting)));
      await commitOnce();
      await this.survey(work);
      return { count: this.#next / 2 - 2 * size, seconds };
    } finally {
      await Promise.all(clients.map((client) => client.close({ signal: AbortSignal.abort() })));
    }
  }

  async latency(work: Work, rate: number): Promise<Record<'p50' | 'p99', number>> {
    const { values } = work;
    const total = Math.ceil(rate * work.seconds);
    const delays = new Float32Array(total);
    const producer = await this.#open(work);
    const first = this.#next;
    // Connections of its own, as Kafka's consumer has.
    const client = connect({ url: this.#broker.url });
    try {
      const consumer = client.consume({ topic: this.name, from: 'latest' });
      await consumer.ready();
      const start = performance.now();
      const write = async (): Promise<void> => {
        for (; this.#next < first + total; await delay(1)) {
          const due = Math.floor(((performance.now() - start) * rate) / 1000) + 1;
          await producer.write(this.#upTo(first + Math.min(total, due), values));
        }
        // No flush, which would cut the last batches' linger short.
      };
      const read = async (): Promise<void> => {
        let seen = 0;
        for await (const { records } of consumer) {
          const elapsedMs = performance.now() - start;
          for (const record of records) {
            const index = record.offset * this.#partitions + record.partition;
            values.check(index, record.value);
            delays[index - first] = elapsedMs - ((index - first) * 1000) / rate;
          }
          if ((seen += records.length) === total) return;
        }
      };
      await Promise.all([write(), read()]);
      await producer.close();
    } finally {
      await client.close();
    }
    const counted = delays.subarray(Math.floor(total / 5));
    return { p50: percentile(counted, 0.5), p99: percentile(counted, 0.99) };
  }
}
