import type { ConsumedBatch } from '#built/client/index.js';
import { produce, startBroker } from '../../broker.ts';
import { timed } from '../../harness.ts';
import type { Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const PARTITIONS = 6;
const SIZE = 100;

export const scenario: Scenario = {
  title: 'Consuming in a group and without one',
  async run(bench) {
    const count = PARTITIONS * bench.size({ full: 700_000, quick: 300_000, smoke: 2_000 });
    const { client } = await startBroker(bench, { topics: { bench: { partitions: PARTITIONS } } });
    const values = new Values(SIZE, count);
    const recordAt = (index: number): { partition: number; value: Uint8Array } => ({
      partition: index % PARTITIONS,
      value: values.at(Math.floor(index / PARTITIONS)),
    });
    await produce(client, { topic: 'bench', to: count }, recordAt);

    const read = async (batches: AsyncIterable<ConsumedBatch>): Promise<{ rate: number }> => {
      let seen = 0;
      const seconds = await timed(async () => {
        for await (const { records } of batches) {
          for (const record of records) values.check(record.offset, record.value);
          seen += records.length;
        }
      });
      if (seen !== count) throw new Error(`${seen} records were read, but ${count} were written`);
      return { rate: count / seconds };
    };
    let groups = 0;
    const sides = {
      alone: () => read(client.consume({ topic: 'bench', untilEnd: true })),
      grouped: () => read(client.consumeGroup({ group: `group-${groups++}`, topic: 'bench', untilEnd: true })),
    };
    await bench.compare(sides, 1);
    const { alone, grouped } = await bench.compare(sides);
    bench.figure('Without a group', 'records/s', alone.rate);
    bench.figure('In a group', 'records/s', grouped.rate);
    bench.target('Consuming in a group / without one', grouped.rate, alone.rate, { atLeast: 0.9 });
    bench.note(
      `${count} records of ${SIZE} bytes in ${PARTITIONS} partitions of one broker, each decoded and checked, after ` +
        "one round of warming up. The group's time includes joining, its automatic commits, and leaving.",
    );
  },
};
