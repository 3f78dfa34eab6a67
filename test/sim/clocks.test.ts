import { describe, expect, test } from 'vitest';
import type { PartitionSettings } from '../../crds/partition.ts';
import type { SimBroker } from './broker.ts';
import { scenario, thrice } from './scenario.ts';

const [HOUR, DAY] = [3_600_000, 86_400_000];
const A_WEEK = { retentionMs: 7 * DAY };

/** It starts with a wrong clock and no note of the time, as after an upgrade, and so believes it. */
function mislead(broker: SimBroker, skewMs: number) {
  broker.kill();
  broker.forgetTime();
  broker.skew(skewMs);
  broker.start();
}

const WRONG: Record<string, (broker: SimBroker, skewMs: number) => void> = {
  jumps: (broker, skewMs) => broker.skew(skewMs),
  'is wrong across a restart': (broker, skewMs) => (broker.kill(), broker.skew(skewMs), broker.start()),
  'is wrong and believed': mislead,
};
const CASES = Object.keys(WRONG).flatMap((how) =>
  [0, 1].flatMap((broker) => [8, -8].map((days) => ({ how, broker, days, role: broker ? 'follower' : 'leader' }))),
);

describe('one wrong clock', () => {
  test.each(CASES)('removes no record when that of the $role $how, by $days days', async ({ how, broker, days }) => {
    const { cluster, brokers, write, contents, untilLeader, settle } = await scenario({
      ...A_WEEK,
      timestamps: 'append',
    });
    await write('a');
    await cluster.advance(2_000);
    WRONG[how]!(brokers[broker]!, days * DAY);
    await settle();
    await untilLeader((leader) => leader === 0);
    await write('b');
    await cluster.advance(4_000);
    brokers[broker]!.skew(0);
    await cluster.advance(4_000);
    expect(await contents()).toEqual(thrice('a b'));
  });

  test.each<{ what: string; settings: Partial<PartitionSettings>; before: string; after: string }>([
    { what: 'tombstone', settings: { tombstoneRetentionMs: DAY }, before: 'new ', after: 'new' },
    { what: 'record within the least lag', settings: { minCompactionLagMs: DAY }, before: 'old new ', after: 'new ' },
  ])('removes no $what, and two that agree do', async ({ settings, before, after }) => {
    const compacted = { cleanup: 'compact', maxCompactionLagMs: 1_000, ...settings } as const;
    const { cluster, brokers, producer, contents, settle, untilLeader } = await scenario(compacted);
    for (const [key, value] of [
      ['a', 'old'],
      ['a', 'new'],
      ['b', null],
    ])
      await cluster.run(producer.send({ key, value }));
    await cluster.advance(5_000);
    for (const broker of [brokers[1]!, brokers[0]!]) {
      mislead(broker, 8 * DAY);
      await settle();
      await untilLeader((leader) => leader === 0);
      await cluster.advance(6_000);
      expect(await contents()).toEqual(thrice(before));
      broker.skew(0);
      await cluster.advance(6_000);
    }
    for (const broker of brokers) broker.skew(20 * DAY);
    await cluster.advance(10_000);
    expect(await contents()).toEqual(thrice(after));
  });

  test.each([8, -8])('on the leader, off by %i days, neither refuses writes nor holds up retention', async (days) => {
    const { cluster, brokers, write, log, settle, untilLeader } = await scenario({ retentionMs: 5_000 });
    mislead(brokers[0]!, days * DAY);
    await settle();
    await untilLeader((leader) => leader === 0);
    await write('a');
    await cluster.advance(4_500);
    expect(log(0).startOffset).toBe(0);
    await cluster.until('it has expired', () => brokers.every(({ id }) => log(id).startOffset === 1), 4);
  });

  test('is logged and reported, by the broker that has it alone', async () => {
    const lines: string[] = [];
    const { cluster, brokers, call } = await scenario({}, 3, (line) => lines.push(line));
    const clocks = async () => {
      await cluster.advance(2_000);
      const answers = await cluster.run(Promise.all(brokers.map(({ id }) => call(id, 'inspect', {}))));
      return answers.map(({ reply: { clock } }) => [clock!.trusted, Math.round(clock!.skewMs / 1000) + 0]);
    };
    brokers[1]!.skew(-60_000);
    expect(await clocks()).toEqual([
      [true, 0],
      [false, -60],
      [true, 0],
    ]);
    brokers[1]!.skew(0);
    expect(await clocks()).toEqual(Array(3).fill([true, 0]));
    expect(lines.flatMap((line) => /broker-\d: \w+: [^{]*wall clock[^{;]*/.exec(line)?.[0].trim() ?? [])).toEqual([
      'broker-1: warn: The wall clock has jumped',
      'broker-1: warn: No peer confirms the wall clock',
      'broker-1: warn: The wall clock has jumped',
      'broker-1: info: The wall clock is trusted again',
    ]);
  });
});

test('followers do not take over the start of a leader that has lost records by itself', async () => {
  const { cluster, brokers, write, log, untilLeader, contents } = await scenario(A_WEEK);
  await write('a');
  await cluster.advance(1_000);
  log(1).advanceStart(1);
  await cluster.run(brokers[0]!.stop());
  await untilLeader((leader) => leader === 1);
  await write('b');
  brokers[0]!.start();
  expect(await contents()).toEqual(['a b', 'b', 'a b']);
});

test("a follower gives up damage that lies below its leader's start, and keeps the rest", async () => {
  const { cluster, brokers, write, log, untilLeader, contents } = await scenario(A_WEEK);
  await write('a', 'b', 'c');
  await cluster.advance(1_000);
  log(1).advanceStart(2);
  await cluster.run(brokers[0]!.stop());
  await untilLeader((leader) => leader === 1);
  brokers[2]!.volume.flipBit('/data/orders-0/00000000000000000000.log', 65);
  await cluster.run(log(2).verify(0, 1));
  await cluster.until('the damage is gone', () => log(2).damaged.length === 0, 20);
  brokers[0]!.start();
  expect(await contents()).toEqual(['a b c', 'c', 'b c']);
});

test('nothing expires while a majority of the replicas is away', async () => {
  const { cluster, brokers, write, log, contents } = await scenario({ retentionMs: 3_000, minInSync: 1 });
  await write('a');
  for (const broker of brokers.slice(1)) broker.kill();
  await cluster.advance(10_000);
  expect(log(0).startOffset).toBe(0);
  brokers[1]!.start();
  await cluster.until('it has expired', () => log(0).startOffset === 1, 10);
  brokers[2]!.start();
  expect(await contents()).toEqual(thrice(''));
});

test('a broker with no peer ages data by running time for an hour after a jump, through a restart too', async () => {
  // Long timeouts make an hour cheap.
  const settings = { ...A_WEEK, minInSync: 1, failoverTimeoutMs: 60_000 };
  const { cluster, brokers, write, log, contents, call } = await scenario(settings, 1);
  const broker = brokers[0]!;
  await write('old');
  await cluster.advance(HOUR / 10);
  broker.skew(8 * DAY);
  await cluster.advance(HOUR / 2);
  broker.kill();
  broker.start();
  await cluster.advance(0.95 * HOUR);
  expect(await contents()).toEqual(['old']);
  const { clock } = (await cluster.run(call(0, 'inspect', {}))).reply;
  expect([clock!.trusted, Math.round(clock!.skewMs / DAY)]).toEqual([false, 8]);
  await cluster.advance(0.1 * HOUR);
  expect(log(0).startOffset).toBe(1);
});

test('what a broker with no peer took while it doubted its clock does not age by the jump', async () => {
  const settings = { ...A_WEEK, minInSync: 1, failoverTimeoutMs: 60_000 };
  const { cluster, brokers, write, contents } = await scenario(settings, 1);
  brokers[0]!.skew(8 * DAY);
  await write('new');
  await cluster.advance(1.1 * HOUR);
  brokers[0]!.kill();
  brokers[0]!.start();
  await cluster.advance(HOUR / 10);
  expect(await contents()).toEqual(['new']);
});
