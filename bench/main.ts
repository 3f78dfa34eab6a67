import { mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command, InvalidArgumentError, Option } from 'commander';
import { Bench, SYSTEMS } from './harness.ts';
import type { Mode, Scenario, Settings, SystemName } from './harness.ts';
import { describeMachine } from './machine.ts';
import { installPeers, runInNamespace } from './namespace.ts';
import { profiled } from './profile.ts';
import { formatOutcome, formatTargets } from './report.ts';
import { loadOutcomes, saveOutcomes } from './saved.ts';
import type { Outcome } from './saved.ts';

/** These run first, and Kafka stays up, and warm, from one to the next. The last one restarts its brokers. */
const BESIDE_KAFKA = [
  'throughput',
  'tuned',
  'kafka-tools',
  'fsync-small',
  'transactions',
  'small-transactions',
  'latency',
  'footprint',
  'partitions',
  'tls',
  'sustained',
  'first-record',
  'leader-loss',
];

const cache = fileURLToPath(new URL('../.cache', import.meta.url));
const folder = new URL('scenarios/', import.meta.url);
const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((path) => path.endsWith('.ts'));
const files = new Map(paths.map((path) => [basename(path, '.ts'), new URL(path, folder)]));
const names = [...new Set([...BESIDE_KAFKA, ...[...files.keys()].sort()])];

function parseCount(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number, 1 or more.');
}

const options = new Command('npm run bench --')
  .description('Measures real broker processes, and writes the figures as a table and a chart. Linux only.')
  .addOption(new Option('--only <name...>', 'run only these scenarios').choices(names))
  .addOption(new Option('--skip <name...>', 'leave these out').choices(names))
  .option('--quick', 'shorter turns, two rounds at most, and --sizes 1024')
  .addOption(new Option('--smoke', 'tiny sizes: checks that the scenarios run, and judges nothing').conflicts('quick'))
  .addOption(new Option('--systems <name...>', 'what to run; logtopic always does').choices(SYSTEMS))
  .addOption(new Option('--copies, --replicas <count...>', 'beside other systems, only this many').choices(['1', '3']))
  .addOption(new Option('--sizes <bytes...>', 'in throughput and tuned, only these').choices(['100', '1024']))
  .option('--rounds <count>', 'instead of five (or two), where a scenario fixes no number of its own', parseCount)
  .option('--rate <records>', "in latency, so many a second instead of half of Kafka's top rate", parseCount)
  .option('--host-network', 'without a network namespace: to reach a cluster, or where none can be made')
  .option('--profile <dir>', "write CPU profiles of logtopic's brokers and client there")
  .option('--node-flags <flags>', "for Node in logtopic's brokers, with spaces between")
  .option('--data <dir>', 'a directory on the disk to measure', cache)
  .option('--out <dir>', 'where to write results.md, ratios.svg and results.json', join(cache, 'results'))
  .option('--json <file>', 'write the samples here instead')
  .option('--from <file...>', "measure nothing, and report these saved samples; a scenario's latest result wins")
  .parse()
  .opts<{
    only?: string[];
    skip?: string[];
    quick?: true;
    smoke?: true;
    systems?: SystemName[];
    replicas?: string[];
    hostNetwork?: true;
    sizes?: string[];
    rounds?: number;
    rate?: number;
    profile?: string;
    nodeFlags?: string;
    data: string;
    out: string;
    json?: string;
    from?: string[];
  }>();

const mode: Mode = options.smoke ? 'smoke' : options.quick ? 'quick' : 'full';
const chosen = names.filter((name) => (options.only?.includes(name) ?? true) && !options.skip?.includes(name));
const outcomes: Outcome[] = [];
const failed: string[] = [];

function settingsFor(root: string, name: string): Settings {
  const profiling = options.profile ? ['--cpu-prof', `--cpu-prof-dir=${resolve(options.profile, name)}`] : [];
  return {
    mode,
    root,
    systems: options.systems ?? SYSTEMS,
    replicas: options.replicas?.map(Number) ?? [1, 3],
    recordSizes: options.sizes?.map(Number) ?? (mode === 'full' ? [100, 1024] : [1024]),
    rounds: options.rounds,
    rate: options.rate,
    nodeFlags: [...profiling, ...(options.nodeFlags?.match(/\S+/g) ?? [])],
  };
}

async function runScenario(bench: Bench, name: string, machine: string): Promise<void> {
  const start = performance.now();
  const { scenario } = (await import(files.get(name)!.href)) as { scenario: Scenario };
  const run = (): Promise<void> => bench.scope(() => scenario.run(bench));
  await (options.profile ? profiled(join(options.profile, name, 'client.cpuprofile'), run) : run());
  const seconds = Math.round((performance.now() - start) / 1000);
  const outcome = { name, title: scenario.title, mode, machine, endedAt: Date.now(), seconds, ...bench.results };
  outcomes.push(outcome);
  console.log(`\n${formatOutcome(outcome)}`);
  saveOutcomes(outcomes, options.out, options.json);
}

async function measure(): Promise<void> {
  mkdirSync(options.data, { recursive: true });
  const root = mkdtempSync(join(resolve(options.data), 'bench-'));
  process.setMaxListeners(100);
  process.on('exit', () => rmSync(root, { recursive: true, force: true, maxRetries: 5 }));
  // Exiting, unlike dying of the signal, ends the servers and removes their data.
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));
  const machine = describeMachine();
  console.log(`# logtopic benchmark (${mode})\n\n${machine}.`);
  for (const besideKafka of [true, false]) {
    const shared = new Bench(settingsFor(root, 'shared'));
    await shared.scope(async () => {
      for (const name of chosen.filter((each) => BESIDE_KAFKA.includes(each) === besideKafka)) {
        await runScenario(new Bench(settingsFor(root, name), shared), name, machine).catch((error: unknown) => {
          console.error(`${name} failed:`, error);
          failed.push(name);
        });
      }
    });
  }
}

if (options.from) {
  const saved = loadOutcomes(options.from);
  outcomes.push(...chosen.flatMap((name) => saved.get(name) ?? []));
  saveOutcomes(outcomes, options.out, options.json);
} else if (options.hostNetwork || options.smoke) {
  await measure();
} else {
  await installPeers(options.systems ?? SYSTEMS, chosen);
  process.exit(await runInNamespace());
}
console.log(`\n## Targets\n\n${formatTargets(outcomes)}\n\nThe table and the chart are in ${options.out}.`);
// A missed target is a finding. Only a scenario that broke, or read back the wrong data, fails the run.
if (failed.length > 0) console.error(`\nFailed: ${failed.join(', ')}`);
process.exit(failed.length > 0 ? 1 : 0);
