import { setTimeout as delay } from 'node:timers/promises';
import { produce, startBroker } from '../../broker.ts';
import { timed } from '../../harness.ts';
import type { Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const PARTITIONS = 2;
const SIZE = 100;
const KEYS = 10_000;
const HANDLER_MS = 10;
const CONCURRENCY = 100;

export const scenario: Scenario = {
  title: 'Handling records with a worker',
  async run(bench) {
    const count = bench.size({ full: 3_000_000, quick: 1_000_000, smoke: 30_000 });
    const slowMs = bench.size({ full: 2_000, quick: 1_000, smoke: 50 });
    const { client } = await startBroker(bench, { topics: { bench: { partitions: PARTITIONS } } });
    const values = new Values(SIZE, count);
    await produce(client, { topic: 'bench', to: count }, (i) => ({ key: `order-${i % KEYS}`, value: values.at(i) }));

    let groups = 0;
    const newGroup = (): { group: string; topic: string } => ({ group: `group-${groups++}`, topic: 'bench' });
    const whole = async (read: (tally: () => void) => Promise<void>): Promise<{ rate: number }> => {
      let seen = 0;
      const seconds = await timed(() => read(() => seen++));
      if (seen !== count) throw new Error(`${seen} records were handled, but ${count} were written`);
      return { rate: count / seconds };
    };
    const empty = {
      loop: () =>
        whole(async (tally) => {
          for await (const { records } of client.consumeGroup({ ...newGroup(), untilEnd: true }))
            records.forEach(tally);
        }),
      work: () =>
        whole((tally) => client.work({ ...newGroup(), untilEnd: true }, () => Promise.resolve(tally())).finished),
    };
    await bench.warmUp(empty);
    const { loop, work } = await bench.compare(empty);
    bench.figure('The batch loop', 'records/s', loop.rate);
    bench.figure('A worker with an empty handler', 'records/s', work.rate);
    bench.target('A worker with an empty handler / the batch loop', work.rate, loop.rate, { atLeast: 0.5 });

    const slow = async (concurrency: number): Promise<{ rate: number }> => {
      let handled = 0;
      const worker = client.work({ ...newGroup(), concurrency }, () => delay(HANDLER_MS).then(() => handled++));
      await worker.ready();
      const before = handled;
      const seconds = await timed(() => delay(slowMs));
      const rate = (handled - before) / seconds;
      await worker.close();
      await worker.finished;
      return { rate };
    };
    const { one, many } = await bench.compare({ one: () => slow(1), many: () => slow(CONCURRENCY) });
    bench.figure(`A handler of ${HANDLER_MS} ms, one at a time`, 'records/s', one.rate);
    bench.figure(`The same, ${CONCURRENCY} at a time`, 'records/s', many.rate);
    bench.target(`A worker with concurrency ${CONCURRENCY} / with 1`, many.rate, one.rate, { atLeast: 80 });
    bench.note(
      `${count} records of ${SIZE} bytes with ${KEYS} keys, in ${PARTITIONS} partitions of one broker. The empty ` +
        'handler gives a promise, runs with default options, and its time includes joining, committing and leaving.',
    );
  },
};
