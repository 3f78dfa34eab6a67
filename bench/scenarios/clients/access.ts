import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { readKeyFile } from '#built/access/key-file.js';
import { createToken } from '#built/access/tokens.js';
import { connect } from '#built/client/index.js';
import type { Client } from '#built/client/index.js';
import { resolveTopic } from '#built/crds/resolve.js';
import { memoryEnv, sizeBrokerSet } from '#built/crds/sizing.js';
import { MiB } from '#built/crds/units.js';
import { produce, readBack, startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import { loopbackCertificate } from '../../systems/certificate.ts';
import type { CrowdOptions } from '../../crowd.ts';
import { median } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { Values } from '../../records.ts';
import { Server } from '../../server.ts';

const CROWD = fileURLToPath(new URL('../../crowd.ts', import.meta.url));
const RECORD_BYTES = 1000;
const QUOTA = '1Mi';
/** With no wait for the disk, which would hide what the broker's own work costs. */
const spec = { durability: 'replicated' };
const topics = { orders: spec, singles: spec, history: spec };
const quotas = [{ identity: 'token:overQuota', writeRate: QUOTA, readRate: QUOTA }];
const plan = sizeBrokerSet(resolveTopic('orders', {}));
/** The heap is capped at half the process allowance. */
const ALLOWANCE_MIB = (2 * plan.heapBytes) / MiB;
const SETTLE_LIMIT_MS = 30_000;

type Mode = 'open' | 'tokens' | 'tls';

interface Load {
  readonly values: Values;
  readonly records: number;
}

interface Started extends Broker {
  readonly tokenOf: (name: string) => Promise<string>;
}

/** A broker with the heap of a pod, warmed up by filling `history`. */
async function start(bench: Bench, mode: Mode, { values, records }: Load): Promise<Started> {
  const directory = await bench.directory();
  const args = mode === 'open' ? [] : ['--tokens'];
  const tls = mode === 'tls' ? await loopbackCertificate(bench) : undefined;
  const broker = await startBroker(bench, {
    directory,
    args,
    tls,
    topics: { ...topics, orders: { ...spec, access: { quotas } } },
    env: memoryEnv(plan),
  });
  const tokenOf = async (name: string): Promise<string> =>
    createToken(await readKeyFile(join(directory, 'data')), { name, can: ['produce', 'consume'] });
  const token = mode === 'open' ? undefined : await tokenOf('good');
  const client = connect({ url: broker.url, token, tls: tls && { ca: await readFile(tls.ca, 'utf8') } });
  bench.defer(() => client.close({ signal: AbortSignal.abort() }));
  const history = { topic: 'history', to: records / 8 };
  await produce(client, history, (index) => values.at(index));
  await readBack(client, history, values);
  return { ...broker, client, tokenOf };
}

/** In MB/s, and in the broker's CPU-seconds for each GB. */
async function roundTrip(
  { client, server }: Broker,
  { values, records: to }: Load,
): Promise<Record<'produce' | 'consume' | 'produceCpu' | 'consumeCpu', number>> {
  const megabytes = (to * values.size) / 1e6;
  const atStart = server.cpuSeconds();
  const produceSeconds = await produce(client, { topic: 'orders', to }, (index) => values.at(index));
  const between = server.cpuSeconds();
  const consumeSeconds = await readBack(client, { topic: 'orders', to }, values);
  return {
    produce: megabytes / produceSeconds,
    consume: megabytes / consumeSeconds,
    produceCpu: (1000 * (between - atStart)) / megabytes,
    consumeCpu: (1000 * (server.cpuSeconds() - between)) / megabytes,
  };
}

/** One record a request, where a check on each would show most. */
async function requestRate(client: Client, { values, records }: Load): Promise<number> {
  const singles = { topic: 'singles', to: records / 80 };
  const seconds = await produce(client, { ...singles, batchBytes: 1 }, (index) => values.at(index));
  await readBack(client, singles, values);
  return singles.to / seconds;
}

async function costs(bench: Bench, load: Load): Promise<void> {
  const side = (mode: Mode) => async () => {
    const broker = await start(bench, mode, load);
    return { ...(await roundTrip(broker, load)), requests: await requestRate(broker.client, load) };
  };
  const { open, tokens, tls } = await bench.compare({ open: side('open'), tokens: side('tokens'), tls: side('tls') });
  for (const [label, { produce, consume, requests, produceCpu, consumeCpu }] of Object.entries({
    'no tokens': open,
    tokens,
    'tokens and TLS': tls,
  })) {
    bench.figure(`Produce, ${label}`, 'MB/s', produce);
    bench.figure(`Produce, one record a request, ${label}`, 'requests/s', requests);
    bench.figure(`Consume, ${label}`, 'MB/s', consume);
    bench.figure(`Broker CPU to produce, ${label}`, 's/GB', produceCpu);
    bench.figure(`Broker CPU to consume, ${label}`, 's/GB', consumeCpu);
  }
  const measures = { produce: 'Produce', requests: 'Produce requests', consume: 'Consume' };
  for (const [name, label] of Object.entries(measures) as [keyof typeof measures, string][]) {
    const spread = (Math.max(...open[name]) - Math.min(...open[name])) / median(open[name]);
    const atLeast = Math.round(100 * (1 - spread)) / 100;
    bench.target(`${label}, with tokens / without`, tokens[name], open[name], { atLeast });
  }
  bench.note('The goal for tokens is 1 less the spread (range over median) of the rounds without them.');
}

/** A reader has not stalled until its socket's buffers are full, and filling them is honest work. */
async function untilSettled({ server }: Broker, stepMs: number): Promise<void> {
  const deadline = performance.now() + SETTLE_LIMIT_MS;
  for (let before = -Infinity; server.cpuSeconds() - before > stepMs / 5000 && performance.now() < deadline;) {
    before = server.cpuSeconds();
    await setTimeout(stepMs);
  }
}

async function beside(
  bench: Bench,
  load: Load,
  count: number,
  kind?: CrowdOptions['kind'],
): Promise<Record<'produce' | 'consume' | 'memory', number>> {
  const broker = await start(bench, 'tokens', load);
  if (kind) {
    const options: CrowdOptions = { kind, count, url: broker.url, token: await broker.tokenOf(kind), topic: 'history' };
    const command = ['-n', '19', process.execPath, '--import', import.meta.resolve('tsx'), CROWD];
    await new Server(bench, 'nice', command, { CROWD: JSON.stringify(options) }).printed(/gathered/);
    await untilSettled(broker, bench.mode === 'smoke' ? 50 : 500);
  }
  const rates = await roundTrip(broker, load);
  // Those that have not finished a handshake are not counted.
  const connections = await broker.metric('logtopic_connections');
  if (kind && connections < 0.7 * count) throw new Error(`Only ${connections} of ${count} connections are left`);
  return { ...rates, memory: broker.server.memoryMiB().peak };
}

async function crowds(bench: Bench, load: Load): Promise<void> {
  const count = bench.size({ full: 1000, quick: 1000, smoke: 12 });
  const { alone, stalled, overQuota } = await bench.compare(
    {
      stalled: () => beside(bench, load, count, 'stalled'),
      alone: () => beside(bench, load, count),
      overQuota: () => beside(bench, load, count, 'overQuota'),
    },
    bench.size({ full: 3, quick: 1, smoke: 1 }),
  );
  const crowded = { [`beside ${count} stalled`]: stalled, [`beside ${count} over quota`]: overQuota };
  for (const [label, side] of Object.entries({ alone, ...crowded })) {
    bench.figure(`Produce, ${label}`, 'MB/s', side.produce);
    bench.figure(`Consume, ${label}`, 'MB/s', side.consume);
    bench.figure(`Broker's peak memory, ${label}`, 'MiB', side.memory);
  }
  for (const [label, side] of Object.entries(crowded)) {
    bench.target(`Produce, ${label} / alone`, side.produce, alone.produce, { atLeast: 0.8 });
    bench.target(`Consume, ${label} / alone`, side.consume, alone.consume, { atLeast: 0.8 });
    const worst = [Math.max(...side.memory)];
    bench.target(`Peak memory, ${label} / ${ALLOWANCE_MIB} MiB allowance`, worst, [ALLOWANCE_MIB], { atMost: 1 });
  }
  bench.note(
    'Stalled, in equal parts: within the handshake, within a 512 KiB message, not reading 16 fetches, and not ' +
      `reading the JSON route. Over a quota of ${QUOTA} a second each way, in equal parts: 16 batches of 64 KiB in ` +
      'flight, 16 of 100 bytes, and fetching. Each crowd has one identity, and connects again when it is cut off.',
  );
  bench.note('A crowd runs at the lowest CPU priority, since in real use it would be on other machines.');
}

export const scenario: Scenario = {
  title: 'What tokens and TLS cost, and a good client beside bad ones',
  async run(bench) {
    const records = bench.size({ full: 400_000, quick: 120_000, smoke: 4000 });
    const load = { records, values: new Values(RECORD_BYTES, records) };
    bench.note(`${records} records of ${RECORD_BYTES} bytes a round, on a new broker with \`durability: replicated\`.`);
    await costs(bench, load);
    await crowds(bench, load);
  },
};
