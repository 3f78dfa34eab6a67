import { Random } from '../../../test/support/random.ts';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import { median, timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const topic = 'orders';
const RECORD_BYTES = 1000;
const BATCH_BYTES = 16 * 1024;
const SEGMENT = '4Mi';
const topics = { [topic]: { segment: { size: SEGMENT }, traffic: { writeRate: '10Mi' } } };
/** Record i is stamped i milliseconds after this. */
const FIRST_TIME = Date.now() - 3_600_000;

/** Milliseconds from asking until the first record is decoded. */
async function seek({ client }: Broker, values: Values, from: number | Date, offset: number): Promise<number> {
  const start = performance.now();
  for await (const { records } of client.consume({ topic, from, fetchBytes: BATCH_BYTES, prefetchBytes: 1 })) {
    if (records[0]?.offset !== offset) break;
    values.check(offset, records[0].value);
    return performance.now() - start;
  }
  throw new Error(`A seek did not find offset ${offset}`);
}

type Measure = () => Promise<Record<'start' | 'byOffset' | 'byTime', number>>;

async function prepare(bench: Bench, values: Values, to: number, seeks: number): Promise<Measure> {
  const writer = await startBroker(bench, { topics });
  const recordAt = (index: number): { value: Uint8Array; timestamp: number } => ({
    value: values.at(index),
    timestamp: FIRST_TIME + index,
  });
  await produce(writer.client, { topic, to, batchBytes: BATCH_BYTES }, recordAt);
  await readBack(writer.client, { topic, to }, values);
  await writer.stop();
  const random = new Random(to);
  return async () => {
    let broker!: Broker;
    const startSeconds = await timed(async () => {
      broker = await startBroker(bench, { topics, directory: writer.directory });
      await seek(broker, values, to - 1, to - 1);
    });
    const byOffset: number[] = [];
    const byTime: number[] = [];
    for (let i = 0; i < seeks; i++) {
      const [first, second] = [random.int(0, to - 1), random.int(0, to - 1)];
      byOffset.push(await seek(broker, values, first, first));
      byTime.push(await seek(broker, values, new Date(FIRST_TIME + second), second));
    }
    await broker.stop();
    return { start: 1000 * startSeconds, byOffset: median(byOffset), byTime: median(byTime) };
  };
}

export const scenario: Scenario = {
  title: 'Starting and seeking with ten times the data',
  async run(bench) {
    const count = bench.size({ full: 100_000, quick: 30_000, smoke: 1000 });
    const seeks = bench.size({ full: 300, quick: 150, smoke: 10 });
    const values = new Values(RECORD_BYTES, count);
    const { small, large } = await bench.compare({
      small: await prepare(bench, values, count, seeks),
      large: await prepare(bench, values, 10 * count, seeks),
    });
    const [less, more] = [count, 10 * count].map((records) => `${(records * RECORD_BYTES) / 1e6} MB`);
    const labels = { start: 'Clean start', byOffset: 'Seek by offset', byTime: 'Seek by time' };
    for (const name of ['start', 'byOffset', 'byTime'] as const) {
      bench.figure(`${labels[name]}, ${less}`, 'ms', small[name]);
      bench.figure(`${labels[name]}, ${more}`, 'ms', large[name]);
      bench.target(`${labels[name]}, ${more} / ${less}`, large[name], small[name], { atMost: 1.5 });
    }
    bench.note(
      `Segments of ${SEGMENT}, batches of 16 KiB, files in the page cache. A start lasts from launching the process ` +
        `until the last record is read. A round's seek is the median of ${seeks} to random places after that start.`,
    );
  },
};
