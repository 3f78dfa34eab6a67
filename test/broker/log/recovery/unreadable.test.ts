import { expect, test } from 'vitest';
import { BadSectors } from '../../../support/bad-sectors.ts';
import { bytesOf, DAY, fileOf, HOUR, LOG_PATH, offsetsIn, range, readAll, simulated } from '../support.ts';
import type { Rig, RigOptions } from '../support.ts';

/** Segments of 200 batches of 100 bytes, so that the second page of the first holds parts of offsets 40 to 81. */
function onBadDisk(options: RigOptions, body: (rig: Rig, bad: BadSectors) => Promise<unknown>) {
  const bad = new BadSectors();
  const settings = { segmentBytes: 20_000, ...options.settings };
  return simulated({ ...options, settings, wrapDisk: bad.wrap }, (rig) => body(rig, bad))();
}

const failing = (work: Promise<unknown>) => expect(work).rejects.toThrow('EIO');

test.for([
  { name: 'finding a batch', meet: (rig: Rig) => failing(rig.log.read(60, 300, 100)) },
  { name: 'sending a slice', meet: async (rig: Rig) => failing(bytesOf((await rig.log.read(0, 300, 1e6))!)) },
  { name: 'verifying', meet: (rig: Rig) => failing(rig.log.verify(0, 1e6)) },
  { name: 'the scrub', meet: (rig: Rig) => rig.pass(HOUR) },
])('bytes that stay unreadable after $name are named, kept, and served again once they read', ({ meet }) =>
  onBadDisk({ tuning: { scrubDelayMs: HOUR } }, async (rig, bad) => {
    await rig.fill(300);
    await rig.restart('close');
    const stored = rig.volume.peek(fileOf(0));
    bad.spoil(fileOf(0), 4096, 8192);
    await meet(rig);
    await rig.pass(10_000);
    expect([rig.log.damaged, rig.counted.storageFailed]).toEqual([[{ from: 40, to: 82 }], 1]);
    expect(rig.lines.find(({ level }) => level === 'error')?.fields).toMatchObject({
      file: '00000000000000000000.log',
      unreadableAt: 4096,
    });
    await expect(rig.log.read(60, 300, 100)).rejects.toMatchObject({ code: 'DATA_DAMAGED' });
    expect(await offsetsIn(rig.log, { pastDamage: true })).toEqual([...range(0, 40), ...range(82, 300)]);

    await rig.restart('close');
    await rig.pass(30_000);
    expect([rig.log.damaged.length, rig.volume.peek(fileOf(0))]).toEqual([1, stored]);
    bad.heal();
    await rig.pass(15_000);
    expect([rig.log.damaged, await offsetsIn(rig.log), rig.failures]).toEqual([[], range(0, 300), []]);
  }),
);

test('an error that soon passes is no damage', () =>
  onBadDisk({}, async (rig, bad) => {
    await rig.fill(300);
    bad.spoil(fileOf(0));
    await failing(readAll(rig.log));
    await rig.pass(2500);
    bad.heal();
    await rig.pass(5000);
    expect([rig.lines, await offsetsIn(rig.log)]).toEqual([[], range(0, 300)]);
  }));

test('a segment that cannot even be opened is damaged as a whole, until it opens', () =>
  onBadDisk({}, async (rig) => {
    await rig.fill(300);
    await rig.restart('close');
    rig.volume.fault = (call, path) => (call === 'open' && path === fileOf(0) ? 'EIO' : undefined);
    await failing(readAll(rig.log));
    await rig.pass(10_000);
    expect(rig.log.damaged).toEqual([{ from: 0, to: 200 }]);
    rig.volume.fault = undefined;
    await rig.pass(15_000);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 300));
  }));

test('an unreadable index, or one copy of the checkpoint, is made again', () =>
  onBadDisk({}, async (rig, bad) => {
    await rig.fill(300);
    await rig.restart('close', () => [fileOf(0, 'index'), `${LOG_PATH}/checkpoint.0`].map((path) => bad.spoil(path)));
    expect([await offsetsIn(rig.log, { from: 150 }), rig.log.damaged]).toEqual([range(150, 300), []]);
  }));

test('alone, a log whose end cannot be read after a crash names the file, and truncates nothing', () =>
  onBadDisk({}, async (rig, bad) => {
    await rig.fill(100);
    await expect(rig.restart('crash', () => bad.spoil(fileOf(0), 4096, 8192))).rejects.toThrow(fileOf(0));
    bad.heal();
    expect(await offsetsIn(await rig.open())).toEqual(range(0, 100));
  }));

test('compaction passes over an unreadable segment, and brings no deleted key back once that reads again', () =>
  onBadDisk({ settings: { cleanup: 'compact', segmentBytes: 1 } }, async (rig, bad) => {
    const values = async () => (await readAll(rig.log, { pastDamage: true })).map(({ value }) => value);
    const age = async () => {
      for (let day = 0; day < 3; day++) {
        rig.log.allowTombstoneRemoval(rig.log.cleanedOffset);
        await rig.jump(DAY);
        await rig.pass(30_000);
      }
    };
    await rig.write(['old', 'gone', null, 'new'].map((value, n) => ({ key: n % 3 === 0 ? 'a' : 'b', value })));
    bad.spoil(fileOf(1));
    await age();
    expect([rig.log.damaged, await values()]).toEqual([[{ from: 1, to: 2 }], [null, 'new']]);
    bad.heal();
    while (rig.log.damaged.length > 0) await rig.pass(100);
    expect(rig.log.cleanedOffset).toBe(1);
    await age();
    expect(await values()).toEqual(['new']);
  }));
