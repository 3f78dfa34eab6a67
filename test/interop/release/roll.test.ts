import { randomBytes } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import type { Topic } from '../../support/broker-set.ts';
import { logtopic } from '../../support/cli.ts';
import { mixedSet } from './mixed-set.ts';
import { firstRelease, offsetsOf, recordsOf, today } from './release.ts';

const OFFSETS = '__consumer_offsets';
/** The broker whose release differs from the others'. */
const LONE = 2;
const brokers = { failoverTimeout: '1s' };
const TOPICS: Topic[] = [
  { name: 'orders', partitions: 3, brokers },
  { name: 'short', partitions: 3, retention: { size: '3Mi' }, segment: { size: '1Mi' }, brokers },
];

test.each([
  { name: 'one broker of today and two of the first release', upgraded: [false, false, true] },
  { name: 'one broker of the first release and two of today', upgraded: [true, true, false] },
])('$name replicate, fail over both ways, and finish the roll', async ({ upgraded }) => {
  const first = await firstRelease();
  const set = await mixedSet(
    upgraded.map((is) => (is ? today : first)),
    TOPICS,
  );
  const clients = [first, today].map(({ connect }) => connect({ url: set.brokers.map(({ url }) => url) }));
  onTestFinished(async () => {
    await Promise.allSettled(clients.map((client) => client.close({ signal: AbortSignal.abort() })));
  });
  const client = clients[1]!;
  const partitions = async (...topics: string[]) =>
    (await Promise.all(topics.map((topic) => client.describe(topic)))).flatMap((topic) => topic.partitions);
  const all = () => partitions('orders', 'short', OFFSETS);
  const settled = async () => {
    const unsettled = async () =>
      (await all()).filter((one) => one.inSync.length < 3 || one.leader !== one.replicas[0]);
    await expect.poll(unsettled, { interval: 250 }).toEqual([]);
  };
  // So what the lone broker gives up goes to the other release, and comes back from it: records, and the coordinator.
  await settled();
  expect((await partitions(OFFSETS))[0]!.leader).toBe(LONE);
  expect((await partitions('orders')).map(({ leader }) => leader)).toContain(LONE);

  const acknowledged: string[] = [];
  let writing = true;
  const producers = clients.map((each) => each.producer({ topic: 'orders', lingerMs: 10 }));
  const writers = producers.flatMap((producer, index) =>
    [0, 1, 2].map(async (partition) => {
      for (let number = 0; writing; number++) {
        const { offset } = await producer.send({ partition, value: `${index}/${number}` });
        acknowledged.push(`${partition}@${offset} ${index}/${number}`);
      }
    }),
  );
  const handled = new Set<string>();
  const members = clients.map((each) => each.consumeGroup({ group: 'billing', topic: 'orders' }));
  const readers = members.map(async (member) => {
    for await (const { records } of member) {
      for (const record of records) handled.add(`${record.partition}@${record.offset} ${record.text()}`);
    }
  });
  const load = Promise.all([...writers, ...readers]);
  load.catch(() => {});
  const progress = async () => {
    const [before, committed] = [acknowledged.length, await offsetsOf(client, 'billing').catch(() => [] as string[])];
    const moved = async () => (await offsetsOf(client, 'billing')).filter((one) => !committed.includes(one)).length;
    await Promise.race([load, expect.poll(moved, { interval: 250 }).toBe(3)]);
    await Promise.race([load, expect.poll(() => acknowledged.length).toBeGreaterThan(before + 20)]);
  };
  await progress();

  const { pid } = set.brokers[LONE]!;
  process.kill(pid, 'SIGSTOP');
  try {
    const stillLed = async () => (await all()).filter(({ leader }) => leader === LONE || leader === null);
    await expect.poll(stillLed, { interval: 250 }).toEqual([]);
    await progress();
  } finally {
    process.kill(pid, 'SIGCONT');
  }
  await settled();
  for (const signal of ['SIGKILL', 'SIGTERM'] as const) {
    await set.restart(LONE, signal);
    await progress();
    await settled();
  }

  // A replica that starts afresh behind retention is sent the producers' state, here by the other release.
  for (const each of clients) {
    const producer = each.producer({ topic: 'short' });
    for (let n = 0; n < 15; n++) await producer.send({ partition: n % 3, value: randomBytes(400_000) });
  }
  await expect.poll(async () => (await partitions('short')).every(({ startOffset }) => startOffset! > 0)).toBe(true);
  for (const broker of [LONE, 0]) {
    process.kill(set.brokers[broker]!.pid, 'SIGSTOP');
    for (const n of [0, 1, 2]) rmSync(join(set.dataDir, `broker-${broker}`, `short-${n}`), { recursive: true });
    await set.restart(broker, 'SIGKILL');
    await expect.poll(async () => (await fetch(new URL('/readyz', set.brokers[broker]!.metricsUrl))).status).toBe(200);
    await settled();
  }

  for (const broker of [2, 1, 0].filter((number) => !upgraded[number])) {
    await set.restart(broker, 'SIGTERM', today);
    await progress();
    await settled();
  }
  writing = false;
  await Promise.all(writers);
  await expect.poll(() => handled.size).toBe(acknowledged.length);
  for (const member of members) member.close();
  await load;
  acknowledged.sort();
  expect([...handled].sort()).toEqual(acknowledged);
  const stored = await recordsOf(client, 'orders');
  expect(stored.map(({ partition, offset, value }) => `${partition}@${offset} ${value}`).sort()).toEqual(acknowledged);

  await settled();
  const batchesOf = async (broker: number, log: string) => {
    const { code, stdout } = await logtopic(['dump', '--json', join(set.dataDir, `broker-${broker}`, log)]);
    expect(code).toBe(0);
    const lines = stdout.trim().split('\n');
    const batches = lines.map((line) => JSON.parse(line)).filter(({ type }) => type === 'batch');
    return batches.map(({ position, ...batch }) => batch);
  };
  for (const log of ['orders-0', 'orders-2', 'short-0', 'short-2']) {
    const replicas = await Promise.all([0, 1, 2].map((broker) => batchesOf(broker, log)));
    // Each replica applies retention by itself.
    const [a, b, c] = replicas.map((batches) => (log.startsWith('short') ? batches.slice(-2) : batches));
    expect(a!.length).toBeGreaterThan(1);
    expect([b, c]).toEqual([a, a]);
  }
});
