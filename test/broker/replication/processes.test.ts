import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';

test('three real brokers lose nothing when the leader is killed, frozen and stopped under load', async () => {
  const set = await startBrokerSet({ brokers: 3, topics: [{ name: 'orders', brokers: { failoverTimeout: '1s' } }] });
  onTestFinished(async () => void (await set.stop()));
  const client = connect({ url: set.url });
  const partition = async () => (await client.describe('orders')).partitions[0]!;

  const producer = client.producer({ topic: 'orders' });
  let sent = 0;
  let writing = true;
  const writers = Array.from({ length: 8 }, async () => {
    while (writing) {
      const number = sent++;
      expect((await producer.send(String(number))).offset).toBe(number);
    }
  });
  const read: (string | null)[] = [];
  const reading = (async () => {
    for await (const { records } of client.consume({ topic: 'orders' })) read.push(...records.map((one) => one.text()));
  })();

  for (const signal of ['SIGKILL', 'SIGSTOP', 'SIGTERM'] as const) {
    await expect.poll(async () => (await partition()).inSync).toEqual([0, 1, 2]);
    const { leader, epoch } = await partition();
    const { pid } = set.brokers[leader!]!;
    process.kill(pid, signal);
    try {
      await expect.poll(async () => (await partition()).epoch).toBeGreaterThan(epoch);
      const acknowledged = producer.acknowledged;
      await expect.poll(() => producer.acknowledged).toBeGreaterThan(acknowledged + 50);
    } finally {
      if (signal === 'SIGSTOP') process.kill(pid, 'SIGCONT');
    }
  }
  writing = false;
  await Promise.all(writers);
  await expect.poll(() => read.length).toBe(sent);
  expect(read).toEqual(Array.from({ length: sent }, (_, number) => String(number)));

  const refused = await logtopic(['recover', 'orders', '--partition', '0', '--yes', '--url', set.url]);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('needs no recovery') });
  await client.close();
  await reading;
});
