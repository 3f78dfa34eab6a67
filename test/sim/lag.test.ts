import { expect, test } from 'vitest';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { specOf } from '../support/partitions.ts';
import { PARTITION, scenario } from './scenario.ts';

const [MINUTE, HOUR] = [60_000, 3_600_000];

test('lag and time left count from the append for any timestamp, also on a leader that copied the records late', async () => {
  const { cluster, brokers, client, call, settle, untilLeader } = await scenario({ retentionMs: 2 * HOUR });
  await cluster.run(cluster.store.memory.apply(specOf({ topic: '__consumer_offsets', topicId: 'offsets' })));
  await cluster.until('the offsets topic is known', () => cluster.names.length === 2);
  await settle();
  const stamps = {
    none: () => -1,
    seconds: (now: number) => Math.floor(now / 1000),
    backfilled: (now: number) => now - 365 * 24 * HOUR,
    right: (now: number) => now,
    ahead: (now: number) => now + 30 * MINUTE,
  };
  const groups: { group: string; appendedAt: number; keptUntil: number }[] = [];
  for (const [group, stampAt] of Object.entries(stamps)) {
    await cluster.run(client.groups.reset(group, [{ topic: 'orders', to: 'latest' }]));
    const appendedAt = cluster.clock.now();
    const timestamp = stampAt(Math.floor(appendedAt));
    await cluster.run(call(0, 'produce', { ...PARTITION, acks: 'all' }, buildBatch([{ value: group, timestamp }])));
    groups.push({ group, appendedAt, keptUntil: Math.max(appendedAt, timestamp) + 2 * HOUR });
    await cluster.advance(10_000);
  }
  const expectTrueFigures = async () => {
    for (const { group, appendedAt, keptUntil } of groups) {
      const [row] = (await cluster.run(client.groups.describe(group))).partitions;
      const now = cluster.clock.now();
      expect(Math.abs(row!.lagSeconds! - (now - appendedAt) / 1000), group).toBeLessThan(2);
      expect(Math.abs(row!.secondsUntilOvertaken! - (keptUntil - now) / 1000), group).toBeLessThan(2);
    }
  };
  await expectTrueFigures();

  brokers[0]!.replaceVolume();
  await untilLeader((broker) => broker !== 0);
  await expectTrueFigures();
  brokers[0]!.start();
  await untilLeader((broker) => broker === 0);
  await settle();
  await expectTrueFigures();
});
