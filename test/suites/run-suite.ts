/** Runs one suite against one system, and saves what passed. `main.ts` starts it in a network namespace. */
import { execFile, execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Limiter } from '../../util/limiter.ts';
import type { KafkaSet } from '../support/kafka-set.ts';
import { programOf, startBrokers, SUITES } from './suites.ts';
import type { System } from './suites.ts';

export interface Job {
  name: string;
  system: System;
  cwd: string;
  tests: string[];
  /** Gets each test's output. */
  folder: string;
  /** How long after one of logtopic's brokers is ready again the next one is killed. */
  killAfterMs?: number | undefined;
}

const KILLING_MS = 90_000;

const { name, system, cwd, tests, folder, killAfterMs } = JSON.parse(process.argv[2]!) as Job;
const suite = SUITES[name]!;
mkdirSync(folder, { recursive: true });
const brokers = await startBrokers(suite, system);
const turns = new Limiter(suite.atOnce);

// Each has a process of its own, so that a panic or a hang costs no other.
const runTest = (test: string) =>
  new Promise<void>((resolve) => {
    const options = { cwd, env: { ...process.env, ...suite.env }, maxBuffer: 2 ** 28, timeout: 200_000 };
    execFile(
      programOf(name),
      ['-test.v', '-test.timeout=3m', `-test.run=^${test}$`, `-test.skip=${suite.skip ?? ''}`],
      options,
      (_, stdout, stderr) => {
        writeFileSync(join(folder, `${test}.log`), stdout + stderr);
        resolve();
      },
    );
  });

// franz-go asks one broker at random for a coordinator, and its tests fail if that one refuses the connection. So a
// dead broker's port is silent instead, as a dead host's is.
function silenceClosedPorts() {
  const rule = 'tcp sport 9092-9132 tcp flags & rst == rst tcp sequence 0 drop;';
  execFileSync('/usr/sbin/nft', [`table ip kills { chain out { type filter hook output priority 0; ${rule} }; }`]);
}

const isReady = (url: string) =>
  fetch(new URL('/readyz', url)).then(
    ({ ok }) => ok,
    () => false,
  );

async function killInTurn(set: KafkaSet) {
  // Each new coordinator starts the sessions anew, so a member that is gone expires only once the kills have ended.
  const until = performance.now() + KILLING_MS;
  for (let broker = 0; performance.now() < until; broker = (broker + 1) % set.brokers.length) {
    await setTimeout(killAfterMs);
    const started = set.nextLine(new RegExp(`broker ${broker} pid`));
    process.kill(set.brokers[broker]!.pid, 'SIGKILL');
    await started;
    while (!(await isReady(set.brokers[broker]!.metricsUrl))) await setTimeout(100);
  }
}

if (killAfterMs && 'nextLine' in brokers) {
  silenceClosedPorts();
  // It ends when the brokers do.
  killInTurn(brokers).catch(() => {});
}
await Promise.all(tests.map((test) => turns.run(() => runTest(test))));
writeFileSync(join(folder, 'brokers.txt'), brokers.output());
await brokers.stop();
process.exit();
