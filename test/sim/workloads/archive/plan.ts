import { OFFSETS_TOPIC } from '../../../../crds/partition.ts';
import type { PartitionSettings } from '../../../../crds/partition.ts';
import { specOf } from '../../../support/partitions.ts';
import type { Random } from '../../../support/random.ts';
import type { Cluster } from '../../cluster.ts';
import { ArchiveWorkload } from './archive-workload.ts';

type Change = Partial<PartitionSettings>;

const LONG_MS = 600_000;
const MIRROR = { url: 's3://sim', everyMs: 400 };
const TIERED = { ...MIRROR, keepLocalMs: 500 };
const COMPACT = { cleanup: 'compact', maxCompactionLagMs: 500, tombstoneRetentionMs: 300 } as const;

/** The settings that a topic starts with, and those that it may be given meanwhile. */
const CASES: Change[][] = [
  [{ archive: TIERED }],
  [{ archive: TIERED, retentionMs: LONG_MS }],
  [{ archive: TIERED, retentionMs: 2_500 }],
  [{ archive: TIERED, retentionBytes: 4_000 }],
  [
    { archive: TIERED, retentionMs: 1_500 },
    { archive: TIERED, retentionMs: LONG_MS },
  ],
  [{ archive: MIRROR, retentionMs: 2_000 }],
  [
    { archive: MIRROR, retentionMs: LONG_MS },
    { archive: TIERED, retentionMs: LONG_MS },
  ],
  [{ archive: MIRROR, ...COMPACT }],
  [{ archive: MIRROR, ...COMPACT }],
  [{ archive: MIRROR, ...COMPACT, cleanup: 'compact-and-delete', retentionMs: 4_000 }],
];

const SHAPES = [
  { brokers: 3, replicas: 3, minInSync: 2 },
  { brokers: 3, replicas: 3, minInSync: 2 },
  { brokers: 3, replicas: 3, minInSync: 1 },
  { brokers: 4, replicas: 3, minInSync: 2 },
  { brokers: 1, replicas: 1, minInSync: 1 },
];

export function planArchive(random: Random) {
  const { brokers, replicas, minInSync } = random.pick(SHAPES);
  const common = { minInSync, failoverTimeoutMs: 300, segmentBytes: 1_024 };
  const durability = replicas > 1 && random.chance(0.3) ? 'replicated' : 'fsync';
  const [first, ...others] = random.pick(CASES).map((change): Change => ({ ...common, durability, ...change }));
  const placed = (from: number) => Array.from({ length: replicas }, (_, i) => ({ broker: (from + i) % brokers }));
  // Some get their archive only once they have records.
  const late =
    random.chance(0.15) && others.length === 0 && !first!.retentionBytes && (first!.retentionMs ?? LONG_MS) === LONG_MS;
  const settings = late ? { ...first, archive: undefined } : first;
  const partitions = random.pick([1, 1, 1, 2]);
  const specs = Array.from({ length: partitions }, (_, partition) =>
    specOf({ partition, partitions, replicas: placed(partition), settings }),
  );
  const chosen = {
    transactions: random.chance(0.3),
    recovers: brokers === 3 && random.chance(0.4),
    restores: random.chance(0.25),
  };
  if (chosen.transactions || chosen.restores) {
    const offsets = { ...common, segmentBytes: 1 << 20, cleanup: 'compact' } as const;
    specs.push(specOf({ topic: OFFSETS_TOPIC, topicId: 'offsets', replicas: placed(2), settings: offsets }));
  }
  const later = late ? specOf({ settings: first }).settings : undefined;
  return {
    start: (cluster: Cluster) => new ArchiveWorkload(cluster, { ...chosen, later }),
    brokers,
    specs,
    otherSettings: others.map((change) => specOf({ settings: change }).settings),
    tuning: undefined,
    strikes: random.int(3, 8),
    calm: random.pick([1, 2]),
  };
}
