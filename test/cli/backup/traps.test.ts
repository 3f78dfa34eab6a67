import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import type { TokenRequest } from '../../../access/tokens.ts';
import type { TopicSpec } from '../../../crds/resolve.ts';
import { clientOf, startGuarded } from '../../access/support.ts';
import { logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';

const ADMIN = { can: ['consume', 'admin'] } as const;

async function guarded(topics: Record<string, TopicSpec>) {
  const broker = await startGuarded(topics);
  onTestFinished(broker.stop);
  const client = clientOf({ url: broker.url, token: await broker.token() });
  const run = async (rights: Partial<TokenRequest>, ...args: string[]) =>
    logtopic([...args, '--url', broker.url], { env: { LOGTOPIC_TOKEN: await broker.token(rights) } });
  const place = (group: string, ...names: string[]) =>
    client.groups.reset(
      group,
      names.map((topic) => ({ topic, to: 'latest' })),
    );
  const groups = async () => (await client.groups.list()).map(({ group, topics }) => `${group}: ${topics.join(' ')}`);
  return { ...broker, client, run, place, groups };
}

test('a copy beside the original changes no group that reads the original, whether its token sees it or not', async () => {
  const { url, token, client, run, place, groups } = await guarded({ orders: {}, 'orders-copy': {} });
  const directory = tempDir();
  await client.producer({ topic: 'orders' }).send('a');
  for (const group of ['billing', 'retired']) await place(group, 'orders');
  await run(ADMIN, 'backup', 'orders', directory);
  await client.groups.delete('retired');
  for (const topics of [['orders-copy'], undefined]) {
    const { code, stdout, stderr } = await run({ ...ADMIN, topics }, 'restore', directory, 'orders-copy', '--json');
    expect([code, stderr]).toEqual([0, expect.stringMatching(/group "billing" is left as it is, since .*orders/)]);
    expect(JSON.parse(stdout).skippedGroups).toEqual(['billing']);
    expect(await groups()).toEqual(['billing: orders', 'retired: orders-copy']);
  }
  const application = clientOf({ url, token: await token({ topics: ['orders'] }) });
  await application.consumeGroup({ group: 'billing', topic: 'orders' }).ready();
});

test("under its own name, a restore fails until it is told what to do with another topic's group", async () => {
  const [source, target] = [await guarded({ orders: {} }), await guarded({ orders: {}, payments: {} })];
  const directory = tempDir();
  await source.client.producer({ topic: 'orders' }).send('a');
  await source.place('billing', 'orders');
  await source.run(ADMIN, 'backup', 'orders', directory);
  await target.place('billing', 'payments');
  const refused = await target.run(ADMIN, 'restore', directory);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringMatching(/reads payments[^]*--shared-groups move/)]);
  expect((await target.run(ADMIN, 'restore', directory, '--shared-groups', 'skip')).code).toBe(0);
  expect(await target.groups()).toEqual(['billing: payments']);
  expect((await target.run(ADMIN, 'restore', directory, '--shared-groups', 'move')).code).toBe(0);
  expect(await target.groups()).toEqual(['billing: orders payments']);
});

test('groups that the token may not see fail every run until they are accepted, and keep what was saved', async () => {
  const { run, place } = await guarded({ orders: {}, payments: {} });
  const directory = tempDir();
  await place('web-1', 'orders');
  await place('billing', 'orders');
  expect((await run(ADMIN, 'backup', 'orders', directory)).code).toBe(0);
  await place('web-2', 'orders', 'payments');
  const backUp = (...args: string[]) =>
    run({ can: ['consume'], topics: ['orders'], groups: ['web-*'] }, 'backup', 'orders', directory, ...args);
  const lacking = (count: number) => ({
    code: 1,
    stderr: expect.stringContaining(`positions of ${count} groups that`),
  });
  expect(await backUp()).toMatchObject(lacking(2));
  const retry = await backUp();
  expect(retry).toMatchObject(lacking(2));
  const accept = /--accept \w+/.exec(retry.stderr)![0].split(' ');
  expect((await backUp(...accept)).code).toBe(0);
  expect((await backUp()).code).toBe(0);
  const { groups } = JSON.parse(readFileSync(join(directory, 'backup.json'), 'utf8'));
  expect(groups).toMatchObject([{ group: 'web-1' }, { group: 'billing' }]);
  expect((await run(ADMIN, 'restore', directory, '--dry-run')).stderr).toContain('positions of 2 groups that');
  await place('audit', 'orders');
  expect(await backUp(...accept)).toMatchObject(lacking(3));
});

test('the command refuses a backup that would bring a deleted key back', async () => {
  const quick = { segment: { time: '1s' }, compaction: { maxLag: '1s', tombstoneRetention: '1s' } };
  const { client, run } = await guarded({ table: { cleanup: 'compact', ...quick }, copy: { cleanup: 'compact' } });
  const directory = tempDir();
  const producer = client.producer({ topic: 'table' });
  await producer.send({ key: 'a', value: 'private' });
  expect((await run(ADMIN, 'backup', 'table', directory)).code).toBe(0);
  await producer.send({ key: 'a', value: null });
  await producer.send({ key: 'b', value: 'kept' });
  const keys = async () => {
    const found = [];
    for await (const { records } of client.consume({ topic: 'table', untilEnd: true })) found.push(...records);
    return found.map((record) => record.keyText());
  };
  await expect.poll(keys, { interval: 250 }).toEqual(['b']);
  const refused = await run(ADMIN, 'backup', 'table', directory);
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringMatching(/has 1 key that.*new directory/)]);
  expect(await run(ADMIN, 'restore', directory, 'copy')).toMatchObject({ code: 1 });
  expect((await run(ADMIN, 'restore', directory, 'copy', '--allow-deleted-keys')).code).toBe(0);
});
