import { expect, test } from 'vitest';
import { GiB, HOUR, MINUTE } from '../../../crds/units.ts';
import { World } from './world.ts';

const archive = { url: 's3://acme/shop', secretName: 'bucket', keepLocal: '6h' };
const year = { traffic: { writeRate: '2Mi' }, retention: { time: '365d' } };
const running = (spec: object = { ...year, archive }) => new World().apply('orders', spec).settle();
const archiveOf = (world: World, topic = 'orders') => world.partitions(topic)[0]!.spec.settings.archive;

function withReports(world: World, report: object) {
  const said = { endOffset: 0, sizeBytes: GiB, behindMs: 0, everyMs: MINUTE, damaged: [], ...report };
  return world.settle(() => {
    const snapshot = world.snapshot();
    const reports = [...snapshot.reports].map(
      ([broker, one]) =>
        [broker, { ...one, replicas: one.replicas.map((row) => ({ ...row, archive: said })) }] as const,
    );
    world.pass(Infinity, { ...snapshot, reports: new Map(reports) });
  });
}

test('volumes are sized for keepLocal, and the status says what the bucket will hold', () => {
  const world = running();
  expect(world.claims()[0]!.spec!.resources!.requests!.storage).toBe('55Gi');
  expect(world.status().sizing!.sums!.join('\n')).toMatch(/60\.2Ti in the bucket.*requests a month/);
});

test("a guest has its host's archive unless it states one, and brokers may read just those Secrets", () => {
  const own = { url: 's3://other', secretName: 'other' };
  const world = running()
    .apply('plain', { hostedBy: 'orders' })
    .apply('table', { hostedBy: 'orders', cleanup: 'compact' })
    .apply('apart', { hostedBy: 'orders', archive: own })
    .settle();
  expect(archiveOf(world, 'plain')).toEqual(archiveOf(world));
  expect(archiveOf(world, 'table')).toEqual({ ...archiveOf(world), keepLocalMs: undefined });
  expect(archiveOf(world, 'apart')).toMatchObject(own);
  const readable = (one: World) =>
    one.objects.Role.get('orders-brokers')!
      .rules!.filter(({ resources }) => /secrets|namespaces/.test(resources!.join()))
      .flatMap(({ resourceNames }) => resourceNames!);
  const more = readable(world).filter((name) => !readable(running({})).includes(name));
  expect(more.sort()).toEqual(['bucket', 'other', 'shop']);
});

test.each([undefined, { ...archive, url: 's3://elsewhere' }])('an archive that is replaced by %o waits', (next) => {
  const world = running();
  world.apply('orders', { ...year, storage: { size: '55Gi' }, archive: next }).settle();
  expect(world.condition('DeletionPending')?.message).toContain('the records that only s3://acme/shop holds');
  expect(archiveOf(world)?.url).toBe(archive.url);
  world.now += HOUR;
  expect(archiveOf(world.settle())?.url).toBe(next?.url);
});

test('an archive that only mirrors the volumes goes at once', () => {
  const world = running({ archive: { url: archive.url } })
    .apply('orders', {})
    .settle();
  expect([archiveOf(world), world.condition('DeletionPending')]).toEqual([undefined, undefined]);
});

test.each([
  [{}, 'True', 'Archiving', 'within about 1m'],
  [{ reason: 'ClockSkewed', message: 'Correct it.', behindMs: 5 * MINUTE }, 'False', 'ClockSkewed', 'over 4m behind'],
  [{ behindMs: 20 * MINUTE }, 'False', 'ArchiveBehind', 'over 16m behind'],
  [{ damaged: [{ from: 5, to: 9 }] }, 'False', 'ArchiveDamaged', 'Offsets 5 to 8 of orders-0'],
])('a leader that reports %o makes ArchiveReady %s', (report, status, reason, says) => {
  const world = withReports(running(), report);
  expect(world.condition('ArchiveReady')).toMatchObject({ status, reason, message: expect.stringContaining(says) });
  expect(world.status().state).toBe(status === 'True' ? 'UpToDate' : reason);
  expect(world.condition('Ready')?.status).toBe('True');
});
