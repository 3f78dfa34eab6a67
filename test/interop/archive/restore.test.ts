import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { expect, test } from 'vitest';
import type { Topic } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';
import { offsetsOf, recordsOf } from '../release/release.ts';
import { hangUp, newPrefix, proxyTo, serve, withSeaweed, write } from './support.ts';

const store = withSeaweed();
const command = (...args: string[]) => logtopic(args, { env: { ...store.env, AWS_ENDPOINT_URL: store.endpoint } });
const verify = async (url: string, ...more: string[]) =>
  JSON.parse((await command('verify', url, '--json', ...more)).stdout);

/** A topic with transactions and a group, which is archived to its end and then lost. */
async function lostTopic(url = `s3://history/${newPrefix()}`) {
  const archive = { url, endpoint: store.endpoint, keepLocal: '1s', every: '1s' };
  const spec = { partitions: 2, segment: { size: '100Ki' }, retention: { time: '365d' }, archive };
  const { client, stop } = await serve(store, { topics: [{ name: 'orders', ...spec }] });
  await write(client, 0, 600);
  for (const value of ['committed', 'aborted']) {
    const ended = client.transaction(async ({ send }) => {
      await send('orders', { partition: 1, key: 'k', value, headers: { trace: 'a' } });
      if (value === 'aborted') throw new Error('no');
    });
    await ended.catch(() => {});
  }
  await expect.poll(async () => (await client.describe('orders')).partitions[1]!.endOffset).toBe(4);
  await client.groups.reset('billing', [{ topic: 'orders', partition: 0, to: 321 }]);
  const { topicId } = await client.describe('orders');
  await expect
    .poll(() => verify(url, '--topic-id', topicId), { interval: 500 })
    .toMatchObject({ groups: 1, partitions: [{ endOffset: 600 }, { endOffset: 4 }] });
  const records = await recordsOf(client, 'orders');
  await stop();
  return { url, spec, records, topicId };
}

test('the LogTopic that verify prints brings back the records, their offsets and the groups', async () => {
  const { url, spec, records, topicId } = await lostTopic();
  const printed = parse((await command('verify', url)).stdout);
  expect(printed).toMatchObject({
    kind: 'LogTopic',
    metadata: { name: 'orders' },
    spec: { ...spec, restoreFrom: { url, topicId } },
  });
  const elsewhere = store.endpoint.replace('127.0.0.1', 'localhost');
  expect((await command('verify', url, '--endpoint', elsewhere)).stderr).toContain(`Change it to ${elsewhere}`);
  const before = await store.keys(`${url.slice('s3://history/'.length)}/orders/${topicId}`);
  const { client, setTopics } = await serve(store, { brokers: 3, topics: [{ name: 'orders', ...printed.spec }] });
  expect(await recordsOf(client, 'orders')).toEqual(records);
  expect(await offsetsOf(client, 'billing')).toEqual(['orders-0@321']);
  expect(await client.send('orders', { partition: 1, value: 'next' })).toMatchObject({ offset: 4 });
  expect(await store.keys(`${url.slice('s3://history/'.length)}/orders/${topicId}`)).toEqual(before);

  // It has an archive of its own, and restoreFrom does nothing more.
  const { topicId: own } = await client.describe('orders');
  await expect
    .poll(() => verify(url, '--topic-id', own), { interval: 500 })
    .toMatchObject({ partitions: [{ endOffset: 600 }, { endOffset: 5 }] });
  expect((await command('verify', url)).stderr).toMatch(new RegExp(`2 topics named orders.*${topicId}`));
  await setTopics([{ name: 'orders', ...printed.spec, partitions: 3, restoreFrom: { url: 's3://missing' } }]);
  await expect.poll(async () => (await client.describe('orders')).partitions.length).toBe(3);
  expect(await client.send('orders', { partition: 2, value: 'added' })).toMatchObject({ offset: 0 });
});

test('a topic is not served until it is whole, says what it waits for, and goes on after a kill', async () => {
  const { url, records } = await lostTopic();
  const [proxy, dataDir] = [await proxyTo(store), tempDir()];
  const copy = (partitions: number): Topic => ({
    name: 'copy',
    partitions,
    restoreFrom: { url, endpoint: proxy.endpoint, topic: 'orders' },
  });
  const first = await serve(store, { dataDir, topics: [copy(1)] });
  const doctor = async () => (await logtopic(['doctor', '--url', first.url])).stdout;
  await expect.poll(doctor).toContain('Set partitions: 2.');
  await expect(first.client.producer({ topic: 'copy', deliveryTimeoutMs: 500 }).send('early')).rejects.toThrow(
    'copy is being restored',
  );

  proxy.answer = (request, response) => /\/0\/data\/0+[3-9]\d\d\./.test(request.url!) && hangUp(request, response);
  await first.setTopics([copy(2)]);
  await expect.poll(doctor).toContain('Cannot use s3:');
  process.kill(first.pid, 'SIGKILL');
  await first.stop();

  const { client } = await serve(store, { dataDir, topics: [copy(2)] });
  const member = client.consumeGroup({ group: 'billing', topic: 'copy', untilEnd: true });
  const reading = (async () => {
    const offsets = [];
    for await (const batch of member)
      if (batch.partition === 0) offsets.push(...batch.records.map(({ offset }) => offset));
    return offsets;
  })();
  proxy.answer = undefined;
  expect((await reading)[0]).toBe(321);
  expect(await recordsOf(client, 'copy')).toEqual(records);
});

test.each([0, 1])('restoreFrom leaves alone a topic that has records in partition %i', async (partition) => {
  const set = await serve(store, { topics: [{ name: 'orders', partitions: 2 }] });
  await set.client.send('orders', { partition, value: 'mine' });
  await set.setTopics([
    { name: 'orders', partitions: 2, restoreFrom: { url: 's3://missing', endpoint: store.endpoint } },
  ]);
  await expect.poll(set.output).toContain('restoreFrom has no effect');
  expect(await set.client.send('orders', { partition: 1 - partition, value: 'mine too' })).toMatchObject({ offset: 0 });
  const read = [];
  for await (const { records } of set.client.consumeGroup({ group: 'billing', topic: 'orders', untilEnd: true }))
    read.push(...records);
  expect(read).toHaveLength(2);
});

test('the restore command takes an archive, and a directory backup keeps the spec', async () => {
  const { url, records } = await lostTopic();
  const { client, url: broker } = await serve(store, { topics: [{ name: 'copy', partitions: 2 }] });
  for (const restored of ['601 records', '0 records'])
    expect(await command('restore', url, 'copy', '--url', broker)).toMatchObject({
      code: 0,
      stderr: expect.stringContaining(restored),
    });
  expect(await recordsOf(client, 'copy')).toEqual(records);
  expect(await offsetsOf(client, 'billing')).toEqual(['copy-0@321']);

  const directory = join(tempDir(), 'backup');
  expect(await command('backup', 'copy', directory, '--url', broker)).toMatchObject({ code: 0 });
  expect(JSON.parse(readFileSync(join(directory, 'logtopic.json'), 'utf8'))).toMatchObject({
    metadata: { name: 'copy' },
    spec: { partitions: 2 },
  });
  expect((await command('restore', directory, '--region', 'x')).stderr).toContain('are for s3:// addresses');
});

test("a compacted topic's archive is rewritten, and no deleted key comes back from it", async () => {
  const [url, prefix] = ((name) => [`s3://history/${name}`, name])(newPrefix());
  const compacted = {
    cleanup: 'compact',
    segment: { size: '100Ki' },
    compaction: { maxLag: '1s', tombstoneRetention: '1s' },
  } as const;
  const archive = { url, endpoint: store.endpoint, every: '1s' };
  const { client } = await serve(store, { topics: [{ name: 'table', ...compacted, archive }] });
  const keys = async (of = client, topic = 'table') => (await recordsOf(of, topic)).map(({ key }) => key);
  await client.send('table', { key: 'deleted', value: 'secret' });
  for (let n = 0; n < 30; n++) await client.send('table', { key: 'kept', value: `${n}`.repeat(10_000) });
  await client.send('table', { key: 'deleted', value: null });
  await expect.poll(keys).toEqual(['kept']);
  await expect
    .poll(async () => (await store.keys(prefix)).filter((key) => /data\/0+\..*\.[st]\./.test(key)))
    .toEqual([]);
  const restoreFrom = { url, endpoint: store.endpoint, topic: 'table' };
  const other = await serve(store, { topics: [{ name: 'copy', ...compacted, restoreFrom }] });
  await expect.poll(() => keys(other.client, 'copy')).toEqual(['kept']);
});
