import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Command, InvalidArgumentError } from 'commander';
import { connect } from '#built/client/index.js';
import { resolveTopic } from '#built/crds/resolve.js';
import { memoryEnv, sizeBrokerSet } from '#built/crds/sizing.js';
import { collectGarbage } from '../../broker/system/collect-garbage.ts';
import { parseWholeNumber } from '../../cli/flags/values.ts';
import { startBrokerSet } from '../support/broker-set.ts';
import { Random } from '../support/random.ts';
import { startSeaweed } from '../support/seaweedfs.ts';
import { cpuSeconds, descriptors, diskMiB, memoryMiB } from '../support/usage.ts';
import { growthOf } from './growth.ts';
import type { Gauge } from './growth.ts';
import { Load, topicsFor, until } from './load.ts';

function parseMinutes(text: string) {
  if (Number(text) >= 1 && Number(text) <= 10_000) return Number(text);
  throw new InvalidArgumentError('Give a number from 1 to 10000.');
}

const { minutes, seed } = new Command('npm run soak --')
  .description('Runs three brokers under load and faults. Fails on a lost or doubled record, or on growth. Linux only.')
  .option('--minutes <number>', 'how long; under 10, warming up can look like growth', parseMinutes, 30)
  .option('--seed <number>', 'picks the faults and the load', parseWholeNumber, 1)
  .parse()
  .opts<{ minutes: number; seed: number }>();

const SAMPLES = 240;
const random = new Random(seed);
const startedAt = performance.now();
const elapsedMinutes = () => (performance.now() - startedAt) / 60_000;
const say = (text: string) => console.log(`${elapsedMinutes().toFixed(1).padStart(5)} min  ${text}`);

const store = await startSeaweed();
// As in a pod, where brokers run for months.
const limits = memoryEnv(sizeBrokerSet(resolveTopic('events', { archive: { url: 's3://history' } })));
const set = await startBrokerSet({
  brokers: 3,
  // The disk must have reached its level within the first quarter of the run.
  topics: topicsFor(Math.min(60, Math.round(minutes * 12)), store.endpoint),
  args: ['--kafka-port', '0'],
  env: { ...store.env, ...limits, LOGTOPIC_LOG_LEVEL: 'warn' },
});
const urls = set.brokers.map(({ url }) => url);
const kafkaPorts = urls.map((_, i) => Number(new RegExp(`broker ${i} takes Kafka .*:(\\d+)`).exec(set.output())![1]));
const admin = connect({ url: urls });
/** Broker 0 is frozen but never ended, since a restart would hide a leak. */
const survivor = set.brokers[0]!.pid;
const counts = { SIGKILL: 0, SIGSTOP: 0, SIGTERM: 0 };

function liveMiB() {
  collectGarbage();
  const { heapUsed, external } = process.memoryUsage();
  return (heapUsed + external) / 2 ** 20;
}

const gauges: Gauge[] = [
  { label: 'broker memory, MiB', slack: 0.1, read: () => memoryMiB(survivor).now },
  { label: 'broker descriptors', slack: 0.2, read: () => descriptors(survivor) },
  { label: 'client live memory, MiB', slack: 0.1, read: liveMiB },
  { label: 'client descriptors', slack: 0.2, read: () => descriptors(process.pid) },
  ...urls.map((_, i) => ({
    label: `disk of broker ${i}, MiB`,
    slack: 0.2,
    read: () => diskMiB(join(set.dataDir, `broker-${i}`)),
  })),
];
const samples = gauges.map((): number[] => []);

async function watch() {
  for (let taken = 1; elapsedMinutes() < minutes; taken++) {
    await delay((minutes * 60_000) / SAMPLES);
    gauges.forEach((gauge, i) => samples[i]!.push(gauge.read()));
    if (taken % 20 > 0) continue;
    say(gauges.map(({ label }, i) => `${label}: ${Math.round(samples[i]!.at(-1)!)}`).join('; '));
  }
}

async function allInSync() {
  const topics = await Promise.all(['events', 'transfers', 'visits', 'accounts'].map((topic) => admin.describe(topic)));
  return topics.every(({ partitions }) => partitions.every(({ inSync }) => inSync.length === 3));
}

async function injectFaults(random: Random) {
  for (await delay(5000); elapsedMinutes() < minutes; await delay(random.int(5000, 15_000))) {
    const signal = random.pick(['SIGKILL', 'SIGSTOP', 'SIGTERM'] as const);
    const broker = random.int(signal === 'SIGSTOP' ? 0 : 1, 2);
    const { pid } = set.brokers[broker]!;
    counts[signal]++;
    process.kill(pid, signal);
    if (signal === 'SIGSTOP') {
      await delay(random.int(500, 5000));
      process.kill(pid, 'SIGCONT');
    } else {
      await until(`broker ${broker} to start again`, () => set.brokers[broker]!.pid !== pid);
    }
    await until(`the replicas to be in sync after ${signal} to broker ${broker}`, allInSync);
  }
}

async function soak() {
  say(`seed ${seed}, for ${minutes} minutes`);
  const load = new Load(urls, kafkaPorts, random.fork());
  await load.run(Promise.all([watch(), injectFaults(random.fork())]));
  const ends = set.output().match(/starting it again/g)?.length ?? 0;
  if (ends > counts.SIGKILL + counts.SIGTERM) throw new Error('A broker ended by itself');
  say(`no acknowledged record was lost or doubled: ${JSON.stringify({ ...load.counts, ...counts })}`);
  say(`broker 0 used ${(cpuSeconds(survivor) / (60 * elapsedMinutes())).toFixed(2)} cores`);
  const grown = gauges.filter(({ label, slack }, i) => {
    const { early, late, grew } = growthOf(samples[i]!, slack);
    say(`${label}: ${early.toFixed(1)} in the second quarter, ${late.toFixed(1)} in the last${grew ? ': GREW' : ''}`);
    return grew;
  });
  if (grown.length > 0) throw new Error(`Growth in: ${grown.map(({ label }) => label).join('; ')}`);
}

async function end(code: number) {
  await set.stop();
  await store.stop();
  process.exit(code);
}

for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => void end(130));
try {
  await soak();
  say('passed');
  await end(0);
} catch (error) {
  console.error(`The brokers' last output:\n${set.output().slice(-4000)}\nFailed with --seed ${seed}:`, error);
  await end(1);
}
