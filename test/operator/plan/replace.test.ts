import { describe, expect, test } from 'vitest';
import type { TopicSpec } from '../../../crds/topic-schema.ts';
import { GiB, MINUTE } from '../../../crds/units.ts';
import type { Snapshot } from '../../../operator/snapshot.ts';
import { planSet } from '../../../operator/plan/plan.ts';
import { Random } from '../../support/random.ts';
import { World } from './world.ts';

const running = (spec: TopicSpec = {}) => new World().apply('orders', spec).settle();
const later = (world: World, ms: number) => ((world.settle().now += ms), world.settle());
const claimOf = (world: World, broker: number) => world.objects.PersistentVolumeClaim.get(`logtopic-orders-${broker}`)!;
const ask = (world: World, ...brokers: number[]) => {
  for (const broker of brokers)
    world.annotateClaim(broker, { 'logtopic.dev/replace': claimOf(world, broker).metadata!.uid! });
  return world;
};
const deletions = (world: World) => world.writes.filter((write) => /^(delete|force|evict) (Pod|Pers)/.test(write));
const live = (world: World, topic = 'orders') => world.partitions(topic).map((one) => world.liveReplicas(one));
const progress = (world: World) => world.condition('Progressing')!;
const remedy = (world: World) => planSet(world.snapshot()).outages[0]?.remedy;
const guest = { hostedBy: 'orders' };
const unattended = { partitions: 2, brokers: { replaceAfter: '30m' } };

function demandCopies(world: World, least: number) {
  world.check = () => {
    const fewest = Math.min(...[...world.objects.LogPartition.values()].map((one) => world.liveReplicas(one)));
    if (fewest < least) throw new Error(`Only ${fewest} replicas are left after: ${world.writes.slice(-3).join(', ')}`);
  };
  return world;
}

/** Until the operator has made this write. */
function runUntil(world: World, write: string) {
  for (let round = 0; !world.writes.includes(write); round++) {
    if (round > 50) throw new Error(`It never came to: ${write}`);
    world.tick();
    world.pass();
  }
  return world;
}

describe('a node that stays dead', () => {
  const spare = { partitions: 4, brokers: { count: 4 } };

  test('has its replicas moved to a spare broker after ten minutes, and gets them back when it returns', () => {
    const world = later(running(spare).killNode('node1'), 10 * MINUTE - 1000);
    expect([live(world).sort(), remedy(world)]).toEqual([
      [2, 2, 2, 3],
      expect.stringContaining('From 2030-01-01T00:10:00Z on, its replicas move to spare brokers'),
    ]);
    later(demandCopies(world, 2), 1000);
    expect([live(world), live(world, '__consumer_offsets')]).toEqual([[3, 3, 3, 3], [3]]);
    expect([world.status().moves, deletions(world)]).toEqual([undefined, []]);

    demandCopies(world, 3).deadNodes.clear();
    expect([...world.settle().volumeOf(1)!.keys()].filter((name) => name.startsWith('orders'))).toHaveLength(3);
    expect([progress(world).reason, claimOf(world, 1).metadata?.annotations?.['logtopic.dev/down-since']]).toEqual([
      'UpToDate',
      undefined,
    ]);
  });

  test('keeps its ten minutes when its Node is deleted, and starts them again after a return', () => {
    const world = later(running(spare).killNode('node1'), 9 * MINUTE);
    world.deadNodes.clear();
    later(world.settle().killNode('node1'), 9 * MINUTE).removedNodes.add('node1');
    expect(live(world.settle())).toContain(2);
    expect(live(later(world, MINUTE))).toEqual([3, 3, 3, 3]);
  });

  test('is healed by a broker that is added, and until then nothing is changed', () => {
    const world = later(running().killNode('node1'), 60 * MINUTE);
    expect([live(world), deletions(world), world.status().moves]).toEqual([[2], [], undefined]);
    expect(remedy(world)).toMatch(/raising brokers.count.*kubectl logtopic replace orders-1 -n shop$/);
    expect(live(world.apply('orders', { brokers: { count: 4 } }).settle())).toEqual([3]);
  });

  test('keeps a partition that has no other replica, and does not hold up those that have', () => {
    const world = running({ partitions: 20, replicas: 1, brokers: { count: 4 } });
    world.apply('audit', { ...guest, partitions: 4 }).settle();
    const before = world.partitions().map(({ spec }) => spec.replicas.map(({ broker }) => broker).includes(1));
    later(world.killNode('node1'), 10 * MINUTE);
    expect(world.partitions().map(({ spec }) => JSON.stringify(spec.replicas) === '[{"broker":1}]')).toEqual(before);
    expect(live(world, 'audit')).toEqual([3, 3, 3, 3]);
  });

  test('is never the reason why a partition gives up a replica', () => {
    const world = later(running(spare).killNode('node1'), 10 * MINUTE);
    demandCopies(world, 3).apply('orders', { ...spare, brokers: { count: 3 } });
    expect([live(world.settle()), world.objects.Pod.size]).toEqual([[3, 3, 3, 3], 4]);
  });

  test('does not stop a guest or a partition from being added, which get their last replica later', () => {
    const world = running().killNode('node1').settle();
    world.apply('audit', guest).apply('orders', { partitions: 2 }).settle();
    expect([live(world, 'audit'), live(world)]).toEqual([[2], [2, 2]]);
    expect([world.condition('Ready', 'audit')?.status, world.condition('Degraded', 'audit')?.status]).toEqual([
      'True',
      'True',
    ]);
    expect(live(later(world, 10 * MINUTE), 'audit')).toEqual([2]);
    world.deadNodes.clear();
    expect([live(world.settle(), 'audit'), live(world)]).toEqual([[3], [3, 3]]);
  });

  test('gets no new partition in the minute before Kubernetes notices', () => {
    const world = running();
    world.silent.add(1);
    world.apply('audit', guest).apply('orders', { partitions: 2 }).settle();
    expect(world.condition('Ready')?.status).toBe('True');
    world.killNode('node1').settle();
    expect([live(world, 'audit'), live(world)]).toEqual([[2], [2, 2]]);
  });

  test('stops a guest whose records may be on its volume from starting empty', () => {
    const world = running()
      .apply('audit', { ...guest, replicas: 1 })
      .settle();
    const { topicId, replicas } = world.partitions('audit')[0]!.spec;
    world.objects.LogTopic.delete('audit');
    world
      .settle()
      .killNode(`node${replicas[0]!.broker}`)
      .settle()
      .apply('audit', { ...guest, replicas: 1 });
    expect([later(world, 60 * MINUTE).partitions('audit'), world.condition('Ready', 'audit')?.reason]).toEqual([
      [],
      'InspectingVolumes',
    ]);
    world.deadNodes.clear();
    expect(world.settle().status('audit').topicId).toBe(topicId);
  });

  test('is not what a broker is that only the operator cannot reach', () => {
    const world = running(spare);
    const { reports } = world.snapshot();
    world.overrides = { reports: new Map([...reports].filter(([broker]) => broker !== 1)) };
    expect(later(later(world, 5 * MINUTE), 60 * MINUTE).volumeOf(1)?.size).toBe(reports.get(1)!.replicas.length);
    expect(planSet(world.snapshot()).outages).toEqual([]);
  });
});

describe('brokers.replaceAfter', () => {
  test.each([
    ['is not ready', (_: World) => {}, 'force Pod orders-1'],
    ['was deleted', (world: World) => void world.removedNodes.add('node1'), 'delete Pod orders-1'],
  ])('replaces the broker of a node that %s, once, and not early', (_, harm, removal) => {
    const world = running(unattended).killNode('node1').settle();
    harm(demandCopies(world, 2));
    expect([deletions(later(world, 30 * MINUTE - 1000)), remedy(world)]).toEqual([
      [],
      expect.stringContaining('From 2030-01-01T00:30:00Z on, brokers.replaceAfter'),
    ]);
    expect([live(later(world, 1000)), progress(world).reason]).toEqual([[3, 3], 'UpToDate']);
    expect(deletions(later(world, 120 * MINUTE))).toEqual(['delete PersistentVolumeClaim logtopic-orders-1', removal]);
  });

  test.each([
    [{}, 'too few other replicas'],
    [{ replicas: 5 }, 'several nodes are down (node1, node2)'],
  ])('deletes nothing with two nodes gone, for %j', (spec, says) => {
    const world = running({ ...unattended, ...spec })
      .killNode('node1')
      .killNode('node2');
    expect([deletions(later(world, 600 * MINUTE)), progress(world)]).toMatchObject([
      [],
      { reason: 'ReplaceWaiting', message: expect.stringContaining(says) },
    ]);
  });

  test('gives a pod that has just lost its node five minutes to find another', () => {
    const world = later(running(unattended).killNode('node1'), 29 * MINUTE);
    world.removedNodes.add('node1');
    expect(later(world, 4 * MINUTE).destroyed).toEqual([]);
    expect(later(world, MINUTE).destroyed).toHaveLength(1);
  });

  test('replaces two brokers of one node, one after the other', () => {
    const world = new World();
    world.nodeOf = (broker) => `node${broker % 3}`;
    world.apply('orders', { partitions: 4, brokers: { count: 4, replaceAfter: '1m' } }).settle();
    world.killNode('node0').settle().behind.add(0);
    expect(later(demandCopies(world, 2), MINUTE).destroyed).toEqual(['logtopic-orders-0']);
    world.behind.clear();
    expect([world.settle().destroyed.length, live(world)]).toEqual([2, [3, 3, 3, 3]]);
  });

  test('leaves alone a broker that is down on a working node, and a paused set', () => {
    const crashing = running(unattended);
    crashing.silent.add(1);
    expect(deletions(later(later(crashing, 5 * MINUTE), 600 * MINUTE))).toEqual([]);
    expect(deletions(crashing.killNode('node1').settle())).toEqual([]);
    const paused = running(unattended).killNode('node1').settle();
    expect(
      deletions(later(paused.apply('orders', unattended, { 'logtopic.dev/paused': 'true' }), 600 * MINUTE)),
    ).toEqual([]);
  });

  test('leaves alone a broker that answers from a node that Kubernetes has lost', () => {
    const world = running(unattended);
    world.overrides = { reports: world.snapshot().reports };
    expect(deletions(later(ask(world.killNode('node1'), 1), 600 * MINUTE))).toEqual([]);
    expect(progress(world).message).toContain('it still answers');
  });

  test('is called off if the node returns before the claim is deleted, even for an operator that missed that', () => {
    const world = running(unattended).killNode('node1').settle();
    world.now += 30 * MINUTE;
    world.pass();
    const marked = world.snapshot();
    expect(planSet(marked).stages.flat()).toContainEqual(expect.objectContaining({ action: 'delete' }));
    world.deadNodes.clear();
    world.settle().pass(Infinity, marked);
    expect([deletions(world.settle()), progress(world).reason]).toEqual([[], 'UpToDate']);
  });

  test('is finished if the node returns after that, but not while its volume is needed', () => {
    const world = running(unattended).killNode('node1').settle();
    world.now += 30 * MINUTE;
    runUntil(world, 'delete PersistentVolumeClaim logtopic-orders-1').deadNodes.clear();
    world.killNode('node2').apply('orders', unattended, { 'logtopic.dev/restart': 'now' }).settle();
    expect([world.destroyed, live(world), progress(world).message]).toEqual([
      [],
      [2, 2],
      expect.stringContaining('Do not delete the pod'),
    ]);
    demandCopies(world, 2).deadNodes.clear();
    expect([world.settle().destroyed, live(world)]).toEqual([['logtopic-orders-1'], [3, 3]]);
  });
});

describe('a replacement that was asked for', () => {
  test.each<[string, TopicSpec, (world: World) => unknown, string]>([
    ['another replica is behind', {}, (world) => world.behind.add(2), 'too few other replicas of orders-0'],
    ['another replica does not answer', {}, (world) => world.silent.add(2), '1 of orders-0, whose minInSync is 2'],
    ['another replica is damaged', {}, (world) => world.damaged.add(2), 'too few other replicas'],
    [
      "another replica's claim is deleted",
      {},
      (world) => world.remove('PersistentVolumeClaim', 'logtopic-orders-2'),
      'too few other replicas',
    ],
    ['no replica can be spared', { replicas: 2 }, () => {}, 'Raise replicas above minInSync'],
    [
      'a guest has its only replica there',
      {},
      (world) => world.apply('audit', { ...guest, replicas: 1, partitions: 3 }).settle(),
      'too few other replicas of audit-',
    ],
    [
      'the new class does not exist',
      {},
      (world) => world.apply('orders', { storage: { className: 'fsat' } }),
      'no storage class fsat',
    ],
    [
      'the records would not fit',
      {},
      (world) => (world.apply('orders', { storage: { size: '2Gi' } }).replicaBytes = GiB),
      'would not fit a new volume of 2Gi',
    ],
  ])('waits while %s', (_, spec, harm, says) => {
    const world = running(spec);
    harm(world);
    ask(world, 1).settle();
    expect(claimOf(world, 1).metadata?.deletionTimestamp).toBeUndefined();
    expect([world.destroyed, progress(world)]).toMatchObject([
      [],
      { reason: 'ReplaceWaiting', message: expect.stringContaining(says) },
    ]);
  });

  test.each([{ inSyncCopies: 1 }, { epoch: 2 }])(
    'does not go by a status that brokers have left behind: %j',
    (news) => {
      const world = ask(running().killNode('node1').settle(), 1);
      const { reports } = world.snapshot();
      const dropped = [...reports].map(([broker, report]) => {
        return [broker, { ...report, replicas: report.replicas.map((one) => ({ ...one, ...news })) }] as const;
      });
      world.overrides = { reports: new Map(dropped) };
      expect(deletions(world.settle())).toEqual([]);
    },
  );

  test.each(['answers', 'died after the guest went', 'died before the guest went'])(
    'waits while a broker that %s holds retained records',
    (when) => {
      const world = running().apply('audit', guest).settle();
      if (when.includes('before')) world.killNode('node1').settle();
      world.objects.LogTopic.delete('audit');
      if (when.includes('after')) world.settle().killNode('node1');
      expect([deletions(ask(world, 1).settle()), progress(world).message]).toEqual([
        [],
        expect.stringContaining('the retained records of audit would lose a replica'),
      ]);
      const note = / (topics\.logtopic\.dev\/\S+)-$/.exec(progress(world).message)?.[1];
      if (note) world.annotateClaim(1, { [note]: null });
      else world.apply('audit', guest);
      expect(world.settle().destroyed).toEqual(['logtopic-orders-1']);
    },
  );

  test('does not wait for the records of a guest that said delete', () => {
    const world = running()
      .apply('audit', { ...guest, storage: { onDelete: 'delete' } })
      .settle();
    world.killNode('node1').objects.LogTopic.delete('audit');
    expect([ask(world, 1).settle().destroyed, world.partitions('audit')]).toEqual([['logtopic-orders-1'], []]);
  });

  test('waits while nobody knows what the volume holds', () => {
    const world = running().killNode('node1').annotateClaim(1, { 'logtopic.dev/topics-noted': null });
    expect([deletions(ask(world, 1).settle()), progress(world).message]).toEqual([
      [],
      expect.stringContaining('has never said'),
    ]);
    expect(world.annotateClaim(1, { 'logtopic.dev/topics-noted': 'true' }).settle().destroyed).toHaveLength(1);

    const revived = running();
    revived.objects.LogTopic.clear();
    ask(revived.settle().killNode('node1').apply('orders', {}), 1).settle();
    expect([revived.destroyed, revived.partitions()]).toEqual([[], []]);
  });

  test('is not one that a restore brought back with the annotations of another claim', () => {
    const world = running().annotateClaim(1, { 'logtopic.dev/replace': 'old', 'logtopic.dev/replacing': 'old' });
    expect([deletions(world.settle()), progress(world).reason]).toEqual([[], 'UpToDate']);
  });

  test.each([
    ['changes the class', {}, { className: 'fixed' }, 'CannotChangeClass', 'fixed 8Gi'],
    [
      'grows what cannot expand',
      { className: 'fixed' },
      { className: 'fixed', size: '20Gi' },
      'CannotExpand',
      'fixed 20Gi',
    ],
    ['shrinks', {}, { size: '2Gi' }, 'CannotShrink', 'standard 2Gi'],
  ])('%s, one broker at a time, and never unasked', (_, from, storage, reason, result) => {
    const spec = { minInSync: 1, brokers: { replaceAfter: '1m' } };
    const world = demandCopies(running({ ...spec, storage: from }), 2);
    later(world.apply('orders', { ...spec, storage }), 600 * MINUTE);
    expect([deletions(world), world.condition('StorageReady')]).toMatchObject([
      [],
      { reason, message: expect.stringContaining('kubectl logtopic replace orders-0 orders-1 orders-2 -n shop') },
    ]);
    const volumes = ask(world, 0, 1, 2).settle().claims();
    expect(volumes.map(({ spec }) => `${spec?.storageClassName} ${spec?.resources?.requests?.storage}`)).toEqual([
      result,
      result,
      result,
    ]);
    expect([world.destroyed.length, world.condition('StorageReady')?.status]).toEqual([3, 'True']);
  });

  test('that comes together with the change of class gets the new class', () => {
    const world = ask(running(), 1);
    world.pass();
    world.apply('orders', { storage: { className: 'fixed' } }).pass();
    expect(deletions(world)).toEqual([]);
    expect(claimOf(world.settle(), 1).spec?.storageClassName).toBe('fixed');
  });

  test('separates replicas that share a node', () => {
    const world = new World();
    world.nodeOf = (broker) => `node${broker >> 1}`;
    world.apply('orders', {}).settle().nodeOf = (broker) => `other${broker}`;
    expect(world.settle().condition('Spread')).toMatchObject({
      reason: 'SharedNode',
      message: expect.stringContaining('kubectl logtopic replace'),
    });
    expect(ask(world, 1).settle().condition('Spread')?.status).toBe('True');
  });

  test('goes ahead for one broker only when two operators have each marked another', () => {
    const world = ask(running({ minInSync: 1 }), 0, 1);
    for (const broker of [0, 1])
      world.annotateClaim(broker, { 'logtopic.dev/replacing': claimOf(world, broker).metadata!.uid! });
    world.pass();
    expect(deletions(world)).toEqual([]);
    expect(demandCopies(world, 2).settle().destroyed).toEqual(['logtopic-orders-0', 'logtopic-orders-1']);
  });

  test.each(Array.from({ length: 12 }, (_, seed) => seed))(
    'converges when operators die between writes or act on old views, and the node comes back (seed %i)',
    (seed) => {
      const random = new Random(seed);
      const spec = { minInSync: random.int(1, 2), brokers: { count: random.int(3, 4), replaceAfter: '12m' } };
      const world = demandCopies(running(spec).killNode('node1'), 2);
      const views: Snapshot[] = [];
      const flaky = () => {
        views.push(world.snapshot());
        if (random.chance(0.5))
          world.pass(Infinity, views[random.int(Math.max(0, views.length - 8), views.length - 1)]);
        world.pass(random.int(0, 3));
      };
      ask(world.apply('orders', { ...spec, storage: { className: 'fixed' } }), 0, 2);
      const returnsAt = random.int(10, 24);
      for (let round = 0; round < 30; round++, world.now += MINUTE) {
        if (round === returnsAt) world.deadNodes.clear();
        flaky();
        world.tick();
      }
      world.settle(flaky).settle();
      expect(world.destroyed.filter((name) => !name.endsWith('-1')).sort()).toEqual([
        'logtopic-orders-0',
        'logtopic-orders-2',
      ]);
      expect(world.destroyed.length).toBeLessThanOrEqual(3);
      expect([live(world), progress(world).reason]).toEqual([[3], 'UpToDate']);
    },
  );
});
