import { describe, expect, test } from 'vitest';
import { inventoryOf } from '../../../operator/plan/volumes/inventory.ts';
import { Random } from '../../support/random.ts';
import { World } from './world.ts';

const DAY = 86_400_000;
const guest = { hostedBy: 'orders', partitions: 2, retention: { time: '1d' } };
const hosting = (spec: object = guest, host = {}) => new World().apply('orders', host).apply('audit', spec).settle();
const remove = (world: World, ...names: string[]) => {
  for (const name of names) world.objects.LogTopic.delete(name);
  return world.settle();
};
const later = (world: World, ms: number) => ((world.now += ms), world.settle());
/** How many replicas of the topic lie on any volume. */
const stored = (world: World, topic = 'audit') =>
  [...world.volumes.values()].flatMap((volume) => [...volume.values()]).filter((copy) => copy.topic === topic).length;
/** Follows the command in the host's condition. */
const askForRemoval = (world: World) => {
  const [, key, value] = /logtopic orders --overwrite (\S+)=(\S+)$/.exec(world.condition('RecordsRetained')!.message)!;
  return world.apply('orders', world.objects.LogTopic.get('orders')!.spec, { [key!]: value! });
};
/** As release 0.1.0 left the claims. */
const forgetNotes = (world: World) => {
  for (const [name, claim] of world.objects.PersistentVolumeClaim)
    world.objects.PersistentVolumeClaim.set(name, { ...claim, metadata: { ...claim.metadata, annotations: {} } });
};

describe("a deleted guest's records", () => {
  test('are listed on the host, cost no write, and go once the newest has outlived its retention', () => {
    const world = remove(later(hosting(), 5 * DAY), 'audit');
    expect(world.status()).toMatchObject({
      state: 'RecordsRetained',
      retained: [{ topic: 'audit', since: '2030-01-06T00:00:01Z', size: '0', expires: '2030-01-07T00:00:01Z' }],
    });
    world.writes.length = 0;
    expect([stored(later(world, DAY)), world.writes]).toEqual([6, []]);
    expect([stored(later(world, 1000)), stored(world, 'orders')]).toEqual([0, 3]);
    expect([world.status().state, world.status().retained, world.partitions('audit')]).toEqual([
      'UpToDate',
      undefined,
      [],
    ]);
  });

  test.each([{ retention: { time: 'forever' } }, { cleanup: 'compact', retention: {} }])(
    'never expire under %j, and go when the command in the condition is run',
    (spec) => {
      const world = later(remove(hosting({ ...guest, ...spec }), 'audit'), 9999 * DAY);
      expect([stored(world), world.status().message]).toEqual([6, expect.stringContaining('kept until removed')]);
      expect(stored(askForRemoval(world).settle())).toBe(0);
    },
  );

  test('are not removed by an annotation that names another deletion, and the condition says so', () => {
    const world = remove(hosting(), 'audit');
    const { since } = world.status().retained![0]!;
    later(world.apply('audit', guest), 60_000);
    remove(world.apply('orders', {}, { 'logtopic.dev/remove-retained': `audit@${since}, audit` }), 'audit');
    expect([stored(world), world.status().message]).toEqual([6, expect.stringContaining('so it removes nothing')]);
  });

  test('come back with the topic, and their time starts again at its next deletion', () => {
    const world = hosting();
    const { topicId } = world.status('audit');
    later(remove(world, 'audit'), DAY - 60_000)
      .apply('audit', guest)
      .settle();
    expect([later(world, DAY).status('audit').topicId, world.status().retained]).toEqual([topicId, undefined]);
    expect(stored(later(remove(world, 'audit'), DAY))).toBe(6);
  });

  test.each([
    ['is paused', guest, { 'logtopic.dev/paused': 'true' }],
    ['is not valid', { ...guest, brokers: {} }, {}],
  ])('stay while a topic of that name %s', (_, spec, annotations) => {
    const world = remove(hosting(), 'audit').apply('audit', spec, annotations).settle();
    expect(stored(later(world, 2 * DAY))).toBe(6);
  });

  test.each([{ now: 9e12, apiNow: Date.UTC(2030, 0, 1) }, { apiNow: 9e12 }])(
    'outlast one wrong clock: %j',
    (clocks) => {
      const world = remove(hosting(), 'audit');
      world.overrides = clocks;
      expect(stored(world.settle())).toBe(6);
    },
  );

  test('are listed and expire if the host was deleted with the guest and comes back alone', () => {
    const world = later(remove(hosting(), 'audit', 'orders'), 9 * DAY)
      .apply('orders', {})
      .settle();
    expect([stored(world), world.status().retained]).toMatchObject([6, [{ expires: '2030-01-11T00:00:01Z' }]]);
    expect(stored(later(world, DAY + 1000))).toBe(0);
  });

  test('of which no retention was noted are listed, and kept until someone asks', () => {
    const world = remove(hosting(), 'audit');
    forgetNotes(world);
    expect(inventoryOf(world.claims()[0]!)).toBeUndefined();
    expect([stored(later(world.settle(), 999 * DAY)), world.status().retained]).toEqual([
      6,
      [{ topic: 'audit', since: expect.any(String) }],
    ]);
    expect(stored(askForRemoval(world).settle())).toBe(0);
  });

  test('are known on a broker that is down, and a topic applied during their removal waits and starts empty', () => {
    const world = hosting();
    const { topicId } = world.status('audit');
    world.silent.add(2);
    expect(inventoryOf(remove(world, 'audit').claims()[2]!)?.map(({ topic }) => topic)).toContain('audit');
    askForRemoval(world).settle().apply('audit', guest).settle();
    expect([stored(world), world.status('audit').state]).toEqual([2, 'RemovingPrevious']);
    world.silent.clear();
    expect(world.settle().status('audit')).toMatchObject({ state: 'UpToDate' });
    expect(world.status('audit').topicId).not.toBe(topicId);
  });

  test('once removed, are not removed again from a new topic of that name by an operator with an old view', () => {
    const world = remove(hosting(), 'audit');
    askForRemoval(world).pass();
    const old = world.snapshot();
    world.settle().apply('audit', guest).settle().writes.length = 0;
    world.pass(Infinity, old);
    expect([world.settle().writes, stored(world)]).toEqual([[], 6]);
  });

  test('go from the volume of a broker that was scaled away, too', () => {
    const world = remove(hosting({ ...guest, partitions: 4 }, { brokers: { count: 4 } }), 'audit');
    expect(world.apply('orders', { brokers: { count: 3 } }).settle().objects.Pod.size).toBe(3);
    expect([stored(later(world, 2 * DAY)), world.objects.Pod.size]).toEqual([0, 3]);
  });

  test('are never listed if it said onDelete: delete', () => {
    const world = hosting({ ...guest, storage: { onDelete: 'delete' } });
    world.check = () => expect(world.status().retained).toBeUndefined();
    expect(stored(remove(world, 'audit'))).toBe(0);
  });

  test.each([0, 1, 2, 3, 4, 5, 6, 7, 8, 9])(
    'come back whole or not at all when two operators race a removal against the return (seed %i)',
    (seed) => {
      const random = new Random(seed);
      const world = hosting();
      const { topicId } = world.status('audit');
      remove(world, 'audit').now += 2 * DAY;
      const views = [world.snapshot()];
      world.apply('audit', guest);
      let returned = false;
      world.check = () => {
        returned ||= world.partitions('audit').some(({ spec }) => spec.topicId === topicId && !spec.replicas[0]!.state);
        if (returned) expect(stored(world)).toBe(6);
      };
      for (let round = 0; round < 12; round++) {
        views.push(world.snapshot());
        world.pass(random.int(1, 4), random.chance(0.4) ? views[0] : views[random.int(1, views.length - 1)]);
        world.tick();
      }
      expect(world.settle().condition('Ready', 'audit')?.status).toBe('True');
      expect(world.status('audit').topicId === topicId).toBe(returned);
    },
  );
});

describe('a topic whose earlier records are on other brokers', () => {
  /** The world's one broker set is `orders`, so the old volumes are relabelled as those of another. */
  const beside = (old: World, set: string, name: string, spec: object) => {
    const world = new World().apply('orders', {}).apply(name, spec);
    const labels = { 'logtopic.dev/broker-set': set };
    world.overrides = { otherClaims: old.claims().map((one) => ({ ...one, metadata: { ...one.metadata, labels } })) };
    return world.settle().status(name);
  };

  test('says where a former guest has them, until when, and how to read or remove them', () => {
    const { state, message } = beside(remove(hosting(), 'audit'), 'old', 'audit', guest);
    expect(state).toBe('RecordsElsewhere');
    expect(message).toMatch(/volumes of orders, until 2030-01-02.*with hostedBy: orders\..*remove-retained=audit@/);
  });

  test('says so too if their host is gone, and advises deleting no volume that others use', () => {
    const { state, message } = beside(remove(hosting(), 'audit', 'orders'), 'old', 'audit', guest);
    expect([state, message]).toEqual(['RecordsElsewhere', expect.not.stringContaining('delete pvc')]);
  });

  test('says nothing once they have gone', () => {
    expect(beside(later(remove(hosting(), 'audit'), 2 * DAY), 'old', 'audit', guest).state).toBe('UpToDate');
  });
});

describe('a topic that is applied again', () => {
  test.each([
    ['unchanged', {}, 'RetentionResumes', 'UpToDate'],
    ['keeping more', { retention: { time: '9d' } }, 'RetentionResumes', 'UpToDate'],
    ['keeping less', { retention: { time: '1d' } }, 'KeepsLess', 'DeletionPending'],
    ['compacted', { cleanup: 'compact-and-delete' as const }, 'KeepsLess', 'DeletionPending'],
  ])('%s is told apart from one that deletes records', (_, spec, reason, state) => {
    for (const before of [hosting(), new World().apply('orders', {}).settle()]) {
      const world = remove(before, 'orders').apply('orders', spec).settle();
      expect([world.condition('DeletionPending')?.reason, world.status().state]).toEqual([reason, state]);
    }
  });

  test('is warned if nothing says what it kept before', () => {
    const world = remove(hosting(), 'orders', 'audit');
    forgetNotes(world);
    expect(world.apply('orders', {}).settle().status().state).toBe('DeletionPending');
  });
});
