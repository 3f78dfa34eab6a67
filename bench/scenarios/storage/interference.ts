import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { nodeDisk } from '#built/broker/system/node-disk.js';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { KEYED, checkCompacted, keyedSpec, untilCompacted, writeKeys } from '../../keyed.ts';
import { HISTORY, LIVE, PERIOD_MS, probe, wait, whileReplaying } from '../../probe.ts';
import type { Latencies } from '../../probe.ts';
import { Values } from '../../records.ts';

/** A scrape delays the broker a little too, so it is rare. */
const POLL_MS = 1000;
const FETCHED = 'logtopic_fetched_bytes_total';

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
  const latencies = await probe(broker, values, () =>
    whileReplaying(bench, broker, async () => {
      const [allBefore, coldBefore] = await fetched();
      const window = await wait(ms);
      const [all, cold] = await fetched();
      replayed = { rate: (all - allBefore) / 1000 / ms, cold: (100 * (cold - coldBefore)) / (all - allBefore) };
      return window;
    }),
  );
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
