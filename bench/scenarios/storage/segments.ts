import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { Topics } from '../../broker.ts';
import { workOf } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { LogtopicTopic } from '../../systems/logtopic-load.ts';
import { rateOf } from '../../systems/system.ts';
import type { Work } from '../../systems/system.ts';

const topic = 'bench';
const FEW = 5;
const BATCH_BYTES = 64 * 1024;
/** A little under a batch of records, with their framing. */
const RECORDS_PER_BATCH = 596;

interface Side {
  readonly replay: () => Promise<{ rate: number }>;
  readonly stopRolling: () => Promise<void>;
  readonly turn: () => Promise<Record<'produce' | 'consume', number>>;
}

async function prepare(bench: Bench, work: Work, batches: number, segments: number): Promise<Side> {
  const specFor = (size: number): Topics => ({ [topic]: { durability: 'replicated', segment: { size: `${size}` } } });
  const broker = await startBroker(bench, { topics: specFor((batches / segments) * BATCH_BYTES) });
  const to = batches * RECORDS_PER_BATCH;
  await produce(broker.client, { topic, to, batchBytes: BATCH_BYTES, lingerMs: 1000 }, (i) => work.values.at(i));
  const found = readdirSync(join(broker.directory, 'data', `${topic}-0`)).filter((name) => name.endsWith('.log'));
  if (found.length < 0.98 * segments || found.length > 1.02 * segments + 1) {
    throw new Error(`The log has ${found.length} segments, where ${segments} were meant`);
  }
  const log = new LogtopicTopic(broker, topic, 1, to);
  return {
    replay: async () => ({ rate: to / (await readBack(broker.client, { topic, to }, work.values)) }),
    stopRolling: () => broker.apply(specFor(2 ** 30)),
    turn: async () => ({ produce: rateOf(await log.produce(work)), consume: rateOf(await log.consume(work)) }),
  };
}

export const scenario: Scenario = {
  title: 'Five thousand segments beside five',
  async run(bench) {
    const count = bench.size({ full: 5000, quick: 1000, smoke: 50 });
    const work = workOf(bench, 100, { seconds: bench.size({ full: 0.7, quick: 0.5, smoke: 0.05 }) });
    const [few, many] = [await prepare(bench, work, count, FEW), await prepare(bench, work, count, count)];
    const hold = (label: string, withFew: number[], withMany: number[]): void => {
      bench.figure(`${label}, ${FEW} segments`, 'records/s', withFew);
      bench.figure(`${label}, ${count} segments`, 'records/s', withMany);
      bench.target(`${label}, ${count} segments / ${FEW}`, withMany, withFew, { atLeast: 0.8 });
    };
    await bench.warmUp({ few: few.replay, many: many.replay });
    const replays = await bench.compare({ few: few.replay, many: many.replay });
    hold('Reading the whole log', replays.few.rate, replays.many.rate);
    await Promise.all([few.stopRolling(), many.stopRolling()]);
    const turns = await bench.compare({ few: few.turn, many: many.turn });
    hold('Produce', turns.few.produce, turns.many.produce);
    hold('Consume new records', turns.few.consume, turns.many.consume);
    bench.note(
      `Two brokers hold the same ${Math.round((count * BATCH_BYTES) / 1e6)} MB of 100-byte records in one partition, ` +
        'in the page cache. The many segments have only 64 KiB each, which makes reading through them a hard case. ' +
        'New records go to segments of 1 GiB in both, without waiting for a sync.',
    );
  },
};
