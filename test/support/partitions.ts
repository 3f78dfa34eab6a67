import type { PartitionSettings, PartitionSpec, PartitionStatus } from '../../crds/partition.ts';

export function specOf(
  fields: Partial<Omit<PartitionSpec, 'settings'>> & { settings?: Partial<PartitionSettings> } = {},
): PartitionSpec {
  return {
    topic: 'orders',
    topicId: '7b0c1f0e-5a55-4c1d-9d57-0a4f6f2c9e11',
    partition: 0,
    partitions: 1,
    replicas: [{ broker: 0 }, { broker: 1 }, { broker: 2 }],
    ...fields,
    settings: {
      minInSync: 2,
      durability: 'fsync',
      failoverTimeoutMs: 2_000,
      cleanup: 'delete',
      minCompactionLagMs: 0,
      maxCompactionLagMs: 3_600_000,
      tombstoneRetentionMs: 86_400_000,
      segmentBytes: 1 << 20,
      segmentMs: 86_400_000,
      timestamps: 'create',
      maxBatchBytes: 1 << 20,
      cacheBytes: 1 << 20,
      ...fields.settings,
    },
  };
}

/** Members that have been in the set from the start, in their first incarnation. */
export function members(...brokers: number[]) {
  return brokers.map((broker) => ({ broker, incarnation: 'a', since: 1 }));
}

export function statusOf(fields: Partial<PartitionStatus> = {}): PartitionStatus {
  const inSync = fields.inSync ?? members(0, 1, 2);
  const inSyncBrokers = inSync.map((member) => member.broker).join(',');
  return { revision: 1, epoch: 1, leader: 0, minInSync: 2, inSync, inSyncBrokers, ...fields };
}
