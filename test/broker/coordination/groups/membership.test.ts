import { describe, expect, test } from 'vitest';
import { MAX_GROUP_MEMBERS } from '../../../../protocol/messages/group.ts';
import { Member, Rig, turn } from './rig.ts';

/** `a` reads partitions 0 and 1, and `b` has taken 2 and 3 from it at offset 20. */
async function pair(options = {}) {
  const rig = new Rig();
  const broker = await rig.takeOver();
  const a = await new Member(broker, 'a').beat();
  const b = await new Member(broker, 'b', options).beat();
  await (await a.beat()).release(20);
  await a.beat();
  await b.beat();
  return { rig, broker, a, b };
}

async function keepAlive(rig: Rig, members: Member[], seconds: number) {
  for (let i = 0; i < seconds; i++) {
    await rig.clock.advance(1_000);
    for (const member of members) await member.beat();
  }
}

test('a partition is given again only once its owner has released it, with the last commit', async () => {
  const rig = new Rig();
  const broker = await rig.takeOver();
  const a = await new Member(broker, 'a').beat();
  const before = a.grants;
  const b = await new Member(broker, 'b').beat();
  await keepAlive(rig, [a, b], 60);
  expect([a.reading, b.grants]).toEqual([[0, 1], []]);
  expect(a.grants.slice(0, 2)).toEqual(before.slice(0, 2));

  expect(await a.release(42)).toEqual([]);
  await turn();
  expect(b.grants).toMatchObject([2, 3].map((partition) => ({ partition, offset: 42 })));
  expect(await a.commit(before, 50)).toEqual([2, 3]);
});

test('a closed connection hands its partitions on at once', async () => {
  const { a, b } = await pair();
  await b.disconnect();
  expect((await a.beat()).reading).toEqual([0, 1, 2, 3]);
});

test('a member whose proxied connection closed has three seconds to come back', async () => {
  const { rig, broker, a, b } = await pair();
  broker.groups.disconnected(b.connection, true);
  await keepAlive(rig, [a], 2);
  b.connection = {};
  await b.beat();
  await keepAlive(rig, [a], 5);
  expect(a.reading).toEqual([0, 1]);
  broker.groups.disconnected(b.connection, true);
  await keepAlive(rig, [a], 3);
  expect(a.reading).toEqual([0, 1, 2, 3]);
});

test('the end of a connection that a member no longer uses changes nothing', async () => {
  const { broker, a, b } = await pair();
  const old = b.connection;
  b.connection = {};
  await b.beat();
  broker.groups.disconnected(old);
  expect((await a.beat()).reading).toEqual([0, 1]);
});

test('a stalled member loses its partitions after the timeout, and is fenced when it wakes', async () => {
  const { rig, broker, a, b } = await pair();
  await keepAlive(rig, [a], 9);
  expect(a.reading).toEqual([0, 1]);
  await keepAlive(rig, [a], 1);
  expect(a.reading).toEqual([0, 1, 2, 3]);
  const stale = b.grants;
  expect(await b.commit(stale, 90)).toEqual([0, 1]);

  await b.beat();
  await (await a.beat()).release(30);
  expect((await b.beat()).reading).toEqual([2, 3]);
  // It has the same partitions again, but what it read in its earlier spell still does not count.
  expect(await b.commit(stale, 90)).toEqual([0, 1]);
  expect(await broker.offsets()).toEqual([null, null, 30, 30]);
});

test('a delayed commit does not undo a later one, even under a new coordinator', async () => {
  const { rig, a } = await pair();
  a.sequence = 10;
  await a.commit(a.grants, 15);
  a.broker = await rig.takeOver();
  a.sequence = 9;
  await a.commit(a.grants, 80);
  expect(await a.broker.offsets()).toEqual([15, 15, 20, 20]);
});

describe('a member with a fixed name', () => {
  test('keeps its partitions across a quick restart, and nobody else is disturbed', async () => {
    const { rig, broker, a, b } = await pair({ name: 'pod-1' });
    const before = a.grants;
    await b.disconnect();
    await keepAlive(rig, [a], 9);
    const again = await new Member(broker, 'b2', { name: 'pod-1' }).beat();
    await keepAlive(rig, [a, again], 20);
    expect([a.grants, again.reading]).toEqual([before, [2, 3]]);
  });

  test('gives them up when it stays away', async () => {
    const { rig, a, b } = await pair({ name: 'pod-1' });
    await b.disconnect();
    await keepAlive(rig, [a], 10);
    expect(a.reading).toEqual([0, 1, 2, 3]);
  });

  test('is fenced for good by the next to use the name', async () => {
    const { broker, b } = await pair({ name: 'pod-1' });
    await new Member(broker, 'b2', { name: 'pod-1' }).beat();
    expect(await b.commit(b.grants, 90)).toEqual([0, 1]);
    await expect(b.poll()).rejects.toMatchObject({ code: 'MEMBER_FENCED', message: expect.stringContaining('pod-1') });
  });
});

describe('when the coordinator changes', () => {
  test('members keep their partitions and can commit before they have rejoined', async () => {
    const { rig, a, b } = await pair();
    const before = [a.grants, b.grants];
    a.broker = b.broker = await rig.takeOver();
    await a.beat();
    await b.beat();
    expect([a.grants, b.grants]).toEqual(before);
    a.broker = await rig.takeOver();
    expect(await a.commit(a.grants, 33)).toEqual([]);
  });

  test('a member that does not come back is timed out, and generations carry the new epoch', async () => {
    const { rig, a } = await pair();
    a.broker = await rig.takeOver();
    await keepAlive(rig, [a], 10);
    expect(a.grants.map(({ generation }) => generation.split('.')[0])).toEqual(['1', '1', '2', '2']);
  });

  test('a hand-over that was under way is finished', async () => {
    const rig = new Rig();
    const broker = await rig.takeOver();
    const a = await new Member(broker, 'a').beat();
    const b = await new Member(broker, 'b').beat();
    await a.beat();
    a.broker = b.broker = await rig.takeOver();
    await a.release(25);
    expect((await b.beat()).grants).toMatchObject([2, 3].map((partition) => ({ partition, offset: 25 })));
  });

  test('the old one, unaware, grants nothing, acknowledges nothing and shows no offsets', async () => {
    const { rig, broker, a } = await pair();
    await rig.takeOver({ unaware: true });
    const answers: unknown[] = [];
    const calls = [a.commit(a.grants, 70), new Member(broker, 'c', { group: 'other' }).poll(), broker.offsets()];
    for (const call of calls) call.then((answer) => answers.push(answer)).catch(() => {});
    await rig.clock.advance(60_000);
    expect(answers).toEqual([]);
  });

  test('the old one, told, refuses open and later calls retriably, and leaves no timer behind', async () => {
    const { rig, broker, a } = await pair();
    const waiting = a.poll().catch((error: unknown) => error);
    (await rig.takeOver()).groups.stop();
    expect(await waiting).toMatchObject({ code: 'NOT_LEADER', retriable: true });
    await expect(broker.offsets()).rejects.toMatchObject({ code: 'NOT_LEADER' });
    expect([await broker.groups.lag(), rig.clock.pending]).toEqual([[], 0]);
  });

  test('connections that a stopping broker closes cost no member its place', async () => {
    const { rig, broker, b } = await pair();
    broker.groups.stop();
    await b.disconnect();
    b.broker = await rig.takeOver();
    expect(await b.commit(b.grants, 21)).toEqual([]);
  });
});

test('added partitions start at the beginning, even for a group that started at the end and was away', async () => {
  const rig = new Rig();
  const start = { kind: 'latest' } as const;
  await (await new Member(await rig.takeOver(), 'a', { start }).beat()).disconnect();
  rig.topics.set('orders', { id: 'id-1', partitions: 5 });
  const b = await new Member(await rig.takeOver(), 'b', { start }).beat();
  expect(b.grants.map((grant) => grant.start?.kind)).toEqual(['latest', 'latest', 'latest', 'latest', 'earliest']);
});

test('the topics of a group are those of its members and of its offsets', async () => {
  const broker = await new Rig().takeOver();
  await (await new Member(broker, 'a').beat()).disconnect();
  await new Member(broker, 'b', { topics: ['not-yet'] }).beat();
  expect([broker.groups.topicsOf('billing').sort(), broker.groups.topicsOf('other')]).toEqual([
    ['not-yet', 'orders'],
    [],
  ]);
});

test('a topic made again under its name is read from its start, not from the old offsets', async () => {
  const rig = new Rig();
  const a = await new Member(await rig.takeOver(), 'a', { start: { kind: 'latest' } }).beat();
  const old = a.grants;
  await a.commit(old, 50);
  rig.topics.set('orders', { id: 'id-2', partitions: 1 });
  expect((await a.beat()).grants).toMatchObject([{ topicId: 'id-2', offset: null, start: { kind: 'earliest' } }]);
  expect(await a.commit(old, 60)).toEqual([0, 1, 2, 3]);
  expect(await a.broker.offsets()).toEqual([null]);
});

test.each([
  { name: 'an empty group name', options: { group: '' }, code: 'INVALID_ARGUMENT' },
  { name: 'a control character in a group name', options: { group: 'a\u001b[2J' }, code: 'INVALID_ARGUMENT' },
  { name: 'an empty fixed name', options: { name: '' }, code: 'INVALID_ARGUMENT' },
  { name: 'a start time that is missing', options: { start: { kind: 'time' as const } }, code: 'BAD_REQUEST' },
  { name: 'too many partitions', options: { topics: ['orders', 'huge'] }, code: 'TOO_LARGE' },
])('a join with $name is refused and leaves nothing', async ({ options, code }) => {
  const rig = new Rig();
  rig.topics.set('huge', { id: 'id-2', partitions: 10_000 });
  const broker = await rig.takeOver();
  await expect(new Member(broker, 'a', options).poll()).rejects.toMatchObject({ code });
  expect(await broker.call('groupList', {})).toEqual({ groups: [] });
});

test('a full group refuses a newcomer, but lets a named member restart', async () => {
  const broker = await new Rig().takeOver();
  const ids = Array.from({ length: MAX_GROUP_MEMBERS }, (_, i) => `m${i}`);
  await Promise.all(ids.map((id) => new Member(broker, id, { name: id, topics: [] }).poll()));
  await expect(new Member(broker, 'late').poll()).rejects.toMatchObject({ code: 'TOO_LARGE' });
  expect((await new Member(broker, 'again', { name: 'm7' }).poll()).reading).toEqual([0, 1, 2, 3]);
});
