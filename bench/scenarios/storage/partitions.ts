import { startBroker } from '../../broker.ts';
import type { Topics } from '../../broker.ts';
import { workOf } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { LogtopicTopic } from '../../systems/logtopic-load.ts';
import { LARGE_SEGMENTS, untilInSync } from '../../systems/logtopic.ts';
import { rateOf } from '../../systems/system.ts';
import type { Durability, Work } from '../../systems/system.ts';

const FEW = 10;

interface Side {
  readonly idle: number;
  readonly peak: () => number;
  readonly use: (durability: Durability) => Promise<void>;
  readonly turn: () => Promise<Record<'produce' | 'consume', number>>;
}

async function prepare(bench: Bench, work: Work, partitions: number): Promise<Side> {
  const specFor = (durability: Durability): Topics => ({ bench: { partitions, durability, ...LARGE_SEGMENTS } });
  const broker = await startBroker(bench, { topics: specFor('replicated') });
  await untilInSync(broker, 'bench');
  const idle = broker.server.memoryMiB().now;
  const topic = new LogtopicTopic(broker, 'bench', partitions);
  return {
    idle,
    peak: () => broker.server.memoryMiB().peak,
    use: (durability: Durability) => broker.apply(specFor(durability)),
    turn: async () => ({ produce: rateOf(await topic.produce(work)), consume: rateOf(await topic.consume(work)) }),
  };
}

export const scenario: Scenario = {
  title: 'A thousand partitions beside ten',
  async run(bench) {
    const count = bench.size({ full: 1000, quick: 1000, smoke: 30 });
    const work = workOf(bench, 100, { seconds: bench.size({ full: 1, quick: 0.5, smoke: 0.05 }) });
    const [few, many] = [await prepare(bench, work, FEW), await prepare(bench, work, count)];
    const sides = { few: few.turn, many: many.turn };
    for (const durability of ['replicated', 'fsync'] as const) {
      if (durability === 'fsync') await Promise.all([few.use(durability), many.use(durability)]);
      await bench.warmUp(sides);
      const results = await bench.compare(sides);
      const labels = { produce: `Produce, ${durability}`, ...(durability === 'replicated' && { consume: 'Consume' }) };
      for (const [name, label] of Object.entries(labels) as ['produce' | 'consume', string][]) {
        bench.figure(`${label}, ${FEW} partitions`, 'records/s', results.few[name]);
        bench.figure(`${label}, ${count} partitions`, 'records/s', results.many[name]);
        bench.target(`${label}, ${count} partitions / ${FEW}`, results.many[name], results.few[name], { atLeast: 0.7 });
      }
    }
    const each = (more: number, less: number): number[] => [(1024 * (more - less)) / (count - FEW)];
    bench.figure('Broker memory for each further partition, idle', 'KiB', each(many.idle, few.idle));
    bench.figure('Broker memory for each further partition, at its peak', 'KiB', each(many.peak(), few.peak()));
    bench.note(
      `One broker each. One producer deals 100-byte records out to all partitions in turn for ${work.seconds} s, in ` +
        `batches of up to 256 KiB with a linger of ${work.lingerMs} ms, and one consumer reads them back.`,
    );
  },
};
