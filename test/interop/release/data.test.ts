import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { Kafka, logLevel } from 'kafkajs';
import { expect, onTestFinished, test } from 'vitest';
import type { Client } from '../../../client/index.ts';
import type { Topic } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { tempDir } from '../../support/temp.ts';
import { firstRelease, offsetsOf, recordsOf, today } from './release.ts';
import type { Release } from './release.ts';

const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'] as const;
const COMPACTED = { cleanup: 'compact', segment: { size: '1Mi', time: '1s' }, compaction: { maxLag: '1s' } } as const;
const TOPICS: Topic[] = [
  { name: 'orders', partitions: 2, segment: { size: '1Mi' } },
  { name: 'stamped', timestamps: 'append' },
  { name: 'table', ...COMPACTED },
  { name: 'busy', segment: { size: '1Mi' } },
];
const GROUPS = ['billing', 'kafka-readers', 'tables'];

async function serve({ cli, connect }: Release, brokers: number, dataDir?: string) {
  const set = await startKafkaSet({ cli, brokers, dataDir, topics: TOPICS });
  const client = connect({ url: set.url });
  onTestFinished(async () => {
    await client.close({ signal: AbortSignal.abort() }).catch(() => {});
    await set.stop('SIGKILL');
  });
  const run = async (...args: string[]) => {
    const result = await logtopic([...args, '--url', set.url], { cli });
    expect(result.code, result.stderr).toBe(0);
    return result;
  };
  return { set, client, run };
}

async function fill(client: Client, round: number) {
  for (const compression of CODECS) {
    for (const topic of ['orders', 'stamped', 'table']) {
      const producer = client.producer({ topic, compression });
      const records = Array.from({ length: 60 }, (_, n) => ({
        key: `${n < 10 ? compression : 'shared'}-${n % 30}`,
        value: n % 7 === 0 ? null : `${round} ${compression} ${n} ü `.repeat(topic === 'orders' ? 1_000 : 1),
        headers: [{ key: 'codec', value: compression }],
        timestamp: 1_700_000_000_000 + 1_000 * round + n,
      }));
      await producer.write(records);
      await producer.close();
    }
  }
}

async function compacted(client: Client) {
  const repeats = async () => {
    const keys = (await recordsOf(client, 'table')).map(({ key }) => key);
    return keys.length - new Set(keys).size;
  };
  await expect.poll(repeats, { interval: 250 }).toBe(0);
}

async function stateOf(client: Client) {
  const topics = ['orders', 'stamped', 'table'];
  return {
    records: await Promise.all(topics.map((topic) => recordsOf(client, topic))),
    groups: await Promise.all(GROUPS.map((group) => offsetsOf(client, group))),
  };
}

/** A group of Kafka's protocol, which has had a member and holds a commit with metadata. */
async function joinAsKafka(bootstrap: string) {
  const consumer = new Kafka({ brokers: bootstrap.split(','), logLevel: logLevel.NOTHING }).consumer({
    groupId: 'kafka-readers',
    maxWaitTimeInMs: 100,
  });
  await consumer.subscribe({ topic: 'stamped' });
  await consumer.run({ autoCommit: false, eachMessage: async () => {} });
  await consumer.commitOffsets([{ topic: 'stamped', partition: 0, offset: '17', metadata: 'note' }]);
  await consumer.disconnect();
}

test.each([1, 3])('what %i broker(s) of the first release wrote, and were killed over, opens whole', async (count) => {
  const [scratch, startedAt] = [tempDir(), Date.now()];
  const [dataDir, backups] = [join(scratch, 'data'), join(scratch, 'backups')];
  const old = await serve(await firstRelease(), count, dataDir);
  await fill(old.client, 0);
  await old.run('backup', 'orders', join(backups, 'orders'));
  await fill(old.client, 1);
  await compacted(old.client);
  await joinAsKafka(old.set.bootstrap);
  await old.client.groups.reset('tables', [{ topic: 'table', to: 450 }]);
  // This member is still in its group when the brokers die.
  const member = old.client.consumeGroup({ group: 'billing', topic: 'orders', commit: 'manual' });
  await member.ready();
  await member.commit((await member[Symbol.asyncIterator]().next()).value!);
  for (const topic of ['orders', 'stamped', 'table']) await old.run('backup', topic, join(backups, topic));
  const before = await stateOf(old.client);
  expect(before.records.map(({ length }) => length)).toEqual([600, 600, 80]);
  const topicIds = (client: Client) => Promise.all(TOPICS.map(async (t) => (await client.describe(t.name)).topicId));
  const ids = await topicIds(old.client);

  const producer = old.client.producer({ topic: 'busy' });
  const valueOf = (number: number) => String(number).padEnd(2_000);
  let sent = 0;
  for (let writer = 0; writer < 16; writer++) {
    void (async () => {
      for (;;) await producer.send(valueOf(sent++));
    })().catch(() => {});
  }
  await expect.poll(() => producer.acknowledged).toBeGreaterThan(1_000);
  for (const { pid } of old.set.brokers) process.kill(pid, 'SIGKILL');
  await old.set.stop('SIGKILL');
  const { acknowledged } = producer;
  await old.client.close({ signal: AbortSignal.abort() }).catch(() => {});

  const upgraded = await serve(today, count, dataDir);
  expect(await stateOf(upgraded.client)).toEqual(before);
  expect(await topicIds(upgraded.client)).toEqual(ids);
  // Its records are stamped years back, and it kept no times of their appends beyond those of their segments.
  const [{ lagSeconds } = {}] = (await upgraded.client.groups.describe('tables')).partitions;
  expect(lagSeconds).toBeGreaterThan(0);
  expect(lagSeconds).toBeLessThan((Date.now() - startedAt) / 1000);
  const busy = (await recordsOf(upgraded.client, 'busy')).map(({ value }) => value);
  expect(busy.length).toBeGreaterThanOrEqual(acknowledged);
  expect(busy).toEqual(busy.map((_, number) => valueOf(number)));
  const admin = new Kafka({ brokers: upgraded.set.bootstrap.split(','), logLevel: logLevel.NOTHING }).admin();
  const committed = await admin.fetchOffsets({ groupId: 'kafka-readers' }).finally(() => admin.disconnect());
  expect(committed).toEqual([{ topic: 'stamped', partitions: [{ partition: 0, offset: '17', metadata: 'note' }] }]);

  // Its backups restore, and so do copies of them that today's release has added to.
  const continued = join(scratch, 'continued');
  cpSync(backups, continued, { recursive: true });
  await fill(upgraded.client, 2);
  await compacted(upgraded.client);
  for (const topic of ['orders', 'stamped', 'table']) await upgraded.run('backup', topic, join(continued, topic));
  const after = await stateOf(upgraded.client);
  expect(after.records.map(({ length }) => length)).toEqual([900, 900, 80]);
  expect(await upgraded.set.stop()).toBe(0);
  expect(await logtopic(['verify', dataDir])).toMatchObject({ code: 0 });

  const standby = await serve(today, 1);
  for (const [from, expected] of [
    [backups, before],
    [continued, after],
  ] as const) {
    for (const topic of ['orders', 'stamped', 'table']) await standby.run('restore', join(from, topic));
    await compacted(standby.client);
    expect(await stateOf(standby.client)).toEqual(expected);
  }
});
