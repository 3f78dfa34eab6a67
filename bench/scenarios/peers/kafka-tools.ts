import { contest, replicasText, report, startLogs, workOf } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { withWarmMemory } from '../../machine.ts';
import { Values } from '../../records.ts';
import { javaDriver } from '../../systems/driver.ts';
import type { KafkaProtocolCluster, Work } from '../../systems/system.ts';

const goals = { Kafka: { atLeast: 1.1 } };
const RECORD_BYTES = 300;
const PARTITIONS = 6;
/** The tool reads its file of values anew each time. */
const POOL_BYTES = 2 * 2 ** 20;

/** The tools take a number of records, not a time. This many take about as long as a turn elsewhere. */
function countFor(bench: Bench, replicas: number): number {
  const count = 1_500_000 / (replicas > 1 ? 2 : 1);
  return Math.round(count * bench.size({ full: 1, quick: 0.3, smoke: 0.002 }));
}

async function turn(
  bench: Bench,
  cluster: KafkaProtocolCluster,
  work: Work,
  count: number,
): Promise<Record<'produce' | 'consume', number>> {
  const driver = await javaDriver(bench);
  const topic = (await cluster.topic('replicated', PARTITIONS)).name;
  const args = { ...(await driver.argumentsFor(work)), bootstrap: cluster.bootstrap, topic, count };
  const [sent, produce] = await withWarmMemory(bench.settings.root, cluster.pids().length * count * RECORD_BYTES, () =>
    driver.ask('producerTool', args),
  );
  const [mebibytes, read, consume] = await driver.ask('consumerTool', args);
  if (sent !== count || read !== count || Math.abs(mebibytes! - (count * work.values.size) / 2 ** 20) > 0.001) {
    throw new Error(`Of ${count} records, the tools sent ${sent} and read ${read}, in ${mebibytes} MiB`);
  }
  await driver.ask('survey', { ...args, partitions: PARTITIONS });
  return { produce: produce!, consume: consume! };
}

export const scenario: Scenario = {
  title: "Kafka's performance tools, against Kafka and against logtopic's Kafka listener",
  async run(bench) {
    const values = new Values(RECORD_BYTES, Math.ceil(POOL_BYTES / RECORD_BYTES));
    const work = workOf(bench, RECORD_BYTES, { values });
    for (const replicas of bench.settings.replicas) {
      const count = countFor(bench, replicas);
      const standings = await bench.scope(async () =>
        contest(bench, await startLogs(bench, replicas), (cluster) => turn(bench, cluster, work, count)),
      );
      const what = replicasText(replicas);
      report(bench, standings, 'produce', { label: `Kafka's producer tool, ${what}`, unit: 'records/s', goals });
      report(bench, standings, 'consume', { label: `Kafka's consumer tool, ${what}`, unit: 'records/s', goals });
      bench.note(`${what}: ${count} records a turn.`);
    }
    bench.note(
      `Both tools have their default settings, with records of ${RECORD_BYTES} bytes and ${PARTITIONS} partitions. ` +
        'The rates are those that `ProducerPerformance` and `ConsumerPerformance` print, the latter without the time ' +
        "to join its group. Neither system waits for a sync. The tools' counts of records and bytes must match, and " +
        'a second reading checks the values.',
    );
  },
};
