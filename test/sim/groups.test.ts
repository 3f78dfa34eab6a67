import { expect, test } from 'vitest';
import { Client } from '../../client/client.ts';
import type { ConsumedBatch } from '../../client/consumer/consumed-batch.ts';
import type { GroupConsumeOptions } from '../../client/group/options.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { sleep } from '../../util/clock.ts';
import { specOf } from '../support/partitions.ts';
import { Cluster } from './cluster.ts';

const SESSION_MS = 5_000;

/** Two partitions led by broker 0, with broker 2 coordinating. */
async function start() {
  const settings = { failoverTimeoutMs: 1_000 };
  const replicas = [2, 1, 0].map((broker) => ({ broker }));
  const specs = [
    ...[0, 1].map((partition) => specOf({ partition, partitions: 2, settings })),
    specOf({ topic: OFFSETS_TOPIC, topicId: 'offsets', replicas, settings: { ...settings, cleanup: 'compact' } }),
  ];
  const cluster = new Cluster({ seed: 1, brokers: 3, specs });
  for (const broker of cluster.brokers) broker.start();
  await cluster.until('settled', () => cluster.settled());
  const admin = new Client(cluster.environment('app'), { url: cluster.urls });
  const producer = admin.producer({ topic: 'orders' });

  const join = (host: string, options: Partial<GroupConsumeOptions> = {}, body?: (batch: ConsumedBatch) => unknown) => {
    const environment = cluster.environment(host);
    const events: string[] = [];
    const read: (string | null)[] = [];
    const consumer = new Client(environment, { url: cluster.urls }).consumeGroup({
      group: 'billing',
      topic: 'orders',
      sessionTimeoutMs: SESSION_MS,
      onAssigned: ({ length }) => events.push(`got ${length}`),
      onRevoked: ({ length }) => events.push(`gave ${length}`),
      onLost: ({ length }) => events.push(`lost ${length}`),
      ...options,
    });
    const done = (async () => {
      for await (const batch of consumer) {
        read.push(...batch.records.map((record) => record.text()));
        await body?.(batch);
      }
    })().catch((error: unknown) => error);
    return { consumer, events, read, done, clock: environment.clock };
  };
  const write = (partition: number, value: string) => cluster.run(producer.send({ partition, value }));
  const offsets = async () =>
    (await cluster.run(admin.groups.describe('billing'))).partitions.map(({ offset }) => offset);
  return { cluster, join, write, offsets, coordinator: cluster.brokers[cluster.status(`${OFFSETS_TOPIC}-0`)!.leader]! };
}

test('a body that takes many session timeouts causes no rebalance', async () => {
  const { cluster, join, write, offsets } = await start();
  const slow = join('slow', {}, () => sleep(slow.clock, 6 * SESSION_MS));
  await cluster.run(slow.consumer.ready());
  const other = join('other');
  await cluster.run(other.consumer.ready());
  await write(0, 'heavy');
  await cluster.advance(7 * SESSION_MS);
  expect([slow.events, other.events, slow.read, other.read]).toEqual([['got 2', 'gave 1'], ['got 1'], ['heavy'], []]);
  expect(await offsets()).toEqual([1, 0]);
});

test('a member that wakes from a stall cannot commit, and hands over nothing that it had fetched', async () => {
  const { cluster, join, write, offsets } = await start();
  let outcome: unknown;
  const onRevoked = (partitions) => stalled.consumer.commit(partitions);
  const stalled = join('stalled', { commit: 'manual', onRevoked }, async (batch) => {
    await sleep(stalled.clock, 1_000);
    outcome ??= await stalled.consumer.commit(batch).catch((error: unknown) => error);
  });
  await cluster.run(stalled.consumer.ready());
  await write(0, 'a');
  await write(0, 'b');
  await cluster.advance(100);
  stalled.clock.pause();
  const other = join('other');
  await cluster.advance(2 * SESSION_MS);
  expect(other.read).toEqual(['a', 'b']);

  stalled.clock.resume();
  await cluster.advance(SESSION_MS);
  expect(outcome).toMatchObject({ code: 'MEMBER_FENCED' });
  expect([stalled.read, stalled.events, await offsets()]).toEqual([['a'], ['got 2', 'lost 1', 'got 1'], [2, 0]]);
});

test.each(['kill', 'powerCut', 'stop'] as const)(
  'members read on, undisturbed, through a %s of the coordinator',
  async (fault) => {
    const { cluster, join, write, offsets, coordinator } = await start();
    const a = join('a');
    await cluster.run(a.consumer.ready());
    const b = join('b');
    await cluster.run(b.consumer.ready());
    void coordinator[fault]();
    await write(0, 'x');
    await write(1, 'y');
    await cluster.advance(3 * SESSION_MS);
    expect([a.events, b.events, a.read, b.read]).toEqual([['got 2', 'gave 1'], ['got 1'], ['x'], ['y']]);
    expect(await offsets()).toEqual([1, 1]);
  },
);

test('a member that cannot reach the coordinator stops reading before its partitions move', async () => {
  const { cluster, join, write, coordinator } = await start();
  const cutOff = join('cut-off');
  await cluster.run(cutOff.consumer.ready());
  cluster.network.partition('cut-off', coordinator.host);
  const other = join('other');
  await cluster.until('the partitions have moved', () => other.consumer.assignment().length === 2);
  await write(0, 'x');
  await cluster.advance(1_000);
  expect([cutOff.read, other.read]).toEqual([[], ['x']]);
});

test('a last commit that cannot be made fails the loop', async () => {
  const { cluster, join, write } = await start();
  const member = join('member', {}, () => {
    cluster.network.unplug('member');
    member.consumer.close();
  });
  await write(0, 'x');
  expect(await cluster.run(member.done)).toMatchObject({
    code: 'TIMEOUT',
    message: expect.stringContaining('may come again'),
  });
});

test('a topic made again under its name fails the loop, rather than being read from the old offsets', async () => {
  const { cluster, join } = await start();
  const member = join('member');
  await cluster.run(member.consumer.ready());
  for (const name of ['orders-0', 'orders-1'])
    void cluster.store.memory.apply({ ...cluster.spec(name), topicId: 'new' });
  expect(await cluster.run(member.done)).toMatchObject({ code: 'TOPIC_REPLACED' });
});

test('a write that the coordinator began while its clock was far ahead goes through once the clock is right', async () => {
  const { cluster, join, offsets, coordinator } = await start();
  await expect(offsets()).rejects.toMatchObject({ code: 'UNKNOWN_GROUP' });
  const others = cluster.brokers.filter((broker) => broker !== coordinator);
  for (const broker of others) broker.kill();
  await cluster.advance(SESSION_MS);
  coordinator.skew(365 * 86_400_000);
  join('app');
  await cluster.advance(SESSION_MS);
  coordinator.skew(0);
  for (const broker of others) broker.start();
  expect(await offsets()).toHaveLength(2);
});
