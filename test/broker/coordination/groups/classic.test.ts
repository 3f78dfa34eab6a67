import { expect, test } from 'vitest';
import { IDLE_GROUP_MS } from '../../../../broker/coordination/groups/kafka/classic-coordinator.ts';
import { ClassicGroup } from '../../../../broker/coordination/groups/kafka/classic-group.ts';
import type { ClassicMemberRecord, ClassicRecord } from '../../../../broker/coordination/groups/records.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { Random } from '../../../support/random.ts';
import { Member, Rig, turn } from './rig.ts';
import type { Broker } from './rig.ts';

const group = 'billing';
const SESSION_MS = 10_000;
const REBALANCE_MS = 60_000;

function joinOf(id: string, more: Partial<Request<'classicJoin'>> = {}): Request<'classicJoin'> {
  return {
    group,
    member: '',
    newMember: id,
    confirmId: false,
    maySkipAssignment: true,
    clientId: 'test',
    host: '/127.0.0.1',
    sessionTimeoutMs: SESSION_MS,
    rebalanceTimeoutMs: REBALANCE_MS,
    protocolType: 'consumer',
    protocols: [{ name: 'range', metadata: id }],
    topics: ['orders'],
    ...more,
  };
}

const assignmentsFor = (members: string[], generation: number) =>
  members.map((member, index) => ({
    member,
    assignment: `${member} in ${generation}`,
    owns: [{ topic: 'orders', partitions: [index] }],
  }));

/** Leaves `a` and `b` stable in generation 2. */
async function formPair({ call }: Broker, b: Partial<Request<'classicJoin'>> = {}) {
  await call('classicJoin', joinOf('a'));
  await Promise.all([call('classicJoin', joinOf('b', b)), call('classicJoin', joinOf('a', { member: 'a' }))]);
  await call('classicSync', { group, member: 'a', generation: 2, assignments: assignmentsFor(['a', 'b'], 2) });
}

const beat = async ({ call }: Broker, member: string, generation = 2, instance?: string) =>
  (await call('classicHeartbeat', { group, member, generation, instance })).fault;

async function commit({ call }: Broker, member: string, generation: number, offset: number) {
  const offsets = [{ topic: 'orders', partition: 0, offset, epoch: 3, metadata: 'note' }];
  return (await call('classicCommit', { group, member, generation, offsets })).fault;
}

test('a stable group carries on under a new coordinator, with its assignments and offsets', async () => {
  const rig = new Rig();
  const first = await rig.takeOver();
  await formPair(first);
  await commit(first, 'a', 2, 40);
  const second = await rig.takeOver();
  expect([await beat(second, 'a'), await beat(second, 'b')]).toEqual([undefined, undefined]);
  const { synced } = await second.call('classicSync', { group, member: 'b', generation: 2, assignments: [] });
  expect(synced?.assignment).toBe('b in 2');
  expect((await second.call('classicOffsets', { group })).offsets).toEqual([
    { topic: 'orders', partition: 0, offset: 40, epoch: 3, metadata: 'note' },
  ]);
  expect(await second.call('groupDescribe', { group })).toMatchObject({
    kind: 'kafka',
    partitions: [{ member: 'a', offset: 40, lagRecords: 60 }],
  });
});

test('a member that stalls is removed, and cannot commit when it wakes', async () => {
  const rig = new Rig();
  const broker = await rig.takeOver();
  await formPair(broker);
  await rig.clock.advance(SESSION_MS - 1);
  expect(await beat(broker, 'b')).toBeUndefined();
  await rig.clock.advance(2);
  expect(await beat(broker, 'b')).toBe('REBALANCE_IN_PROGRESS');
  expect(await commit(broker, 'b', 2, 50)).toBeUndefined();
  const { joined } = await broker.call('classicJoin', joinOf('b', { member: 'b' }));
  expect(joined).toMatchObject({ generation: 3, leader: 'b', members: [{ member: 'b' }] });
  expect(await commit(broker, 'a', 2, 99)).toBe('UNKNOWN_MEMBER_ID');
  expect(await commit(broker, 'b', 2, 99)).toBe('ILLEGAL_GENERATION');
  expect(await broker.offsets()).toEqual([50]);
});

test.each([
  ['joins again', false],
  ['assigns', true],
])('a live member that never %s holds up the others only for the rebalance timeout', async (_, joins) => {
  const rig = new Rig();
  const broker = await rig.takeOver();
  await broker.call('classicJoin', joinOf('a'));
  let waiting: Promise<unknown> = broker.call('classicJoin', joinOf('b'));
  if (joins) {
    await broker.call('classicJoin', joinOf('a', { member: 'a' }));
    waiting = broker.call('classicSync', { group, member: 'b', generation: 2, assignments: [] });
  }
  let outcome: unknown;
  void waiting.then((reply) => (outcome = reply));
  for (let waitedMs = 0; waitedMs < REBALANCE_MS; waitedMs += SESSION_MS / 2) {
    expect(outcome).toBeUndefined();
    await beat(broker, 'a', joins ? 2 : 1);
    await rig.clock.advance(SESSION_MS / 2);
  }
  expect(outcome).toMatchObject(joins ? { fault: 'REBALANCE_IN_PROGRESS' } : { joined: { leader: 'b' } });
  expect(await beat(broker, 'a')).toBe('UNKNOWN_MEMBER_ID');
});

test('a static member that restarts keeps its assignment and fences its predecessor, unless its topics differ', async () => {
  const broker = await new Rig().takeOver();
  await formPair(broker, { instance: 'pod' });
  expect((await broker.call('classicJoin', joinOf('b2', { instance: 'pod' }))).joined?.generation).toBe(2);
  const { synced } = await broker.call('classicSync', { group, member: 'b2', generation: 2, assignments: [] });
  expect(synced?.assignment).toBe('b in 2');
  expect([await beat(broker, 'a'), await beat(broker, 'b', 2, 'pod')]).toEqual([undefined, 'FENCED_INSTANCE_ID']);
  void broker.call('classicJoin', joinOf('b3', { instance: 'pod', topics: ['other'] }));
  expect(await beat(broker, 'a')).toBe('REBALANCE_IN_PROGRESS');
});

test('a deposed coordinator gives no generation and takes no commit, and those who wait are sent on', async () => {
  const rig = new Rig();
  const old = await rig.takeOver();
  await formPair(old);
  const current = await rig.takeOver({ unaware: true });
  const outcomes: unknown[] = [];
  const asked = [commit(old, 'a', 2, 99), old.call('classicJoin', joinOf('c'))];
  for (const each of asked)
    each.then(
      (reply) => outcomes.push(reply),
      ({ code }) => outcomes.push(code),
    );
  await turn();
  expect(outcomes).toEqual([]);
  old.groups.stop();
  await turn();
  expect(outcomes).toEqual(['NOT_LEADER', 'NOT_LEADER']);
  expect(await current.offsets()).toEqual([]);
});

test('a group is of one kind while it has members', async () => {
  const broker = await new Rig().takeOver();
  await formPair(broker);
  await commit(broker, 'a', 2, 40);
  const own = new Member(broker, 'own');
  await expect(own.beat()).rejects.toMatchObject({ code: 'GROUP_ACTIVE' });
  await expect(broker.call('groupDelete', { group })).rejects.toMatchObject({ code: 'GROUP_ACTIVE' });
  await broker.call('classicLeave', { group, members: [{ member: 'a' }, { member: 'b' }] });
  await own.beat();
  expect(own.grants[0]).toMatchObject({ partition: 0, offset: 40 });
  expect((await broker.call('classicJoin', joinOf('c'))).fault).toBe('INCONSISTENT_GROUP_PROTOCOL');
  expect(await commit(broker, '', -1, 99)).toBe('UNKNOWN_MEMBER_ID');
  expect(await broker.call('classicDescribe', { group })).toMatchObject({
    state: 'Stable',
    members: [{ member: 'own', owns: [{ topic: 'orders', partitions: [0, 1, 2, 3] }] }],
  });
});

test.each([
  ['goes', false, []],
  ['stays, if it has offsets', true, [group]],
])('a group that everyone has left %s', async (_, commits, left) => {
  const rig = new Rig();
  const broker = await rig.takeOver();
  await formPair(broker);
  if (commits) await commit(broker, 'a', 2, 40);
  await rig.clock.advance(SESSION_MS + IDLE_GROUP_MS + 1);
  const { groups } = await (await rig.takeOver()).call('classicList', {});
  expect(groups.map((each) => each.group)).toEqual(left);
});

test('a subscription that no batch of the journal could hold is refused', async () => {
  const { call } = await new Rig().takeOver();
  const protocols = [{ name: 'range', metadata: 'x'.repeat(300_000) }];
  await expect(call('classicJoin', joinOf('a', { protocols }))).rejects.toMatchObject({ code: 'TOO_LARGE' });
});

test('through random joins, leaves, stalls and torn take-overs, members agree on each generation and settle', () => {
  for (let seed = 0; seed < 150; seed++) {
    const random = new Random(seed);
    let stored = { group: undefined as ClassicRecord | undefined, members: new Map<string, ClassicMemberRecord>() };
    const effects = {
      writeGroup: (record: ClassicRecord) => (stored.group = record),
      writeMember: (id: string, record: ClassicMemberRecord | null) =>
        record ? stored.members.set(id, record) : stored.members.delete(id),
    };
    let classic = new ClassicGroup(effects);
    let [now, ids] = [0, 0];
    const leaders = new Map<number, string>();
    const fresh = () => ({
      member: '',
      joined: undefined as Reply<'classicJoin'>['joined'],
      synced: false,
      waits: false,
    });
    const clients = [fresh(), fresh(), fresh()];

    const step = (client: ReturnType<typeof fresh>) => {
      const { member, joined } = client;
      const heard = (fault: string | undefined) => {
        client.waits = false;
        if (fault) Object.assign(client, { joined: undefined, synced: false });
        if (fault === 'UNKNOWN_MEMBER_ID') client.member = '';
      };
      if (client.waits) return;
      if (joined && client.synced) return heard(classic.heartbeat({ member, generation: joined.generation }, now));
      client.waits = true;
      if (!joined) {
        return classic.join(joinOf(member || `m${ids++}`, { member, confirmId: true }), now, (reply) => {
          Object.assign(client, { member: reply.member, joined: reply.joined });
          heard(reply.fault);
          if (!reply.joined) return;
          const { generation, leader } = reply.joined;
          expect(leaders.get(generation) ?? leader, `seed ${seed}`).toBe(leader);
          leaders.set(generation, leader);
        });
      }
      const { generation, members } = joined;
      const assignments = assignmentsFor(
        members.map((each) => each.member),
        generation,
      );
      classic.sync({ group, member, generation, assignments }, now, ({ fault, synced }) => {
        client.synced = true;
        heard(fault);
        if (synced) expect(synced.assignment, `seed ${seed}`).toBe(`${member} in ${generation}`);
      });
    };
    const pass = (ms: number) => {
      now += ms;
      if (classic.deadline <= now) classic.tick(now);
      expect(classic.deadline, `seed ${seed}`).toBeGreaterThan(now);
    };

    for (let round = 0; round < 80; round++) {
      const [client, roll] = [random.pick(clients), random.next()];
      if (roll < 0.75) step(client);
      else if (roll < 0.8) classic.leave(client, now);
      else if (roll < 0.95) pass(random.pick([100, 6000, REBALANCE_MS]));
      else {
        // The log may end between two records of one decision.
        const members = new Map([...stored.members].filter(() => random.chance(0.9)));
        stored = { group: stored.group, members };
        classic = new ClassicGroup(effects, stored.group);
        classic.restore(new Map(members), now);
        for (const each of clients) each.waits = false;
      }
    }
    for (let round = 0; round < 40; round++) {
      clients.forEach(step);
      pass(1000);
    }
    expect(classic.record, `seed ${seed}`).toMatchObject({ state: 'Stable', members: 3 });
    expect(clients.map(({ joined, synced }) => synced && joined?.generation)).toEqual(
      Array(3).fill(classic.record.generation),
    );
  }
});
