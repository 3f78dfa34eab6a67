import { expect, test } from 'vitest';
import type { LogRead } from '../../../../broker/log/log.ts';
import type { Disk } from '../../../../broker/system/disk.ts';
import { HOUR, numbered, offsetsIn, range, simulated } from '../support.ts';

const limitedTo = (limit: () => number) => (disk: Disk) => ({ ...disk, descriptorLimit: limit });

test('the cache of open segments follows the descriptor limit, also when that is lowered', () => {
  let limit = 128;
  return simulated({ settings: { segmentBytes: 100 }, wrapDisk: limitedTo(() => limit) }, async (rig) => {
    await rig.fill(200);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 200));
    expect(rig.volume.counters.peakOpenFiles).toBeLessThan(40);
    limit = 32;
    await rig.pass(10_000);
    expect(rig.volume.counters.openFiles).toBe(8);
  })();
});

test(
  'readers that hold their share of descriptors are refused more, while the end is still written and read',
  simulated({ settings: { segmentBytes: 100 }, wrapDisk: limitedTo(() => 64) }, async (rig) => {
    await rig.fill(50);
    const held: LogRead[] = [];
    for (const offset of range(0, 16)) held.push((await rig.log.read(offset, 50, 100))!);
    await expect(rig.log.read(16, 50, 100)).rejects.toMatchObject({ code: 'OVERLOADED', retriable: true });
    await rig.fill(1);
    expect(await offsetsIn(rig.log, { from: 50 })).toEqual([50]);
    for (const { slice } of held) slice.release();
    expect(await offsetsIn(rig.log)).toEqual(range(0, 51));
  }),
);

test.for(['EMFILE', 'ENFILE'])('%s only delays the log: nothing fails, and nothing counts as damaged', (code) =>
  simulated({ settings: { cleanup: 'compact', segmentBytes: 300 }, tuning: { scrubDelayMs: 0 } }, async (rig) => {
    const keyed = (offset: number) => ({ ...numbered(offset), key: String(offset) });
    await rig.write(range(0, 20).map(keyed));
    await rig.restart('close');
    rig.volume.fault = (call) => (['open', 'readFile', 'list', 'syncDirectory'].includes(call) ? code : undefined);
    const work = Promise.all([rig.write(range(20, 30).map(keyed)), rig.log.saveReplicaState('x'), offsetsIn(rig.log)]);
    await rig.jump(HOUR);
    expect(rig.log.syncedOffset).toBe(20);
    rig.volume.fault = undefined;
    await work;
    await rig.pass(60_000);
    expect([rig.failures, rig.log.damaged, rig.counted.storageFailed]).toEqual([[], [], 0]);
    expect([await offsetsIn(rig.log), rig.compactions.at(-1)]).toEqual([range(0, 30), 'done']);
  })(),
);

test(
  'cached files are given up as soon as descriptors run out',
  simulated({ settings: { segmentBytes: 100 } }, async (rig) => {
    const { volume } = rig;
    volume.fault = (call) => (call === 'open' && volume.counters.openFiles >= 10 ? 'EMFILE' : undefined);
    await rig.fill(50);
    expect([await offsetsIn(rig.log), rig.failures]).toEqual([range(0, 50), []]);
  }),
);
