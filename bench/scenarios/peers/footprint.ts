import { startBroker } from '../../broker.ts';
import { replicasText, report, topRates } from '../../contest.ts';
import type { BySystem } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { idleMiB } from '../../resident.ts';
import { sharedKafka } from '../../systems/kafka.ts';

const goals = { Kafka: { atMost: 0.25 } };

async function idle(bench: Bench, replicas: number): Promise<void> {
  const sides: BySystem<() => Promise<{ memory: number }>> = {
    async logtopic() {
      const { processes } = await startBroker(bench, { topics: { bench: {} }, brokers: replicas });
      return { memory: await idleMiB(bench, processes) };
    },
  };
  if (bench.settings.systems.includes('Kafka')) {
    sides.Kafka = async () => ({ memory: (await sharedKafka(bench, replicas)).idleMiB });
  }
  const standings = await bench.compare(sides, 1);
  report(bench, standings, 'memory', { label: `Brokers' memory, idle, ${replicasText(replicas)}`, unit: 'MiB', goals });
}

export const scenario: Scenario = {
  title: "The brokers' summed resident memory",
  async run(bench) {
    for (const replicas of bench.settings.replicas) {
      await idle(bench, replicas);
      const label = `Brokers' memory, under load, ${replicasText(replicas)}`;
      report(bench, await topRates(bench, 1024, replicas), 'memory', { label, unit: 'MiB', goals });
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
