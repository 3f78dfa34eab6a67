import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { postWith, startGuarded } from '../../access/support.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import type { BrokerSet, Topic } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { tempDir } from '../../support/temp.ts';
import { firstRelease, offsetsOf, recordsOf, today } from './release.ts';
import type { Release } from './release.ts';

const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'] as const;
const TOPICS: Topic[] = [
  ...['codecs', 'shared', 'lines', 'lines-copy'].map((name) => ({ name, partitions: 2 })),
  { name: 'table', cleanup: 'compact', segment: { size: '1Mi', time: '1s' }, compaction: { maxLag: '1s' } },
];

let first: Release;
let set: BrokerSet;

beforeAll(async () => {
  first = await firstRelease();
  set = await startBrokerSet({ brokers: 3, topics: TOPICS });
});
afterAll(() => set?.stop());

function clientOf({ connect }: Release, url = set.url) {
  const client = connect({ url });
  onTestFinished(() => client.close());
  return client;
}

test("the first release's client and today's read what each other wrote, in every codec", async () => {
  const clients = [clientOf(first), clientOf(today)];
  const expected = [];
  for (const client of clients) {
    for (const compression of CODECS) {
      const producer = client.producer({ topic: 'codecs', compression });
      const record = { key: compression, value: compression.repeat(100), timestamp: 1_700_000_000_000 };
      const { partition, offset } = await producer.send({ ...record, headers: { trace: 'a' } });
      expected.push({ ...record, partition, offset, headers: [['trace', 'a']] });
    }
  }
  expected.sort((a, b) => a.partition - b.partition || a.offset - b.offset);
  for (const client of clients) expect(await recordsOf(client, 'codecs')).toEqual(expected);
  expect(await clients[0]!.topics()).toEqual(TOPICS.map(({ name }) => name).sort());
  expect(await clients[1]!.describe('codecs')).toMatchObject({ ...(await clients[0]!.describe('codecs')) });
});

test('its client reads a topic that today compacted, and gets the errors that it knows', async () => {
  const client = clientOf(first);
  const producer = client.producer({ topic: 'table' });
  for (const [key, value] of ['a1', 'b1', 'a2', 'c1', 'c2']) await producer.send({ key: key!, value: value! });
  const table = async () => (await recordsOf(client, 'table')).map(({ offset, key, value }) => [offset, key, value]);
  await expect.poll(table, { interval: 250 }).toEqual([
    [1, 'b', '1'],
    [2, 'a', '2'],
    [4, 'c', '2'],
  ]);
  await expect(producer.send('no key')).rejects.toMatchObject({ code: 'KEY_REQUIRED' });
  await expect(client.describe('absent')).rejects.toMatchObject({ code: 'UNKNOWN_TOPIC' });
  await expect(client.groups.describe('absent')).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
});

test('members of both releases share a group, which the first release can manage', async () => {
  const clients = [clientOf(first), clientOf(today)];
  const members = clients.map((client) => client.consumeGroup({ group: 'both', topic: 'shared' }));
  const handled: string[][] = [[], []];
  const loops = members.map(async (member, index) => {
    for await (const { records } of member) handled[index]!.push(...records.map((record) => record.text()!));
  });
  await expect.poll(() => members.map((member) => member.assignment().length)).toEqual([1, 1]);
  const producer = clients[0]!.producer({ topic: 'shared' });
  for (const partition of [0, 1]) await producer.send({ partition, value: `to ${partition}` });
  await expect.poll(() => handled.map(String).sort()).toEqual(['to 0', 'to 1']);
  for (const member of members) member.close();
  await Promise.all(loops);

  const { groups } = clients[0]!;
  expect(await offsetsOf(clients[0]!, 'both')).toEqual(['shared-0@1', 'shared-1@1']);
  await groups.reset('both', [{ topic: 'shared', to: 'earliest' }]);
  expect((await groups.describe('both')).partitions).toMatchObject([{ lagRecords: 1 }, { lagRecords: 1 }]);
  expect(await groups.list({ topic: 'shared' })).toMatchObject([{ group: 'both', members: 0 }]);
  await groups.delete('both');
  expect(await groups.list({ topic: 'shared' })).toEqual([]);
});

test('its consumer, with a token that may only consume, waits for a topic that it once made', async () => {
  const broker = await startGuarded(undefined);
  onTestFinished(broker.stop);
  const waits: string[] = [];
  const token = await broker.token({ can: ['consume'] });
  const reader = first.connect({ url: broker.url, token, onRetry: ({ message }) => waits.push(message) });
  onTestFinished(() => reader.close());
  const reading = reader.consume({ topic: 'later' })[Symbol.asyncIterator]().next();
  await expect.poll(() => waits[0]).toContain('does not exist yet');
  expect((await postWith(broker.url, 'later', await broker.token())).status).toBe(200);
  expect((await reading).value!.records[0]!.text()).toBe('posted');
});

test("its commands work against today's brokers", async () => {
  const run = async (args: string[], input?: string) => {
    const { code, stdout, stderr } = await logtopic([...args, '--url', set.url], { cli: first.cli, input });
    expect(code, stderr).toBe(0);
    return stdout;
  };
  const directory = join(tempDir(), 'backup');
  await run(['produce', 'lines'], 'one\ntwo\n');
  const lines = await run(['consume', 'lines', '--group', 'shell', '--until-end']);
  expect(lines.split('\n').sort()).toEqual(['', 'one', 'two']);
  expect(await run(['groups', 'describe', 'shell'])).toMatch(/^lines +0 /m);
  expect(await run(['describe', 'lines'])).toContain('PARTITION');
  await run(['backup', 'lines', directory]);
  // What today's command adds to the backup, it still reads.
  expect((await logtopic(['backup', 'lines', directory, '--url', set.url])).code).toBe(0);
  await run(['restore', directory, 'lines-copy']);
  const client = clientOf(today);
  expect(await recordsOf(client, 'lines-copy')).toEqual(await recordsOf(client, 'lines'));
});

test("today's client works against its broker, and today's broker has every metric that it had", async () => {
  const metricsOf = async (release: Release) => {
    const own = await startBrokerSet({ cli: release.cli });
    const client = today.connect({ url: own.url });
    try {
      await client.producer({ topic: 'made' }).send('one');
      for await (const { records } of client.consumeGroup({ group: 'g', topic: 'made', untilEnd: true })) {
        expect(records.map((record) => record.text())).toEqual(['one']);
      }
      expect(await offsetsOf(client, 'g')).toEqual(['made-0@1']);
      const text = await (await fetch(own.brokers[0]!.metricsUrl)).text();
      return text.split('\n').filter((line) => line.startsWith('# TYPE logtopic_'));
    } finally {
      await client.close();
      await own.stop();
    }
  };
  const released = await metricsOf(first);
  expect(released).toContain('# TYPE logtopic_group_lag_seconds gauge');
  expect(await metricsOf(today)).toEqual(expect.arrayContaining(released));
});
