import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { nodeDisk } from '#built/broker/system/node-disk.js';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import { percentile } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { KEYED, checkCompacted, keyedSpec, untilCompacted, writeKeys } from '../../keyed.ts';
import { Values } from '../../records.ts';
import { Server } from '../../server.ts';

const LIVE = 'orders';
const HISTORY = 'history';
const PERIOD_MS = 2;
/** A scrape delays the broker a little too, so it is rare. */
const POLL_MS = 1000;
const FETCHED = 'logtopic_fetched_bytes_total';

/** In a process of its own, so that it does not hold up the one that measures. */
const REPLAY = `
  const { connect } = await import(${JSON.stringify(new URL('../../../dist/client/index.js', import.meta.url))});
  const client = connect({ url: process.argv[1] });
  for (let started = false; ; ) {
    for await (const _ of client.consume({ topic: '${HISTORY}', untilEnd: true })) {
      if (!started) console.log((started = 'reading'));
    }
  }`;

type Latencies = Record<'p50' | 'p99', number>;
/** Times by `performance.now()`, between which the disturbance was surely going on. */
type Window = readonly [from: number, to: number];

/** Sends at a steady rate while `disturb` runs, without waiting for replies, so that a stall hits every send in it. */
async function probe(broker: Broker, values: Values, disturb: () => Promise<Window>): Promise<Latencies> {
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

async function wait(ms: number): Promise<Window> {
  const start = performance.now();
  await setTimeout(ms);
  return [start, performance.now()];
}

async function duringCompaction(bench: Bench, values: Values, keys: number, ms: number): Promise<Latencies> {
  const broker = await startBroker(bench, { topics: { [LIVE]: {}, [KEYED]: keyedSpec('delete') } });
  await writeKeys(broker, keys);
  // This broker is new, while the one that gives the quiet figure has long compiled its code.
  await probe(broker, values, () => wait(2 * ms));
  const latencies = await probe(broker, values, async () => {
    await broker.apply({ [LIVE]: {}, [KEYED]: keyedSpec('compact') });
    const pollMs = bench.mode === 'smoke' ? 20 : POLL_MS;
    const seconds = await untilCompacted(broker, pollMs);
    return [performance.now() - 1000 * seconds, performance.now() - pollMs];
  });
  await checkCompacted(broker, keys);
  return latencies;
}

async function duringReplay(
  bench: Bench,
  broker: Broker,
  values: Values,
  ms: number,
): Promise<Latencies & Record<'rate' | 'cold', number>> {
  const directory = join(broker.directory, 'data', `${HISTORY}-0`);
  for (const name of await readdir(directory)) {
    const file = await nodeDisk.open(join(directory, name), 'read');
    await file.dropCache(0, 0).finally(() => file.close());
  }
  const fetched = (): Promise<[number, number]> =>
    Promise.all([broker.metric(FETCHED), broker.metric(FETCHED, 'source="disk"')]);
  let replayed = { rate: 0, cold: 0 };
  const latencies = await probe(broker, values, async () => {
    const reader = new Server(bench, 'chrt', [
      '--idle',
      '0',
      process.execPath,
      '--input-type=module',
      '-e',
      REPLAY,
      broker.url,
    ]);
    await reader.printed(/reading/);
    const [allBefore, coldBefore] = await fetched();
    const window = await wait(ms);
    const [all, cold] = await fetched();
    if ((await reader.stop()) !== null) throw new Error('The replaying reader ended by itself');
    replayed = { rate: (all - allBefore) / 1000 / ms, cold: (100 * (cold - coldBefore)) / (all - allBefore) };
    return window;
  });
  return { ...latencies, ...replayed };
}

export const scenario: Scenario = {
  title: 'Produce latency during a compaction and a cold replay',
  async run(bench) {
    const ms = bench.size({ full: 3000, quick: 1200, smoke: 300 });
    const keys = bench.size({ full: 800_000, quick: 400_000, smoke: 20_000 });
    const historyCount = bench.size({ full: 600_000, quick: 300_000, smoke: 10_000 });
    const [values, history] = [new Values(100, 50_000), new Values(1000, historyCount)];
    // With a cache this small, the broker drops what it has replayed, so every pass is cold.
    const cold = { segment: { size: '64Mi' }, traffic: { writeRate: '1Mi', cacheWindow: '10s' } };
    const broker = await startBroker(bench, { topics: { [LIVE]: {}, [HISTORY]: cold } });
    await produce(broker.client, { topic: HISTORY, to: historyCount }, (index) => history.at(index));
    await readBack(broker.client, { topic: HISTORY, to: historyCount }, history);

    // The first pass also waits for the disk to digest what was just written.
    await bench.warmUp({ replay: () => duringReplay(bench, broker, values, ms) });
    const { quiet, compaction, replay } = await bench.compare(
      {
        replay: () => duringReplay(bench, broker, values, ms),
        quiet: () => probe(broker, values, () => wait(ms)),
        compaction: () => duringCompaction(bench, values, keys, ms),
      },
      bench.size({ full: 5, quick: 1, smoke: 1 }),
    );
    for (const [label, side] of Object.entries({
      quiet,
      'during a compaction': compaction,
      'during a cold replay': replay,
    })) {
      bench.figure(`Produce p50, ${label}`, 'ms', side.p50);
      bench.figure(`Produce p99, ${label}`, 'ms', side.p99);
    }
    bench.figure('Replay', 'MB/s', replay.rate);
    bench.figure('Replayed bytes that were not in the page cache', '%', replay.cold);
    bench.target('Produce p99, during a compaction / quiet', compaction.p99, quiet.p99, { atMost: 2 });
    bench.target('Produce p99, during a cold replay / quiet', replay.p99, quiet.p99, { atMost: 2 });
    bench.note(
      `One 100-byte record every ${PERIOD_MS} ms, acknowledged after fsync. Another topic on the same broker and ` +
        `disk compacts ${keys} keys, or has ${historyCount / 1000} MB read over and over after its pages are dropped.`,
    );
    bench.note(
      'The replaying client runs only on CPU that is otherwise idle, since in real use it would be on another machine. ' +
        'Each broker has served the same probe before it is measured.',
    );
  },
};
