import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { channelOf, clientOf } from '../../access/support.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { readTopic } from '../../support/read-topic.ts';

test('a trim inside a batch holds on every replica, even one that starts afresh, and after every leader is killed', async () => {
  const set = await startBrokerSet({ brokers: 3 });
  onTestFinished(async () => void (await set.stop('SIGKILL')));
  const urls = set.brokers.map(({ url }) => url);
  const client = clientOf({ url: urls });
  await client.admin.createTopic('orders', { segment: { size: '1Ki' } });
  const value = 'x'.repeat(300);
  for (let batch = 0; batch < 3; batch++) await Promise.all([1, 2, 3, 4].map(() => client.send('orders', { value })));
  await client.admin.trim('orders', { to: 6 });
  const partition = async () => (await client.describe('orders')).partitions[0]!;
  const kill = async (broker: number, andThen = () => {}) => {
    const back = set.nextLine(new RegExp(`broker ${broker} pid`));
    process.kill(set.brokers[broker]!.pid, 'SIGKILL');
    andThen();
    await back;
    await expect.poll(async () => (await partition()).inSync).toHaveLength(3);
  };
  const startsOf = () =>
    Promise.all(
      urls.map(async (url) => {
        const [replica] = (await (await channelOf(url, undefined)).call('inspect', { topic: 'orders' })).reply.replicas;
        return replica?.inSync && replica.startOffset;
      }),
    );

  const first = (await partition()).leader!;
  await kill(first, () => rmSync(join(set.dataDir, `broker-${first}`, 'orders-0'), { recursive: true, maxRetries: 5 }));
  await expect.poll(startsOf, { interval: 200 }).toEqual([6, 6, 6]);
  await kill((await partition()).leader!);
  expect((await readTopic(urls, 'orders')).map(({ offset }) => offset)).toEqual([6, 7, 8, 9, 10, 11]);
});

test('callers on different brokers that create and delete the same names leave whole topics or nothing', async () => {
  const set = await startBrokerSet({ brokers: 3 });
  onTestFinished(async () => void (await set.stop('SIGKILL')));
  const clients = set.brokers.map(({ url }) => clientOf({ url }));
  const expected = ({ code }: { code: string }) => expect(['TOPIC_EXISTS', 'UNKNOWN_TOPIC', 'TIMEOUT']).toContain(code);
  await Promise.all(
    clients.map(async ({ admin }, index) => {
      for (let round = 0; round < 6; round++) {
        await admin.createTopic(`t${round % 2}`, { partitions: index + 1 }, { timeoutMs: 5_000 }).catch(expected);
        if (round < 5) await admin.deleteTopic(`t${(round + index) % 2}`).catch(expected);
      }
    }),
  );
  const [listed, ...others] = await Promise.all(clients.map(({ admin }) => admin.listTopics()));
  expect(others).toEqual([listed, listed]);
  for (const { topic, partitions } of listed!) await clients[0]!.send(topic, { value: 'x', partition: partitions - 1 });
  for (const { url } of set.brokers) {
    const channel = await channelOf(url, undefined);
    await expect.poll(async () => (await channel.call('inspect', {})).reply.unassigned).toEqual([]);
  }
});
