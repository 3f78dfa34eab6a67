import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import type { PartitionSettings } from '../../crds/partition.ts';
import { specOf } from '../support/partitions.ts';
import { Random } from '../support/random.ts';
import type { Cluster } from './cluster.ts';
import { planArchive } from './workloads/archive/plan.ts';
import { GroupWorkload } from './workloads/group-workload.ts';
import { KafkaGroupWorkload } from './workloads/kafka-group-workload.ts';
import { RecordWorkload } from './workloads/record-workload.ts';
import { INVOICES, UNBILLED } from './workloads/transactions/apps.ts';
import { type Role, TransactionWorkload } from './workloads/transactions/transaction-workload.ts';
import { DEAD_LETTERS } from './workloads/work-ledger.ts';
import type { StartWorkload } from './workloads/workload.ts';

type Change = Partial<PartitionSettings>;

/** Longer than a run, and shorter than a wrong clock's error: whatever waits for it must still be there in the end. */
const LONG_MS = 600_000;

const WORKLOADS: { start: StartWorkload; groups: boolean; work?: true; share: number }[] = [
  { start: (cluster) => new RecordWorkload(cluster), groups: false, share: 19 },
  { start: (cluster) => new RecordWorkload(cluster, { large: true }), groups: false, share: 1 },
  { start: (cluster) => new GroupWorkload(cluster, LONG_MS), groups: true, share: 2 },
  { start: (cluster) => new GroupWorkload(cluster, LONG_MS, 'work'), groups: true, work: true, share: 1 },
  { start: (cluster) => new KafkaGroupWorkload(cluster), groups: true, share: 2 },
];

const SHAPES = [
  { brokers: 3, replicas: 3, minInSync: 2, share: 12 },
  { brokers: 3, replicas: 3, minInSync: 1, share: 2 },
  { brokers: 4, replicas: 3, minInSync: 2, share: 2 },
  { brokers: 2, replicas: 2, minInSync: 2, share: 1 },
  { brokers: 5, replicas: 5, minInSync: 3, share: 1 },
  { brokers: 1, replicas: 1, minInSync: 1, share: 1 },
];

const COMPACT = { cleanup: 'compact', maxCompactionLagMs: 1_000, tombstoneRetentionMs: 500 } as const;
const CLEANUPS: (Change & { share: number })[] = [
  { share: 4 },
  { share: 4, retentionMs: LONG_MS },
  { share: 2, retentionMs: 2_000 },
  { share: 3, retentionBytes: 1_500 },
  { share: 2, ...COMPACT },
  { share: 1, ...COMPACT, tombstoneRetentionMs: LONG_MS },
  { share: 1, ...COMPACT, cleanup: 'compact-and-delete', retentionMs: LONG_MS, minCompactionLagMs: 1_000 },
];

function draw<T extends { share: number }>(random: Random, choices: T[]): Omit<T, 'share'> {
  const { share: _, ...choice } = random.pick(choices.flatMap((one) => Array<T>(one.share).fill(one)));
  return choice;
}

const ROLES: Role[][] = [
  ['named'],
  ['named', 'anonymous'],
  ['kafka-1'],
  ['kafka-1', 'anonymous'],
  ['kafka-2'],
  ['kafka-2', 'named'],
  ['anonymous', 'worker'],
  ['kafka-2', 'worker'],
];

export type Only = 'transactions' | 'archive';

/** All that a seed decides before it starts. With `only`, every seed has that workload. */
export function plan(seed: number, only?: Only) {
  const random = new Random(~seed);
  if (only ? only === 'archive' : seed % 8 === 4) return planArchive(random);
  const roles = only || seed % 8 === 0 ? random.pick(ROLES) : undefined;
  const { start, groups, work } = roles
    ? {
        start: (cluster: Cluster) => new TransactionWorkload(cluster, roles),
        groups: roles.includes('worker'),
        work: false,
      }
    : draw(random, WORKLOADS);
  const { brokers, replicas, minInSync } = draw(random, SHAPES);
  const sizes = () => ({ failoverTimeoutMs: random.pick([300, 600]), segmentBytes: random.pick([1_024, 1 << 20]) });
  const choices = (): Change => ({
    durability: replicas > 1 && random.chance(0.3) ? 'replicated' : 'fsync',
    ...(!groups && draw(random, CLEANUPS)),
  });
  const common = { minInSync, ...sizes() };
  const settings = { ...common, ...choices() };
  // Shorter than a transaction may stay open.
  if (roles && settings.retentionMs === 2_000) settings.retentionMs = 400;
  const placed = (first: number) => Array.from({ length: replicas }, (_, i) => ({ broker: (first + i) % brokers }));
  const partitions = groups && !roles ? random.int(2, 3) : random.pick([1, 1, 2]);
  const specs = Array.from({ length: partitions }, (_, partition) =>
    specOf({ partition, partitions, replicas: placed(partition), settings }),
  );
  if (groups || roles) {
    const offsets = { ...common, cleanup: 'compact', maxCompactionLagMs: 2_000 } as const;
    specs.push(specOf({ topic: OFFSETS_TOPIC, topicId: 'offsets', replicas: placed(2), settings: offsets }));
  }
  if (work) specs.push(specOf({ topic: DEAD_LETTERS, topicId: 'dead', replicas: placed(1), settings: common }));
  if (roles) {
    const add = (topic: string, change: Change) =>
      specs.push(specOf({ topic, topicId: topic, replicas: placed(specs.length), settings: { ...common, ...change } }));
    add('ledger', random.pick([{}, { ...COMPACT, segmentBytes: 1_024 }]));
    if (groups) for (const topic of [INVOICES, UNBILLED]) add(topic, {});
  }
  // Under version 1, a producer goes on numbering its batches from one transaction to the next.
  const tuning = roles && !roles.includes('kafka-1') && random.chance(0.5) ? { producerKeepMs: 50 } : undefined;
  const otherSettings = Array.from({ length: random.pick([0, 0, 0, 0, 0, 1, 2]) }, () => {
    const least = random.pick([minInSync, minInSync, random.int(1, replicas)]);
    return specOf({ settings: { minInSync: least, ...sizes(), ...choices() } }).settings;
  });
  return {
    start,
    brokers,
    specs,
    otherSettings,
    tuning,
    strikes: random.int(4, roles ? 10 : 16),
    calm: random.pick([0.3, 1, 2]),
  };
}
