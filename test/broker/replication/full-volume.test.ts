import { expect, test } from 'vitest';
import type { SimBroker } from '../../sim/broker.ts';
import { NAME, scenario, thrice } from '../../sim/scenario.ts';

/** Leaves a tenth of the volume free: less than appends need, but enough for an in-sync replica's last batches. */
const nearlyFill = ({ volume }: SimBroker) => (volume.capacityBytes = Math.ceil(volume.usedBytes / 0.9));
const fill = ({ volume }: SimBroker) => (volume.capacityBytes = volume.usedBytes);
const grow = ({ volume }: SimBroker) => (volume.capacityBytes = 2 ** 40);

test('a full leader hands over, and gets the leadership back only when it has room', async () => {
  const { cluster, brokers, write, status, timeoutMs, untilLeader, contents } = await scenario();
  await write('a');
  const { epoch } = status();
  fill(brokers[0]!);
  await cluster.until('it has handed over', () => status().leader !== 0, 3);
  await cluster.advance(40 * timeoutMs);
  expect(status()).toMatchObject({ epoch: epoch + 1, inSyncBrokers: '0,1,2' });
  await write('b');
  grow(brokers[0]!);
  await untilLeader((broker) => broker === 0);
  expect(await contents()).toEqual(thrice('a b'));
});

test.for([
  { name: 'all volumes', full: [0, 1, 2], named: 'broker 0' },
  { name: "the leader's and one follower's volumes", full: [0, 1], named: 'broker 0' },
  { name: "the followers' volumes", full: [1, 2], named: 'brokers 1, 2' },
])('with $name full, leadership stays, writes are refused unstored, and they resume', async ({ full, named }) => {
  const { cluster, brokers, client, call, write, status, timeoutMs, log, contents } = await scenario();
  await write('a', '.'.repeat(100_000));
  for (const broker of full) nearlyFill(brokers[broker]!);
  await cluster.advance(40 * timeoutMs);
  const settled = status();
  expect(settled).toMatchObject({ leader: 0, epoch: 1 });

  for (const options of [{ diskFullTimeoutMs: 0 }, { deliveryTimeoutMs: 20 * timeoutMs }]) {
    const startedAt = cluster.clock.elapsed();
    const refused = client.producer({ topic: 'orders', ...options }).send('refused');
    expect(await cluster.run(refused.catch((error: unknown) => error))).toMatchObject({
      code: 'DISK_FULL',
      retriable: true,
      message: expect.stringContaining('The records were not stored.'),
      details: { mayBeStored: false },
    });
    expect(cluster.clock.elapsed() - startedAt).toBeLessThan((options.deliveryTimeoutMs ?? 0) + timeoutMs);
  }
  expect([status(), log(settled.leader).endOffset]).toEqual([settled, 2]);
  expect(brokers[settled.leader]!.report(NAME)).toMatchObject({
    writable: false,
    problem: expect.stringContaining(`no room for them on ${named}`),
  });
  const { reply } = await cluster.run(call(full[0]!, 'inspect', {}));
  expect(reply.disk).toMatchObject({ full: true, refusedTopics: ['orders'] });

  brokers.forEach(grow);
  const grownAt = cluster.clock.elapsed();
  await write('b');
  expect(cluster.clock.elapsed() - grownAt).toBeLessThan(4 * timeoutMs);
  expect((await contents()).map((text) => text.replace(/ \.+/, ''))).toEqual(thrice('a b'));
});

test('replicas that fill up together commit all that the leader took', async () => {
  const { cluster, brokers, client, log, status } = await scenario();
  // The followers reach their limits first.
  brokers.forEach(({ volume }, broker) => (volume.capacityBytes = broker === 0 ? 210_000 : 200_000));
  const producer = client.producer({ topic: 'orders', diskFullTimeoutMs: 0 });
  let outcome: unknown;
  while (!(outcome instanceof Error)) {
    await cluster.advance(100);
    outcome = await cluster.run(producer.send('.'.repeat(2000)).catch((error: unknown) => error));
  }
  expect(outcome).toMatchObject({ code: 'DISK_FULL', details: { mayBeStored: false } });
  expect([log(0).highWatermark, status().inSyncBrokers]).toEqual([log(0).endOffset, '0,1,2']);
});
