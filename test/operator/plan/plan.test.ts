import { describe, expect, test } from 'vitest';
import { GiB } from '../../../crds/units.ts';
import { setNameOf } from '../../../operator/names.ts';
import type { Snapshot } from '../../../operator/snapshot.ts';
import { planSet } from '../../../operator/plan/plan.ts';
import { mayBeHandOver, statusOf } from '../../../operator/plan/status/status.ts';
import { Random } from '../../support/random.ts';
import { World } from './world.ts';

const running = (spec = {}) => new World().apply('orders', spec).settle();
const restarts = (world: World) => world.writes.filter((write) => /^(evict|delete) Pod/.test(write));
const layout = (world: World) =>
  world.partitions().map(({ spec }) => spec.replicas.map(({ broker, state }) => state ?? broker));
const sizes = (world: World) => world.claims().map(({ spec }) => spec?.resources?.requests?.storage);
const images = (world: World) => [...world.objects.Pod].sort().map(([, pod]) => pod.spec?.containers[0]?.image);

/** From now on, no partition that exists may have fewer live replicas in sync than this. */
function demandCopies(world: World, least: number) {
  const names = [...world.objects.LogPartition.keys()];
  world.check = () => {
    const short = names.find((name) => world.liveReplicas(world.objects.LogPartition.get(name)!) < least);
    if (short) throw new Error(`${short} has fewer than ${least} copies after: ${world.writes.at(-1)}`);
  };
}

describe('a new topic', () => {
  test('becomes a sized broker set, and then costs no write', () => {
    const world = running({ partitions: 6, traffic: { writeRate: '2Mi' }, retention: { time: '1h' } });
    expect(world.status()).toMatchObject({
      endpoint: 'ws://orders.shop.svc:9480',
      brokers: 3,
      observed: { inSync: '18/18' },
    });
    expect(world.status().conditions?.map(({ reason }) => reason)).toEqual([
      'Serving',
      'UpToDate',
      'AllInSync',
      'Apart',
      'AsSized',
      'AsDeclared',
    ]);
    expect(sizes(world)).toEqual(['10Gi', '10Gi', '10Gi']);
    expect(world.objects.Pod.get('orders-0')?.spec?.containers[0]?.resources).toMatchObject({
      requests: { memory: '1Gi' },
      limits: { memory: '1Gi' },
    });
    world.writes.length = 0;
    world.now += 86_400_000;
    expect(world.settle().writes).toEqual([]);
  });

  test('is not Ready until every replica is in sync, and then stays Ready with one down', () => {
    const world = new World().apply('orders', {});
    world.behind.add(1);
    expect(world.settle().condition('Ready')).toMatchObject({
      status: 'False',
      message: expect.stringContaining('orders-1 is not in sync'),
    });
    world.behind.clear();
    world.settle().silent.add(1);
    expect([world.settle().condition('Ready')?.status, world.condition('Degraded')?.reason]).toEqual([
      'True',
      'UnderReplicated',
    ]);
    world.silent.add(2);
    expect(world.settle().condition('Ready')).toMatchObject({ status: 'False', reason: 'Unavailable' });
  });

  test('is not called unavailable for gaining partitions', () => {
    const world = running({ partitions: 2 }).apply('orders', { partitions: 4 });
    const reasons = new Set();
    world.settle(() => (world.pass(), void reasons.add(world.condition('Ready')?.reason)));
    expect([...reasons]).toEqual(['AddingPartitions', 'Serving']);
  });

  test.each([
    [[0], true],
    [[0, 1], false],
  ])('whose brokers %j fall silent may be changing its leader: %s', (silent, expected) => {
    const world = running({ partitions: 3 });
    for (const broker of silent) world.silent.add(broker);
    const snapshot = world.snapshot();
    const plan = planSet(snapshot);
    const next = statusOf(snapshot, plan, plan.hosting.logTopics[0]!);
    expect(next.conditions?.[0]).toMatchObject({ type: 'Ready', reason: 'Unavailable' });
    expect(mayBeHandOver(snapshot, world.status(), next)).toBe(expected);
    expect(mayBeHandOver(snapshot, next, next)).toBe(false);
  });

  test('runs on one node, and says that its replicas share it', () => {
    const world = new World().apply('orders', {});
    world.nodeOf = () => 'only';
    expect([world.settle().condition('Ready')?.status, world.condition('Spread')?.reason]).toEqual([
      'True',
      'SharedNode',
    ]);
  });

  test('gets its replicas moved apart once it is known where the brokers run', () => {
    const world = new World().apply('orders', { partitions: 6, replicas: 2, brokers: { count: 4 } });
    world.nodeOf = (broker) => `node${broker >> 1}`;
    expect(world.settle().condition('Spread')?.status).toBe('True');
  });

  test.each(['x'.repeat(53), 'a.b', '9lives', 'orders-brokers', setNameOf('a.b')])(
    'named %s gets a valid name of its own',
    (name) => {
      expect(setNameOf(name)).toMatch(/^[a-z][a-z0-9-]{0,40}-[0-9a-f]{10}$/);
      expect(setNameOf(name)).not.toBe(name);
    },
  );

  test('has drift in its objects undone, and keeps what others added to them', () => {
    const world = running();
    const service = world.objects.Service.get('orders')!;
    service.spec!.selector = { other: 'pods' };
    service.metadata!.annotations = { theirs: 'yes' };
    world.objects.Role.clear();
    expect(world.settle().objects.Service.get('orders')).toMatchObject({
      metadata: { annotations: { theirs: 'yes' } },
      spec: { selector: { 'logtopic.dev/broker-set': 'orders' } },
    });
    expect(world.objects.Role.get('orders-brokers')?.rules?.[1]?.resourceNames).toEqual(['orders-0', 'orders-offsets']);
  });
});

describe('a roll', () => {
  const more = { traffic: { cacheWindow: '1d' } };

  test('restarts each pod once, and never two at a time', () => {
    const world = running();
    demandCopies(world, 2);
    expect(restarts(world.apply('orders', more).settle())).toEqual([
      'evict Pod orders-2',
      'evict Pod orders-1',
      'evict Pod orders-0',
    ]);
  });

  test('restarts no other pod while a broker is behind, and says so', () => {
    const world = running();
    world.behind.add(0);
    world.settle().apply('orders', more).settle();
    expect(restarts(world)).toEqual(['evict Pod orders-0']);
    expect(world.condition('Progressing')?.message).toContain('Waiting, because pod orders-0 is not in sync');
    world.behind.clear();
    expect(restarts(world.settle())).toHaveLength(3);
  });

  test('stops at one pod with a bad image, and a corrected spec ends it', () => {
    const world = running();
    demandCopies(world, 2);
    expect(images(world.apply('orders', { brokers: { image: 'bad' } }).settle())).toEqual([
      'logtopic:1',
      'logtopic:1',
      'bad',
    ]);
    expect(world.condition('Progressing')?.message).toContain('ImagePullBackOff');
    expect(restarts(world.apply('orders', {}).settle())).toEqual(['evict Pod orders-2', 'delete Pod orders-2']);
    expect(world.condition('Progressing')?.reason).toBe('UpToDate');
  });

  test('says when writes will pause', () => {
    const world = running({ replicas: 1 }).apply('orders', { replicas: 1, ...more });
    world.pass();
    expect(world.condition('Progressing')?.message).toContain('writes pause');
    expect(restarts(world.settle())).toHaveLength(1);
  });

  test('to a new default image waits for its turn, gives the turn back, and passes a pinned set by', () => {
    const [world, pinned] = [running(), running({ brokers: { image: 'mine' } })];
    const marker = () => world.objects.StatefulSet.get('orders')?.metadata?.annotations?.['logtopic.dev/upgrading'];
    world.overrides = { image: 'logtopic:2', mayUpgrade: false };
    expect([restarts(world.settle()), world.condition('Progressing')?.reason]).toEqual([[], 'UpgradeQueued']);
    pinned.overrides = world.overrides = { image: 'logtopic:2' };
    world.pass();
    expect(marker()).toBe('logtopic:2');
    expect([images(world.settle()), marker()]).toEqual([['logtopic:2', 'logtopic:2', 'logtopic:2'], undefined]);
    expect(restarts(pinned.settle())).toEqual([]);
  });

  test('follows the restart annotation, but not its removal, and nothing happens while paused', () => {
    const world = running();
    const restart = { 'logtopic.dev/restart': 'now' };
    world.apply('orders', { partitions: 2 }, { ...restart, 'logtopic.dev/paused': 'true' }).settle();
    expect([restarts(world), world.partitions().length, world.condition('Progressing')?.reason]).toEqual([
      [],
      1,
      'Paused',
    ]);
    expect(restarts(world.apply('orders', { partitions: 2 }, restart).settle())).toHaveLength(3);
    expect(restarts(world.apply('orders', { partitions: 2 }).settle())).toHaveLength(3);
  });

  test('applies and removes what podTemplate says, and refuses fields that it may not set', () => {
    const podTemplate = { metadata: { labels: { team: 'a' } }, spec: { tolerations: [{ key: 'storage' }] } };
    const world = running({ brokers: { podTemplate } });
    expect(world.objects.Pod.get('orders-0')).toMatchObject(podTemplate);
    world.apply('orders', { brokers: { podTemplate: { spec: { hostNetwork: true } } } }).settle();
    expect([world.condition('Progressing')?.reason, restarts(world)]).toEqual(['InvalidSpec', []]);
    expect(world.apply('orders', {}).settle().objects.Pod.get('orders-0')?.spec?.tolerations).toBeUndefined();
  });
});

describe('scaling', () => {
  test('to five brokers and back evens the load, restarts nothing, and never lacks a replica', () => {
    const world = running({ partitions: 10 });
    const pods = world.podUids();
    demandCopies(world, 3);
    world.apply('orders', { partitions: 10, brokers: { count: 5 } }).settle();
    expect(
      [0, 1, 2, 3, 4].map(
        (broker) =>
          layout(world)
            .flat()
            .filter((one) => one === broker).length,
      ),
    ).toEqual([6, 6, 6, 6, 6]);
    expect(
      layout(world)
        .map(([leader]) => leader)
        .sort(),
    ).toEqual([0, 0, 1, 1, 2, 2, 3, 3, 4, 4]);
    world.apply('orders', { partitions: 10, brokers: { count: 3 } }).settle();
    expect([world.podUids(), world.volumeOf(3)?.size, world.volumeOf(4)?.size]).toEqual([pods, 0, 0]);
  });

  test('keeps a pod whose replicas cannot be replaced yet, and copies only a few partitions at a time', () => {
    const world = running({ partitions: 20, replicas: 1, brokers: { count: 2 } });
    world.behind.add(0);
    world.apply('orders', { partitions: 20, replicas: 1, brokers: { count: 1 } }).settle();
    expect(world.objects.Pod.size).toBe(2);
    expect(
      [...world.objects.LogPartition.values()].filter(({ spec }) =>
        spec.replicas.some(({ state }) => state === 'joining'),
      ),
    ).toHaveLength(4);
    expect(world.status().moves?.partitions).toBe(10);
    world.behind.clear();
    expect([world.settle().objects.Pod.size, world.status().moves]).toEqual([1, undefined]);
  });

  test.each(Array.from({ length: 12 }, (_, seed) => seed))(
    'converges when operators die between writes or act on old views (seed %i)',
    (seed) => {
      const random = new Random(seed);
      const world = new World();
      const nodes = random.int(1, 6);
      world.nodeOf = (broker) => `node${broker % nodes}`;
      let old: Snapshot | undefined;
      const flaky = () => {
        if (old && random.chance(0.3)) world.pass(Infinity, old);
        old = world.snapshot();
        world.pass(random.int(1, 4));
      };
      let spec = { partitions: 1, replicas: 2, brokers: { count: 3 } };
      world.apply('orders', spec).settle(flaky).settle();
      const { topicId } = world.status();
      demandCopies(world, 2);
      for (let change = 0; change < 4; change++) {
        const replicas = random.int(2, 3);
        spec = {
          partitions: spec.partitions + random.int(0, 3),
          replicas,
          brokers: { count: random.int(replicas, 6) },
        };
        world.apply('orders', spec);
        for (let round = random.int(1, 25); round > 0; round--) {
          flaky();
          world.tick();
        }
      }
      world.settle(flaky).settle();
      const copies = spec.partitions * spec.replicas;
      expect(world.status()).toMatchObject({
        topicId,
        brokers: spec.brokers.count,
        observed: { inSync: `${copies}/${copies}` },
      });
      expect(world.condition('Progressing')?.reason).toBe('UpToDate');
    },
  );
});

describe('storage', () => {
  test('grows in place with the retention, restarts nothing, and does not shrink', () => {
    const world = running();
    expect(sizes(world.apply('orders', { retention: { time: '14d' } }).settle())).toEqual(['16Gi', '16Gi', '16Gi']);
    world.apply('orders', { retention: { time: '14d' }, storage: { size: '10Gi' } }).settle();
    expect([sizes(world), restarts(world), world.condition('StorageReady')?.reason]).toEqual([
      ['16Gi', '16Gi', '16Gi'],
      [],
      'CannotShrink',
    ]);
  });

  test('of a class that cannot expand says so, and a replaced volume has the new size', () => {
    const world = running({ storage: { className: 'fixed' } });
    const pods = world.podUids();
    world.apply('orders', { storage: { className: 'fixed', size: '20Gi' } }).settle();
    expect([world.condition('StorageReady')?.reason, world.podUids()]).toEqual(['CannotExpand', pods]);
    world.objects.PersistentVolumeClaim.delete('logtopic-orders-2');
    expect(sizes(world.settle())).toEqual(['8Gi', '8Gi', '20Gi']);
  });

  test('grows as it fills, up to growUpTo, and then warns', () => {
    const world = running({ replicas: 1, storage: { growUpTo: '15Gi' } });
    world.usedBytes = 7 * GiB;
    expect(sizes(world.settle())).toEqual(['12Gi']);
    world.usedBytes = 14 * GiB;
    expect([sizes(world.settle()), world.condition('WithinSpec')?.reason]).toEqual([['15Gi'], 'DiskFilling']);
  });
});

describe('a deleted topic', () => {
  const remove = (world: World, name = 'orders') => (world.objects.LogTopic.delete(name), world.settle());

  test('comes back from its volumes with its id and all its partitions, once every broker has answered', () => {
    const world = running({ partitions: 4, replicas: 2, brokers: { count: 5 } });
    const { topicId } = world.status();
    expect(remove(world).objects.Pod.size).toBe(0);
    world.silent.add(4);
    world.apply('orders', { replicas: 2 }).settle();
    expect([world.partitions(), world.condition('Ready')?.reason]).toEqual([[], 'InspectingVolumes']);
    world.silent.clear();
    expect(world.settle().status()).toMatchObject({ topicId, brokers: 2, observed: { inSync: '8/8' } });
    expect(world.status().sizing?.notes).toEqual([expect.stringContaining('Set partitions: 4')]);
    expect(world.partitions()[0]?.spec.settings.retentionMs).toBeUndefined();
  });

  test('is not brought back from volumes that disagree', () => {
    const world = remove(running());
    world.volumeOf(1)!.get('orders-0')!.topicId = 'another';
    expect([world.apply('orders', {}).settle().condition('Ready')?.reason, world.partitions()]).toEqual([
      'ConflictingData',
      [],
    ]);
  });

  test('takes its volumes along only under onDelete: delete, and starts empty even if applied again at once', () => {
    const spec = { storage: { onDelete: 'delete' as const } };
    expect(remove(running(spec).apply('orders', {}).settle()).claims()).toHaveLength(3);
    expect(remove(running(spec)).claims()).toEqual([]);
    const world = running(spec);
    const { topicId } = world.status();
    world.objects.LogTopic.clear();
    expect(world.apply('orders', spec).settle().status().topicId).not.toBe(topicId);
    expect(world.condition('Ready')?.status).toBe('True');
  });

  const guest = (onDelete: 'retain' | 'delete') => ({ hostedBy: 'orders', storage: { onDelete } });
  const onDisk = (world: World) => [...world.volumeOf(0)!.keys()].sort();

  test('that was a guest loses its records only if it said so, and what it kept keeps the volumes', () => {
    const world = running({ storage: { onDelete: 'delete' } })
      .apply('kept', guest('retain'))
      .apply('wiped', guest('delete'))
      .settle();
    world.silent.add(2);
    expect(remove(remove(world, 'kept'), 'wiped').partitions('wiped')).toHaveLength(1);
    world.silent.clear();
    expect([onDisk(world.settle()), world.partitions('wiped')]).toEqual([
      ['__consumer_offsets-0', 'kept-0', 'orders-0'],
      [],
    ]);
    expect(remove(world).claims()).toHaveLength(3);
  });

  test('that was a host leaves its brokers to its guests, and takes no new ones', () => {
    const world = running().apply('guest', guest('retain')).settle();
    const pods = world.podUids();
    remove(world).apply('late', guest('retain')).settle();
    expect([
      world.podUids(),
      world.condition('Ready', 'guest')?.status,
      world.condition('Ready', 'late')?.reason,
    ]).toEqual([pods, 'True', 'HostNotFound']);
    expect(remove(world, 'guest').objects.Pod.size).toBe(0);
  });

  test('deletes nothing through a LogPartition that a restore brought back before its LogTopic', () => {
    const world = running().apply('guest', guest('delete')).settle();
    delete world.partitions('guest')[0]!.metadata.ownerReferences;
    expect(onDisk(remove(world, 'guest'))).toContain('guest-0');
  });
});

describe('guests', () => {
  test('are added without a restart until memory must grow, and the host is sized for the sum', () => {
    const world = running();
    for (let index = 0; index < 20; index++)
      world.apply(`guest${index}`, { hostedBy: 'orders', traffic: { readers: 3000 } });
    const skip = { 'logtopic.dev/skip-growth-delay': 'true' };
    expect(restarts(world.apply('orders', { brokers: { count: 3 } }, skip).settle())).toEqual([]);
    expect([sizes(world)[0], world.condition('Ready', 'guest7')?.status]).toEqual(['159Gi', 'True']);
    expect(restarts(world.apply('big', { hostedBy: 'orders', traffic: { writeRate: '1Mi' } }).settle())).toHaveLength(
      3,
    );
    world.objects.LogTopic.delete('big');
    expect(restarts(world.settle())).toHaveLength(3);
  });

  test('that cannot be served are told why, and harm no other', () => {
    const world = running({ replicas: 1, brokers: { count: 1 } });
    world
      .apply('wide', { hostedBy: 'orders' })
      .apply('own', { hostedBy: 'orders', replicas: 1, brokers: { image: 'x' } });
    world.apply('fine', { hostedBy: 'orders', replicas: 1 }).settle();
    const reasons = ['wide', 'own', 'fine', 'orders'].map((name) => world.condition('Ready', name)?.reason);
    expect(reasons).toEqual(['TooFewBrokers', 'InvalidSpec', 'Serving', 'Serving']);
  });
});

describe('a change that deletes records', () => {
  const settingsOf = (world: World) => world.partitions()[0]!.spec.settings;

  test.each([
    { spec: { retention: { time: '1h' } }, says: 'records older than 1h', then: { retentionMs: 3_600_000 } },
    {
      spec: { retention: { size: '1Gi' } },
      says: 'all but the newest 1Gi of each partition',
      then: { retentionBytes: GiB },
    },
    {
      spec: { cleanup: 'compact' as const },
      says: 'all but the latest record of each key',
      then: { cleanup: 'compact' },
    },
  ])('says "$says" and waits ten minutes', ({ spec, says, then }) => {
    const world = running().apply('orders', spec).settle();
    world.now += 599_000;
    expect(settingsOf(world.settle())).not.toMatchObject(then);
    expect(world.condition('DeletionPending')?.message).toContain(says);
    world.now += 1_000;
    expect(settingsOf(world.settle())).toMatchObject(then);
    expect(world.condition('DeletionPending')).toBeUndefined();
  });

  test('starts its wait again when it is changed, and is skipped only for the generation that is named', () => {
    const world = running()
      .apply('orders', { retention: { time: '1d' } })
      .settle();
    world.now += 599_000;
    world.apply('orders', { retention: { time: '1h' } }).settle().now += 2_000;
    expect(settingsOf(world.settle()).retentionMs).toBe(7 * 86_400_000);
    const skip = { 'logtopic.dev/skip-deletion-delay': '3' };
    expect(settingsOf(world.apply('orders', { retention: { time: '1h' } }, skip).settle()).retentionMs).toBe(3_600_000);
    expect(settingsOf(world.apply('orders', { retention: { time: '1m' } }, skip).settle()).retentionMs).toBe(3_600_000);
  });
});

test('observed figures are rewritten only when they move far, and too much traffic names the value to set', () => {
  const world = running({ traffic: { writeRate: '1Mi' } });
  const observe = (rate: number, lagRecords: number | null) => {
    const lag = [{ topic: 'orders', group: 'billing', lagRecords }] as never;
    world.overrides = { writeRates: new Map([['orders', rate]]), lag };
    world.writes.length = 0;
    return world.settle().writes.length;
  };
  expect([observe(1_000_000, 50_000), observe(1_100_000, 60_000), observe(4 * 2 ** 20, 60_000)]).toEqual([1, 0, 1]);
  expect(world.status().observed).toMatchObject({ writeRate: '4Mi', worstLag: 50_000, worstLagGroup: 'billing' });
  expect(world.condition('WithinSpec')).toMatchObject({
    status: 'False',
    message: expect.stringMatching(/writeRate: 5Mi$/),
  });
  observe(0, null);
  expect(world.status().observed?.worstLag).toBeUndefined();
});
