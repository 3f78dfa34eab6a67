import { expect, onTestFinished, test } from 'vitest';
import { clientOf } from '../../access/support.ts';
import { startBrokerSet } from '../../support/broker-set.ts';

test('brokers stay ready while topics are created, and idle partitions fail over', async () => {
  const set = await startBrokerSet({ brokers: 3 });
  onTestFinished(async () => void (await set.stop('SIGKILL')));
  const client = clientOf({ url: set.brokers.map(({ url }) => url) });
  const statuses = new Set<number>();
  let creating = true;
  const probes = set.brokers.map(async ({ metricsUrl }) => {
    while (creating) statuses.add((await fetch(new URL('/readyz', metricsUrl), { method: 'HEAD' })).status);
  });
  await client.admin.createTopic('wide', { partitions: 60 }).finally(() => (creating = false));
  await Promise.all(probes);
  expect([...statuses]).toEqual([200]);

  const { pid } = set.brokers[1]!;
  process.kill(pid, 'SIGSTOP');
  onTestFinished(() => void process.kill(pid, 'SIGCONT'));
  const left = async () =>
    (await client.describe('wide')).partitions.filter(({ leader, inSync }) => leader === 1 || inSync.includes(1));
  await expect.poll(left, { interval: 500 }).toEqual([]);
});
