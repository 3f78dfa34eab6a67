import { expect, test } from 'vitest';
import { readManifest, writeManifest } from '../../../cli/backup/manifest.ts';
import type { PartitionSettings } from '../../../crds/partition.ts';
import { NAME } from '../../sim/scenario.ts';
import { newVolume, site } from './support.ts';

const COMPACTED = { cleanup: 'compact', segmentMs: 500, maxCompactionLagMs: 500, tombstoneRetentionMs: 2_000 } as const;

/** A compacted topic with the keys a, b and c, and a backup of it. */
async function table(settings: Partial<PartitionSettings> = {}) {
  const source = await site({ ...COMPACTED, ...settings });
  const { cluster, producer, brokers } = source;
  const volume = newVolume();
  const put = async (...records: string[]) => {
    for (const record of records)
      await cluster.run(producer.send({ key: record[0]!, value: record[1] ? record : null }));
  };
  /** Waits until compaction has left just these values; a tombstone is `null`. */
  const untilHolds = async (...values: (string | null)[]) => {
    const held = async () => (await cluster.run(cluster.records(brokers[0]!, NAME))).map(({ value }) => value);
    for (let waits = 0; waits < 60 && (await held()).length > values.length; waits++) await cluster.advance(500);
    expect((await held()).map((value) => value || null)).toEqual(values);
  };
  await put('a1', 'b1', 'c1');
  await source.backUp(volume);
  return { ...source, volume, put, untilHolds };
}

test.each([undefined, 1])('a missed deletion fails every run and the restore (keys in memory: %s)', async (maxKeys) => {
  const { volume, put, untilHolds, backUp } = await table();
  await put('a', 'b', 'c2', 'c3');
  await untilHolds('c3');
  expect(await backUp(volume, { maxKeys })).toMatchObject({ records: 1, deletedKeys: 2 });
  expect(await backUp(volume, { maxKeys })).toMatchObject({ records: 0, deletedKeys: 2 });

  const target = await site({ cleanup: 'compact' });
  await expect(target.restore(volume)).rejects.toThrow('would bring back 2 keys');
  expect(target.log(0).endOffset).toBe(0);
  expect(await target.restore(volume, { allowDeletedKeys: true })).toMatchObject({ records: 4 });

  // Once both keys are written again, nothing wrong would come back.
  await put('a2', 'b2');
  expect(await backUp(volume)).toMatchObject({ deletedKeys: 0 });
});

test('a late run is sound if keys were only overwritten, or came and went in between', async () => {
  const { volume, put, untilHolds, backUp } = await table();
  await put('a2', 'x1', 'x', 'b', 'b2', 'a3');
  await untilHolds('c1', 'b2', 'a3');
  expect(await backUp(volume)).toMatchObject({ records: 2, deletedKeys: 0 });
});

test('a deletion that was saved in time stays, after the topic has dropped its tombstone', async () => {
  const { volume, put, untilHolds, backUp } = await table();
  await put('a');
  await backUp(volume);
  await put('b2', 'b3');
  await untilHolds('c1', 'b3');
  expect(await backUp(volume)).toMatchObject({ deletedKeys: 0 });
});

test('a key that is written again while the run checks is not taken for deleted', async () => {
  const { cluster, volume, put, untilHolds, startBackup } = await table();
  await put('b2', 'b3');
  await untilHolds('a1', 'c1', 'b3');
  // The run has read all that it copies when it reports its progress.
  let copied = false;
  const progress = () => {
    if (!copied) cluster.network.partition('tool', 'broker-0', 'broker-1', 'broker-2');
    copied = true;
  };
  const running = startBackup(volume, { progress });
  await cluster.until('it has copied', () => copied);
  await put('a2', 'a3');
  await untilHolds('c1', 'b3', 'a3');
  cluster.network.heal();
  expect(await cluster.run(running)).toMatchObject({ records: 1, deletedKeys: 0 });
});

test.each([
  { when: 'the run is in time for every tombstone', tombstoneRetentionMs: 3_600_000, start: 3, deletedKeys: 0 },
  { when: 'the run is late', tombstoneRetentionMs: 500, start: 3, deletedKeys: 2 },
  { when: 'records expired unsaved', tombstoneRetentionMs: 3_600_000, start: 4, deletedKeys: 2 },
])(
  'expired keys count as deleted only if a tombstone can have been missed: $when',
  async ({ tombstoneRetentionMs, start, deletedKeys }) => {
    const { volume, put, untilHolds, backUp, log } = await table({
      cleanup: 'compact-and-delete',
      tombstoneRetentionMs,
    });
    await put('c2', 'c3');
    await untilHolds('a1', 'b1', 'c3');
    log(0).advanceStart(start);
    expect(await backUp(volume)).toMatchObject({ deletedKeys });
  },
);

test('a backup in which the first release missed a deletion warns, and is found out by the next run', async () => {
  const { cluster, volume, put, untilHolds, backUp, restore, notes } = await table();
  await put('a', 'b2');
  await untilHolds('c1', 'b2');
  await backUp(volume);
  const disk = volume.attach();
  const manifest = (await cluster.run(readManifest(disk, '/data')))!;
  const partitions = manifest.partitions.map(({ checked, ...released }) => released);
  await cluster.run(writeManifest(disk, '/data', { ...manifest, partitions }));
  await restore(volume, { dryRun: true });
  expect(notes).toEqual([expect.stringContaining('Keys may come back')]);
  expect(await backUp(volume)).toMatchObject({ records: 0, deletedKeys: 1 });
});

test('skipping damage in the backup of a compacted topic must be allowed to bring keys back', async () => {
  const { volume, put, backUp } = await table();
  await put('a');
  await backUp(volume);
  await volume.attach().remove('/data/partition-0/00000000000000000003.log');
  const target = await site({ cleanup: 'compact' });
  await expect(target.restore(volume, { skipDamaged: true })).rejects.toThrow('--allow-deleted-keys');
  expect(await target.restore(volume, { skipDamaged: true, allowDeletedKeys: true })).toMatchObject({ records: 3 });
});

test('a standby goes on from its own backup, but not from a new one that lacks a deletion', async () => {
  const { volume, put, untilHolds, backUp } = await table();
  const standby = await site({ cleanup: 'compact' });
  await standby.restore(volume);
  await put('b2', 'b3');
  await untilHolds('a1', 'c1', 'b3');
  await backUp(volume);
  expect(await standby.restore(volume)).toMatchObject({ records: 1 });
  await put('a', 'c2');
  await untilHolds('b3', 'c2');
  const fresh = newVolume();
  expect(await backUp(fresh)).toMatchObject({ deletedKeys: 0 });
  await expect(standby.restore(fresh)).rejects.toThrow('would leave 1 key in orders');
  expect(standby.log(0).endOffset).toBe(5);
});
