import { MAX_BATCHES_IN_FLIGHT } from '../../../protocol/messages/client.ts';
import { firstRelease } from '../../../test/interop/release/release.ts';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { BrokerOptions } from '../../broker.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const DURABILITIES = ['replicated', 'fsync'] as const;
const topics = Object.fromEntries(DURABILITIES.map((durability) => [durability, { durability }]));

type Rates = Record<(typeof DURABILITIES)[number], number>;

async function prepare(bench: Bench, count: number, options: Partial<BrokerOptions>): Promise<() => Promise<Rates>> {
  const { client } = await startBroker(bench, { topics, ...options });
  const values = new Values(100, count);
  let end = 0;
  return async () => {
    const range = { from: end, to: (end += count) };
    const rates = { replicated: 0, fsync: 0 };
    for (const topic of DURABILITIES) {
      rates[topic] = count / (await produce(client, { topic, ...range, batchBytes: 1 }, (index) => values.at(index)));
      await readBack(client, { topic, ...range }, values);
    }
    return rates;
  };
}

export const scenario: Scenario = {
  title: 'Requests of one record each, beside release 0.1.0',
  async run(bench) {
    const count = bench.size({ full: 15_000, quick: 5000, smoke: 50 });
    const release = (await firstRelease()) as unknown as NonNullable<BrokerOptions['release']>;
    const sides = { today: await prepare(bench, count, {}), first: await prepare(bench, count, { release }) };
    await bench.warmUp(sides, 2);
    const { today, first } = await bench.compare(sides);
    for (const durability of DURABILITIES) {
      const label = `Requests of one record, ${durability}`;
      bench.figure(label, 'requests/s', today[durability]);
      bench.figure(`${label}: release 0.1.0`, 'requests/s', first[durability]);
      bench.target(`${label} / release 0.1.0`, today[durability], first[durability], { atLeast: 3 });
    }
    bench.note(
      `Each release has its own client and broker. One producer sends ${count} records of 100 bytes to one ` +
        `partition, in batches of one, of which ${MAX_BATCHES_IN_FLIGHT} are in flight.`,
    );
  },
};
