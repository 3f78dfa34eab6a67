import { backUp } from '../../../cli/backup/backup.ts';
import type { BackupJob, RestoreJob } from '../../../cli/backup/jobs.ts';
import { openBackup, restore } from '../../../cli/backup/restore.ts';
import { Cluster } from '../../../client/cluster/cluster.ts';
import type { PartitionSettings } from '../../../crds/partition.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { stampBaseOffset } from '../../../protocol/records/batch.ts';
import { SimVolume } from '../../sim/fakes/disk.ts';
import { NAME, scenario } from '../../sim/scenario.ts';
import { Random } from '../../support/random.ts';
import { specOf } from '../../support/partitions.ts';

export const newVolume = (seed = 1) => new SimVolume({ random: new Random(seed) });

export function batchAt(offset: number, ...values: string[]) {
  const bytes = buildBatch(
    values.map((value) => ({ key: value, value })),
    { timestamp: 1_000 },
  );
  stampBaseOffset(bytes, 0, offset);
  return bytes;
}

/** The scenario's three brokers with an offsets topic, and both tools working on a simulated volume. */
export async function site(settings: Partial<PartitionSettings> = {}) {
  const world = await scenario(settings);
  const { cluster } = world;
  const offsets = { topic: '__consumer_offsets', topicId: 'offsets', settings: { failoverTimeoutMs: 1_000 } };
  await cluster.run(cluster.store.memory.apply(specOf(offsets)));
  await cluster.until('the offsets topic is known', () => cluster.names.length === 2);
  await world.settle();
  const notes: string[] = [];
  const jobOn = (volume: SimVolume) => {
    const environment = cluster.environment('tool');
    return {
      ...{ topic: 'orders', directory: '/data', wait: { timeoutMs: 60_000 } },
      cluster: new Cluster(environment, { url: cluster.urls }),
      disk: volume.attach(environment.clock),
      note: (message: string) => void notes.push(message),
      progress: () => {},
    };
  };
  const startBackup = (volume: SimVolume, options: Partial<BackupJob> = {}) => {
    const job = jobOn(volume);
    return backUp({ ...job, segmentBytes: 1, ...options }).finally(() => job.cluster.close());
  };
  const startRestore = async (volume: SimVolume, options: Partial<RestoreJob> = {}) => {
    const job = jobOn(volume);
    const manifest = await openBackup(job.disk, job.directory);
    return restore({ ...job, manifest, chunkBytes: 1, ...options }).finally(() => job.cluster.close());
  };
  return {
    ...world,
    notes,
    startBackup,
    startRestore,
    backUp: (volume: SimVolume, options?: Partial<BackupJob>) => cluster.run(startBackup(volume, options)),
    restore: (volume: SimVolume, options?: Partial<RestoreJob>) => cluster.run(startRestore(volume, options)),
    /** Appends batches at their offsets, as a restore does. */
    async plant(batches: Uint8Array[], startOffset = 0) {
      const request = { topic: 'orders', partition: 0, offset: world.log(0).endOffset, startOffset };
      return (await cluster.run(world.call(0, 'restore', request, Buffer.concat(batches)))).reply;
    },
    /** Each copy as `OFFSET:VALUE …`. */
    async held() {
      await world.contents();
      const all = await cluster.run(Promise.all(world.brokers.map((broker) => cluster.records(broker, NAME))));
      return all.map((records) => records.map(({ offset, value }) => `${offset}:${value}`).join(' '));
    },
  };
}
