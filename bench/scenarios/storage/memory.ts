import { produce, readBack, startBroker } from '../../broker.ts';
import type { Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const topic = 'orders';
const RECORD_BYTES = 1000;

export const scenario: Scenario = {
  title: 'Broker memory as the log grows',
  async run(bench) {
    const count = bench.size({ full: 500_000, quick: 100_000, smoke: 1000 });
    const values = new Values(RECORD_BYTES, count);
    const grow = async (): Promise<Record<'idle' | 'small' | 'large', number>> => {
      const { client, server } = await startBroker(bench, { topics: { [topic]: { traffic: { writeRate: '10Mi' } } } });
      const peakAfter = async (from: number, to: number): Promise<number> => {
        await produce(client, { topic, from, to }, (index) => values.at(index));
        await readBack(client, { topic, from, to }, values);
        return server.memoryMiB().peak;
      };
      const idle = server.memoryMiB().now;
      return { idle, small: await peakAfter(0, count), large: await peakAfter(count, 10 * count) };
    };
    const { memory } = await bench.compare({ memory: grow }, 1);

    const [small, large] = [count, 10 * count].map((records) => `${(records * RECORD_BYTES) / 1e9} GB`);
    bench.figure('Just started', 'MiB', memory.idle);
    bench.figure(`Peak after ${small}`, 'MiB', memory.small);
    bench.figure(`Peak after ${large}`, 'MiB', memory.large);
    bench.target(`Peak broker memory, after ${large} / after ${small}`, memory.large, memory.small, { atMost: 1.3 });
    bench.note(
      `Resident memory of one broker, without the page cache. Records of ${RECORD_BYTES} bytes are produced with ` +
        'fsync as fast as it takes them, all kept, and read back.',
    );
  },
};
