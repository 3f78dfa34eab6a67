import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { prepareBareLoop } from '../../bare-loop.ts';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';

const topic = 'orders';
const SENT = 'logtopic_fetched_bytes_total';
/** Large enough that the whole log counts as recent, and stays in the page cache. */
const SPEC = { durability: 'replicated', traffic: { writeRate: '10Mi' } };

type Measure = () => Promise<Record<'cpu' | 'rate', number>>;

async function fill(bench: Bench, values: Values, to: number, path: string): Promise<Broker> {
  const env = { LOGTOPIC_SENDFILE: path === 'copy' ? 'off' : 'on' };
  const broker = await startBroker(bench, { topics: { [topic]: SPEC }, env });
  await produce(broker.client, { topic, to }, (index) => values.at(index));
  await readBack(broker.client, { topic, to }, values);
  return broker;
}

function fetching(broker: Broker, storedBytes: number, passes: number, path: string, reuseBuffers = false): Measure {
  return async () => {
    const sentBefore = await broker.metric(SENT, `path="${path}"`);
    const cpuBefore = broker.server.cpuSeconds();
    let bytes = 0;
    const seconds = await timed(async () => {
      for (let pass = 0; pass < passes; pass++) {
        const batches = broker.client.consume({ topic, untilEnd: true, reuseBuffers });
        for await (const batch of batches) bytes += batch.bytes.length;
      }
    });
    const cpuSeconds = broker.server.cpuSeconds() - cpuBefore;
    const sent = (await broker.metric(SENT, `path="${path}"`)) - sentBefore;
    if (bytes < passes * storedBytes) throw new Error(`Only ${bytes} bytes were read`);
    if (sent < 0.9 * bytes) throw new Error(`Only ${sent} of ${bytes} bytes took the ${path} path`);
    return { cpu: cpuSeconds / (bytes / 1e9), rate: bytes / 1e6 / seconds };
  };
}

export const scenario: Scenario = {
  title: 'Fetching with sendfile, beside a bare loop and the copy path',
  async run(bench) {
    const to = bench.size({ full: 2_500_000, quick: 1_000_000, smoke: 50_000 });
    const passes = bench.size({ full: 8, quick: 6, smoke: 2 });
    const values = new Values(100, to);
    const broker = await fill(bench, values, to, 'sendfile');
    const folder = join(broker.directory, 'data', `${topic}-0`);
    const segments = readdirSync(folder).flatMap((name) => (name.endsWith('.log') ? [join(folder, name)] : []));
    const sides = {
      sendfile: fetching(broker, to * values.size, passes, 'sendfile'),
      reusing: fetching(broker, to * values.size, passes, 'sendfile', true),
      copy: fetching(await fill(bench, values, to, 'copy'), to * values.size, passes, 'copy'),
      bare: await prepareBareLoop(bench, segments, passes),
    };
    await bench.warmUp(sides);
    const { sendfile, reusing, copy, bare } = await bench.compare(sides);
    bench.figure('Sender CPU, bare loop', 's/GB', bare.cpu);
    bench.figure('Broker CPU, sendfile', 's/GB', sendfile.cpu);
    bench.figure('Broker CPU, copy', 's/GB', copy.cpu);
    bench.figure('Fetch, sendfile', 'MB/s', sendfile.rate);
    bench.figure('Fetch, sendfile, with `reuseBuffers`', 'MB/s', reusing.rate);
    bench.figure('Fetch, copy', 'MB/s', copy.rate);
    bench.figure('Bare loop', 'MB/s', bare.rate);
    bench.target('Fetch from cache / the bare sendfile loop', sendfile.rate, bare.rate, { atLeast: 0.7 });
    bench.target('Fetch with `reuseBuffers` / the bare sendfile loop', reusing.rate, bare.rate, { atLeast: 0.7 });
    bench.target('Broker CPU per GB, sendfile / copy', sendfile.cpu, copy.cpu, { atMost: 0.75 });
    bench.note(
      `A round reads ${to} records of 100 bytes ${passes} times from the page cache. The client checks each batch's ` +
        "CRC but decodes no records. CPU is the broker's user and system time; its metrics confirm the path taken.",
    );
    bench.note(
      "The bare loop sends the broker's own segment files to a reader that reuses one buffer and looks at nothing. " +
        'It picks TCP Reno, as the broker does for loopback connections.',
    );
  },
};
