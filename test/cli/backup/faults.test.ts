import { describe, expect, test } from 'vitest';
import { MAX_RESTORE_GAP } from '../../../protocol/messages/client.ts';
import { filler } from '../../../protocol/records/markers.ts';
import { thrice } from '../../sim/scenario.ts';
import { batchAt, newVolume, site } from './support.ts';

const OFFSETS = [100, 101, 150, 151, 152, 400, 900, 901];
const RECORDS = OFFSETS.map((offset) => `${offset}:v${offset}`).join(' ');
const SEGMENT = '/data/partition-0/00000000000000000100.log';

async function backedUp() {
  const source = await site();
  const volume = newVolume();
  await source.plant(
    OFFSETS.map((offset) => batchAt(offset, `v${offset}`)),
    100,
  );
  await source.backUp(volume);
  return { source, volume };
}

describe('a restore', () => {
  test.each([
    ['loses power', 101],
    ['loses power', 401],
    ['is cut off with an uncommitted batch', 151],
    ['cannot get its reply through', 151],
  ])('stores each record once when the leader %s at offset %i', async (how, offset) => {
    const { volume } = await backedUp();
    const { cluster, brokers, log, startRestore, untilLeader, held } = await site();
    const restoring = startRestore(volume);
    await cluster.clock.runUntil(() => log(0).endOffset >= offset, 60_000);
    expect(log(0).endOffset).toBe(offset);
    if (how === 'loses power') brokers[0]!.powerCut();
    else if (how.startsWith('is cut')) cluster.network.partition('broker-0', 'broker-1', 'broker-2');
    else cluster.network.partition('tool', 'broker-0');
    if (!how.startsWith('cannot')) await untilLeader((broker) => broker !== 0);
    await cluster.run(restoring);
    cluster.network.heal();
    brokers[0]!.start();
    expect(await held()).toEqual(thrice(RECORDS));
    await cluster.advance(10_000);
    expect(brokers.map(({ id }) => log(id).startOffset)).toEqual([100, 100, 100]);
  });

  test('goes on where an interrupted one stopped, and then has nothing to do', async () => {
    const { volume } = await backedUp();
    const { restore, held, log } = await site();
    const interrupt = new AbortController();
    const progress = () => void (log(0).endOffset > 150 && interrupt.abort(new Error('interrupted')));
    await expect(restore(volume, { wait: { signal: interrupt.signal }, progress })).rejects.toThrow('interrupted');
    expect(log(0).endOffset).toBeLessThan(400);
    await restore(volume);
    expect(await restore(volume)).toMatchObject({ records: 0 });
    expect(await held()).toEqual(thrice(RECORDS));
  });

  test('stops when someone else writes, and adds nothing after their record', async () => {
    const { volume } = await backedUp();
    const { cluster, log, offer, startRestore, restore, held } = await site();
    const restoring = startRestore(volume);
    await cluster.clock.runUntil(() => log(0).endOffset > 0, 60_000);
    offer(0, 'foreign');
    await expect(cluster.run(restoring)).rejects.toMatchObject({ code: 'DATA_MISMATCH' });
    await expect(restore(volume)).rejects.toMatchObject({ code: 'DATA_MISMATCH' });
    expect((await held())[0]).toMatch(/^100:v100 .*:foreign$/);
  });

  test('reaches offsets in the billions, with a follower that was away', async () => {
    const [source, target, volume] = [await site(), await site(), newVolume()];
    const far = 3 * MAX_RESTORE_GAP + 1_000;
    await source.plant([...[1, 2, 3].map((step) => filler(step * MAX_RESTORE_GAP)), batchAt(far, 'a')], far);
    await source.backUp(volume);
    target.brokers[2]!.kill();
    await target.restore(volume);
    target.brokers[2]!.start();
    await target.write('b');
    expect(await target.held()).toEqual(thrice(`${far}:a ${far + 1}:b`));
  });

  test('of a topic whose records have all expired still keeps its offsets', async () => {
    const [source, target, volume] = [await site(), await site(), newVolume()];
    await source.write('a', 'b');
    source.log(0).advanceStart(2);
    expect(await source.backUp(volume)).toMatchObject({ records: 0, missing: [] });
    await target.restore(volume);
    await target.restore(volume);
    await target.write('c');
    expect(await target.held()).toEqual(thrice('2:c'));
  });

  test.each([
    { what: 'a record', position: 66, left: RECORDS.replace('100:v100 ', '') },
    { what: 'an offset, which no CRC covers', position: 7 + 7 * 76, left: '' },
  ])('sends nothing from a backup with damage in $what, unless told to skip it', async ({ position, left }) => {
    const { volume } = await backedUp();
    const file = await volume.attach().open(SEGMENT, 'write');
    const byte = new Uint8Array(1);
    await file.read(byte, position);
    await file.write([byte.map((bits) => bits ^ 0x10)], position);
    const { restore, held, log } = await site();
    await expect(restore(volume)).rejects.toMatchObject({ code: 'DATA_DAMAGED' });
    expect(log(0).endOffset).toBe(0);
    await restore(volume, { skipDamaged: true });
    expect(await held()).toEqual(thrice(left));
    expect(log(0).endOffset).toBe(902);
  });
});

describe('a backup', () => {
  test('survives a power cut at every step', async () => {
    const { source, volume: first } = await backedUp();
    await source.write('later');
    const before = first.snapshot();
    let cuts = 0;
    for (let finished = false; !finished; cuts++) {
      const volume = newVolume(cuts);
      volume.restore(before);
      let struck = false;
      void volume.cutAt(cuts).then(() => (struck = true));
      void source.startBackup(volume).then(() => (finished = true));
      await source.cluster.until('it has ended one way or the other', () => struck || finished);
      if (finished) break;
      // The earlier backup must be whole before the next run, and the new one after it.
      expect((await source.restore(volume, { dryRun: true })).checkedBytes).toBeGreaterThanOrEqual(8 * 76);
      expect(await source.backUp(volume)).toMatchObject({ totalRecords: OFFSETS.length + 1 });
      await source.restore(volume, { dryRun: true });
    }
    expect(cuts).toBeGreaterThan(10);
  });

  test('on a full volume fails, and goes on once there is room', async () => {
    const { source, volume } = await backedUp();
    await source.write('x'.repeat(5_000));
    volume.capacityBytes = volume.usedBytes + 2_000;
    await expect(source.backUp(volume)).rejects.toMatchObject({ code: 'ENOSPC' });
    volume.capacityBytes = Infinity;
    expect(await source.backUp(volume)).toMatchObject({ records: 1, totalRecords: OFFSETS.length + 1 });
  });

  test('names the records that expired since the last one, on every run until that is accepted, and keeps the rest', async () => {
    const { source, volume } = await backedUp();
    await source.write('gone', 'too', 'kept');
    source.log(0).advanceStart(904);
    const missing = [{ partition: 0, from: 902, to: 904, cause: 'expired' }];
    expect(await source.backUp(volume)).toMatchObject({ records: 1, missing });
    const retry = await source.backUp(volume);
    expect(retry).toMatchObject({ records: 0, missing });
    expect(source.notes).toEqual([0, 1].map(() => expect.stringContaining('lacks offsets 902 to 903 of orders-0')));
    expect(await source.backUp(volume, { accept: 'other' })).toMatchObject({ missing });
    expect(await source.backUp(volume, { accept: retry.acceptCode })).toMatchObject({ missing: [] });
    expect(await source.backUp(volume)).toMatchObject({ missing: [], acceptCode: undefined });
    await expect(source.restore(volume)).rejects.toThrow('Restore into a new topic');

    const target = await site();
    await target.restore(volume);
    expect(target.notes).toEqual([expect.stringContaining('lacks offsets 902 to 903 of orders-0')]);
    expect(await target.held()).toEqual(thrice(`${RECORDS} 904:kept`));

    await source.write('gone', 'kept');
    source.log(0).advanceStart(906);
    expect(await source.backUp(volume, { accept: retry.acceptCode })).toMatchObject({ missing: [{ from: 905 }] });
  });

  test.each([
    { how: 'is shorter', batches: [batchAt(100, 'v100')] },
    { how: 'has reused its offsets', batches: [batchAt(901, 'other'), batchAt(902, 'more')] },
  ])('is left alone when the same topic $how', async ({ batches }) => {
    const { volume } = await backedUp();
    const before = volume.snapshot();
    const recovered = await site();
    await recovered.plant(batches);
    await expect(recovered.backUp(volume)).rejects.toMatchObject({ code: 'DATA_MISMATCH' });
    expect(volume.snapshot()).toEqual(before);
  });
});
