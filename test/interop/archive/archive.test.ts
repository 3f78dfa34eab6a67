import { cpSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Kafka, logLevel } from 'kafkajs';
import { expect, onTestFinished, test } from 'vitest';
import { range } from '../../../util/collections.ts';
import type { Topic } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { loopVolume } from '../../support/loop-volume.ts';
import { httpOf, scrape } from '../../support/routes.ts';
import { KEYS, localStart } from '../../support/seaweedfs.ts';
import { tempDir } from '../../support/temp.ts';
import { firstRelease } from '../release/release.ts';
import { hangUp, newPrefix, offsetsIn, proxyTo, serve, TIME, valueOf, withSeaweed, write } from './support.ts';

const store = withSeaweed();

function archived(more: object = {}, prefix = newPrefix()) {
  const archive = { url: `s3://history/${prefix}`, endpoint: store.endpoint, keepLocal: '1s', every: '1s', ...more };
  return { name: 'orders', segment: { size: '100Ki' }, brokers: { failoverTimeout: '1s' }, archive } satisfies Topic;
}

const metric = async (url: string, name: string) =>
  (await scrape(url))[`logtopic_partition_archive_${name}{topic="orders",partition="0"}`];
const doctor = async (url: string) => (await logtopic(['doctor', '--url', url])).stdout;

test('records from before the archive was turned on leave the volumes, and every kind of client still reads them', async () => {
  const topic = archived();
  const set = await serve(store, { brokers: 3, topics: [{ ...topic, archive: undefined }] });
  const { client } = set;
  await write(client, 0, 1_000);
  await set.setTopics([topic]);
  await write(client, 1_000, 2_000);
  const folderOf = (broker: number) => join(set.dataDir, `broker-${broker}`, 'orders-0');
  for (const broker of [0, 1, 2]) await expect.poll(() => localStart(folderOf(broker))).toBe(2_000);

  expect(await offsetsIn(client)).toEqual(range(2_000));
  expect(await offsetsIn(client, { from: new Date(TIME + 1_234) })).toEqual(range(2_000).slice(1_234));
  const old = (await firstRelease()).connect({ url: set.url });
  onTestFinished(() => old.close());
  expect(await offsetsIn(old, { from: 777 })).toEqual(range(2_000).slice(777));
  const printed = await logtopic(['consume', 'orders', '--url', httpOf(set.url), '--from', '1998', '--until-end']);
  expect(printed.stdout).toBe(`${valueOf(1998)}\n${valueOf(1999)}\n`);
  const kafka = new Kafka({ brokers: set.bootstrap.split(','), logLevel: logLevel.NOTHING });
  const [consumer, admin] = [kafka.consumer({ groupId: 'replay', maxWaitTimeInMs: 100 }), kafka.admin()];
  for (const one of [consumer, admin]) onTestFinished(() => one.disconnect());
  await Promise.all([consumer.connect(), admin.connect()]);
  expect(await admin.fetchTopicOffsetsByTimestamp('orders', TIME + 55)).toEqual([{ partition: 0, offset: '55' }]);
  const seen: string[] = [];
  await consumer.subscribe({ topic: 'orders', fromBeginning: true });
  await consumer.run({ eachMessage: ({ message }) => Promise.resolve(void seen.push(String(message.value))) });
  await expect.poll(() => seen.length).toBe(2_000);
  expect(seen).toEqual(range(2_000).map(valueOf));

  // The leader loses its volume. It comes back with the local part alone, and serves all the same.
  const leaderOf = async () => (await client.describe('orders')).partitions[0]!;
  const leader = (await leaderOf()).leader!;
  process.kill(set.brokers[leader]!.pid, 'SIGSTOP');
  rmSync(folderOf(leader), { recursive: true });
  process.kill(set.brokers[leader]!.pid, 'SIGKILL');
  await write(client, 2_000, 2_010);
  await expect.poll(leaderOf).toMatchObject({ leader, startOffset: 0, endOffset: 2_010 });
  expect(localStart(folderOf(leader))).toBeGreaterThanOrEqual(2_000);
  expect(await offsetsIn(client)).toEqual(range(2_010));
  expect(await metric(set.brokers[leader]!.metricsUrl, 'size_bytes')).toBeGreaterThan(2_000_000);
  for (const secret of Object.values(KEYS)) expect(set.output()).not.toContain(secret);
});

test('without keepLocal it mirrors the volumes, in storage format 1, and retention deletes from both', async () => {
  const prefix = newPrefix();
  const topic = archived({ keepLocal: undefined }, prefix);
  const { client, dataDir, setTopics } = await serve(store, { topics: [topic] });
  await write(client, 0, 1_000);
  const data = async () =>
    (await store.keys(prefix)).flatMap((key) => /data\/(\d+)\./.exec(key)?.slice(1).map(Number) ?? []);
  await expect.poll(async () => (await data()).length).toBeGreaterThan(9);
  await setTopics([{ ...topic, retention: { size: '300Ki' } }]);
  await expect.poll(async () => Math.min(...(await data()))).toBeGreaterThan(500);
  await expect(offsetsIn(client, { from: 0 })).rejects.toMatchObject({ code: 'OFFSET_EXPIRED' });
  expect(JSON.parse(readFileSync(join(dataDir, 'orders-0', 'partition.json'), 'utf8')).format).toBe(1);
});

test("a created topic has its host's archive, and a trim deletes from it", async () => {
  const prefix = newPrefix();
  const { client, dataDir } = await serve(store, {
    topics: [{ ...archived({}, prefix), name: 'host', createdTopics: { names: ['*'] } }],
  });
  await client.admin.createTopic('orders', { segment: { size: '100Ki' } });
  await write(client, 0, 1_000);
  await expect.poll(() => localStart(join(dataDir, 'orders-0'))).toBe(1_000);
  await client.admin.trim('orders', { to: 901 });
  expect(await offsetsIn(client)).toEqual(range(1_000).slice(901));
  await expect
    .poll(async () => (await store.keys(`${prefix}/orders`)).filter((key) => key.includes('/data/')).length)
    .toBeLessThan(4);
});

test('a reader waits for a bucket that is away, and is told of an object that is missing or altered', async () => {
  const [proxy, prefix, dataDir] = [await proxyTo(store), newPrefix(), tempDir()];
  const set = await serve(store, { dataDir, topics: [archived({ endpoint: proxy.endpoint }, prefix)] });
  await write(set.client, 0, 1_000);
  await expect.poll(() => localStart(join(dataDir, 'orders-0'))).toBe(1_000);
  const segments = (await store.keys(prefix)).filter((key) => /data\/.*\.s\./.test(key));
  const rangeOf = (key: string) => /(\d+)\.(\d+)\./.exec(key.split('data/')[1]!)!.slice(1).map(Number);
  await store.remove(segments[2]!);
  await store.put(segments[5]!, new Uint8Array(200_000));

  proxy.answer = hangUp;
  const refused = proxy.requests.length;
  const skipped: number[][] = [];
  const reading = offsetsIn(set.client, {
    skipDamaged: true,
    onSkip: ({ from, to }: { from: number; to: number }) => skipped.push([from, to]),
  });
  await expect.poll(() => proxy.requests.length).toBeGreaterThan(refused + 6);
  proxy.answer = undefined;
  const offsets = await reading;
  expect(skipped).toEqual([rangeOf(segments[2]!), rangeOf(segments[5]!)]);
  expect(offsets).toEqual(
    range(1_000).filter((offset) => !skipped.some(([from, to]) => offset >= from! && offset < to!)),
  );
  await expect(offsetsIn(set.client)).rejects.toMatchObject({ code: 'DATA_DAMAGED' });
  expect(await doctor(set.url)).toContain('missing or damaged in the archive');
  const verified = await logtopic(['verify', `s3://history/${prefix}`, '--endpoint', store.endpoint, '--json'], {
    env: store.env,
  });
  expect([verified.code, JSON.parse(verified.stdout).partitions[0].damaged]).toEqual([
    1,
    skipped.map(([from, to]) => ({ from, to })),
  ]);
});

test('with the bucket away, writes go on until the volume is nearly full, and resume by themselves', async (context) => {
  const volume = loopVolume(context, 48);
  const proxy = await proxyTo(store);
  const topic = { ...archived({ endpoint: proxy.endpoint, keepLocal: '1h' }), segment: { size: '2Mi' } };
  const { client, url, brokers } = await serve(store, { dataDir: join(volume.path, 'data'), topics: [topic] });
  proxy.answer = hangUp;
  const producer = client.producer({ topic: 'orders', diskFullTimeoutMs: 3_000 });
  let count = 0;
  const writeSome = async () => {
    await producer.send(new Uint8Array(500_000).fill(count));
    count++;
  };
  const refusal = await (async () => {
    for (;;) await writeSome();
  })().catch((error: Error) => error);
  expect(refusal).toMatchObject({
    code: 'DISK_FULL',
    message: expect.stringMatching(/could not be archived.*Cannot use s3:/),
  });
  expect(count).toBeGreaterThan(50);
  expect(await doctor(url)).toMatch(/The archive is up to \S+ behind\. Cannot use s3:/);
  expect(await metric(brokers[0]!.metricsUrl, 'failing')).toBe(1);

  proxy.answer = undefined;
  for (const patient = client.producer({ topic: 'orders' }); count < 250; count++)
    await patient.send(new Uint8Array(500_000).fill(count));
  const firstBytes = [];
  for await (const { records } of client.consume({ topic: 'orders', untilEnd: true }))
    firstBytes.push(...records.map(({ value }) => value![0]));
  expect(firstBytes).toEqual(range(250));
});

test.each([
  { name: 'a wrong key', env: { AWS_SECRET_ACCESS_KEY: 'wrong' }, archive: {}, says: 'Check the access key' },
  { name: 'a missing bucket', env: {}, archive: { url: 's3://missing' }, says: 'Create the bucket' },
])('the doctor names $name', async ({ env, archive, says }) => {
  const { url } = await serve(store, { topics: [archived(archive)], env: env as Record<string, string> });
  await expect.poll(() => doctor(url)).toContain(says);
});

test('a copy of the data reads the archive, and writes it only once it is told to take over', async () => {
  const [prefix, original, copy] = [newPrefix(), tempDir(), tempDir()];
  const topic = archived({}, prefix);
  const first = await serve(store, { dataDir: original, topics: [topic] });
  await write(first.client, 0, 500);
  await expect.poll(() => localStart(join(original, 'orders-0'))).toBe(500);
  await first.stop();
  cpSync(original, copy, { recursive: true });
  const again = await serve(store, { dataDir: original, topics: [topic] });
  await again.client.send('orders', 'only in the original');
  await expect.poll(() => localStart(join(original, 'orders-0'))).toBe(501);
  await again.stop();

  const before = await store.keys(prefix);
  const clone = await serve(store, { dataDir: copy, topics: [topic] });
  await write(clone.client, 500, 1_000);
  await expect.poll(() => doctor(clone.url)).toContain('set archive.takeOverFrom');
  expect([await offsetsIn(clone.client), await store.keys(prefix)]).toEqual([range(1_000), before]);
  const takeOverFrom = /takeOverFrom: ([\w-]+)/.exec(await doctor(clone.url))![1];
  await clone.setTopics([archived({ takeOverFrom }, prefix)]);
  await expect.poll(() => localStart(join(copy, 'orders-0'))).toBe(1_000);
  expect(await offsetsIn(clone.client)).toEqual(range(1_000));
});

test('a wrong url or endpoint makes readers wait, and all is there again once it is put right', async () => {
  const [topic, dataDir, proxy] = [archived(), tempDir(), await proxyTo(store)];
  const { client, url, setTopics } = await serve(store, { dataDir, topics: [topic] });
  const fill = async (from: number, to: number) => {
    await write(client, from, to);
    await expect.poll(() => localStart(join(dataDir, 'orders-0'))).toBe(to);
  };
  const change = (more: object) => setTopics([{ ...topic, archive: { ...topic.archive, ...more } }]);
  await fill(0, 500);
  proxy.answer = (_, response) => response.end('<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>');
  for (const [wrong, says] of [
    [{ url: 's3://missing' }, 'Create the bucket'],
    [{ endpoint: proxy.endpoint }, 'is empty, though records were archived there'],
  ] as const) {
    await change(wrong);
    const reading = offsetsIn(client, { from: 0 });
    await expect.poll(() => doctor(url)).toContain(says);
    expect((await client.describe('orders')).partitions[0]!.startOffset).toBe(0);
    await change({});
    expect(await reading).toEqual(range(500));
  }
  expect(proxy.requests.filter(({ method }) => method !== 'GET')).toEqual([]);

  // Another prefix that works takes what is written meanwhile, and the first keeps what it had.
  await change({ url: `s3://history/${newPrefix()}` });
  await fill(500, 1_000);
  await change({});
  await expect.poll(() => doctor(url)).toContain('Offsets 500 to 999 are missing or damaged in the archive');
  expect(await offsetsIn(client, { skipDamaged: true })).toEqual(range(500));
});

test('a replay asks for whole parts, each once', async () => {
  const [proxy, dataDir] = [await proxyTo(store), tempDir()];
  const topic = { ...archived({ endpoint: proxy.endpoint, keepLocal: '3s', every: '1h' }), segment: { size: '64Mi' } };
  const { client } = await serve(store, { dataDir, topics: [topic] });
  await write(client, 0, 30_000);
  await expect.poll(() => localStart(join(dataDir, 'orders-0'))).toBe(30_000);
  expect(await offsetsIn(client)).toEqual(range(30_000));
  const reads = proxy.requests.flatMap(({ url, headers }) => (headers.range ? `${url} ${headers.range}` : []));
  expect(new Set(reads).size).toBe(reads.length);
  const starts = reads.map((read) => Number(/bytes=(\d+)/.exec(read)![1]));
  expect(starts.filter((start) => start % 2 ** 23 !== 0)).toEqual([]);
  expect(Math.max(...starts)).toBeGreaterThan(0);
});
