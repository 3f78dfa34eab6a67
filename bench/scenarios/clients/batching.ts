import type { ProducerOptions } from '#built/client/index.js';
import { produce, readBack, startBroker } from '../../broker.ts';
import { workOf } from '../../contest.ts';
import { timed } from '../../harness.ts';
import type { Scenario } from '../../harness.ts';
import { startNats } from '../../systems/nats.ts';
import { rateOf } from '../../systems/system.ts';

const topic = 'orders';

type Rates = Record<'produce' | 'consume', number>;

export const scenario: Scenario = {
  title: 'What batching gives, at 100-byte records with fsync',
  async run(bench) {
    const count = bench.size({ full: 1_500_000, quick: 500_000, smoke: 5000 });
    const [unbatchedCount, awaitedCount] = [count / 250, count / 2500];
    const work = workOf(bench, 100, { seconds: bench.size({ full: 0.7, quick: 0.5, smoke: 0.05 }) });
    const { values } = work;
    const { client } = await startBroker(bench, { topics: { [topic]: {} } });
    let end = 0;

    async function roundTrip(records: number, options: Partial<ProducerOptions> = {}): Promise<Rates> {
      const range = { topic, from: end, to: (end += records) };
      const seconds = await produce(client, { ...range, ...options }, (index) => values.at(index));
      return { produce: records / seconds, consume: records / (await readBack(client, range, values)) };
    }
    async function awaitEach(): Promise<Pick<Rates, 'produce'>> {
      const range = { topic, from: end, to: (end += awaitedCount) };
      const producer = client.producer({ topic });
      const seconds = await timed(async () => {
        for (let index = range.from; index < range.to; index++) await producer.send(values.at(index));
      });
      await readBack(client, range, values);
      return { produce: awaitedCount / seconds };
    }
    const cluster = bench.settings.systems.includes('NATS') && (await startNats(bench, 1));
    const sides = {
      batched: () => roundTrip(count),
      zstd: () => roundTrip(count, { compression: 'zstd' }),
      unbatched: () => roundTrip(unbatchedCount, { batchBytes: 1 }),
      awaited: awaitEach,
      async nats(): Promise<Record<string, number>> {
        if (!cluster) return {};
        const streams = await cluster.topic('replicated');
        return { produce: rateOf(await streams.produce(work)), consume: rateOf(await streams.consume(work)) };
      },
    };
    await bench.warmUp(sides);
    const { batched, zstd, unbatched, awaited, nats } = await bench.compare(sides);

    const [unit, tenfold] = ['records/s', { atLeast: 10 }];
    bench.figure('Produce', unit, batched.produce);
    bench.figure('Produce, zstd', unit, zstd.produce);
    bench.figure('Produce, one record a batch, pipelined', unit, unbatched.produce);
    bench.figure('Produce, awaiting each record', unit, awaited.produce);
    bench.figure('Consume', unit, batched.consume);
    bench.figure('Consume, zstd', unit, zstd.consume);
    bench.target('Batched produce / one record a batch, pipelined', batched.produce, unbatched.produce, tenfold);
    bench.target('Batched produce / awaiting each record', batched.produce, awaited.produce, tenfold);
    bench.note(
      `One partition, one replica, the client's defaults. Records a turn: ${count} batched, ${unbatchedCount} ` +
        `unbatched, ${awaitedCount} awaited. All are read back and decoded.`,
    );
    if (!cluster) return;
    bench.figure('Produce to NATS, without a sync', unit, nats.produce!);
    bench.figure('Consume from NATS', unit, nats.consume!);
    bench.target('Produce with fsync / NATS without', batched.produce, nats.produce!, { atLeast: 2 });
    bench.target('Consume from one partition / NATS', batched.consume, nats.consume!, { atLeast: 2 });
    bench.note('NATS is driven as in the throughput scenario.');
  },
};
