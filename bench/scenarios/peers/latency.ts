import { contest, replicasText, noteMethod, report, startLogs, topRates, workOf } from '../../contest.ts';
import { median } from '../../harness.ts';
import type { Bench, Scenario } from '../../harness.ts';

const SIZE = 1024;

async function pickRate(bench: Bench, replicas: number): Promise<{ rate: number; why: string }> {
  if (bench.settings.rate !== undefined) return { rate: bench.settings.rate, why: 'as --rate asked' };
  const { Kafka, logtopic } = await topRates(bench, SIZE, replicas);
  const rate = Math.round(median((Kafka ?? logtopic)!.produce) / 2);
  return { rate, why: `half of ${Kafka ? "Kafka's" : "logtopic's own"} top rate in this run` };
}

export const scenario: Scenario = {
  title: "From producer to consumer, at half of Kafka's top rate",
  async run(bench) {
    const work = workOf(bench, SIZE, { seconds: bench.size({ full: 2, quick: 0.8, smoke: 0.1 }) });
    for (const replicas of bench.settings.replicas) {
      const { rate, why } = await pickRate(bench, replicas);
      const standings = await bench.scope(async () =>
        contest(bench, await startLogs(bench, replicas), async (cluster) =>
          (await cluster.topic('replicated')).latency(work, rate),
        ),
      );
      const [what, goals] = [replicasText(replicas), { Kafka: { atMost: 0.7 } }];
      report(bench, standings, 'p50', { label: `Produce-to-consume p50, ${what}`, unit: 'ms' });
      report(bench, standings, 'p99', { label: `Produce-to-consume p99, ${what}`, unit: 'ms', goals });
      bench.note(`${what}: ${rate} records of 1 KiB a second, ${why}.`);
    }
    noteMethod(bench, work);
    bench.note(
      "A record's time runs from when it was due, so a stalled producer counts, and the first fifth of a turn is " +
        "left out. Neither system waits for a sync. logtopic's producer and consumer share one thread; Kafka's do not.",
    );
  },
};
