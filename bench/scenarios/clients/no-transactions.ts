import { beforeTransactions } from '../../../test/interop/release/release.ts';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { BrokerOptions } from '../../broker.ts';
import { replicasText } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const RECORD_BYTES = 300;
/** Two runs of one build differ by as much. */
const TIE = 0.95;
const LABELS = { produce: 'Produce', consume: 'Consume', single: 'Requests of one record' };

type Rates = Record<keyof typeof LABELS, number>;

async function prepare(bench: Bench, options: Omit<BrokerOptions, 'topics'>): Promise<() => Promise<Rates>> {
  const { client } = await startBroker(bench, { topics: { bulk: {}, single: {} }, ...options });
  const many = bench.size({ full: 400_000, quick: 150_000, smoke: 500 });
  const few = many / 100;
  const values = new Values(RECORD_BYTES, many);
  let turns = 0;
  return async () => {
    const bulk = { topic: 'bulk', from: turns * many, to: (turns + 1) * many };
    const single = { topic: 'single', from: turns * few, to: ++turns * few };
    const rates = {
      produce: many / (await produce(client, bulk, (index) => values.at(index))),
      consume: many / (await readBack(client, bulk, values)),
      single: few / (await produce(client, { ...single, batchBytes: 1 }, (index) => values.at(index))),
    };
    await readBack(client, single, values);
    return rates;
  };
}

export const scenario: Scenario = {
  title: 'Work without transactions, beside the last build that had none',
  async run(bench) {
    // Building it would take longer than all of a smoke run.
    const release = bench.mode === 'smoke' ? undefined : await beforeTransactions();
    const earlier = (release ? { release } : {}) as Pick<BrokerOptions, 'release'>;
    for (const brokers of bench.settings.replicas) {
      await bench.scope(async () => {
        const sides = {
          today: await prepare(bench, { brokers }),
          before: await prepare(bench, { brokers, ...earlier }),
        };
        await bench.warmUp(sides, 2);
        const { today, before } = await bench.compare(sides, bench.size({ full: 9, quick: 2, smoke: 1 }));
        for (const [name, what] of Object.entries(LABELS) as [keyof Rates, string][]) {
          const label = `${what}, ${replicasText(brokers)}`;
          bench.figure(label, 'records/s', today[name]);
          bench.figure(`${label}: before`, 'records/s', before[name]);
          bench.target(`${label} / before`, today[name], before[name], { atLeast: TIE });
        }
      });
    }
    bench.note(
      `Each build has its own client and brokers, one partition, fsync, and records of ${RECORD_BYTES} bytes. The ` +
        `target is "no slower", and ${TIE} allows for noise.`,
    );
  },
};
