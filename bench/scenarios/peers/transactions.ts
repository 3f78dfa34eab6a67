import { contest, replicasText, report, startLogs, workOf } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { withWarmMemory } from '../../machine.ts';
import { Values } from '../../records.ts';
import { javaDriver } from '../../systems/driver.ts';
import { READ_COMMITTED } from '../../systems/kafka.ts';
import type { KafkaProtocolCluster } from '../../systems/system.ts';

const RECORD_BYTES = 300;
const PARTITIONS = 6;
const TRANSACTION_MS = 100;
/** A turn of the tool lasts about a second, and varies by a fifth. */
const ROUNDS = { full: 25, quick: 2, smoke: 1 };

async function producerTool(bench: Bench, replicas: number): Promise<void> {
  const systems = await startLogs(bench, replicas);
  const driver = await javaDriver(bench);
  const values = new Values(RECORD_BYTES, Math.ceil(2 ** 21 / RECORD_BYTES));
  const work = await driver.argumentsFor(workOf(bench, RECORD_BYTES, { values }));
  const count = Math.round((replicas > 1 ? 400_000 : 1_000_000) * bench.size({ full: 1, quick: 0.5, smoke: 0.002 }));
  const turn = async (cluster: KafkaProtocolCluster): Promise<{ rate: number }> => {
    const topic = (await cluster.topic('replicated', PARTITIONS)).name;
    const args = { ...work, bootstrap: cluster.bootstrap, topic, count };
    const [sent, rate] = await withWarmMemory(bench.settings.root, replicas * count * RECORD_BYTES, () =>
      driver.ask('producerTool', { ...args, transactionMs: TRANSACTION_MS }),
    );
    if (sent !== count) throw new Error(`Of ${count} records, the tool sent ${sent}`);
    await driver.ask('survey', { ...args, ...READ_COMMITTED, partitions: PARTITIONS });
    return { rate: rate! };
  };
  const standings = await contest(bench, systems, turn, bench.size(ROUNDS));
  const label = `Kafka's producer tool, ${TRANSACTION_MS} ms transactions, ${replicasText(replicas)}`;
  report(bench, standings, 'rate', { label, unit: 'records/s', goals: { Kafka: { atLeast: 1 } } });
}

export const scenario: Scenario = {
  title: 'Transactions',
  async run(bench) {
    for (const replicas of bench.settings.replicas) await bench.scope(() => producerTool(bench, replicas));
    bench.note(
      `The tool has its default settings, records of ${RECORD_BYTES} bytes and ${PARTITIONS} partitions. Neither system ` +
        "syncs these. logtopic's coordinator syncs each decision all the same, and Kafka's does not.",
    );
  },
};
