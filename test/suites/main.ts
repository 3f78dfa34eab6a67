/** Runs the Go clients' suites against Kafka and against logtopic. It fails if a test passes only on Kafka, for no known reason. */
import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Command, Option } from 'commander';
import { kafkaClassPath } from '../interop/kafka/jars.ts';
import { EXPECTED } from './expected.ts';
import type { Job } from './run-suite.ts';
import { build, CACHE, SUITES, SYSTEMS } from './suites.ts';
import type { System } from './suites.ts';

const options = new Command('npm run test:suites --')
  .addOption(new Option('--only <suite...>', 'run only these').choices(Object.keys(SUITES)))
  .addOption(new Option('--systems <name...>', "for the other, take the last run's results").choices(SYSTEMS))
  .option('--run <pattern>', "run only these tests, and take the last run's results for the rest")
  .option(
    '--kill <seconds>',
    "kill one of logtopic's brokers after another, so long after the last is ready, for 90 s, and judge only what ran",
    Number,
  )
  .parse()
  .opts<{ only?: string[]; systems?: System[]; run?: string; kill?: number }>();

const folderOf = (name: string, system: System) => join(CACHE, name, system);

async function runInNamespace(job: Job) {
  const namespaces = process.getuid?.() === 0 ? ['--net'] : ['--net', '--map-root-user'];
  const setUp = ['sh', '-c', 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', 'sh'];
  const script = fileURLToPath(new URL('run-suite.ts', import.meta.url));
  const command = [process.execPath, ...process.execArgv, script, JSON.stringify(job)];
  await promisify(execFile)('unshare', [...namespaces, ...setUp, ...command]);
}

/** The test and those of its subtests that passed. */
function passed(name: string, system: System, test: string) {
  const file = join(folderOf(name, system), `${test}.log`);
  if (!existsSync(file)) throw new Error(`${test} of ${name} has not run on ${system}. Leave out --systems and --run.`);
  return [...readFileSync(file, 'utf8').matchAll(/^ *--- PASS: (\S+)/gm)].map(([, passing]) => passing!);
}

/** Gives what is wrong. */
function report(name: string, tests: string[]) {
  const expected = Object.entries(EXPECTED[name] ?? {});
  const [theirs, ours] = SYSTEMS.map((system) => new Set(tests.flatMap((test) => passed(name, system, test))));
  const lacking = [...theirs!].filter((test) => !ours!.has(test));
  // A test fails with any of its subtests, so only those need a reason.
  const causes = lacking.filter((test) => !lacking.some((other) => other.startsWith(`${test}/`)));
  const covers = (listed: string, test: string) => test === listed || test.startsWith(`${listed}/`);
  const count = (set: Set<string>) => tests.filter((test) => set.has(test)).length;
  const both = tests.filter((test) => theirs!.has(test) && ours!.has(test)).length;
  console.log(
    `${name}: of ${tests.length} tests, Kafka passes ${count(theirs!)} and logtopic ${count(ours!)}; both, ${both}.`,
  );
  for (const [reason, listed] of expected) {
    const explained = causes.filter((test) => listed.some((one) => covers(one, test)));
    console.log(
      `  ${reason}: ${[...new Set(explained.map((test) => test.split('/')[0]))].join(', ') || 'none this time'}`,
    );
  }
  const listed = expected.flatMap(([, some]) => some);
  return [
    ...(count(theirs!) < tests.length / 2 ? ['Kafka passes too few for a comparison'] : []),
    ...causes.filter((test) => !listed.some((one) => covers(one, test))).map((test) => `${test} passes only on Kafka`),
  ];
}

await kafkaClassPath();
for (const name of options.only ?? Object.keys(SUITES)) {
  const { cwd, tests } = await build(name);
  const chosen = tests.filter((test) => new RegExp(options.run ?? '').test(test));
  for (const system of chosen.length > 0 ? (options.systems ?? SYSTEMS) : [])
    await runInNamespace({
      name,
      system,
      cwd,
      tests: chosen,
      folder: folderOf(name, system),
      killAfterMs: options.kill && 1000 * options.kill,
    });
  for (const fault of report(name, options.kill ? chosen : tests)) {
    console.error(`  FAULT: ${fault}`);
    process.exitCode = 1;
  }
}
console.log(`Each test's output is in ${CACHE}.`);
