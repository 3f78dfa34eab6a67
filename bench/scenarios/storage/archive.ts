import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { GetObjectCommand } from '@aws-sdk/client-s3';
import { localStart, startSeaweed } from '../../../test/support/seaweedfs.ts';
import type { Seaweed } from '../../../test/support/seaweedfs.ts';
import { range } from '../../../util/collections.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import { CLI, produce, readBack, startBroker } from '../../broker.ts';
import type { Broker } from '../../broker.ts';
import { timed, until } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { settle, withWarmMemory } from '../../machine.ts';
import { HISTORY, LIVE, probe, wait, whileReplaying, whileRunning } from '../../probe.ts';
import { Values } from '../../records.ts';

const RECORD_BYTES = 1000;
const topic = HISTORY;
const DOWNLOAD = `
  for (let started = false; ; ) {
    for await (const _ of (await fetch(process.argv[1])).body) if (!started) console.log((started = 'running'));
  }`;
const UPLOAD = `
  const body = Buffer.from(Array.from({ length: 2 ** 23 }, () => 48 + 40 * Math.random()));
  console.log('running');
  for (;;) await (await fetch(process.argv[1], { method: 'PUT', body })).arrayBuffer();`;
let archives = 0;

type Side<Name extends string> = () => Promise<Record<Name, number>>;

/** With a prefix of its own, which is emptied as `defer` says. */
function archived(bench: Bench, store: Seaweed, size: string): { prefix: string; spec: { archive: object } } {
  const prefix = `bench-${archives++}`;
  bench.defer(() => fetch(`${store.folder}/${prefix}?recursive=true`, { method: 'DELETE' }));
  const archive = { url: `s3://history/${prefix}`, endpoint: store.endpoint, keepLocal: '1s', every: '1s' };
  const spec = { segment: { size }, traffic: { writeRate: '1Mi', cacheWindow: '10s' }, archive };
  return { prefix, spec };
}

function schedule({ pid }: Seaweed, policy: 'idle' | 'other'): void {
  execFileSync('chrt', ['--all-tasks', `--${policy}`, '--pid', '0', `${pid}`]);
}

/** Writes records, and waits until only the archive has them. */
async function fill(broker: Broker, values: Values, count: number, folders = ['']): Promise<void> {
  await produce(broker.client, { topic, to: count }, (index) => values.at(index));
  const gone = (): boolean =>
    folders.every((folder) => localStart(join(broker.directory, 'data', folder, `${topic}-0`)) === count);
  await until('the archive to hold everything', gone);
}

async function producing(bench: Bench, store: Seaweed): Promise<void> {
  const count = bench.size({ full: 1_000_000, quick: 400_000, smoke: 5_000 });
  const values = new Values(RECORD_BYTES, count);
  const side =
    (archives: boolean, policy: 'idle' | 'other' = 'idle'): Side<'rate' | 'share'> =>
    async () => {
      schedule(store, policy);
      bench.defer(() => schedule(store, 'idle'));
      const { spec } = archived(bench, store, '64Mi');
      // A short keepLocal would also shorten the segments.
      const archive = archives ? { ...spec.archive, keepLocal: '1h' } : undefined;
      const broker = await startBroker(bench, { topics: { [topic]: { ...spec, archive } }, env: store.env });
      const inArchive = (): Promise<number> => broker.metric('logtopic_partition_archive_size_bytes');
      const from = count / 4;
      await produce(broker.client, { topic, to: from }, (index) => values.at(index));
      if (archives) await until('the first uploads', async () => (await inArchive()) >= from * RECORD_BYTES);
      await settle(bench.settings.root, bench.size({ full: 1000, quick: 400, smoke: 0 }));
      const before = await inArchive();
      const seconds = await withWarmMemory(bench.settings.root, count * RECORD_BYTES, () =>
        produce(broker.client, { topic, from, to: from + count }, (index) => values.at(index)),
      );
      const share = (100 * ((await inArchive()) - before)) / (count * RECORD_BYTES);
      return { rate: (count * RECORD_BYTES) / 1e6 / seconds, share };
    };
  const sides = {
    without: side(false),
    archiving: side(true),
    beside: () => whileRunning(bench, UPLOAD, `${store.folder}/${archived(bench, store, '').prefix}/busy`, side(false)),
    sharing: side(true, 'other'),
  };
  // The ratio lies close to its target.
  const rounds = bench.size({ full: 11, quick: 2, smoke: 1 });
  const { without, archiving, beside, sharing } = await bench.compare(sides, rounds);
  bench.figure('Produce, without an archive', 'MB/s', without.rate);
  bench.figure('Produce, without an archive, during a plain upload', 'MB/s', beside.rate);
  for (const [label, { rate, share }] of Object.entries({
    'with an archive': archiving,
    'with a store that competes for the CPU': sharing,
  })) {
    bench.figure(`Produce, ${label}`, 'MB/s', rate);
    bench.figure(`Archived by the last acknowledgement, ${label}`, '%', share);
  }
  bench.target('Produce, with an archive / without', archiving.rate, without.rate, { atLeast: 0.85 });
  bench.target('Produce, with an archive / without, during a plain upload', archiving.rate, beside.rate, {
    atLeast: 0.85,
  });
  bench.note(
    `One replica takes ${count / 1000} MB in records of ${RECORD_BYTES} bytes, with fsync, as fast as it can, after a quarter of that to warm up. ` +
      'That is several times what the store can take, so the archive falls behind. The plain upload keeps the store as busy, and the broker has no part in it.',
  );
}

async function replaying(bench: Bench, store: Seaweed): Promise<void> {
  const count = bench.size({ full: 500_000, quick: 300_000, smoke: 5_000 });
  const ms = bench.size({ full: 3000, quick: 1200, smoke: 300 });
  const [values, live] = [new Values(RECORD_BYTES, count), new Values(100, 50_000)];
  const { prefix, spec } = archived(bench, store, '64Mi');
  const broker = await startBroker(bench, { topics: { [topic]: spec, [LIVE]: {} }, env: store.env });
  await fill(broker, values, count);
  const segments = (await store.keys(`${prefix}/`)).filter((key) => /data\/.*\.s\./.test(key));
  const rateOf = (seconds: number): { rate: number } => ({ rate: (count * RECORD_BYTES) / 1e6 / seconds });
  const download = async (): Promise<void> => {
    for (const Key of segments) {
      const { Body } = await store.client.send(new GetObjectCommand({ Bucket: 'history', Key }));
      for await (const _ of Body as Readable);
    }
  };
  const sides = {
    download: async () => rateOf(await timed(download)),
    replay: async () => rateOf(await readBack(broker.client, { topic, to: count }, values)),
    quiet: () => probe(broker, live, () => wait(ms)),
    beside: () =>
      probe(broker, live, () => whileRunning(bench, DOWNLOAD, `${store.folder}/${segments[0]}`, () => wait(ms))),
    disturbed: () => probe(broker, live, () => whileReplaying(bench, broker, () => wait(ms))),
  };
  await bench.warmUp(sides);
  const { download: plain, replay, quiet, beside, disturbed } = await bench.compare(sides);
  const plan = execFileSync(process.execPath, [CLI, 'plan', '--json', '-f', join(broker.directory, 'topics.yaml')]);
  const planned = (JSON.parse(String(plan).split('\n')[0]!) as { memoryBytes: number }).memoryBytes / 2 ** 20;
  const { peak } = broker.server.memoryMiB();
  bench.figure('Plain download of the segments', 'MB/s', plain.rate);
  bench.figure('Replay from the archive', 'MB/s', replay.rate);
  bench.figure('Produce p99, quiet', 'ms', quiet.p99);
  bench.figure('Produce p99, during a plain download', 'ms', beside.p99);
  bench.figure('Produce p99, during a replay', 'ms', disturbed.p99);
  bench.figure('Peak broker memory, writing and replaying', 'MiB', [peak]);
  bench.target('Replay / plain download', replay.rate, plain.rate, { atLeast: 0.7 });
  bench.target('Produce p99, during a replay / quiet', disturbed.p99, quiet.p99, { atMost: 2 });
  bench.target('Produce p99, during a replay / during a plain download', disturbed.p99, beside.p99, { atMost: 2 });
  bench.target('Peak broker memory / planned', [peak], [planned], { atMost: 1 });
  bench.note(
    `The replay decodes and checks each record of ${count / 1000} MB that only the archive has. The download gets ` +
      'the same objects one by one with the S3 library, and drops the bytes. The p99 during a plain download, in which the broker has no part, ' +
      'shows what it costs that the store and the reader share its machine.',
  );
}

async function losingAVolume(bench: Bench, store: Seaweed): Promise<void> {
  const small = bench.size({ full: 30_000, quick: 15_000, smoke: 300 });
  const values = new Values(RECORD_BYTES, small);
  const side =
    (count: number): Side<'seconds'> =>
    async () => {
      const topics = { [topic]: archived(bench, store, '16Mi').spec };
      const broker = await startBroker(bench, { topics, brokers: 3, env: store.env });
      await fill(broker, values, count, ['broker-0', 'broker-1', 'broker-2']);
      const partition = async (): Promise<{ leader: number | null; inSync: readonly number[] }> =>
        (await broker.client.describe(topic)).partitions[0]!;
      const lost = (await partition()).leader === 2 ? 1 : 2;
      const { pid } = broker.processes[lost]!;
      process.kill(pid, 'SIGSTOP');
      rmSync(join(broker.directory, 'data', `broker-${lost}`, `${topic}-0`), { recursive: true });
      process.kill(pid, 'SIGKILL');
      const seconds = await timed(async () => {
        await until('the replica to leave', async () => (await partition()).inSync.length < 3, 2);
        await until('the replica to be back', async () => (await partition()).inSync.length === 3);
      });
      return { seconds };
    };
  const rounds = bench.size({ full: 3, quick: 1, smoke: 1 });
  const { short, long } = await bench.compare({ short: side(small), long: side(10 * small) }, rounds);
  bench.figure(`A lost volume is back in sync, history of ${small / 1000} MB`, 's', short.seconds);
  bench.figure(`A lost volume is back in sync, history of ${small / 100} MB`, 's', long.seconds);
  bench.target('Back in sync, ten times the history / once', long.seconds, short.seconds, { atMost: 1.25 });
}

/** A stopped broker whose archive lists `count` objects. All but the first and the last few are only names. */
async function withObjects(bench: Bench, store: Seaweed, count: number): Promise<Side<'start' | 'read' | 'memory'>> {
  const { prefix, spec } = archived(bench, store, '1Mi');
  const [values, records] = [new Values(100, 1000), count + 40_000];
  const options = { topics: { [topic]: spec }, env: store.env };
  const broker = await startBroker(bench, options);
  await fill(broker, values, records);
  await broker.stop();
  const real = (await store.keys(`${prefix}/`)).filter((key) => /index\/.*\.s\./.test(key));
  const partsOf = (key: string): string[] => /^(.*\/)(\d+)\.(\d+)(\..*)$/.exec(key)!.slice(1);
  const [folder, , firstEnd, rest] = partsOf(real[0]!);
  const from = Number(firstEnd);
  const replaced = real.slice(1).filter((key) => Number(partsOf(key)[1]) < from + count);
  const ends = [...range(count - 1).map((at) => from + at + 1), Number(partsOf(replaced.at(-1)!)[2])];
  const name = async (at: number): Promise<void> => {
    const key = `${folder}${String(from + at).padStart(16, '0')}.${ends[at]}${rest}`;
    const answer = await fetch(`${store.folder}/${key}`, { method: 'PUT', body: '' });
    if (!answer.ok) throw new Error(`The store refuses ${key}: ${await answer.text()}`);
    await answer.body?.cancel();
  };
  await forEachLimited(range(count), name, 8);
  for (const key of replaced) await store.remove(key);

  return async () => {
    const began = performance.now();
    const { client, server } = await startBroker(bench, { ...options, directory: broker.directory });
    await client.send(topic, 'next');
    const start = (performance.now() - began) / 1000;
    for await (const batch of client.consume({ topic, from: 0 })) {
      values.check(0, batch.records[0]!.value);
      break;
    }
    return { start, read: (performance.now() - began) / 1000, memory: server.memoryMiB().peak };
  };
}

async function starting(bench: Bench, store: Seaweed): Promise<void> {
  const [few, many] = bench.size({ full: [1_000, 100_000], quick: [1_000, 20_000], smoke: [10, 100] } as const);
  const sides = { few: await withObjects(bench, store, few), many: await withObjects(bench, store, many) };
  const measured = await bench.compare(sides, bench.size({ full: 3, quick: 2, smoke: 1 }));
  for (const [count, side] of [
    [few, measured.few],
    [many, measured.many],
  ] as const) {
    bench.figure(`Start until a write is acknowledged, ${count} objects`, 's', side.start);
    bench.figure(`Start until the oldest record is read, ${count} objects`, 's', side.read);
    bench.figure(`Peak broker memory, ${count} objects`, 'MiB', side.memory);
  }
  const label = `${many} objects / ${few}`;
  bench.target(`Start until a write is acknowledged, ${label}`, measured.many.start, measured.few.start, {
    atMost: 1.5,
  });
  bench.target(`Peak broker memory, ${label}`, measured.many.memory, measured.few.memory, { atMost: 1.5 });
  bench.note('For the start, all objects but the oldest and the newest are empty: a leader reads only their names.');
}

export const scenario: Scenario = {
  title: 'The archive',
  async run(bench) {
    const store = await startSeaweed({ parentDir: bench.settings.root });
    bench.defer(() => store.stop());
    schedule(store, 'idle');
    for (const part of [producing, replaying, losingAVolume, starting]) await bench.scope(() => part(bench, store));
    bench.note(
      'The store is SeaweedFS on the same disk. Unless a row says otherwise, it runs only on CPU that is otherwise idle, since in real use it ' +
        'would be on other machines.',
    );
  },
};
