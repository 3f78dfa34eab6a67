import { readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../../broker/main.ts';
import type { Client } from '../../../client/index.ts';
import type { TopicSpec } from '../../../crds/resolve.ts';
import { channelOf, clientOf, pageOf, startGuarded, startIssuer } from '../../access/support.ts';
import { logtopic } from '../../support/cli.ts';
import { readTopic } from '../../support/read-topic.ts';
import { tempDir } from '../../support/temp.ts';

const provider = await startIssuer();
const can = ['produce', 'consume', 'manage'] as const;
const shop = {
  access: { oidc: provider.oidc },
  createdTopics: {
    names: ['ada-*', 'bob-*', 'shared'],
    maxTopics: 4,
    maxPartitions: 10,
    size: '1Mi',
    grants: [
      { user: 'ada', can: [...can], topics: ['ada-*', 'elsewhere'] },
      { user: 'bob', can: [...can], topics: ['bob-*'] },
      { user: 'all', can: [...can], topics: ['*'] },
    ],
  },
} satisfies TopicSpec;
const declared = { shop, 'ada-declared': {} };
const guarded = await startGuarded(declared);
afterAll(() => guarded.stop().finally(provider.stop));

const as = async (user: string) => clientOf({ url: guarded.url, token: await provider.tokenOf(user) });
const refusal = (code: string, text = '') => ({ code, message: expect.stringContaining(text) });

async function made(client: Client, topic: string, spec = {}) {
  const summary = await client.admin.createTopic(topic, spec);
  const token = await guarded.token({ can: ['manage'] });
  onTestFinished(() =>
    clientOf({ url: guarded.url, token })
      .admin.deleteTopic(topic)
      .catch(() => {}),
  );
  return summary;
}

async function open(dataDir = tempDir()) {
  const broker = await startBroker({ dataDir, logLevel: 'silent' });
  onTestFinished(broker.stop);
  return { ...broker, client: clientOf({ url: broker.url }) };
}

const values = async (url: string, topic: string) => (await readTopic(url, topic)).map(({ value }) => value);

test("a grant reaches its own created topics, and neither another team's, a declared one nor the groups' offsets", async () => {
  const [ada, bob, all] = [await as('ada'), await as('bob'), await as('all')];
  await made(ada, 'ada-1');
  await ada.send('ada-1', { value: 'hers' });
  expect(await all.topics()).toEqual(['ada-1']);
  expect(await bob.admin.listTopics()).toEqual([]);
  const channel = await channelOf(guarded.url, await provider.tokenOf('all'));
  const attempts = [
    bob.admin.createTopic('ada-2'),
    bob.admin.deleteTopic('ada-1'),
    bob.send('ada-1', { value: 'his' }),
    ...[ada, all].flatMap((client) => [
      client.send('ada-declared', { value: 'x' }),
      client.admin.deleteTopic('ada-declared'),
      client.admin.createTopic('ada-declared'),
    ]),
    channel.call('fetch', { topic: '__consumer_offsets', partition: 0, offset: 0, maxBytes: 1, waitMs: 0 }),
  ];
  for (const outcome of await Promise.allSettled(attempts))
    expect(outcome).toMatchObject({ reason: { code: 'FORBIDDEN' } });
  await expect(ada.admin.createTopic('elsewhere')).rejects.toMatchObject(
    refusal('POLICY_VIOLATION', 'createdTopics.names'),
  );
});

test('no right changes a declared topic, and admin does not manage', async () => {
  const { admin } = clientOf({ url: guarded.url, token: await guarded.token({ can: ['manage'] }) });
  for (const change of [
    () => admin.deleteTopic('ada-declared'),
    () => admin.alterTopic('ada-declared', { partitions: 2 }),
    () => admin.trim('ada-declared', { to: 'latest' }),
  ]) {
    await expect(change()).rejects.toMatchObject(refusal('POLICY_VIOLATION', 'LogTopic "ada-declared"'));
  }
  const other = clientOf({ url: guarded.url, token: await guarded.token({ can: ['admin', 'produce'] }) });
  await expect(other.admin.createTopic('shared')).rejects.toMatchObject({ code: 'FORBIDDEN' });
});

test.each([
  [{ brokers: { image: 'theirs' } }, 'no setting "brokers.image"'],
  [{ 'brokers.podTemplate.spec.priorityClassName': 'x' }, 'no setting'],
  [{ hostedBy: 'other' }, 'no setting "hostedBy"'],
  [{ storage: { onDelete: 'retain' } }, 'no setting'],
  [{ 'access.grants': 'x', constructor: 'x' }, 'no setting'],
  [{ retention: { time: 'soon' } }, 'spec.retention.time'],
  [{ cleanup: 'sometimes' }, 'one of delete'],
  [{ minInSync: 2 }, 'more than the 1 replicas'],
  [{ replicas: 2 }, 'from 1 to 1'],
])('%j is refused', async (spec, why) => {
  const { admin } = await as('ada');
  await expect(admin.createTopic('ada-bad', spec as object)).rejects.toMatchObject(refusal('INVALID_CONFIG', why));
  expect(await admin.listTopics()).toEqual([]);
});

test('callers that race for the last of the allowance get no more than it, and are told which field raises it', async () => {
  const ada = await as('ada');
  const outcomes = await Promise.allSettled([1, 2, 3, 4, 5, 6].map((n) => made(ada, `ada-${n}`, { partitions: 2 })));
  const refused = outcomes.flatMap((one) => (one.status === 'rejected' ? [one.reason] : []));
  expect(refused).toMatchObject(
    [1, 2].map(() => refusal('POLICY_VIOLATION', 'createdTopics.maxTopics of LogTopic "shop"')),
  );
  const [{ topic } = { topic: '' }] = await ada.admin.listTopics();
  await expect(ada.admin.alterTopic(topic, { partitions: 5 })).rejects.toThrow('createdTopics.maxPartitions');
  expect((await ada.admin.alterTopic(topic, { partitions: 4 })).partitions).toBe(4);
});

test('past their size only the created topics are refused, until a trim makes room', async () => {
  const ada = await as('ada');
  await made(ada, 'ada-big', { segment: { size: '64Ki' } });
  await made(ada, 'ada-small');
  const value = new Uint8Array(400_000);
  await Promise.all([1, 2, 3].map(() => ada.send('ada-big', { value })));
  const channel = await channelOf(guarded.url, await guarded.token({ can: ['admin'] }));
  const problem = async () => (await channel.call('inspect', { topic: 'ada-small' })).reply.replicas[0]!.problem;
  await expect.poll(problem).toContain('createdTopics.size');
  const refused = ada.producer({ topic: 'ada-small', deliveryTimeoutMs: 200 }).send({ value: 'x' });
  await expect(refused).rejects.toThrow('createdTopics.size');
  await clientOf({ url: guarded.url, token: await guarded.token() }).send('shop', { value });
  await ada.admin.trim('ada-big', { to: 'latest' });
  await ada.send('ada-small', { value: 'x' });
});

test('a created topic that is then declared keeps its records, and its readers by pattern lose it', async () => {
  const broker = await startGuarded({ shop });
  onTestFinished(broker.stop);
  const token = await provider.tokenOf('ada');
  const ada = clientOf({ url: broker.url, token });
  await ada.admin.createTopic('ada-kept');
  await ada.send('ada-kept', { value: 'before' });
  const page = await pageOf(`${broker.url}/v1/topics/ada-kept/consume?from=earliest`, token);
  await expect.poll(() => JSON.stringify(page.messages)).toContain('before');
  await broker.apply({ shop, 'ada-kept': {} });
  const owner = clientOf({ url: broker.url, token: await broker.token() });
  await expect.poll(async () => (await owner.admin.listTopics())[0]!.created).toBe(false);
  expect(await owner.send('ada-kept', { value: 'secret' })).toMatchObject({ offset: 1 });
  await page.closed;
  expect(JSON.stringify(page.messages)).not.toContain('secret');
});

test('created topics, their settings and their trims survive a restart, and a deleted one stays gone', async () => {
  const first = await open();
  const { admin } = first.client;
  const long = `_${'x'.repeat(248)}`;
  await admin.createTopic(long, {
    partitions: 2,
    retention: { size: '1Gi', time: 'forever' },
    cleanup: 'compact-and-delete',
  });
  await admin.alterTopic(long, { partitions: 3, cleanup: null });
  await Promise.all(['a', 'b', 'c', 'd'].map((value) => first.client.send('orders', { value, timestamp: 5 })));
  await expect(admin.trim('orders', { to: 5 })).rejects.toMatchObject({ code: 'OFFSET_OUT_OF_RANGE' });
  expect(await admin.trim('orders', { to: 2 })).toEqual([{ partition: 0, from: 0, to: 2 }]);
  const { topicId } = await admin.createTopic('gone');
  await admin.deleteTopic('gone');
  expect((await admin.createTopic('gone')).topicId).not.toBe(topicId);
  await admin.deleteTopic('gone');
  await first.stop();

  const { client, url, dataDir } = await open(first.dataDir);
  const settings = { 'retention.size': '1536Mi', 'retention.time': 'forever', cleanup: 'delete' };
  expect(await client.admin.listTopics()).toMatchObject([
    { topic: long, partitions: 3, settings, stated: ['retention.time', 'retention.size'] },
    { topic: 'orders', stated: [] },
  ]);
  expect(readdirSync(dataDir).filter((name) => name.startsWith('gone'))).toEqual([]);
  expect(await values(url, 'orders')).toEqual(['c', 'd']);
  const channel = await channelOf(url, undefined);
  const place = { topic: 'orders', partition: 0 };
  expect((await channel.call('offsets', { ...place, time: 1 })).reply).toMatchObject({
    startOffset: 2,
    found: { offset: 2 },
  });
  const early = channel.call('fetch', { ...place, offset: 1, maxBytes: 100, waitMs: 0 });
  await expect(early).rejects.toMatchObject({ code: 'OFFSET_EXPIRED', details: { startOffset: 2 } });
  const late = channel.call('deleteTopic', { topic: 'orders', topicId: topicId!, waitMs: 1000 });
  await expect(late).rejects.toMatchObject({ code: 'TOPIC_REPLACED' });
});

test('names that differ only in letter case keep apart on a disk that gives them one directory', async () => {
  const first = await open();
  await first.client.send('Orders', { value: 'upper' });
  for (const root of [first.dataDir, join(first.dataDir, '.partitions')])
    symlinkSync('Orders-0', join(root, 'orders-0'));
  await first.client.send('orders', { value: 'lower' });
  await first.stop();
  const { url, client } = await open(first.dataDir);
  expect([await values(url, 'Orders'), await values(url, 'orders')]).toEqual([['upper'], ['lower']]);
  await client.admin.deleteTopic('Orders');
  await client.send('orders', { value: 'more' });
  expect(await values(url, 'orders')).toEqual(['lower', 'more']);
});

test('the commands create, alter, compact, trim, back up and delete a topic', async () => {
  const { url, client } = await open();
  const topics = (...args: string[]) => logtopic(['topics', ...args, '--url', url]);
  expect((await topics('create', 'prices', 'cleanup=compact', 'segment.time=1h')).stdout).toMatch(
    /prices +1 +1 +created +cleanup=compact segment.time=1h/,
  );
  await Promise.all(['1', '2', '3'].map((value) => client.send('prices', { key: value === '3' ? 'b' : 'a', value })));
  expect((await topics('compact', 'prices')).stderr).toContain('compacted prices');
  expect(await values(url, 'prices')).toEqual(['2', '3']);
  expect(await topics('trim', 'prices', '--to', '2')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('compact-and-delete'),
  });
  expect(JSON.parse((await topics('alter', 'prices', '--reset', 'cleanup', '--json')).stdout).stated).toEqual([
    'segment.time',
  ]);
  expect((await topics('trim', 'prices', '--to', '2')).stdout).toMatch(/0 +0 +2/);
  const backup = join(tempDir(), 'backup');
  expect(await logtopic(['backup', 'prices', backup, '--url', url])).toMatchObject({ code: 0 });
  await topics('delete', 'prices', '--dry-run');
  expect(await values(url, 'prices')).toEqual(['3']);
  await topics('delete', 'prices');
  expect((await topics('list')).stderr).toContain('there are no topics');
  expect(await logtopic(['restore', backup, 'prices', '--url', url])).toMatchObject({ code: 0 });
  expect((await readTopic(url, 'prices')).at(-1)).toMatchObject({ offset: 2, value: '3' });
});
