import { contest, noteMethod, report, roundTrip, sizeText, startLogs, workOf } from '../../contest.ts';
import type { Scenario } from '../../harness.ts';

const tuning = { batchBytes: 256 * 1024, lingerMs: 5 };
const [unit, goals] = ['records/s', { Kafka: { atLeast: 1.2 } }];

export const scenario: Scenario = {
  title: 'Producing and consuming with tuned clients',
  async run(bench) {
    const clusters = await startLogs(bench, 1);
    for (const size of bench.settings.recordSizes) {
      const work = workOf(bench, size, { tuning });
      const standings = await contest(bench, clusters, (cluster) => roundTrip(cluster, work));
      report(bench, standings, 'produce', { label: `Produce, tuned, ${sizeText(size)}`, unit, goals });
      report(bench, standings, 'consume', { label: `Consume, tuned, ${sizeText(size)}`, unit, goals });
      noteMethod(bench, work);
    }
    bench.note(
      "One replica. Kafka's clients also get socket buffers sized by the kernel, requests of 8 MiB, fetches of 2 MiB " +
        "for each partition and polls of 5,000 records. logtopic's consumer sets `reuseBuffers`.",
    );
  },
};
