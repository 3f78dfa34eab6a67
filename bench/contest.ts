// What the scenarios share that set logtopic beside other systems.
import { cpuSeconds } from '../test/support/usage.ts';
import type { Certificate } from './systems/certificate.ts';
import type { Bench, Goal, SystemName } from './harness.ts';
import { Values } from './records.ts';
import { residentMiB } from './resident.ts';
import { startKafka } from './systems/kafka.ts';
import { startLogtopic } from './systems/logtopic.ts';
import { startNats } from './systems/nats.ts';
import { PARTITIONS, rateOf } from './systems/system.ts';
import type { Cluster, KafkaProtocolCluster, Topic, Work } from './systems/system.ts';
import { untilCompiled } from './warm-up.ts';

export type BySystem<T> = Partial<Record<SystemName, T>>;
export type Standings<Name extends string> = BySystem<Record<Name, number[]>>;

export const replicasText = (replicas: number): string => (replicas === 1 ? '1 replica' : `${replicas} replicas`);
export const sizeText = (size: number): string => (size === 1024 ? '1 KiB' : `${size} B`);

export function workOf(bench: Bench, size: number, changes: Partial<Work> = {}): Work {
  const seconds = bench.size({ full: 1.5, quick: 0.6, smoke: 0.05 });
  const values = changes.values ?? new Values(size, bench.mode === 'smoke' ? 1001 : Infinity);
  return { seconds, ...changes, values };
}

/** logtopic, and Kafka unless it is left out of this run. */
export async function startLogs(
  bench: Bench,
  replicas: number,
  tls?: Certificate,
): Promise<BySystem<KafkaProtocolCluster>> {
  const kafka = bench.settings.systems.includes('Kafka') && { Kafka: await startKafka(bench, replicas, tls) };
  return { logtopic: await startLogtopic(bench, replicas, tls), ...kafka };
}

/** Gives each system its turns. Those that compile as they run need several to reach their speed. */
export async function contest<T extends Cluster<Topic>, Name extends string>(
  bench: Bench,
  systems: BySystem<T>,
  turn: (system: T) => Promise<Record<Name, number>>,
  rounds?: number,
  warmUpTurns = bench.size({ full: 4, quick: 1, smoke: 0 }),
): Promise<Standings<Name>> {
  const sides = Object.fromEntries(Object.entries(systems).map(([name, system]) => [name, () => turn(system)]));
  // Kafka's takes minutes, and V8 may drop the code that an idle process has compiled.
  if (systems.Kafka) await untilCompiled(bench, systems.Kafka, sides.Kafka!);
  await bench.warmUp({ logtopic: sides.logtopic! }, warmUpTurns);
  await bench.warmUp(sides);
  return bench.compare(sides, rounds);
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

export async function roundTrip(cluster: Cluster<Topic>, work: Work): Promise<Record<RoundTrip, number>> {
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

/** The systems of this run, each with its own client. */
export async function startAll(bench: Bench, replicas: number, nats = true): Promise<BySystem<Cluster<Topic>>> {
  const clusters: BySystem<Cluster<Topic>> = await startLogs(bench, replicas);
  if (nats && bench.settings.systems.includes('NATS')) clusters.NATS = await startNats(bench, replicas);
  const versions = Object.entries(clusters).map(([name, { version }]) => `${name} ${version}`);
  bench.note(`Versions: ${versions.join(', ')}.`);
  return clusters;
}

/** Each system's top rates with its own client. Several scenarios draw on these, so they are measured once in a run. */
export function topRates(bench: Bench, size: number, replicas: number, nats = false): Promise<Standings<RoundTrip>> {
  return bench.keep(`top rates, ${size} B, ${replicas}`, () =>
    bench.scope(async () => {
      const clusters = await startAll(bench, replicas, nats);
      const work = workOf(bench, size);
      return contest(bench, clusters, (cluster) => roundTrip(cluster, work));
    }),
  );
}

export function noteMethod(bench: Bench, { seconds, tuning }: Work): void {
  const options = tuning
    ? `Producers have batches of up to ${tuning.batchBytes / 1024} KiB and a linger of ${tuning.lingerMs} ms.`
    : 'Every client has its default options.';
  bench.note(`A turn writes for ${seconds} s to a new topic of ${PARTITIONS} partitions. ${options}`);
}
