import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { listLogs, readLogIdentity } from '../../../../broker/log/directory/offline.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { tempDir } from '../../../support/temp.ts';
import { DAY, LOG_PATH, NO_EVENTS, numbered, offsetsIn, openReal, ORDERS, range, Rig, SETTINGS } from '../support.ts';
import { simulated } from '../support.ts';

const IDENTITY = `${LOG_PATH}/partition.json`;
const encode = (text: string) => new TextEncoder().encode(text);

test('refuses a second broker, and lets the next one in, on real files', async () => {
  const path = tempDir();
  const first = await openReal(path);
  const log = await first.open(ORDERS, SETTINGS, NO_EVENTS);
  for (const n of range(0, 25)) log.append(buildBatch([numbered(n)]), 1);
  await expect(openReal(path)).rejects.toMatchObject({ code: 'DATA_LOCKED', message: expect.stringContaining(path) });
  await first.close();
  const second = await openReal(path);
  const reopened = await second.open(ORDERS, SETTINGS, NO_EVENTS);
  expect(await offsetsIn(reopened)).toEqual(range(0, 25));
  await reopened.close();
  await second.remove(ORDERS);
  await second.close();
  expect(readdirSync(path)).toEqual(['.clock.0', '.clock.1', '.lock', '.reserve']);
});

test(
  'ignores stray files, and never removes them',
  simulated({ settings: { retentionMs: DAY } }, async (rig) => {
    await rig.fill(25);
    const strays = ['/data/lost+found/#12', '/data/notes-1', '/data/backup-0/partition.json', '/data/empty-3/x'];
    strays.push(...['5.log', '00000000000000000005.log.bak', 'checkpoint.2'].map((name) => `${LOG_PATH}/${name}`));
    const log = await rig.restart('powerCut', () =>
      strays.forEach((path) => rig.volume.put(path, rig.volume.peek(IDENTITY)!)),
    );
    expect(await rig.directory.list()).toEqual([ORDERS]);
    expect(await offsetsIn(log)).toEqual(range(0, 25));
    await rig.settle();
    await rig.jump(DAY);
    await log.restartAt(0);
    await log.close();
    await rig.directory.remove(ORDERS);
    expect(await rig.directory.list()).toEqual([]);
    expect(rig.volume.files()).toEqual(['/data/.clock.0', '/data/.lock', '/data/.reserve', ...strays].sort());
  }),
);

test.for([
  { name: 'another topic id', topicId: 'id-2', identity: undefined, names: /id-1.*id-2/ },
  { name: 'another topic id, by its checkpoint', topicId: 'id-2', identity: 'garbage', names: /id-1.*id-2/ },
  { name: 'a newer format', topicId: 'id-1', identity: '{"format":99}', names: /format 99.*format \d/ },
])('refuses data of $name, names both, and changes nothing', ({ topicId, identity, names }) =>
  simulated({}, async (rig) => {
    await rig.fill(15);
    await rig.log.close();
    if (identity) rig.volume.put(IDENTITY, encode(identity));
    const before = rig.volume.snapshot();
    await expect(rig.directory.open({ ...ORDERS, topicId }, SETTINGS, NO_EVENTS)).rejects.toMatchObject({
      code: 'DATA_MISMATCH',
      message: expect.stringMatching(names),
    });
    await rig.directory.remove({ ...ORDERS, topicId }).catch(() => {});
    expect(rig.volume.snapshot()).toEqual(before);
  })(),
);

test(
  'mends an unreadable identity from the checkpoint, and shows it without the lock',
  simulated({}, async (rig) => {
    const before = rig.volume.peek(IDENTITY);
    await rig.restart('close', () => rig.volume.put(IDENTITY, encode('{"form')));
    expect(rig.volume.peek(IDENTITY)).toEqual(before);
    expect(await readLogIdentity(rig.volume.attach(), LOG_PATH)).toEqual(ORDERS);
  }),
);

test(
  'refuses a topic name that is a path, and a log that is open',
  simulated({}, async (rig) => {
    await expect(rig.directory.open({ ...ORDERS, topic: '../up' }, SETTINGS, NO_EVENTS)).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
    });
    await expect(rig.open()).rejects.toThrow(/still open/);
    await expect(rig.directory.remove(ORDERS)).rejects.toThrow(/still open/);
  }),
);

test('a removal leaves the whole log or none, wherever power fails', async () => {
  for (let nth = 1, finished = false; !finished; nth++) {
    const rig = new Rig({ seed: nth });
    await rig.clock.run(
      rig
        .start()
        .then(() => rig.fill(25))
        .then(() => rig.log.close()),
    );
    const removed = rig.volume.cutAt(nth).then(() => false);
    finished = await rig.clock.run(Promise.race([removed, rig.directory.remove(ORDERS).then(() => true)]));
    rig.volume.cancelCut();
    rig.volume.powerCut();
    const listed = await listLogs(rig.volume.attach(), '/data');
    if (finished) expect(listed).toEqual([]);
    const log = await rig.clock.run(rig.restart('powerCut'));
    expect(await rig.clock.run(offsetsIn(log))).toEqual(range(0, listed.length * 25));
  }
});

test(
  'with thousands of segments, a clean start opens none that is closed, and open files stay bounded',
  simulated({ settings: { segmentBytes: 100 }, tuning: { maxOpenFiles: 8 } }, async (rig) => {
    await rig.fill(2000);
    const touched: string[] = [];
    const log = await rig.restart('close', () => (rig.volume.fault = (_, path) => void touched.push(path)));
    expect(log.segmentCount).toBe(2000);
    expect(touched.length).toBeLessThan(30);
    expect(touched.filter((path) => /\d{20}/.test(path) && !path.includes('1999'))).toEqual([]);
    expect(await offsetsIn(log)).toEqual(range(0, 2000));
    expect(rig.volume.counters.peakOpenFiles).toBeLessThanOrEqual(12);
  }),
);

test(
  'many partitions share the bound on open files',
  simulated({ tuning: { maxOpenFiles: 8 } }, async (rig) => {
    for (const partition of range(1, 200)) {
      const log = await rig.directory.open({ ...ORDERS, partition }, SETTINGS, NO_EVENTS);
      log.append(rig.batch([numbered(0)]), 1);
      await log.sync();
    }
    expect(rig.volume.counters.peakOpenFiles).toBeLessThanOrEqual(12);
    await rig.directory.close();
    expect(rig.volume.counters.openFiles).toBe(0);
  }),
);
