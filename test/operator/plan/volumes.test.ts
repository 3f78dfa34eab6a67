import { describe, expect, test } from 'vitest';
import type { TopicSpec } from '../../../crds/topic-schema.ts';
import { GiB, MiB, MINUTE } from '../../../crds/units.ts';
import { World } from './world.ts';

const running = (spec: TopicSpec = {}) => new World().apply('orders', spec).settle();
const later = (world: World, ms: number) => ((world.settle().now += ms), world.settle());
const sizes = (world: World) => [...new Set(world.claims().map(({ spec }) => spec?.resources?.requests?.storage))];
const restarts = (world: World) => world.writes.filter((write) => /^(evict|delete) Pod/.test(write));
const storage = (world: World) => world.condition('StorageReady')!;
const small = { retention: { time: '1d' } };
const typo = { hostedBy: 'orders', traffic: { writeRate: '1Mi', cacheWindow: '0s' } };
const SKIP = 'logtopic.dev/skip-growth-delay';

describe('a large growth', () => {
  test('waits ten minutes, and says who asks for it and how to go ahead', () => {
    const world = later(running(small).apply('audit', typo), 10 * MINUTE - 1000);
    expect([sizes(world), world.status().pendingGrowth, world.condition('Ready', 'audit')?.status]).toEqual([
      ['2Gi'],
      { after: '2030-01-01T00:10:00Z', size: '741Gi' },
      'True',
    ]);
    expect([world.status().state, world.status('audit').state]).toEqual(['GrowthPending', 'GrowthPending']);
    expect(storage(world).message).toMatch(/from 2Gi to 741Gi.* audit \(1Mi\/s × 7d.*skip-growth-delay=741Gi$/);
    expect([sizes(later(world, 1000)), world.status().pendingGrowth]).toEqual([['741Gi'], undefined]);
  });

  test('never happens for a guest that is deleted in time, and the next one waits afresh', () => {
    const world = later(running(small).apply('audit', typo), 12_000);
    world.objects.LogTopic.delete('audit');
    expect([sizes(later(world, 60 * MINUTE)), storage(world).status]).toEqual([['2Gi'], 'True']);
    expect(sizes(world.apply('audit', typo).settle())).toEqual(['2Gi']);
  });

  test('starts its wait again when still more is asked for', () => {
    const world = later(running(small).apply('audit', typo), 9 * MINUTE);
    expect(sizes(later(world.apply('other', typo), 9 * MINUTE))).toEqual(['2Gi']);
  });

  test.each([
    ['2Gi', '52Gi', '52Gi'],
    ['2Gi', '53Gi', '2Gi'],
    ['100Gi', '400Gi', '400Gi'],
    ['100Gi', '401Gi', '100Gi'],
  ])('is more than four times and 50Gi: %s asked to be %s is %s', (from, to, result) => {
    expect(
      sizes(
        running({ storage: { size: from } })
          .apply('orders', { storage: { size: to } })
          .settle(),
      ),
    ).toEqual([result]);
  });

  test.each<[string, (world: World) => unknown, string]>([
    ['a volume is filling', (world) => (world.usedBytes = 1.8 * GiB), '741Gi'],
    ['a volume is as full as planned', (world) => (world.usedBytes = 1.6 * GiB), '2Gi'],
    [
      'a volume is about to fill',
      (world) => (world.overrides = { writeRates: new Map([['audit', 20 * MiB]]) }),
      '741Gi',
    ],
    ['the host names the size', (world) => world.apply('orders', small, { [SKIP]: '741Gi' }), '741Gi'],
    ['the host named a smaller size', (world) => world.apply('orders', small, { [SKIP]: '100Gi' }), '2Gi'],
    ['the host skips every wait', (world) => world.apply('orders', small, { [SKIP]: 'true' }), '741Gi'],
    ['that guest skips it', (world) => world.apply('audit', typo, { [SKIP]: 'true' }), '741Gi'],
    ['another guest skips its own', (world) => world.apply('other', { hostedBy: 'orders' }, { [SKIP]: 'true' }), '2Gi'],
  ])('when %s', (_, change, result) => {
    const world = running(small).apply('audit', typo).settle();
    change(world);
    expect(sizes(world.settle())).toEqual([result]);
  });

  test('does not reach new volumes early either, and waits only once where volumes cannot expand', () => {
    const spec = { ...small, storage: { className: 'fixed' } };
    const world = running(spec).apply('audit', typo).settle();
    expect(sizes(world.apply('orders', { ...spec, brokers: { count: 4 } }).settle())).toEqual(['2Gi']);
    expect(storage(later(later(world, 10 * MINUTE), MINUTE)).reason).toBe('CannotExpand');
    world.remove('PersistentVolumeClaim', 'logtopic-orders-0').remove('Pod', 'orders-0');
    expect([sizes(world.settle()), storage(world).reason]).toEqual([['2Gi', '741Gi'], 'CannotExpand']);
  });

  test('is not what a new volume makes to catch up with the others', () => {
    const world = later(running(small).apply('audit', typo), 10 * MINUTE);
    expect(sizes(world.apply('orders', { ...small, brokers: { count: 4 } }).settle())).toEqual(['741Gi']);
  });
});

describe('storage.guestLimit', () => {
  const host = (guestLimit: string) => ({ ...small, storage: { guestLimit } });
  const guest = { hostedBy: 'orders' };
  const reasons = (world: World, ...names: string[]) =>
    names.map((name) => world.condition('Progressing', name)?.reason);

  test('refuses a guest that does not fit, and takes it once the limit is raised', () => {
    const world = later(running(host('20Gi')).apply('audit', typo).apply('fits', guest), 60 * MINUTE);
    expect([sizes(world), world.partitions('audit'), reasons(world, 'audit', 'fits')]).toEqual([
      ['9Gi'],
      [],
      ['GuestLimitExceeded', 'UpToDate'],
    ]);
    expect(world.condition('Ready', 'audit')?.message).toMatch(
      /needs 7\d\dGi .*storage.guestLimit of orders \(20Gi\) leaves 12/,
    );
    expect(sizes(later(world.apply('orders', host('1Ti')), 10 * MINUTE))).toEqual(['749Gi']);
  });

  test('lets a guest that is edited past it run on as it was, and displaces no other', () => {
    const world = running(host('20Gi')).apply('a', guest).apply('b', guest).settle();
    const before = world.partitions('a')[0]!.spec;
    later(world.apply('a', { ...guest, retention: { time: '14d' } }), 60 * MINUTE);
    expect([reasons(world, 'a', 'b'), world.condition('Ready', 'a')?.status]).toEqual([
      ['GuestLimitExceeded', 'UpToDate'],
      'True',
    ]);
    expect([world.partitions('a')[0]!.spec, sizes(world), restarts(world)]).toEqual([before, ['17Gi'], []]);
  });

  test('keeps a guest that was accepted before a smaller one that comes later', () => {
    const world = running(host('8Gi')).apply('b', guest).settle();
    expect(reasons(world.apply('a', { ...guest, ...small }).settle(), 'a', 'b')).toEqual([
      'GuestLimitExceeded',
      'UpToDate',
    ]);
  });
});

describe('quantities', () => {
  test.each<TopicSpec>([
    { brokers: { resources: { requests: { memory: '1G' } } } },
    { brokers: { resources: { limits: { memory: '1500M', cpu: 1000 } } } },
    { storage: { size: '1G' } },
  ])('that the API server spells otherwise cost no write: %j', (spec) => {
    const world = running(spec);
    world.writes.length = 0;
    expect([world.settle().writes, world.condition('Progressing')?.reason]).toEqual([[], 'UpToDate']);
  });

  test('restart no pod for being spelt otherwise', () => {
    const spec = (cpu: string | number, memory: string) => ({ brokers: { resources: { requests: { cpu, memory } } } });
    const world = running(spec('1100m', '1Gi')).apply('orders', spec(1.1, '1024Mi')).settle();
    expect([restarts(world), world.status().sizing?.cpu]).toEqual([[], '1100m']);
  });
});

describe('a claim', () => {
  test.each(['standard', 'fixed'])('of the class %s that is larger than it asked for is left as it is', (className) => {
    const world = new World();
    world.driver = () => ({ capacity: { storage: '100Gi' } });
    world.apply('orders', { storage: { className } }).settle();
    world.apply('orders', { storage: { className, size: '90Gi' } }).settle();
    expect([sizes(world), storage(world)]).toMatchObject([
      ['8Gi'],
      { status: 'True', message: expect.stringContaining('100Gi') },
    ]);
  });

  const stuck = (world: World, type: string, storage?: string) => {
    const condition = { type, status: 'True', message: 'quota is used up', lastTransitionTime: new Date(world.now) };
    world.driver = () => ({
      capacity: { storage: '8Gi' },
      conditions: [condition],
      ...(storage && { allocatedResourceStatuses: { storage } }),
    });
    return world.apply('orders', { storage: { size: '30Gi' } }).settle();
  };

  test.each([
    ['Resizing', 'Expanding', 'waiting for the storage driver'],
    ['FileSystemResizePending', 'Expanding', 'its file system has yet to'],
    ['ControllerResizeError', 'ResizeFailed', 'quota is used up'],
    ['NodeResizeError', 'ResizeFailed', 'quota is used up'],
  ])('with the condition %s draws no advice to replace it, whatever else is asked', (type, reason, says) => {
    const world = stuck(running(), type);
    // The class has since been deleted, so it no longer allows expansion.
    world.overrides = { storageClasses: new Map() };
    for (const next of [{ size: '10Gi' }, { size: '40Gi', className: 'fixed' }]) {
      expect(storage(world.apply('orders', { storage: next }).settle())).toMatchObject({
        reason,
        message: expect.stringContaining(says),
      });
      expect(JSON.stringify(world.status())).not.toMatch(/replace/i);
    }
  });

  test('whose size the driver has refused takes a smaller one', () => {
    const world = stuck(running(), 'ControllerResizeError', 'ControllerResizeInfeasible');
    expect(sizes(world.apply('orders', { storage: { size: '10Gi' } }).settle())).toEqual(['10Gi']);
  });

  test('whose file system grows only when it is mounted has its pod restarted, once', () => {
    const world = stuck(later(running(), MINUTE), 'FileSystemResizePending');
    expect(restarts(later(world, 4 * MINUTE))).toEqual([]);
    expect(restarts(later(later(world, MINUTE), 60 * MINUTE))).toHaveLength(3);
  });

  test('that someone deleted keeps its pod through a roll', () => {
    const world = running().remove('PersistentVolumeClaim', 'logtopic-orders-2');
    world.apply('orders', {}, { 'logtopic.dev/restart': 'now' }).settle();
    expect([restarts(world), world.destroyed]).toEqual([[], []]);
  });
});
