import { contest, noteMethod, replicasText, report, roundTrip, sizeText, startLogs, workOf } from '../../contest.ts';
import type { Scenario } from '../../harness.ts';

const tuning = { batchBytes: 256 * 1024, lingerMs: 5 };
const [unit, goals] = ['records/s', { Kafka: { atLeast: 1.2 } }];

export const scenario: Scenario = {
  title: 'Producing and consuming with tuned clients',
  async run(bench) {
    for (const replicas of bench.settings.replicas) {
      await bench.scope(async () => {
        const clusters = await startLogs(bench, replicas);
        for (const size of bench.settings.recordSizes) {
          const work = workOf(bench, size, { tuning });
          const standings = await contest(bench, clusters, (cluster) => roundTrip(cluster, work));
          const what = `${sizeText(size)}, ${replicasText(replicas)}`;
          report(bench, standings, 'produce', { label: `Produce, tuned, ${what}`, unit, goals });
          report(bench, standings, 'consume', { label: `Consume, tuned, ${what}`, unit, goals });
        }
      });
    }
    noteMethod(bench, workOf(bench, 100, { tuning }));
    bench.note(
      "Kafka's clients also get socket buffers sized by the kernel, requests of 8 MiB, fetches of 2 MiB " +
        "for each partition and polls of 5,000 records. logtopic's consumer sets `reuseBuffers`.",
    );
  },
};
