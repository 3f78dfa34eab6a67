import { Client } from '../../client/client.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import type { PartitionSettings } from '../../crds/partition.ts';
import { specOf } from '../support/partitions.ts';
import { Random } from '../support/random.ts';
import { Cluster } from './cluster.ts';
import { Faults } from './faults.ts';
import { GroupWorkload } from './group-workload.ts';
import { RecordWorkload } from './record-workload.ts';
import type { StartWorkload } from './workload.ts';

const WORKLOADS: { start: StartWorkload; groups: boolean; share: number }[] = [
  { start: (cluster) => new RecordWorkload(cluster), groups: false, share: 4 },
  { start: (cluster) => new GroupWorkload(cluster), groups: true, share: 1 },
];

const SHAPES = [
  { brokers: 3, replicas: 3, minInSync: 2, share: 12 },
  { brokers: 3, replicas: 3, minInSync: 1, share: 2 },
  { brokers: 4, replicas: 3, minInSync: 2, share: 2 },
  { brokers: 2, replicas: 2, minInSync: 2, share: 1 },
  { brokers: 5, replicas: 5, minInSync: 3, share: 1 },
  { brokers: 1, replicas: 1, minInSync: 1, share: 1 },
];

const CLEANUPS: (Partial<PartitionSettings> & { share: number })[] = [
  { share: 4 },
  { share: 1, retentionBytes: 1_500 },
  { share: 1, cleanup: 'compact', maxCompactionLagMs: 1_000, tombstoneRetentionMs: 500 },
];

function draw<T extends { share: number }>(random: Random, choices: T[]): Omit<T, 'share'> {
  const { share: _, ...choice } = random.pick(choices.flatMap((one) => Array<T>(one.share).fill(one)));
  return choice;
}

function plan(seed: number) {
  const random = new Random(~seed);
  const { start, groups } = draw(random, WORKLOADS);
  const { brokers, replicas, minInSync } = draw(random, SHAPES);
  const common = { minInSync, failoverTimeoutMs: random.pick([300, 600]), segmentBytes: random.pick([1_024, 1 << 20]) };
  const durability = replicas > 1 && random.chance(0.3) ? 'replicated' : 'fsync';
  const settings = { ...common, durability, ...(!groups && draw(random, CLEANUPS)) } as const;
  const placed = (first: number) => Array.from({ length: replicas }, (_, i) => ({ broker: (first + i) % brokers }));
  const partitions = groups ? random.int(2, 3) : random.pick([1, 1, 2]);
  const specs = Array.from({ length: partitions }, (_, partition) =>
    specOf({ partition, partitions, replicas: placed(partition), settings }),
  );
  if (groups) {
    const offsets = { ...common, cleanup: 'compact', maxCompactionLagMs: 2_000 } as const;
    specs.push(specOf({ topic: OFFSETS_TOPIC, topicId: 'offsets', replicas: placed(2), settings: offsets }));
  }
  return { start, brokers, specs, strikes: random.int(4, 16), calm: random.pick([0.3, 1, 2]) };
}

/** One run: faults under load, then healing, then the checks. The same seed always gives the same run. */
export async function simulate(seed: number, trace?: (line: string) => void) {
  const { start, brokers, specs, strikes, calm } = plan(seed);
  const cluster = new Cluster({ seed, brokers, specs, trace });
  cluster.note('plan', `${brokers} brokers`, specs[0]);
  for (const broker of cluster.brokers) broker.start();
  await cluster.until('the new topic is in sync', () => cluster.settled());

  const workload = start(cluster);
  const faults = new Faults(cluster);
  for (let left = strikes; left > 0; left--) {
    await cluster.advance(cluster.random.next() * calm * cluster.timeoutMs);
    faults.strike();
  }
  await cluster.advance(cluster.random.next() * 3 * cluster.timeoutMs);
  faults.heal();
  cluster.note('FAULT', 'all healed');

  const orphaned = () => cluster.names.find((name) => faults.mayNeedRecovery && lostItsOnlyMember(cluster, name));
  for (;;) {
    await cluster.until(
      'the cluster has healed',
      () => (cluster.settled() && faults.over()) || orphaned() !== undefined,
    );
    const name = orphaned();
    if (name === undefined) break;
    await recover(cluster, name);
  }
  await workload.finish();
  return { events: cluster.clock.events, elapsedMs: cluster.clock.elapsed() };
}

/** Just after an election among all replicas, the winner is the whole set. If it is lost then, a person must decide. */
function lostItsOnlyMember(cluster: Cluster, name: string) {
  const known = cluster.brokers.map((broker) => broker.state(name)?.status);
  const last = [cluster.status(name), ...known].toSorted((a, b) => (b?.revision ?? 0) - (a?.revision ?? 0))[0];
  const asksForIt = cluster.brokers.some((broker) => broker.report(name)?.problem?.startsWith('Every in-sync copy'));
  return asksForIt && last?.inSync.length === 1;
}

/** The other copies still have every committed record, so the checks afterwards allow no loss. */
async function recover(cluster: Cluster, name: string) {
  const { topic, partition } = cluster.spec(name);
  const client = new Client(cluster.environment('admin'), { url: cluster.urls });
  const planned = await cluster.run(client.recover(topic, partition));
  await cluster.run(client.recover(topic, partition, { confirm: planned }));
  await cluster.run(client.close());
  await cluster.advance(cluster.timeoutMs);
}

/** Runs a seed, and says how to replay it if it fails. */
export async function checkSeed(seed: number) {
  try {
    return await simulate(seed);
  } catch (cause) {
    const message = cause instanceof Error ? cause.message : String(cause);
    throw new Error(`Seed ${seed} failed. Replay it with: npm run sim -- --seed ${seed}\n${message}`, { cause });
  }
}
