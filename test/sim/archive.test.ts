import { expect, test } from 'vitest';
import type { PartitionSettings } from '../../crds/partition.ts';
import { range } from '../../util/collections.ts';
import { NAME, scenario } from './scenario.ts';

const MIRROR = { url: 's3://sim', everyMs: 400 };
const COMPACT = { cleanup: 'compact', maxCompactionLagMs: 500 } as const;
const values = (from: number, to: number) => range(to - from).map((at) => `${from + at}`.padEnd(200, '.'));

async function archived(settings: Partial<PartitionSettings>, brokers?: number) {
  const made = await scenario({ archive: MIRROR, segmentBytes: 1_024, minInSync: 1, ...settings }, brokers);
  const { cluster, status } = made;
  const report = () => cluster.brokers[status().leader]!.report(NAME)!;
  const caughtUp = () => cluster.until('all is archived', () => report().archive?.endOffset === report().endOffset);
  return { ...made, report, caughtUp };
}

test.each([
  { cleanup: 'delete', folder: 'index', says: 'is missing from' },
  { cleanup: 'compact', folder: 'data', says: 'is damaged in' },
] as const)(
  'a recovery keeps its own records while the archive lacks them, with cleanup: $cleanup',
  async ({ cleanup, folder, says }) => {
    const { cluster, brokers, client, write, untilIsr, caughtUp, log, timeoutMs } = await archived({ cleanup });
    await write(...values(0, 12));
    await cluster.advance(timeoutMs);
    brokers[2]!.kill();
    await untilIsr('0,1');
    await write(...values(12, 24));
    await caughtUp();
    await cluster.advance(3 * timeoutMs);
    for (const broker of brokers.slice(0, 2)) broker.kill();
    const { objects } = cluster.bucket;
    const [key, object] = [...objects].filter(([one]) => one.includes(`/${folder}/`) && one.includes('.s.'))[1]!;
    objects.delete(key);
    brokers[2]!.start();
    cluster.forgive(NAME);
    await cluster.advance(2 * timeoutMs);
    const planned = await cluster.run(client.recover('orders', 0));
    await cluster.run(client.recover('orders', 0, { confirm: planned }));
    await cluster.until('it says why', () => brokers[2]!.report(NAME)?.problem?.includes(says) === true);
    expect([log(2).startOffset, log(2).endOffset]).toEqual([0, 12]);

    objects.set(key, object);
    await cluster.until('it leads', () => brokers[2]!.report(NAME)?.role === 'leader');
    expect(log(2).endOffset).toBe(24);
  },
);

test('a leader that has not heard of a longer retention expires nothing', async () => {
  const archive = { ...MIRROR, keepLocalMs: 500 };
  const { cluster, write, caughtUp, status } = await archived({ archive, retentionMs: 20_000 }, 1);
  await write(...values(0, 12));
  await caughtUp();
  await cluster.until('it is tiered', () => status().archive?.tiered === true);
  cluster.store.isolated.add('broker-0');
  cluster.store.watchLagMs = 1e9;
  cluster.configure({ ...cluster.spec(NAME).settings, retentionMs: 600_000 });
  await cluster.advance(30_000);
  cluster.store.isolated.clear();
  await cluster.advance(10_000);
  expect(status().archive!.floor).toBe(0);
  await cluster.advance(600_000);
  expect(status().archive!.floor).toBe(12);
});

test('compaction waits while a generation is written', async () => {
  const { cluster, producer, log } = await archived({ ...COMPACT, archive: { ...MIRROR, everyMs: 60_000 } }, 1);
  cluster.bucket.latencyMs = 150;
  const during: number[][] = [[]];
  cluster.bucket.onChange = (key, removing) => {
    if (removing || !cluster.bucket.objects.has(key)) return;
    if (key.includes('/head/generation')) during.push([]);
    else if (/\/(data|index)\//.test(key) && !/\.[st]\./.test(key)) during.at(-1)!.push(log(0).cleanedOffset);
  };
  for (let index = 0; index < 200; index++) {
    await cluster.run(producer.send({ key: `${index % 12}`, value: 'x'.repeat(200) }));
    await cluster.advance(400);
  }
  expect(log(0).cleanedOffset).toBeGreaterThan(0);
  expect(during.length).toBeGreaterThan(5);
  expect(during.filter((offsets) => new Set(offsets).size > 1)).toEqual([]);
});

test("it is reported when the groups' offsets cannot be saved", async () => {
  // There is no offsets topic here, and so no coordinator.
  const { cluster, write, caughtUp, report } = await archived({}, 1);
  await write('a');
  await caughtUp();
  expect(report().archive!.reason).toBeUndefined();
  await cluster.until('it says so', () => report().archive!.reason === 'GroupsNotSaved');
});
