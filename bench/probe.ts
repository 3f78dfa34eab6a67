import { setTimeout } from 'node:timers/promises';
import { readBack } from './broker.ts';
import type { Broker } from './broker.ts';
import { percentile } from './harness.ts';
import type { Bench } from './harness.ts';
import type { Values } from './records.ts';
import { Server } from './server.ts';

export const LIVE = 'orders';
export const HISTORY = 'history';
export const PERIOD_MS = 2;

/** In a process of its own, so that it does not hold up the one that measures. */
const REPLAY = `
  const { connect } = await import(${JSON.stringify(new URL('../dist/client/index.js', import.meta.url))});
  const client = connect({ url: process.argv[1] });
  for (let started = false; ; ) {
    for await (const _ of client.consume({ topic: '${HISTORY}', untilEnd: true })) {
      if (!started) console.log((started = 'running'));
    }
  }`;

export type Latencies = Record<'p50' | 'p99', number>;
/** Times by `performance.now()`, between which the disturbance was surely going on. */
type Window = readonly [from: number, to: number];

/** Sends at a steady rate while `disturb` runs, without waiting for replies, so that a stall hits every send in it. */
export async function probe(broker: Broker, values: Values, disturb: () => Promise<Window>): Promise<Latencies> {
  const from = (await broker.client.describe(LIVE)).partitions[0]!.endOffset!;
  const producer = broker.client.producer({ topic: LIVE });
  let to = from;
  // The first sends pay for compiling the code.
  while (to < from + 200) await producer.send(values.at(to++));
  const sends: Promise<{ at: number; ms: number }>[] = [];
  const timer = setInterval(() => {
    const at = performance.now();
    const send = producer.send(values.at(to++)).then(() => ({ at, ms: performance.now() - at }));
    send.catch(() => {});
    sends.push(send);
  }, PERIOD_MS);
  const [start, end] = await disturb().finally(() => clearInterval(timer));
  const latencies = (await Promise.all(sends)).filter(({ at }) => at >= start && at <= end).map(({ ms }) => ms);
  await producer.close();
  await readBack(broker.client, { topic: LIVE, from, to }, values);
  return { p50: percentile(latencies, 0.5), p99: percentile(latencies, 0.99) };
}

export async function wait(ms: number): Promise<Window> {
  const start = performance.now();
  await setTimeout(ms);
  return [start, performance.now()];
}

/** Reads the history over and over while `work` runs. */
export function whileReplaying<T>(bench: Bench, { url }: Broker, work: () => Promise<T>): Promise<T> {
  return whileRunning(bench, REPLAY, url, work);
}

/** Runs a client of `url`, on CPU that is otherwise idle, while `work` runs. */
export async function whileRunning<T>(bench: Bench, script: string, url: string, work: () => Promise<T>): Promise<T> {
  const client = new Server(bench, 'chrt', ['--idle', '0', process.execPath, '--input-type=module', '-e', script, url]);
  await client.printed(/running/);
  const result = await work();
  if ((await client.stop()) !== null) throw new Error('The client ended by itself');
  return result;
}
