import { setImmediate } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { checkSeed, simulate } from './simulate.ts';

// The program that `launch.ts` bundles and runs.
const { values } = parseArgs({
  options: {
    seeds: { type: 'string', default: '1000' },
    from: { type: 'string', default: '1' },
    seed: { type: 'string' },
    transactions: { type: 'boolean', default: false },
    archive: { type: 'boolean', default: false },
    failures: { type: 'string', default: '1' },
  },
});

function count(name: Exclude<keyof typeof values, 'transactions' | 'archive'>) {
  const value = Number(values[name]);
  if (!Number.isSafeInteger(value) || value < 0)
    throw new Error(`--${name} must be a whole number, not ${values[name]}.`);
  return value;
}

const only = values.archive ? 'archive' : values.transactions ? 'transactions' : undefined;

if (values.seed !== undefined) {
  const { events, elapsedMs } = await simulate(count('seed'), console.log, only);
  console.log(`Seed ${values.seed} passed: ${events} events in ${Math.round(elapsedMs)} simulated ms.`);
} else {
  const [from, seeds] = [count('from'), count('seeds')];
  const totals = { passed: 0, failed: 0, events: 0, elapsedMs: 0 };
  let seed = from;
  // Brokers refuse requests by the million here; a replay has the stacks.
  Error.stackTraceLimit = 0;
  process.on('unhandledRejection', (error) => {
    console.error(`Seed ${seed} left a rejection unhandled. Replay it with: npm run sim -- --seed ${seed}`, error);
    process.exit(1);
  });
  for (; seed < from + seeds && totals.failed < count('failures'); seed++) {
    try {
      const { events, elapsedMs } = await checkSeed(seed, only);
      totals.passed++;
      totals.events += events;
      totals.elapsedMs += elapsedMs;
    } catch (error) {
      totals.failed++;
      console.log((error as Error).message);
    }
    // Node reports a rejection only between turns, and would otherwise blame a later seed.
    await setImmediate();
    if (process.stderr.isTTY) process.stderr.write(`${seed - from + 1} of ${seeds}\r`);
  }
  console.log(`${totals.events} events in ${(totals.elapsedMs / 3_600_000).toFixed(1)} simulated hours`);
  console.log(`seeds: ${totals.passed} passed, ${totals.failed} failed`);
  process.exitCode = totals.failed > 0 ? 1 : 0;
}
