import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { WebSocket } from 'ws';
import { startBroker } from '../../broker.ts';
import { until } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const topic = 'bench';
const PERIOD_MS = 100;
const CONNECTING_AT_ONCE = 100;

type Turn = () => Promise<Record<'cpu' | 'lagMs' | 'memory', number>>;

async function prepare(bench: Bench, values: Values, readers: number, records: number): Promise<Turn> {
  const { client, server, url } = await startBroker(bench, { topics: { [topic]: {} } });
  const producer = client.producer({ topic });
  /** By offset, what the first reader to get that record got. */
  const messages: Buffer[] = [];
  let [sent, delivered] = [0, 0];
  let failure: Error | undefined;
  const allServed = (): Promise<void> =>
    until('every reader to get every record', () => {
      if (failure) throw failure;
      return delivered === sent * readers;
    });

  async function addReader(): Promise<void> {
    const socket = new WebSocket(new URL(`/v1/topics/${topic}/consume?from=earliest`, url));
    bench.defer(() => socket.terminate());
    let next = 0;
    socket.on('message', (message: Buffer) => {
      if (!message.equals((messages[next++] ??= message))) failure ??= new Error(`A reader got ${message.toString()}`);
      delivered++;
    });
    socket.on('error', (error) => (failure ??= error)).on('close', () => (failure ??= new Error('A reader was cut')));
    await once(socket, 'open');
  }
  for (let left = readers; left > 0; left -= CONNECTING_AT_ONCE) {
    await Promise.all(Array.from({ length: Math.min(left, CONNECTING_AT_ONCE) }, addReader));
  }
  await producer.send(values.at(sent++));
  await allServed();

  return async () => {
    const [start, cpuBefore] = [performance.now(), server.cpuSeconds()];
    for (let i = 0; i < records; i++) {
      await delay(Math.max(0, start + i * PERIOD_MS - performance.now()));
      await producer.send(values.at(sent++));
    }
    await allServed();
    const cpu = (1000 * (server.cpuSeconds() - cpuBefore)) / records;
    const lagMs = performance.now() - start - (records - 1) * PERIOD_MS;
    for (const [offset, message] of messages.entries()) {
      values.check(offset, Buffer.from((JSON.parse(message.toString()) as { value: string }).value));
    }
    return { cpu, lagMs, memory: server.memoryMiB().now };
  };
}

export const scenario: Scenario = {
  title: 'Ten times the tailing WebSocket readers',
  async run(bench) {
    const readers = bench.size({ full: 500, quick: 500, smoke: 10 });
    const records = bench.size({ full: 20, quick: 10, smoke: 3 });
    const values = new Values(100, 1000);
    const sides = {
      few: await prepare(bench, values, readers, records),
      many: await prepare(bench, values, 10 * readers, records),
    };
    await bench.warmUp(sides);
    const { few, many } = await bench.compare(sides);
    for (const [count, side] of [[readers, few] as const, [10 * readers, many] as const]) {
      bench.figure(`Broker CPU for each record, ${count} readers`, 'ms', side.cpu);
      bench.figure(`From when the last record was due until all have it, ${count} readers`, 'ms', side.lagMs);
      bench.figure(`Broker memory, ${count} readers`, 'MiB', side.memory);
    }
    bench.target(`Broker CPU, ${10 * readers} tailing readers / ${readers}`, many.cpu, few.cpu, { atMost: 12 });
    bench.note(
      `Each reader has its own connection to the JSON consume route. A turn writes ${records} records of 100 bytes, ` +
        `one every ${PERIOD_MS} ms, and ends only when every reader has got every one, in order.`,
    );
  },
};
