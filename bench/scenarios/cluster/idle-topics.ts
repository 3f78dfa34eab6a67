import { setTimeout as delay } from 'node:timers/promises';
import { cpuSeconds } from '../../../test/support/usage.ts';
import { range } from '../../../util/collections.ts';
import { startBroker } from '../../broker.ts';
import { replicasText } from '../../contest.ts';
import { timed } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';

async function measure(bench: Bench, count: number, brokers: number): Promise<void> {
  const topics = Object.fromEntries(range(count).map((index) => [`topic${index}`, {}]));
  const { processes } = await startBroker(bench, { topics, brokers });
  const turnMs = bench.size({ full: 20_000, quick: 4000, smoke: 10 });
  await delay(turnMs);
  const percents: number[] = [];
  for (let turn = 0; turn < 5; turn++) {
    const before = processes.map(({ pid }) => cpuSeconds(pid));
    const seconds = await timed(() => delay(turnMs));
    percents.push((100 * Math.max(...processes.map(({ pid }, i) => cpuSeconds(pid) - before[i]!))) / seconds);
  }
  const label = `The busiest broker with ${count} idle topics, ${replicasText(brokers)}`;
  bench.figure(label, '% of a core', percents);
  bench.target(
    `${label}, against a core`,
    percents,
    percents.map(() => 100),
    { atMost: 0.05 },
  );
}

export const scenario: Scenario = {
  title: 'A thousand idle topics',
  async run(bench) {
    const count = bench.size({ full: 1000, quick: 1000, smoke: 3 });
    for (const brokers of bench.settings.replicas) await bench.scope(() => measure(bench, count, brokers));
    bench.note('Each topic has one partition, with a replica on every broker. All threads count, over turns of 20 s.');
  },
};
