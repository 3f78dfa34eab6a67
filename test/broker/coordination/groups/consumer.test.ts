import { expect, test } from 'vitest';
import { IDLE_GROUP_MS } from '../../../../broker/coordination/groups/kafka/classic-coordinator.ts';
import { SESSION_TIMEOUT_MS } from '../../../../broker/coordination/groups/kafka/consumer-coordinator.ts';
import type { Request } from '../../../../protocol/messages/operations.ts';
import { Random } from '../../../support/random.ts';
import { Member, Rig, turn } from './rig.ts';
import type { Broker } from './rig.ts';

type Heartbeat = Request<'consumerHeartbeat'>;

const group = 'billing';

/** Behaves as Kafka's client does: it takes up what it is given at once, and says so with its next heartbeat. */
class Consumer {
  broker: Broker;
  epoch = 0;
  assignment: NonNullable<Heartbeat['owned']> = [];
  readonly id: string;
  readonly #joining: Partial<Heartbeat>;

  constructor(broker: Broker, id: string, joining: Partial<Heartbeat> = {}) {
    this.broker = broker;
    this.id = id;
    this.#joining = { topics: ['orders'], rebalanceTimeoutMs: 20_000, ...joining };
  }

  get reading() {
    return this.assignment.flatMap(({ topicId, partitions }) => partitions.map((one) => `${topicId}/${one}`));
  }

  send(more: Partial<Heartbeat> = {}, mayRead?: (group: string, topic: string) => boolean) {
    const { id: member, epoch, assignment: owned } = this;
    const { instance } = this.#joining;
    const request = {
      group,
      member,
      instance,
      epoch,
      owned,
      clientId: 'test',
      host: '/',
      ...(epoch === 0 && this.#joining),
    };
    return this.broker.call('consumerHeartbeat', { ...request, ...more }, {}, mayRead);
  }

  async beat(...asked: Parameters<Consumer['send']>) {
    const { fault, epoch, assignment } = await this.send(...asked);
    this.epoch = epoch;
    this.assignment = fault ? [] : (assignment ?? this.assignment);
    return fault;
  }

  async commit(partition: number, offset: number, generation = this.epoch) {
    const request = { group, member: this.id, generation, offsets: [{ topic: 'orders', partition, offset }] };
    return (await this.broker.call('classicCommit', request)).fault;
  }
}

async function settle(...consumers: Consumer[]) {
  for (let round = 0; round < 4; round++)
    for (const consumer of consumers) expect(await consumer.beat()).toBeUndefined();
}

async function start() {
  const rig = new Rig();
  const broker = await rig.takeOver();
  const a = new Consumer(broker, 'a');
  await settle(a);
  return { rig, broker, a };
}

test('a partition moves only once its owner has said that it has let go', async () => {
  const { broker, a } = await start();
  const [b, all] = [new Consumer(broker, 'b'), a.assignment];
  expect(a.reading).toHaveLength(4);
  await b.beat();
  const { epoch } = a;
  await a.beat();
  expect([a.reading.length, a.epoch]).toEqual([2, epoch]);
  // It is still committing, and says nothing or that it has all.
  for (const owned of [undefined, all]) await a.beat({ owned });
  await b.beat();
  expect(b.reading).toEqual([]);
  expect((await broker.call('consumerDescribe', { group })).state).toBe('Reconciling');
  await settle(a, b);
  expect([...a.reading, ...b.reading].sort()).toEqual([0, 1, 2, 3].map((one) => `id-1/${one}`));
  expect(await broker.call('classicList', {})).toMatchObject({ groups: [{ type: 'consumer', state: 'Stable' }] });
});

test('a commit needs the present epoch, or a partition that the member had by then and still has', async () => {
  const { broker, a } = await start();
  const [b, first] = [new Consumer(broker, 'b'), a.epoch];
  await settle(b, a);
  const [kept, lost] = [a, b].map(({ assignment }) => assignment[0]!.partitions[0]!);
  expect([await a.commit(kept!, 20, first), await a.commit(lost!, 20, first)]).toEqual([
    undefined,
    'STALE_MEMBER_EPOCH',
  ]);
  expect([await b.commit(lost!, 30), await b.commit(lost!, 40, b.epoch + 1)]).toEqual([
    undefined,
    'STALE_MEMBER_EPOCH',
  ]);
  expect(await new Consumer(broker, 'stranger').commit(0, 1, -1)).toBe('UNKNOWN_MEMBER_ID');
  expect((await broker.offsets()).filter(Boolean).sort()).toEqual([20, 30]);
});

test('a member that is silent, or that holds on, is removed and must join again', async () => {
  const { rig, broker, a } = await start();
  const [b, all] = [new Consumer(broker, 'b'), a.assignment];
  await b.beat();
  await a.beat({ owned: all });
  await rig.clock.advance(20_001);
  expect(await a.beat({ owned: all })).toBe('FENCED_MEMBER_EPOCH');
  await settle(b);
  expect(b.reading).toHaveLength(4);
  await rig.clock.advance(SESSION_TIMEOUT_MS + 1);
  await turn();
  expect(await b.beat()).toBe('UNKNOWN_MEMBER_ID');
  await rig.clock.advance(IDLE_GROUP_MS);
  await turn();
  expect(await broker.call('classicList', {})).toEqual({ groups: [] });
});

test("a static member's successor gets its partitions once it has left, and fences it", async () => {
  const { broker, a } = await start();
  const [old, next] = ['old', 'next'].map((id) => new Consumer(broker, id, { instance: 'pod-1' }));
  await settle(old!, a);
  const [had, others] = [old!.reading, a.epoch];
  expect(await next!.beat()).toBe('UNRELEASED_INSTANCE_ID');
  await old!.send({ epoch: -2 });
  await settle(next!, a);
  expect([next!.reading, a.epoch]).toEqual([had, others]);
  expect(await old!.beat()).toBe('FENCED_INSTANCE_ID');
  expect(await broker.call('classicLeave', { group, members: [{ member: '', instance: 'pod-1' }] })).toEqual({
    faults: [null],
  });
});

test('a pattern follows the topics that the caller may read, and range keeps their numbers together', async () => {
  const rig = new Rig();
  for (const name of ['order-lines', 'order-secrets']) rig.topics.set(name, { id: name, partitions: 4 });
  const broker = await rig.takeOver();
  const joining = { topics: [], regex: 'order.*', assignor: 'range' };
  const both = ['a', 'b'].map((id) => new Consumer(broker, id, joining));
  const beat = async () => {
    for (const one of [...both, ...both, ...both]) await one.beat({}, (_, topic) => topic !== 'order-secrets');
    return both[1]!.reading.sort();
  };
  expect(await beat()).toEqual(['id-1/2', 'id-1/3', 'order-lines/2', 'order-lines/3']);
  rig.topics.delete('order-lines');
  await rig.clock.advance(5_000);
  expect(await beat()).toEqual(['id-1/2', 'id-1/3']);
  expect(await new Consumer(broker, 'c', { regex: '(?=a)' }).beat()).toBe('INVALID_REGULAR_EXPRESSION');
  expect(await new Consumer(broker, 'c', { assignor: 'other' }).beat()).toBe('UNSUPPORTED_ASSIGNOR');
});

test('it shares a group with our own members, but not with classic ones', async () => {
  const { broker, a } = await start();
  const ours = await new Member(broker, 'ours').beat();
  await settle(a);
  await ours.beat();
  expect([a.reading.length, ours.reading.length]).toEqual([2, 2]);
  const join = {
    member: '',
    newMember: 'c',
    confirmId: false,
    maySkipAssignment: false,
    clientId: '',
    host: '',
    topics: [],
  };
  const classic = {
    ...join,
    sessionTimeoutMs: 9_000,
    rebalanceTimeoutMs: 9_000,
    protocolType: 'consumer',
    protocols: [{ name: 'range', metadata: '' }],
  };
  expect((await broker.call('classicJoin', { group, ...classic })).fault).toBe('INCONSISTENT_GROUP_PROTOCOL');
  await broker.call('classicJoin', { group: 'old', ...classic });
  expect(await new Consumer(broker, 'b').beat({ group: 'old' })).toBe('GROUP_ID_NOT_FOUND');
});

test.each([1, 2, 3, 4, 5, 6])(
  'no partition has two readers, whatever is lost and whoever coordinates (seed %i)',
  async (seed) => {
    const [rig, random] = [new Rig(), new Random(seed)];
    rig.topics.set('orders', { id: 'id-1', partitions: 7 });
    let broker = await rig.takeOver();
    const consumers = ['a', 'b', 'c', 'd'].map((id) => new Consumer(broker, id));
    for (let step = 0; step < 150; step++) {
      const one = random.pick(consumers);
      const action = random.pick(['beat', 'beat', 'beat', 'beat', 'lose', 'leave', 'take over']);
      if (action === 'beat') await one.beat();
      else if (action === 'lose') await one.send().then(() => one.beat({ rebalanceTimeoutMs: 20_000 }));
      else if (action === 'leave')
        await one.send({ epoch: -1 }).then(() => Object.assign(one, { epoch: 0, assignment: [] }));
      else {
        broker = await rig.takeOver();
        for (const each of consumers) each.broker = broker;
      }
      const read = consumers.flatMap(({ reading }) => reading);
      expect(new Set(read).size).toBe(read.length);
    }
    await settle(...consumers);
    expect(consumers.map(({ reading }) => reading.length).sort()).toEqual([1, 2, 2, 2]);
  },
);
