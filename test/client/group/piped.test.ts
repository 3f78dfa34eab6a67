import { expect, onTestFinished, test } from 'vitest';
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { clientOf, proxyTo } from '../support.ts';

test('a member whose pipe to the coordinator breaks keeps its partitions, and repeats nothing', async () => {
  const set = await startBrokerSet({ brokers: 3, topics: [{ name: 'orders', partitions: 1 }] });
  onTestFinished(async () => void (await set.stop()));
  const admin = clientOf(set.url);
  await admin.groups.list();
  const coordinator = (await admin.describe(OFFSETS_TOPIC)).partitions[0]!.leader!;
  const entry = await proxyTo(set.brokers[(coordinator + 1) % 3]!.url);

  await admin.send('orders', 'a');
  const member = clientOf(entry.url).consumeGroup({ topic: 'orders', group: 'billing', commit: 'manual' });
  const read: string[] = [];
  for await (const batch of member) {
    read.push(...batch.records.map((record) => record.text()!));
    if (read.length === 1) {
      entry.disconnect();
      await admin.send('orders', 'b');
    } else {
      await member.commit(batch);
      break;
    }
  }
  expect(entry.paths).toContain(`/v1/wire?broker=${coordinator}`);
  expect(read).toEqual(['a', 'b']);
});
