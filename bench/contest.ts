// What the scenarios share that set logtopic beside other systems.
import { cpuSeconds } from '../test/support/usage.ts';
import type { Bench, Goal, SystemName } from './harness.ts';
import { congestionControl } from './machine.ts';
import { Values } from './records.ts';
import { residentMiB } from './resident.ts';
import { startKafka } from './systems/kafka.ts';
import { startLogtopic } from './systems/logtopic.ts';
import { startNats } from './systems/nats.ts';
import { PARTITIONS, rateOf } from './systems/system.ts';
import type { Cluster, KafkaProtocolCluster, Topic, Work } from './systems/system.ts';

export type BySystem<T> = Partial<Record<SystemName, T>>;
export type Standings<Name extends string> = BySystem<Record<Name, number[]>>;

export const replicasText = (replicas: number): string => (replicas === 1 ? '1 copy' : `${replicas} copies`);
export const sizeText = (size: number): string => (size === 1024 ? '1 KiB' : `${size} B`);

export function workOf(bench: Bench, size: number, changes: Partial<Work> = {}): Work {
  const seconds = bench.size({ full: 1.5, quick: 0.6, smoke: 0.05 });
  const values = changes.values ?? new Values(size, bench.mode === 'smoke' ? 1001 : Infinity);
  return { seconds, batchBytes: 256 * 1024, lingerMs: 5, ...changes, values };
}

/** logtopic, and Kafka unless it is left out of this run. */
export async function startLogs(bench: Bench, replicas: number): Promise<BySystem<KafkaProtocolCluster>> {
  const kafka = bench.settings.systems.includes('Kafka') && { Kafka: await startKafka(bench, replicas) };
  return { logtopic: await startLogtopic(bench, replicas), ...kafka };
}

/** Gives each system its turns. Those that compile as they run need several to reach their speed. */
export async function contest<T, Name extends string>(
  bench: Bench,
  systems: BySystem<T>,
  turn: (system: T) => Promise<Record<Name, number>>,
  warmUps = bench.size({ full: 2, quick: 1, smoke: 0 }),
): Promise<Standings<Name>> {
  const sides = Object.fromEntries(Object.entries(systems).map(([name, system]) => [name, () => turn(system)]));
  const compiling = Object.fromEntries(Object.entries(sides).filter(([name]) => name !== 'NATS'));
  await bench.warmUp(compiling, warmUps - 1);
  await bench.warmUp(sides);
  return bench.compare(sides);
}

/** A figure for each system that ran, and logtopic's ratio to each of those that has a goal. */
export function report<Name extends string>(
  bench: Bench,
  standings: Standings<Name>,
  name: Name,
  { label, unit, goals = {} }: { label: string; unit: string; goals?: BySystem<Goal> },
): void {
  for (const [system, samples] of Object.entries(standings)) {
    bench.figure(`${label}: ${system}`, unit, samples[name]);
    const goal = goals[system as SystemName];
    if (goal) bench.target(`${label} / ${system}`, standings.logtopic![name], samples[name], goal);
  }
}

type RoundTrip = 'produce' | 'consume' | 'produceCpu' | 'consumeCpu' | 'memory';

async function roundTrip(cluster: Cluster<Topic>, work: Work): Promise<Record<RoundTrip, number>> {
  const topic = await cluster.topic('replicated');
  const cpu = (): number => cluster.pids().reduce((sum, pid) => sum + cpuSeconds(pid), 0);
  let memory = 0;
  const sampler = setInterval(() => (memory = Math.max(memory, residentMiB(cluster.pids()))), work.seconds * 100);
  try {
    const before = cpu();
    const produced = await topic.produce(work);
    const between = cpu();
    const consumed = await topic.consume(work);
    return {
      produce: rateOf(produced),
      consume: rateOf(consumed),
      produceCpu: (between - before) / ((produced.count * work.values.size) / 1e9),
      consumeCpu: (cpu() - between) / ((consumed.count * work.values.size) / 1e9),
      memory,
    };
  } finally {
    clearInterval(sampler);
  }
}

/** Each system's top rates with its own client. Several scenarios draw on these, so they are measured once in a run. */
export function topRates(bench: Bench, size: number, replicas: number, nats = false): Promise<Standings<RoundTrip>> {
  return bench.keep(`top rates, ${size} B, ${replicas}`, () =>
    bench.scope(async () => {
      const clusters: BySystem<Cluster<Topic>> = await startLogs(bench, replicas);
      if (nats && bench.settings.systems.includes('NATS')) clusters.NATS = await startNats(bench, replicas);
      const versions = Object.entries(clusters).map(([name, { version }]) => `${name} ${version}`);
      bench.note(`Versions: ${versions.join(', ')}.`);
      const work = workOf(bench, size);
      return contest(bench, clusters, (cluster) => roundTrip(cluster, work), bench.size(COLD_WARM_UPS));
    }),
  );
}

const COLD_WARM_UPS = { full: 3, quick: 2, smoke: 0 };

export function noteMethod(bench: Bench, { seconds, batchBytes, lingerMs }: Omit<Work, 'values'>): void {
  bench.note(
    `A turn writes JSON order events for ${seconds} s to a new topic of ${PARTITIONS} partitions: batches of up to ` +
      `${batchBytes / 1024} KiB, a linger of ${lingerMs} ms, no compression, idempotent, acknowledged by all copies. ` +
      'There are as many brokers as copies. Uncounted turns come first, as many for Kafka as for logtopic.',
  );
  bench.note(
    "Kafka has its scripts' JVM settings (a 1 GiB heap, G1), and each broker is also a controller. Beside its " +
      'defaults, it gets socket buffers sized by the kernel, larger requests, fetches and polls, and ' +
      "`min.insync.replicas` of a majority. Its client is one long-lived JVM. Each system idles in the others' turns.",
  );
  if (congestionControl() === 'reno') return;
  bench.note(
    `logtopic's brokers pick TCP Reno for loopback connections, while the others send with this machine's default, ` +
      `${congestionControl()}, which can cost more CPU. Where the default is Reno, that difference is gone.`,
  );
}
