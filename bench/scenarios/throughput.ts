import type { ProducerOptions } from '#built/client/index.js';
import { produce, readBack, startBroker } from '../broker.ts';
import { timed } from '../harness.ts';
import type { Bench, Scenario } from '../harness.ts';
import { NATS_WINDOW, natsRoundTrip } from '../nats.ts';
import { Values } from '../records.ts';

const topic = 'orders';
const RECORD_BYTES = 100;

type Rates = Record<'produce' | 'consume' | 'cpu', number>;

async function roundTrip(
  bench: Bench,
  values: Values,
  { to, durability = 'fsync', ...options }: Partial<ProducerOptions> & { to: number; durability?: string },
): Promise<Rates> {
  const { client, server } = await startBroker(bench, { topics: { [topic]: { durability } } });
  const cpuBefore = server.cpuSeconds();
  const produceSeconds = await produce(client, { topic, to, ...options }, (index) => values.at(index));
  const cpu = (server.cpuSeconds() - cpuBefore) / ((to * values.size) / 1e9);
  return { produce: to / produceSeconds, consume: to / (await readBack(client, { topic, to }, values)), cpu };
}

async function awaitEach(bench: Bench, values: Values, to: number): Promise<Record<'produce', number>> {
  const { client } = await startBroker(bench, { topics: { [topic]: {} } });
  const producer = client.producer({ topic });
  await producer.ready();
  const seconds = await timed(async () => {
    for (let index = 0; index < to; index++) await producer.send(values.at(index));
  });
  await readBack(client, { topic, to }, values);
  return { produce: to / seconds };
}

export const scenario: Scenario = {
  title: 'Throughput at 100-byte records, beside NATS JetStream',
  async run(bench) {
    const to = bench.size({ full: 2_000_000, quick: 1_000_000, smoke: 5000 });
    const [natsCount, unbatchedCount, awaitedCount] = [to / 10, to / 250, to / 2500];
    const values = new Values(RECORD_BYTES, to);
    let natsVersion = '';
    const { batched, cached, zstd, unbatched, awaited, nats } = await bench.compare({
      batched: () => roundTrip(bench, values, { to }),
      cached: () => roundTrip(bench, values, { to, durability: 'replicated' }),
      zstd: () => roundTrip(bench, values, { to, compression: 'zstd' }),
      unbatched: () => roundTrip(bench, values, { to: unbatchedCount, batchBytes: 1 }),
      awaited: () => awaitEach(bench, values, awaitedCount),
      async nats() {
        const { version, ...rates } = await natsRoundTrip(bench, values, natsCount);
        natsVersion = version;
        return rates;
      },
    });

    const unit = 'records/s';
    bench.figure('Produce, fsync', unit, batched.produce);
    bench.figure('Produce, fsync, zstd', unit, zstd.produce);
    bench.figure('Produce, page cache', unit, cached.produce);
    bench.figure('Produce, fsync, one record a batch, pipelined', unit, unbatched.produce);
    bench.figure('Produce, fsync, awaiting each record', unit, awaited.produce);
    bench.figure('Produce to NATS, page cache', unit, nats.produce);
    bench.figure('Consume', unit, batched.consume);
    bench.figure('Consume, zstd', unit, zstd.consume);
    bench.figure('Consume from NATS', unit, nats.consume);
    bench.figure('Broker CPU to produce, fsync', 's/GB', batched.cpu);
    bench.target('Batched produce / one record a batch, pipelined', batched.produce, unbatched.produce, {
      atLeast: 10,
    });
    bench.target('Batched produce / awaiting each record', batched.produce, awaited.produce, { atLeast: 10 });
    bench.target('Produce with fsync / NATS without', batched.produce, nats.produce, { atLeast: 2 });
    bench.target('Consume / NATS', batched.consume, nats.consume, { atLeast: 2 });
    bench.note(
      `Records a round, each side on a new server: ${to} batched, ${unbatchedCount} unbatched, ${awaitedCount} ` +
        `awaited, ${natsCount} to NATS. One partition or stream, one copy, one client. All are read back and decoded.`,
    );
    bench.note(
      '"fsync", the default, acknowledges once synced to disk. "Page cache" is `durability: replicated`, which does ' +
        `not wait for a sync; nor does nats-server ${natsVersion} with file storage.`,
    );
    bench.note(
      `NATS is driven by its JavaScript client, which acknowledges each publish: ${NATS_WINDOW} are kept in flight, ` +
        'and its pull consumer sends no acknowledgements. So this compares what a Node program gets, not servers alone.',
    );
  },
};
