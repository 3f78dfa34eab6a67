import { produce, readBack, startBroker } from '../broker.ts';
import { timed } from '../harness.ts';
import type { Bench, Scenario } from '../harness.ts';
import { Values } from '../records.ts';

const topic = 'orders';
const SENT = 'logtopic_fetched_bytes_total';
/** Large enough that the whole log counts as recent, and stays in the page cache. */
const SPEC = { durability: 'replicated', traffic: { writeRate: '10Mi' } };

type Measure = () => Promise<Record<'cpu' | 'rate', number>>;

async function prepare(bench: Bench, values: Values, to: number, passes: number, path: string): Promise<Measure> {
  const env = { LOGTOPIC_SENDFILE: path === 'copy' ? 'off' : 'on' };
  const broker = await startBroker(bench, { topics: { [topic]: SPEC }, env });
  await produce(broker.client, { topic, to }, (index) => values.at(index));
  await readBack(broker.client, { topic, to }, values);
  return async () => {
    const sentBefore = await broker.metric(SENT, `path="${path}"`);
    const cpuBefore = broker.server.cpuSeconds();
    let bytes = 0;
    const seconds = await timed(async () => {
      for (let pass = 0; pass < passes; pass++) {
        for await (const batch of broker.client.consume({ topic, untilEnd: true })) bytes += batch.bytes.length;
      }
    });
    const cpuSeconds = broker.server.cpuSeconds() - cpuBefore;
    const sent = (await broker.metric(SENT, `path="${path}"`)) - sentBefore;
    if (bytes < passes * to * values.size) throw new Error(`Only ${bytes} bytes were read`);
    if (sent < 0.9 * bytes) throw new Error(`Only ${sent} of ${bytes} bytes took the ${path} path`);
    return { cpu: cpuSeconds / (bytes / 1e9), rate: bytes / 1e6 / seconds };
  };
}

export const scenario: Scenario = {
  title: 'Fetching with sendfile, beside the copy path',
  async run(bench) {
    const to = bench.size({ full: 2_500_000, quick: 1_000_000, smoke: 50_000 });
    const passes = bench.size({ full: 8, quick: 8, smoke: 2 });
    const values = new Values(100, to);
    const { sendfile, copy } = await bench.compare({
      sendfile: await prepare(bench, values, to, passes, 'sendfile'),
      copy: await prepare(bench, values, to, passes, 'copy'),
    });
    bench.figure('Broker CPU, sendfile', 's/GB', sendfile.cpu);
    bench.figure('Broker CPU, copy', 's/GB', copy.cpu);
    bench.figure('Fetch, sendfile', 'MB/s', sendfile.rate);
    bench.figure('Fetch, copy', 'MB/s', copy.rate);
    bench.target('Broker CPU per GB, sendfile / copy', sendfile.cpu, copy.cpu, { atMost: 0.75 });
    bench.note(
      `A round reads ${to} records of 100 bytes ${passes} times from the page cache. The client checks each batch's ` +
        "CRC but decodes no records. CPU is the broker's user and system time; its metrics confirm the path taken.",
    );
  },
};
