import { setTimeout as delay } from 'node:timers/promises';
import { startBroker } from '../broker.ts';
import { copiesText, report, residentMiB, topRates } from '../contest.ts';
import type { BySystem } from '../contest.ts';
import type { Bench, Scenario } from '../harness.ts';
import { launchKafka } from '../systems/kafka.ts';

const goals = { Kafka: { atMost: 0.25 } };

async function idle(bench: Bench, copies: number): Promise<void> {
  const after = async (processes: readonly { pid: number }[]): Promise<{ memory: number }> => {
    await delay(bench.size({ full: 2000, quick: 1000, smoke: 0 }));
    return { memory: residentMiB(processes.map(({ pid }) => pid)) };
  };
  const sides: BySystem<() => Promise<{ memory: number }>> = {
    logtopic: async () => after((await startBroker(bench, { topics: { bench: {} }, brokers: copies })).members),
  };
  if (bench.settings.systems.includes('Kafka')) {
    sides.Kafka = async () => after((await launchKafka(bench, copies)).brokers);
  }
  const standings = await bench.compare(sides, 1);
  report(bench, standings, 'memory', { label: `Brokers' memory, idle, ${copiesText(copies)}`, unit: 'MiB', goals });
}

export const scenario: Scenario = {
  title: "The brokers' summed resident memory",
  async run(bench) {
    for (const copies of bench.settings.copies) {
      // Another three JVMs would take most of a smoke run's time.
      if (bench.mode !== 'smoke' || copies === 1) await idle(bench, copies);
      const label = `Brokers' memory, under load, ${copiesText(copies)}`;
      report(bench, await topRates(bench, 1024, copies), 'memory', { label, unit: 'MiB', goals });
    }
    bench.note(
      'Idle is shortly after a first start, measured once. Under load is the highest reading in each turn of the ' +
        'throughput scenario at 1 KiB. Kafka has the 1 GiB heap of its scripts, of which only touched pages count, ' +
        'and has served the turns before; logtopic starts anew for each size of record.',
    );
    bench.note(
      'The page cache is left out, and so is the process that restarts the brokers of `logtopic serve --brokers 3`, ' +
        "which a cluster does not have. Kafka's brokers are also its controllers; logtopic leaves that to Kubernetes.",
    );
  },
};
