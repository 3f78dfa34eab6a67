import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Code } from '../../../../broker/listeners/kafka/codec/errors.ts';
import { storeDirectory } from '../../../../broker/local/layout.ts';
import { FileStore } from '../../../../broker/store/file.ts';
import type { AccessSpec } from '../../../../crds/access-schema.ts';
import { startGuarded } from '../../../access/support.ts';
import { startKafkaSet } from '../../../support/kafka-set.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';

async function open(port: number, token?: string) {
  const wire = await KafkaWire.open(port);
  onTestFinished(() => wire.close());
  if (token) await wire.logIn(token);
  return wire;
}

describe('grants and quotas', () => {
  const access = {
    oidc: { issuer: 'http://127.0.0.1:1', audience: 'unused' },
    grants: [
      { user: 'ada', can: ['produce', 'consume'], groups: ['billing-*', 'audit'] },
      { userGroup: 'ops', can: ['admin'] },
    ],
    quotas: [
      { identity: 'user:ada', writeRate: '1Mi' },
      { identity: 'user:ada', writeRate: '2Mi', readRate: '3Mi' },
      { identity: 'user:bob', connections: 5 },
      { readRate: '1Ki' },
    ],
  } satisfies AccessSpec;
  const others = { oidc: access.oidc, grants: [{ user: 'bob', can: ['consume'] }] } satisfies AccessSpec;
  const all = [
    'Group:ops 7 topic orders',
    'User:user:ada 3 group audit',
    'User:user:ada 3 group billing-…',
    'User:user:ada 3 topic orders',
    'User:user:ada 4 topic orders',
    'User:user:ada 4 transactional id *',
    'User:user:bob 3 group *',
    'User:user:bob 3 topic other',
  ];
  let broker: Awaited<ReturnType<typeof startGuarded>>;
  beforeAll(async () => void (broker = await startGuarded({ orders: { access }, other: { access: others } }, 0)));
  afterAll(() => broker?.stop());
  const asAdmin = async (topics?: string[]) => open(broker.kafkaPort!, await broker.token({ can: ['admin'], topics }));

  test.each([
    ['all', {}, undefined, [0, 1, 2, 3, 4, 5, 6, 7]],
    ['those on the topics that the caller administers', {}, ['other'], [6, 7]],
    ['those of a principal', { principal: 'Group:ops' }, undefined, [0]],
    ['those for an operation', { operation: 4 }, undefined, [4, 5]],
    ['those that name a topic', { resourceType: 2, resource: 'other', patternType: 3 }, undefined, [7]],
    ['those that cover a group', { resourceType: 3, resource: 'billing-1', patternType: 2 }, undefined, [2, 6]],
    ['those that deny', { permission: 2 }, undefined, []],
  ])('are described as ACLs: %s', async (_, filter, topics, wanted) => {
    const any = { resourceType: 1, patternType: 1, operation: 1, permission: 1 };
    const { resources } = await (await asAdmin(topics)).call('describeAcls', 3, { ...any, ...filter });
    const lines = resources.flatMap(({ resourceType, resource, patternType, acls }) => {
      const what = `${{ 2: 'topic', 3: 'group', 5: 'transactional id' }[resourceType]} ${resource}${patternType === 4 ? '…' : ''}`;
      return acls.map(({ principal, operation }) => `${principal} ${operation} ${what}`);
    });
    expect(lines.sort()).toEqual(wanted.map((index) => all[index]));
  });

  const ada = 'user:ada producer_byte_rate=1048576 consumer_byte_rate=3145728';
  const anyone = 'null consumer_byte_rate=1024';
  test.each([
    ['all', [], undefined, [ada, anyone]],
    ["only its own for one topic's admin", [], ['other'], [anyone]],
    ["a user's", [{ type: 'user', matchType: 0, match: 'user:ada' }], undefined, [ada]],
    ['the default', [{ type: 'user', matchType: 1 }], undefined, [anyone]],
    ["clients'", [{ type: 'client-id', matchType: 2 }], undefined, []],
  ])('are described as client quotas: %s', async (_, components, topics, wanted) => {
    const { entries } = await (await asAdmin(topics)).call('describeClientQuotas', 1, { components });
    const lines = entries!.map(({ entity, values }) =>
      [`${entity[0]!.name}`, ...values.map(({ key, value }) => `${key}=${value}`)].join(' '),
    );
    expect(lines).toEqual(wanted);
  });

  test('cannot be changed, and the refusal names their field', async () => {
    const wire = await asAdmin();
    const refusal = (field: string) => [{ error: Code.POLICY_VIOLATION, message: expect.stringContaining(field) }];
    expect((await wire.call('createAcls', 3, { acls: [{}] })).results).toMatchObject(refusal('access.grants'));
    expect((await wire.call('deleteAcls', 3, { filters: [{}] })).results).toMatchObject(refusal('access.grants'));
    expect((await wire.call('alterClientQuotas', 1, { entries: [{}] })).entries).toMatchObject(
      refusal('access.quotas'),
    );
  });
});

test('an election says why it cannot be held, and then waits for the preferred leader', async () => {
  const brokers = { failoverTimeout: '1s' };
  const set = await startKafkaSet({
    brokers: 3,
    topics: [
      { name: 'three', brokers },
      { name: 'lone', replicas: 1, partitions: 3, brokers },
    ],
  });
  onTestFinished(async () => void (await set.stop('SIGKILL')));
  const partitionsOf = async (wire: KafkaWire, name: string) =>
    (await wire.call('metadata', 12, { topics: [{ name }] })).topics[0]!.partitions;
  const first = await open(set.kafkaPorts[0]!);
  await expect.poll(async () => (await partitionsOf(first, 'three'))[0]!.inSync).toHaveLength(3);
  const preferred = (await partitionsOf(first, 'three'))[0]!.replicas[0]!;
  const lone = (await partitionsOf(first, 'lone')).find(({ replicas }) => replicas[0] === preferred)!.partition;
  const wire = await open(set.kafkaPorts[(preferred + 1) % 3]!);
  await expect.poll(async () => (await partitionsOf(wire, 'lone'))[lone]!.leader).toBe(preferred);
  const elect = async (name: string, partition: number, type = 0) => {
    const asked = { type, topics: [{ name, partitions: [partition] }], timeoutMs: 60_000 };
    return (await wire.call('electLeaders', 2, asked)).topics[0]!.partitions[0]!;
  };

  const { pid } = set.brokers[preferred]!;
  process.kill(pid, 'SIGSTOP');
  try {
    await expect.poll(() => elect('three', 0)).toMatchObject({ error: Code.PREFERRED_LEADER_NOT_AVAILABLE });
    const unclean = {
      error: Code.ELIGIBLE_LEADERS_NOT_AVAILABLE,
      message: expect.stringContaining('logtopic recover'),
    };
    expect(await elect('lone', lone, 1)).toMatchObject(unclean);
  } finally {
    process.kill(pid, 'SIGCONT');
  }
  await expect.poll(async () => (await elect('three', 0)).error).not.toBe(Code.PREFERRED_LEADER_NOT_AVAILABLE);
  expect((await partitionsOf(wire, 'three'))[0]!.leader).toBe(preferred);
});

test('only a partition whose replicas are being moved is listed as a reassignment', async () => {
  const set = await startKafkaSet({ brokers: 2, topics: [{ name: 'orders', partitions: 2, replicas: 1 }] });
  onTestFinished(async () => void (await set.stop('SIGKILL')));
  const wire = await open(set.kafkaPorts[0]!);
  const listed = async (topics: { name: string; partitions: number[] }[] | null) =>
    (await wire.call('listPartitionReassignments', 0, { topics })).topics;
  expect(await listed(null)).toEqual([]);
  // As the operator would.
  const store = await FileStore.open(storeDirectory(set.dataDir));
  const { spec } = (await store.read('orders-1'))!;
  const from = spec.replicas[0]!.broker;
  const to = 1 - from;
  const replicas = [{ broker: to, state: 'joining' } as const, { broker: from, state: 'leaving' } as const];
  await store.apply({ ...spec, replicas });
  const partitions = [{ partition: 1, replicas: [to, from], adding: [to], removing: [from] }];
  await expect.poll(() => listed(null)).toEqual([{ name: 'orders', partitions }]);
  expect(await listed([{ name: 'orders', partitions: [0] }])).toEqual([]);
});
