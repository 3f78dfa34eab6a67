import { describe, expect, test } from 'vitest';
import { diagnoseSet } from '../../../cli/doctor/diagnose-cluster.ts';
import { reportOf } from '../../../cli/doctor/report.ts';
import { GiB, MiB } from '../../../crds/units.ts';
import type { BrokerReport } from '../../../operator/snapshot.ts';
import { isWarning, newsOf } from '../../../operator/plan/status/state.ts';
import { World } from './world.ts';

const running = (spec = {}) => new World().apply('orders', spec).settle();
const guest = { hostedBy: 'orders' };

/** Settles with the brokers' answers changed, and gives the Warning Events that the topic gets. */
function warnings(world: World, change = (report: BrokerReport) => report, name = 'orders') {
  const events: string[] = [];
  world.settle(() => {
    const [snapshot, before] = [world.snapshot(), world.status(name)];
    const reports = new Map([...snapshot.reports].map(([broker, report]) => [broker, change(report)]));
    world.pass(Infinity, { ...snapshot, reports });
    events.push(
      ...newsOf(before, world.status(name))
        .filter(isWarning)
        .map(({ reason }) => reason),
    );
  });
  return events;
}

const withDisk =
  (disk: Partial<BrokerReport['disk']>, ...brokers: number[]) =>
  (report: BrokerReport) =>
    brokers.includes(report.broker) ? { ...report, disk: { ...report.disk, ...disk } } : report;
const FULL = { freeBytes: MiB, full: true };

function doctor(world: World) {
  const say = (...words: string[]) => words.join(' ');
  const findings = diagnoseSet({ snapshot: world.snapshot(), failures: new Map() }, { logtopic: say, kubectl: say });
  return reportOf(findings, { topics: 1, partitions: 1, brokers: 3 });
}

describe('a full volume', () => {
  test('makes the topic not Ready, is not hidden by the write rate, and names the size to set', () => {
    const world = running();
    world.overrides = { writeRates: new Map([['orders', MiB]]) };
    expect(warnings(world, withDisk(FULL, 0, 1, 2))).toEqual(['DiskFull', 'DiskFilling']);
    expect(world.condition('Ready')).toMatchObject({ status: 'False', reason: 'DiskFull' });
    expect(world.status()).toMatchObject({
      state: 'DiskFull',
      message: expect.stringMatching(/^Writes to orders-0 are refused\. logtopic-orders-0.*spec\.storage\.size: 12Gi$/),
    });
    expect(world.condition('WithinSpec')?.message).toMatch(/100% full.*traffic\.writeRate/);
    world.overrides = {};
    expect(world.settle().condition('Ready')?.status).toBe('True');
  });

  test('at growUpTo says that the limit is reached, before and after writes stop', () => {
    const world = running({ storage: { growUpTo: '10Gi' } });
    world.usedBytes = 7 * GiB;
    expect(world.settle().condition('StorageReady')).toMatchObject({ status: 'True', reason: 'Grown' });
    world.usedBytes = 9 * GiB;
    const remedy = expect.stringMatching(/growUpTo \(10Gi\) is reached.*spec\.storage\.growUpTo: 15Gi$/);
    expect(warnings(world)).toContain('GrowthLimitReached');
    expect(world.status()).toMatchObject({ state: 'GrowthLimitReached', message: remedy });
    warnings(world, withDisk(FULL, 0, 1, 2));
    expect(world.condition('StorageReady')).toMatchObject({ status: 'False', reason: 'DiskFull', message: remedy });
  });

  test('that keeps room for compaction grows, though it is not 80% used', () => {
    const world = running({ storage: { growUpTo: '10Gi' } });
    warnings(world, withDisk({ freeBytes: 3 * GiB, full: true }, 0));
    expect(world.claims().map(({ spec }) => spec?.resources?.requests?.storage)).toEqual(['10Gi', '8Gi', '8Gi']);
  });

  test('of one follower shows, though the topic still takes writes', () => {
    const world = running();
    warnings(world, withDisk(FULL, (world.partitions()[0]!.status!.leader + 1) % 3));
    expect([world.condition('Ready')?.status, world.status().state]).toEqual(['True', 'DiskFull']);
  });

  test('of too many followers is named as what stops the leader', () => {
    const world = running();
    const followers = [0, 1, 2].filter((broker) => broker !== world.partitions()[0]!.status!.leader);
    warnings(world, (report) => ({
      ...withDisk(FULL, ...followers)(report),
      replicas: report.replicas.map((copy) => ({ ...copy, writable: false })),
    }));
    expect(world.condition('Ready')).toMatchObject({ status: 'False', reason: 'DiskFull' });
  });

  test('that refuses only the guest above its plan stops only that guest', () => {
    const world = running().apply('audit', guest).settle();
    warnings(world, withDisk({ refusedTopics: ['audit'] }, 0, 1, 2));
    expect([world.status('audit').state, world.condition('Ready')?.status]).toEqual(['DiskFull', 'True']);
    expect(world.status('audit').message).toContain('above its planned disk');
  });

  test('shows while the topic is paused, and clears', () => {
    const world = running().apply('orders', {}, { 'logtopic.dev/paused': 'true' }).settle();
    warnings(world, withDisk(FULL, 0, 1, 2));
    expect([world.status().state, world.settle().status().state]).toEqual(['DiskFull', 'Paused']);
  });
});

describe('the state is the worst thing that is true', () => {
  const claim = (world: World) => world.objects.PersistentVolumeClaim.get('logtopic-orders-1')!;
  const cases: [string, RegExp, (world: World) => unknown][] = [
    ['CannotChangeClass', /replace/i, (world) => world.apply('orders', { storage: { className: 'fixed' } })],
    ['CannotShrink', /replace/i, (world) => world.apply('orders', { storage: { size: '1Gi' } })],
    ['DeletionPending', /skip-deletion-delay/, (world) => world.apply('orders', { retention: { time: '1h' } })],
    ['InvalidSpec', /failoverTimeout/, (world) => world.apply('orders', { brokers: { failoverTimeout: '1ms' } })],
    ['UnderReplicated', /orders-1 does not answer.*doctor orders -n shop/, (world) => world.silent.add(1)],
    ['Unavailable', /delete no volume.*doctor orders -n shop/, (world) => world.silent.add(1).add(2)],
    ['WriteRateExceeded', /writeRate: /, (world) => (world.overrides = { writeRates: new Map([['orders', MiB]]) })],
    [
      'SharedNode',
      /replace orders-\d -n shop/,
      (world) => (world.objects.Pod.get('orders-1')!.spec!.nodeName = 'node0'),
    ],
  ];

  test.each(cases)('%s, with its remedy and an Event', (state, remedy, harm) => {
    const world = running();
    expect(world.status().state).toBe('UpToDate');
    harm(world);
    expect(warnings(world)).toContain(state === 'DeletionPending' ? 'KeepsLess' : state);
    expect(world.status()).toMatchObject({ state, message: expect.stringMatching(remedy) });
  });

  test('a claim that was deleted under a running broker', () => {
    const world = running();
    claim(world).metadata!.deletionTimestamp = new Date(world.now);
    world.pass();
    expect(world.status().state).toBe('VolumeBeingDeleted');
  });

  test("a guest's host was deleted", () => {
    const world = running().apply('audit', guest).settle();
    world.objects.LogTopic.delete('orders');
    expect(warnings(world, undefined, 'audit')).toEqual(['HostDeleted']);
    expect(world.status('audit')).toMatchObject({
      state: 'HostDeleted',
      message: expect.stringMatching(/Apply the LogTopic orders again.*orders \(0, kept until 2030-01-08/),
    });
  });

  test('a dead node is named, also once its pod is told to stop', () => {
    const world = running();
    const node = (status: string) => ({ status: { conditions: [{ type: 'Ready', status }] } });
    world.overrides = { nodes: new Map([0, 1, 2].map((n) => [`node${n}`, node(n === 1 ? 'Unknown' : 'True')])) };
    world.silent.add(1);
    world.objects.Pod.get('orders-1')!.metadata!.deletionTimestamp = new Date(world.now);
    expect(warnings(world)).toEqual(['NodeDown']);
    expect(world.status()).toMatchObject({
      state: 'NodeDown',
      message: expect.stringMatching(/orders-1 is on node node1.*kubectl logtopic replace orders-1/),
      observed: { inSync: '2/3' },
    });
  });

  test("groups that cannot commit, though the topic's own brokers are well", () => {
    const world = running({ replicas: 1, brokers: { count: 3 } })
      .apply('audit', { ...guest, replicas: 1 })
      .settle();
    const brokerOf = (topic: string) => world.partitions(topic)[0]!.spec.replicas[0]!.broker;
    const spared = ['orders', 'audit'].find((name) => brokerOf(name) !== brokerOf('__consumer_offsets'))!;
    world.silent.add(brokerOf('__consumer_offsets'));
    expect(world.settle().status(spared).state).toBe('GroupsUnavailable');
  });

  test('of several, and the next shows once that is mended', () => {
    const world = running().apply('orders', { retention: { time: '1h' }, storage: { className: 'fixed' } });
    world.settle().silent.add(1).add(2);
    const states = [
      () => {},
      () => world.silent.delete(2),
      () => world.apply('orders', { storage: { className: 'fixed' } }),
      () => world.silent.clear(),
    ].map((mend) => (mend(), world.settle().status().state));
    expect(states).toEqual(['Unavailable', 'DeletionPending', 'UnderReplicated', 'CannotChangeClass']);
  });
});

describe('doctor', () => {
  test('finds no risk in a host that is applied again unchanged, and does in one that keeps less', () => {
    const world = running().apply('audit', guest).settle();
    world.objects.LogTopic.delete('orders');
    expect(doctor(world.settle().apply('orders', {}).settle())).toMatchObject({ healthy: true, findings: [] });
    expect(doctor(world.apply('orders', { retention: { time: '1h' } }).settle()).data).toBe('at-risk');
  });

  test('says once that a growth waits, and which topics a nearly full volume refuses', () => {
    const world = running()
      .apply('audit', { ...guest, traffic: { writeRate: '1Mi' } })
      .settle();
    const waits = doctor(world).findings.filter(({ code }) => code === 'GrowthPending');
    expect([world.status().state, waits.map(({ subject }) => subject)]).toEqual([
      'GrowthPending',
      ['topic orders', 'topic audit'],
    ]);
    const reports = [...world.snapshot().reports.values()].map(withDisk({ refusedTopics: ['audit'] }, 0));
    world.overrides = { reports: new Map(reports.entries()) };
    expect(doctor(world).findings[0]).toMatchObject({
      code: 'DiskFull',
      problem: expect.stringContaining('writes to audit'),
    });
  });

  test("lists a deleted guest's records, and a status that is stale", () => {
    const world = running().apply('audit', guest).settle();
    world.objects.LogTopic.delete('audit');
    expect(doctor(world.settle())).toMatchObject({ healthy: true, findings: [{ code: 'RecordsRetained' }] });
    world.status().state = 'Stale';
    expect(doctor(world)).toMatchObject({ healthy: false, findings: [{ code: 'StatusStale' }, {}] });
  });
});
