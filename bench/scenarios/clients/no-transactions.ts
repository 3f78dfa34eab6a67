import { beforeTransactions } from '../../../test/interop/release/release.ts';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { BrokerOptions } from '../../broker.ts';
import { replicasText } from '../../contest.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { withWarmMemory } from '../../machine.ts';
import { Values } from '../../records.ts';

const RECORD_BYTES = 300;
/** An allowance for noise. */
const TIE = 0.95;
/** One read takes under 0.1 s, which a single garbage collection can double. */
const READS = 5;
const LABELS = { produce: 'Produce', consume: 'Consume', single: 'Requests of one record' };

type Rates = Record<keyof typeof LABELS, number>;

async function prepare(bench: Bench, options: Omit<BrokerOptions, 'topics'>): Promise<() => Promise<Rates>> {
  const { client } = await startBroker(bench, { topics: { bulk: {}, single: {} }, ...options });
  const many = bench.size({ full: 250_000, quick: 150_000, smoke: 500 });
  const few = many / 100;
  const values = new Values(RECORD_BYTES, many);
  let turns = 0;
  return async () => {
    const bulk = { topic: 'bulk', from: turns * many, to: (turns + 1) * many };
    const single = { topic: 'single', from: turns * few, to: ++turns * few };
    const readOften = async (): Promise<void> => {
      for (let read = 0; read < READS; read++) await readBack(client, bulk, values);
    };
    const write = (): Promise<number> => produce(client, bulk, (index) => values.at(index));
    const bytes = (options.brokers ?? 1) * many * RECORD_BYTES;
    const rates = {
      produce: many / (await withWarmMemory(bench.settings.root, bytes, write)),
      consume: (READS * many) / (await timed(readOften)),
      single: few / (await produce(client, { ...single, batchBytes: 1 }, (index) => values.at(index))),
    };
    await readBack(client, single, values);
    return rates;
  };
}

async function compare(
  bench: Bench,
  brokers: number,
  earlier: Pick<BrokerOptions, 'release'>,
): Promise<Record<'today' | 'before', Record<keyof Rates, number[]>>> {
  const sides = { today: await prepare(bench, { brokers }), before: await prepare(bench, { brokers, ...earlier }) };
  await bench.warmUp(sides, 3);
  return bench.compare(sides, bench.size({ full: 10, quick: 2, smoke: 1 }));
}

export const scenario: Scenario = {
  title: 'Work without transactions, beside the last build that had none',
  async run(bench) {
    // Building it would take longer than all of a smoke run.
    const release = bench.mode === 'smoke' ? undefined : await beforeTransactions();
    const earlier = (release ? { release } : {}) as Pick<BrokerOptions, 'release'>;
    for (const brokers of bench.settings.replicas) {
      const starts: Awaited<ReturnType<typeof compare>>[] = [];
      for (let start = 0; start < bench.size({ full: 4, quick: 1, smoke: 1 }); start++)
        starts.push(await bench.scope(() => compare(bench, brokers, earlier)));
      for (const [name, what] of Object.entries(LABELS) as [keyof Rates, string][]) {
        const label = `${what}, ${replicasText(brokers)}`;
        const today = starts.flatMap((each) => each.today[name]);
        const before = starts.flatMap((each) => each.before[name]);
        bench.figure(label, 'records/s', today);
        bench.figure(`${label}: before`, 'records/s', before);
        bench.target(`${label} / before`, today, before, { atLeast: TIE });
      }
    }
    bench.note(
      `Each build has its own client and brokers, started anew every ten rounds, one partition, fsync, and records of ${RECORD_BYTES} bytes. The ` +
        `target is "no slower", and ${TIE} allows for noise.`,
    );
  },
};
