import { expect, test } from 'vitest';
import * as batch from '../../../../protocol/records/batch.ts';
import { hasCode } from '../../../../protocol/errors.ts';
import { HOUR, NO_EVENTS, numbered, offsetsIn, ORDERS, range, simulated, thrownBy } from '../support.ts';
import type { Rig } from '../support.ts';

const small = { capacityBytes: 100_000, settings: { segmentBytes: 5000, retentionMs: HOUR } };

async function fillUp(rig: Rig) {
  try {
    for (;;) await rig.fill(10);
  } catch (error) {
    if (!hasCode(error, 'DISK_FULL')) throw error;
    await rig.settle();
  }
}

function takeTheRest({ volume }: Rig, name = 'ballast') {
  volume.put(`/data/${name}`, new Uint8Array(volume.capacityBytes - volume.usedBytes));
}

test(
  'refuses writes early, goes on reading and expiring, and resumes by itself',
  simulated(small, async (rig) => {
    await fillUp(rig);
    const { log, volume } = rig;
    expect(rig.directory.space).toMatchObject({ full: true, totalBytes: 100_000 });
    expect(volume.capacityBytes - volume.usedBytes).toBeGreaterThan(4000);
    const next = rig.batch([numbered(log.endOffset)]);
    expect(thrownBy(() => log.append(next, 1))).toMatchObject({ code: 'DISK_FULL', retriable: true });
    batch.stampBaseOffset(next, 0, log.endOffset);
    batch.stampLeaderEpoch(next, 0, 1);
    expect(thrownBy(() => log.appendCopied(next, { epoch: 1, sparse: false })).code).toBe('DISK_FULL');
    expect(await offsetsIn(log, { maxBytes: 1e6 })).toEqual(range(0, log.endOffset));
    await rig.jump(HOUR);
    expect(rig.directory.space.full).toBe(false);
    await rig.fill(1);
    expect([await offsetsIn(log), rig.failures]).toEqual([[log.endOffset - 1], []]);
  }),
);

test.for([
  { name: 'with its reserve', reserveBytes: 6000, how: 'powerCut' as const },
  { name: 'with no reserve', reserveBytes: 0, how: 'close' as const },
])('starts without a free byte, stores its state, and expires its way out, $name', ({ reserveBytes, how }) =>
  simulated({ ...small, tuning: { reserveBytes } }, async (rig) => {
    await fillUp(rig);
    const { endOffset } = rig.log;
    const log = await rig.restart(how, () => takeTheRest(rig));
    expect(rig.directory.space.full).toBe(true);
    await log.saveReplicaState('stored on a full volume');
    expect(await offsetsIn(log, { maxBytes: 1e6 })).toEqual(range(0, endOffset));
    await rig.settle();
    await rig.jump(HOUR);
    await rig.fill(1);
    expect(await offsetsIn(log)).toEqual([endOffset]);
    expect(rig.volume.peek('/data/.reserve')?.length ?? 0).toBe(reserveBytes);
  })(),
);

test(
  'finishes an admitted write from the reserve, when something else takes the space',
  simulated(small, async (rig) => {
    takeTheRest(rig);
    await rig.fill(5);
    expect([rig.directory.space.full, rig.failures]).toEqual([true, []]);
    await rig.remove('/data/ballast');
    await rig.pass(2000);
    await rig.fill(1);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 6));
  }),
);

test(
  'acknowledges nothing that did not fit, and opens again',
  simulated({ ...small, tuning: { reserveBytes: 0 } }, async (rig) => {
    await rig.fill(5);
    rig.volume.capacityBytes = rig.volume.usedBytes + 150;
    await expect(rig.fill(5)).rejects.toMatchObject({ code: 'DISK_FULL' });
    await rig.log.close();
    expect(await offsetsIn(await rig.open())).toEqual(range(0, 6));
  }),
);

test(
  "goes on taking the broker's own topics for a while",
  simulated({ ...small, settings: { segmentBytes: 1e6 } }, async (rig) => {
    const offsets = await rig.directory.open({ ...ORDERS, topic: '__consumer_offsets' }, rig.settings, NO_EVENTS);
    // On a volume this small, the logs' own files are most of the margin: let them be measured.
    await rig.pass(1000);
    await fillUp(rig);
    await rig.pass(4000);
    expect(rig.directory.space.full).toBe(true);
    const appendMany = () => range(0, 1000).forEach((n) => offsets.append(rig.batch([numbered(n)]), 1));
    expect(thrownBy(appendMany).code).toBe('DISK_FULL');
    await offsets.sync();
    expect(offsets.syncedOffset).toBeGreaterThan(5);
  }),
);
