import { expect, test } from 'vitest';
import { copy, DAY, fileOf, HOUR, NO_EVENTS, numbered, offsetsIn, ORDERS, range, simulated } from '../support.ts';

const forADay = { settings: { retentionMs: DAY } };

test(
  'expires whole segments by age, and tells a late reader where to go on',
  simulated(forADay, async (rig) => {
    await rig.fill(20);
    await rig.jump(DAY / 2);
    await rig.fill(5);
    await rig.jump(DAY / 2);
    expect(await offsetsIn(rig.log)).toEqual(range(20, 25));
    expect(rig.volume.files().filter((path) => /\d{20}/.test(path) && path < fileOf(20, 'index'))).toEqual([]);
    expect(rig.counted.expired).toBe(2000);
    await expect(rig.log.read(3, 25, 1)).rejects.toMatchObject({
      code: 'OFFSET_EXPIRED',
      details: { offset: 3, startOffset: 20 },
    });
  }),
);

test(
  'keeps at least its size limit, and less than a segment more',
  simulated({ settings: { retentionBytes: 2200 } }, async (rig) => {
    await rig.fill(55);
    await rig.pass(2000);
    expect(rig.log).toMatchObject({ startOffset: 30, sizeBytes: 2500 });
  }),
);

test.for([
  { name: 'a backfill', stamp: (now: number) => now - 400 * DAY },
  { name: 'stamps in seconds', stamp: (now: number) => Math.floor(now / 1000) },
])('$name neither rolls a segment for each batch nor expires on arrival', ({ stamp }) =>
  simulated(forADay, async (rig) => {
    for (const n of range(0, 15)) await rig.write([{ ...numbered(n), timestamp: stamp(rig.process.now()) }]);
    await rig.restart('powerCut');
    await rig.settle();
    // What is stamped in the very millisecond of a jump counts as having come after it.
    await rig.pass(10);
    await rig.jump(DAY - HOUR);
    expect(rig.log).toMatchObject({ startOffset: 0, segmentCount: 2 });
    await rig.jump(HOUR);
    expect(rig.log.startOffset).toBe(15);
  })(),
);

test(
  'counts age from a stamp that is later than the append',
  simulated(forADay, async (rig) => {
    await rig.write([{ value: 'early', timestamp: rig.process.now() + HOUR / 2 }]);
    await rig.jump(DAY);
    expect(rig.log.startOffset).toBe(0);
    await rig.jump(HOUR / 2);
    expect(rig.log.startOffset).toBe(1);
  }),
);

test(
  'empties a quiet log on time, and keeps its next offset across restarts',
  simulated({ settings: { retentionMs: HOUR } }, async (rig) => {
    await rig.fill(3);
    await rig.restart('close');
    await rig.jump(HOUR);
    expect(rig.log).toMatchObject({ startOffset: 3, endOffset: 3, sizeBytes: 0 });
    await rig.restart('powerCut');
    await rig.jump(DAY);
    expect(rig.segmentFiles()).toEqual([fileOf(3)]);
    await rig.fill(1);
    expect(await offsetsIn(rig.log)).toEqual([3]);
  }),
);

test(
  'waits out durations too long for a timer',
  simulated({ settings: { retentionMs: 90 * DAY, segmentMs: 30 * DAY } }, async (rig) => {
    await rig.fill(3);
    await rig.jump(29 * DAY);
    expect(rig.log).toMatchObject({ startOffset: 0, segmentCount: 1 });
    await rig.jump(60 * DAY);
    expect(rig.log).toMatchObject({ startOffset: 0, segmentCount: 2 });
    await rig.jump(DAY);
    expect(rig.log.startOffset).toBe(3);
  }),
);

test(
  'never passes the high watermark',
  simulated({ settings: { retentionMs: HOUR, retentionBytes: 1 } }, async (rig) => {
    for (const n of range(0, 35)) rig.log.append(rig.batch([numbered(n)]), 1);
    await rig.log.sync();
    rig.log.commit(15);
    await rig.jump(DAY);
    expect(await offsetsIn(rig.log)).toEqual(range(10, 35));
    rig.log.advanceStart(30);
    expect(rig.log.startOffset).toBe(15);
  }),
);

test(
  'a late replica counts from its own receipt',
  simulated(forADay, async (rig) => {
    await rig.write(range(0, 5).map((n) => ({ ...numbered(n), timestamp: 1 })));
    await rig.jump(DAY - HOUR);
    const follower = rig.lead(await rig.directory.open({ ...ORDERS, topic: 'copy' }, rig.settings, NO_EVENTS));
    await copy(rig.log, follower);
    await rig.jump(DAY - HOUR);
    expect([rig.log.startOffset, follower.startOffset]).toEqual([5, 0]);
    await rig.jump(HOUR);
    expect(follower.startOffset).toBe(5);
  }),
);

test(
  'obeys new settings without a restart',
  simulated({}, async (rig) => {
    await rig.fill(25);
    await rig.jump(100 * DAY);
    rig.configure({ cleanup: 'compact', retentionMs: DAY });
    await rig.pass(5000);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 25));
    rig.configure({ cleanup: 'compact-and-delete' });
    await rig.pass(5000);
    expect(rig.log.startOffset).toBe(25);
  }),
);

test(
  'an idle log leaves the disk alone',
  simulated(forADay, async (rig) => {
    await rig.fill(25);
    await rig.pass(5000);
    Object.assign(rig.volume.counters, { changes: 0, reads: 0 });
    await rig.pass(60_000);
    expect(rig.volume.counters).toMatchObject({ changes: 0, reads: 0 });
  }),
);
