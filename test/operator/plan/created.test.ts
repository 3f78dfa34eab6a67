import { expect, test } from 'vitest';
import { ACCESS_ENTRY } from '../../../crds/access.ts';
import { connectionSecretName, derivedName } from '../../../crds/names.ts';
import type { TopicSpec } from '../../../crds/resolve.ts';
import { planAccess } from '../../../operator/plan/access/access.ts';
import { Random } from '../../support/random.ts';
import { World } from './world.ts';

const host = { createdTopics: { names: ['*'] } } satisfies TopicSpec;
const hosting = (spec: TopicSpec = {}) => new World().apply('orders', { ...host, ...spec }).settle();
const creating = (topic: string, more = {}) =>
  ({ action: 'create', topic, creation: `made ${topic}`, ...more }) as const;
const deleting = (world: World, topic: string) =>
  ({ action: 'delete', topic, topicId: world.partitions(topic)[0]?.spec.topicId }) as const;
const objectOf = (topic: string) => derivedName('orders', topic);
const stored = (world: World, topic: string) =>
  [0, 1, 2].flatMap((broker) => [...world.volumeOf(broker)!.values()]).filter((log) => log.topic === topic);
const kindsWritten = (world: World, from: number) =>
  [...new Set(world.writes.slice(from).map((write) => write.split(' ')[1]))].sort();

test('creating a topic writes a guest from a fixed list of fields, and touches nothing else of the set', () => {
  const world = hosting();
  const [pods, from] = [world.podUids(), world.writes.length];
  const settings = [{ name: 'retention.time', value: 'forever' }];
  world.change(creating('Word_Counts', { partitions: 2, replicas: 1, settings }));
  const quick = world.writes.length;
  world.settle();
  const { metadata, spec } = world.objects.LogTopic.get(objectOf('Word_Counts'))!;
  expect(metadata).toMatchObject({
    name: expect.stringMatching(/^orders-word-counts-\w{10}$/),
    labels: { 'logtopic.dev/created-by': 'api' },
  });
  expect(spec).toEqual({
    ...{ topicName: 'Word_Counts', hostedBy: 'orders', partitions: 2, replicas: 3 },
    ...{ retention: { time: 'forever' }, storage: { onDelete: 'delete' } },
  });
  expect(world.condition('Ready', metadata.name)?.status).toBe('True');
  expect([kindsWritten(world, from), kindsWritten(world, quick)]).toEqual([
    ['LogPartition', 'LogTopic', 'Role'],
    ['LogTopic'],
  ]);
  expect(world.podUids()).toEqual(pods);
  // What release 0.1.0 goes by, which cannot tell that the LogTopic is there.
  expect(world.partitions('Word_Counts')[0]!.metadata.annotations).toMatchObject({
    'logtopic.dev/on-delete': 'retain',
  });
});

test('the host is sized for the whole allowance, and two sets may use one name', () => {
  const disks = [new World().apply('orders', {}).settle(), hosting()].map((world) => world.status().sizing!.disk);
  expect(disks).toEqual(['8Gi', '33Gi']);
  expect(derivedName('a', 'b-c')).not.toBe(derivedName('a-b', 'c'));
});

test('a shorter retention counts at once, and a late change leaves a successor alone', () => {
  const world = hosting().change(creating('a')).settle();
  const late = deleting(world, 'a');
  world.change({ ...late, action: 'alter', settings: [{ name: 'retention.time', value: '1h' }] }).settle();
  expect(world.partitions('a')[0]!.spec.settings.retentionMs).toBe(3_600_000);
  world.change(late);
  expect(() => world.change(creating('a'))).toThrow('still being deleted');
  expect(stored(world.settle(), 'a')).toEqual([]);
  world.change(creating('a')).settle();
  expect(() => world.change(late)).toThrow('made again');
  expect(world.status().retained).toBeUndefined();
});

test("a declared topic refuses every change, and its kept records are not a program's to take", () => {
  const world = hosting().apply('guest', { hostedBy: 'orders', topicName: '_Guest' }).settle();
  expect(() => world.change(deleting(world, '_Guest'))).toThrow('Only LogTopic "guest"');
  expect(() => world.change({ action: 'alter', topic: 'orders', partitions: 5 })).toThrow('Only LogTopic "orders"');
  world.remove('LogTopic', 'guest').settle();
  expect(() => world.change(creating('_Guest'))).toThrow('records of a declared topic');
  expect(stored(world, '_Guest')).toHaveLength(3);
});

test('without its label a created topic is a declared one, with the same records', () => {
  const world = hosting().change(creating('a')).settle();
  const { topicId } = world.partitions('a')[0]!.spec;
  const object = world.objects.LogTopic.get(objectOf('a'))!;
  world.objects.LogTopic.set(objectOf('a'), { ...object, metadata: { ...object.metadata, labels: {} } });
  expect(
    world
      .settle()
      .partitions('a')
      .map(({ spec }) => [spec.topicId, spec.creation]),
  ).toEqual([[topicId, undefined]]);
  expect(() => world.change(deleting(world, 'a'))).toThrow('Only LogTopic');
});

test('of two LogTopics with one name, the second gets neither partitions, grants nor a Secret', async () => {
  const guest = (user: string) => ({
    hostedBy: 'orders',
    topicName: 'Same',
    access: { grants: [{ user, can: ['consume' as const] }] },
  });
  const world = hosting().apply('z', guest('first')).settle().apply('a', guest('second')).settle();
  expect(world.condition('Ready', 'a')).toMatchObject({
    reason: 'TopicNameTaken',
    message: expect.stringContaining('LogTopic z'),
  });
  const steps = (await planAccess(world.snapshot(), new Map()))!.stages.flat();
  expect(steps.map(({ name }) => name).filter((name) => name.endsWith('connection'))).toEqual([
    'orders-connection',
    'z-connection',
  ]);
  const { data } = steps.find(({ kind }) => kind === 'ConfigMap')!.body as { data: Record<string, string> };
  expect(JSON.parse(data[ACCESS_ENTRY]!).grants).toEqual([{ topic: 'Same', to: 'user:first', can: ['consume'] }]);
});

test('with one broker away a topic is made on the others and widened later, and with two it waits', () => {
  const world = hosting();
  world.silent.add(2);
  world.change(creating('a')).settle();
  expect(
    world
      .partitions('a')[0]!
      .status!.inSync.map(({ broker }) => broker)
      .sort(),
  ).toEqual([0, 1]);
  world.silent.add(1);
  expect(() => world.change(creating('b'))).toThrow('every broker must first say what it has');
  world.silent.clear();
  expect(world.settle().partitions('a')[0]!.status!.inSync).toHaveLength(3);
});

test('created topics do not keep the brokers, and come back with their host', () => {
  const world = hosting().change(creating('a')).settle();
  const { topicId } = world.partitions('a')[0]!.spec;
  expect(world.remove('LogTopic', 'orders').settle().objects.Pod.size).toBe(0);
  expect(world.apply('orders', host).settle().partitions('a')[0]!.spec.topicId).toBe(topicId);
});

test.each([1, 2, 3, 4, 5, 6, 7, 8])(
  'changes, stale passes and an operator that dies at any write converge (seed %i)',
  (seed) => {
    const [world, random] = [hosting(), new Random(seed)];
    let stale = world.snapshot();
    for (let step = 0; step < 60; step++) {
      const topic = random.pick(['a', 'b']);
      const limit = random.pick([0, 1, 2, 3, Infinity, Infinity]);
      const changes = [
        creating(topic, { creation: `${step}`, partitions: random.pick([1, 3]) }),
        deleting(world, topic),
        { ...deleting(world, topic), action: 'alter', partitions: 4 } as const,
      ];
      try {
        world.change(random.pick(changes), limit);
      } catch (error) {
        expect(['TOPIC_EXISTS', 'UNKNOWN_TOPIC', 'TIMEOUT']).toContain((error as { code: string }).code);
      }
      if (random.pick([true, false])) world.pass(random.pick([1, 2, Infinity]), random.pick([stale, world.snapshot()]));
      if (random.pick([true, false])) world.tick();
      if (random.pick([true, false])) stale = world.snapshot();
    }
    world.settle();
    for (const topic of ['a', 'b']) {
      const partitions = world.objects.LogTopic.get(objectOf(topic))?.spec.partitions ?? 0;
      expect(world.partitions(topic).filter(({ status }) => status?.inSync.length === 3)).toHaveLength(partitions);
      expect(stored(world, topic)).toHaveLength(3 * partitions);
      expect(new Set(stored(world, topic).map(({ topicId }) => topicId)).size).toBe(Math.sign(partitions));
    }
  },
);

test("neither another topic's creation nor a restart of the brokers shows as a created topic's progress", () => {
  const world = hosting().change(creating('first')).settle();
  const before = world.status(objectOf('first'));
  world.change(creating('second')).pass();
  expect(world.status(objectOf('first'))).toEqual(before);
  world.settle().apply('orders', host, { 'logtopic.dev/restart': 'now' });
  const reasons = new Set();
  world.settle(() => {
    reasons.add(
      `${world.condition('Progressing')?.reason} ${world.condition('Progressing', objectOf('first'))?.reason}`,
    );
    return world.pass();
  });
  expect(reasons).toContain('Rolling UpToDate');
  expect([...reasons].filter((one) => !String(one).endsWith(' UpToDate'))).toEqual([]);
});

test('the longest topic name still gives its Secret a name that Kubernetes takes', () => {
  expect([242, 243, 249].map((length) => connectionSecretName('x'.repeat(length)).length)).toEqual([253, 128, 128]);
});
