import { expect, test } from 'vitest';
import * as rules from '../../../broker/coordination/transactions/rules.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { batchSize } from '../../../protocol/records/batch.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import { Member, Rig } from './groups/rig.ts';
import type { Broker } from './groups/rig.ts';

const DAY = 86_400_000;
const id = 'billing-0';
const ORDERS = { topic: 'orders', topicId: 'id-1', partition: 0 };

async function opened(rig: Rig, at = ORDERS) {
  const broker = await rig.takeOver();
  const producer = { id, ...(await broker.call('transactionInit', { id, timeoutMs: 60_000 })) };
  await broker.call('transactionJoin', { ...producer, ...at, adds: true });
  return { broker, producer };
}

const states = async ({ call }: Broker) => (await call('transactionList', {})).transactions.map(({ state }) => state);

test('an id is not given while a broker has no transactions, or has yet to say', async () => {
  const rig = new Rig();
  const { call } = await rig.takeOver();
  const init = () => call('transactionInit', { id, timeoutMs: 1_000 });
  rig.lacking = { old: [2], unheard: [] };
  await expect(init()).rejects.toThrow('an earlier release runs on broker 2');
  rig.lacking = { old: [], unheard: [1] };
  await expect(init()).rejects.toThrow('broker 1 must first be heard from');
  rig.lacking = { old: [], unheard: [] };
  await init();
  rig.lacking = { old: [], unheard: [1] };
  expect(await init()).toMatchObject({ epoch: 1 });
});

test("the last epoch is a marker's, and the producer goes on under a new id", () => {
  const open = { topics: [{ ...ORDERS, partitions: [0] }], offsets: [] };
  const before = { producerId: 'old', epoch: 32_766, timeoutMs: 1, usedAt: 0, open };
  const after = rules.raised(rules.decided(before, { committed: true }, undefined), () => 'new', false);
  expect(after.delivering).toMatchObject({ producerId: 'old', epoch: 32_767 });
  expect(rules.outcomeFor(id, after, before)).toMatchObject({ committed: true, next: { producerId: 'new', epoch: 0 } });
});

test('a timeout outlasts a change of coordinator, and an idle id is forgotten after a week, not after a jump', async () => {
  const rig = new Rig();
  const { producer } = await opened(rig);
  await rig.clock.advance(30_000);
  const broker = await rig.takeOver();
  await rig.clock.advance(29_000);
  expect(await states(broker)).toEqual(['Ongoing']);
  await rig.clock.advance(2_000);
  expect(rig.markers).toMatchObject([{ ...ORDERS, commit: false, epoch: 1 }]);
  expect(await broker.call('transactionEnd', { ...producer, commit: true })).toMatchObject({
    committed: false,
    cause: 'timeout',
  });

  rig.clock.wallShiftMs += 100 * DAY;
  await rig.clock.advance(6 * DAY);
  expect(await states(broker)).toEqual(['CompleteAbort']);
  await rig.clock.advance(2 * DAY);
  expect(await states(broker)).toEqual([]);
});

test('a commit reaches a topic that comes back, and its id goes on meanwhile', async () => {
  const rig = new Rig();
  const { broker, producer } = await opened(rig);
  const orders = rig.topics.get('orders')!;
  rig.topics.delete('orders');
  await broker.call('transactionEnd', { ...producer, commit: true, awaitMarkers: true });
  expect([await states(broker), rig.markers]).toEqual([['CompleteCommit'], []]);
  await rig.clock.advance(5_000);
  await rig.takeOver();
  rig.topics.set('orders', orders);
  await rig.clock.advance(5_000);
  expect(rig.markers).toMatchObject([{ ...ORDERS, commit: true }]);
});

test("a leader is told of the id's other topics, and joins only once it has checked the rights on them", async () => {
  const rig = new Rig();
  rig.topics.set('other', { id: 'id-2', partitions: 1 });
  const { broker, producer } = await opened(rig);
  const join = (allowed: string[]) =>
    broker.call('transactionJoin', { ...producer, topic: 'other', topicId: 'id-2', partition: 0, adds: true, allowed });
  const topics = async () =>
    (await broker.call('transactionList', {})).transactions[0]!.topics.map(({ topic }) => topic);
  expect([await join(['other']), await topics()]).toEqual([{ unchecked: ['orders'] }, ['orders']]);
  expect([await join(['other', 'orders']), await topics()]).toEqual([{}, ['orders', 'other']]);
});

test.each([
  { partitions: 100, committed: true },
  { partitions: 300, committed: false },
])(
  'a decision and $partitions offsets with long metadata are one batch, or are refused',
  async ({ partitions, committed }) => {
    const rig = new Rig();
    rig.topics.set('orders', { id: 'id-1', partitions });
    const { broker, producer } = await opened(rig);
    const noted = Array.from({ length: partitions }, (_, partition) => ({
      ...ORDERS,
      partition,
      offset: 20,
      metadata: 'm'.repeat(4096),
    }));
    await broker.call('classicCommit', { group: 'billing', member: '', generation: -1, offsets: noted });
    const member = await new Member(broker, 'a').poll();
    const offsets = {
      group: 'billing',
      member: 'a',
      sequence: 1,
      offsets: member.grants.map((grant) => ({ ...grant, offset: undefined, release: true })),
    };
    const before = rig.batches.length;
    expect(await broker.call('transactionEnd', { ...producer, commit: true, offsets })).toMatchObject({ committed });
    const kinds = decodeRecords(rig.batches[before]!).map(({ key }) => JSON.parse(Buffer.from(key!).toString())[0]);
    expect(kinds).toContain('transaction');
    expect(kinds.filter((kind) => kind === 'position')).toHaveLength(committed ? partitions : 0);
    expect(Math.max(...rig.batches.map((bytes) => batchSize(bytes)))).toBeLessThan(2 ** 20);
  },
);

test('no marker is sent before its decision is stored', async () => {
  const rig = new Rig();
  const { broker, producer } = await opened(rig);
  rig.refusal = () => new LogtopicError('NOT_ENOUGH_REPLICAS', 'Too few.');
  await expect(broker.call('transactionEnd', { ...producer, commit: true })).rejects.toThrow('Too few.');
  await rig.clock.advance(5_000);
  expect(rig.markers).toEqual([]);
  rig.refusal = undefined;
  await rig.clock.advance(1_000);
  expect(rig.markers).toMatchObject([{ commit: true }]);
});

/** A producer that has committed, and said that another transaction follows. */
async function busy(rig: Rig) {
  const { broker, producer } = await opened(rig);
  const { next } = await broker.call('transactionEnd', { ...producer, commit: true, awaitMarkers: true, again: true });
  const writesOfJoin = async (more: object) => {
    const before = rig.batches.length;
    await broker.call('transactionJoin', { id, ...next!, ...ORDERS, adds: true, follows: true, ...more });
    return rig.batches.length - before;
  };
  return { broker, producer, next: { id, ...next! }, writesOfJoin };
}

test.each([
  { join: 'of the same partition', more: {}, pauseMs: 0, writes: 0 },
  { join: 'of another partition', more: { partition: 1 }, pauseMs: 0, writes: 1 },
  { join: 'by a leader that has not had the marker', more: { follows: undefined }, pauseMs: 0, writes: 1 },
  { join: 'after a pause', more: {}, pauseMs: 2_000, writes: 1 },
])("a busy producer's join $join takes $writes writes", async ({ more, pauseMs, writes }) => {
  const rig = new Rig();
  const { broker, writesOfJoin } = await busy(rig);
  await rig.clock.advance(pauseMs);
  expect([await writesOfJoin(more), await states(broker)]).toEqual([writes, ['Ongoing']]);
});

test('a transaction that a deposed coordinator let in without a write is ended by the next', async () => {
  const rig = new Rig();
  const { writesOfJoin } = await busy(rig);
  await rig.takeOver({ unaware: true });
  expect(await writesOfJoin({})).toBe(0);
  await rig.clock.advance(61_000);
  expect(rig.markers.at(-1)).toMatchObject({ ...ORDERS, commit: false, epoch: 2 });
});

test('a producer that has paused is not taken to have a transaction open', async () => {
  const rig = new Rig();
  await busy(rig);
  await rig.clock.advance(2_000);
  expect(await states(await rig.takeOver())).toEqual(['CompleteCommit']);
});

test('a commit is still answered after the transaction that was presumed to follow it has timed out', async () => {
  const rig = new Rig();
  const { producer } = await busy(rig);
  const { call } = await rig.takeOver();
  await rig.clock.advance(61_000);
  expect(await call('transactionEnd', { ...producer, commit: true })).toEqual({ committed: true });
});

test("a presumed transaction's timeout counts from when its producer is heard from", async () => {
  const rig = new Rig();
  const { next } = await busy(rig);
  const { call } = await rig.takeOver();
  await rig.clock.advance(50_000);
  await call('transactionJoin', { ...next, ...ORDERS, adds: true });
  await rig.clock.advance(50_000);
  expect(await call('transactionEnd', { ...next, commit: true })).toMatchObject({ committed: true });
});

test('taking the id again ends a presumed transaction', async () => {
  const rig = new Rig();
  const start = { id, timeoutMs: 60_000, starter: 'me' };
  const first = await rig.takeOver();
  const current = await first.call('transactionInit', start);
  await first.call('transactionJoin', { id, ...current, ...ORDERS, adds: true });
  await first.call('transactionEnd', { id, ...current, commit: true, again: true });
  const broker = await rig.takeOver();
  expect(await broker.call('transactionInit', { ...start, current })).toMatchObject({ epoch: 2 });
  expect(await states(broker)).toEqual(['Empty']);
});
