import { contest, replicasText, report, startLogs, workOf } from '../../contest.ts';
import type { BySystem } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { withWarmMemory } from '../../machine.ts';
import { Values } from '../../records.ts';
import { javaDriver } from '../../systems/driver.ts';
import { READ_COMMITTED } from '../../systems/kafka.ts';
import { rateOf } from '../../systems/system.ts';
import type { KafkaProtocolCluster } from '../../systems/system.ts';

type Systems = BySystem<KafkaProtocolCluster>;

const RECORD_BYTES = 300;
const PARTITIONS = 6;
const TRANSACTION_MS = 100;
const PRODUCERS = 8;
/** The ratios lie close to their targets. */
const ROUNDS = { full: 5, quick: 2, smoke: 1 };
/** A turn of the tool lasts about a second, and varies by a fifth. */
const TOOL_ROUNDS = { ...ROUNDS, full: 25 };

async function producerTool(bench: Bench, systems: Systems, replicas: number): Promise<void> {
  const driver = await javaDriver(bench);
  const values = new Values(RECORD_BYTES, Math.ceil(2 ** 21 / RECORD_BYTES));
  const work = await driver.argumentsFor(workOf(bench, RECORD_BYTES, { values }));
  const count = Math.round((replicas > 1 ? 400_000 : 1_000_000) * bench.size({ full: 1, quick: 0.5, smoke: 0.002 }));
  const turn = async (cluster: KafkaProtocolCluster): Promise<{ rate: number }> => {
    const topic = (await cluster.topic('replicated', PARTITIONS)).name;
    const args = { ...work, bootstrap: cluster.bootstrap, topic, count };
    const [sent, rate] = await withWarmMemory(bench.settings.root, 1.3 * replicas * count * RECORD_BYTES, () =>
      driver.ask('producerTool', { ...args, transactionMs: TRANSACTION_MS }),
    );
    if (sent !== count) throw new Error(`Of ${count} records, the tool sent ${sent}`);
    await driver.ask('survey', { ...args, ...READ_COMMITTED, partitions: PARTITIONS });
    return { rate: rate! };
  };
  const standings = await contest(bench, systems, turn, bench.size(TOOL_ROUNDS));
  const label = `Kafka's producer tool, ${TRANSACTION_MS} ms transactions, ${replicasText(replicas)}`;
  report(bench, standings, 'rate', { label, unit: 'records/s', goals: { Kafka: { atLeast: 1 } } });
}

async function smallTransactions(bench: Bench, systems: Systems, replicas: number): Promise<void> {
  if (systems.Kafka) {
    const driver = await javaDriver(bench);
    const { bootstrap } = systems.Kafka;
    await driver.ask('syncTransactionLog', { bootstrap, on: 'true' });
    bench.defer(() => driver.ask('syncTransactionLog', { bootstrap, on: 'false' }));
  }
  const work = workOf(bench, 100, { tuning: { batchBytes: 16 * 1024, lingerMs: 0 } });
  const turn = async (cluster: KafkaProtocolCluster): Promise<Record<'alone' | 'together' | 'readable', number>> => {
    const rate = async (producers: number, untilReadable?: true): Promise<number> =>
      rateOf(await (await cluster.topic('fsync')).transact(work, producers, untilReadable));
    const [alone, together] = [await rate(1), await rate(PRODUCERS)];
    return { alone, together, readable: cluster === systems.Kafka ? alone : await rate(1, true) };
  };
  const standings = await contest(bench, systems, turn, bench.size(ROUNDS));
  for (const [name, who] of [
    ['alone', '1 producer'],
    ['together', `${PRODUCERS} producers`],
    ['readable', '1 producer that waits until readable'],
  ] as const) {
    const label = `Small transactions with fsync, ${who}, ${replicasText(replicas)}`;
    report(bench, standings, name, { label, unit: 'commits/s', goals: { Kafka: { atLeast: 2 } } });
  }
}

export const scenario: Scenario = {
  title: 'Transactions',
  async run(bench) {
    for (const replicas of bench.settings.replicas) {
      await bench.scope(async () => {
        const systems = await startLogs(bench, replicas);
        await producerTool(bench, systems, replicas);
        await smallTransactions(bench, systems, replicas);
      });
    }
    bench.note(
      `The tool has its default settings, records of ${RECORD_BYTES} bytes and ${PARTITIONS} partitions. Neither system ` +
        "syncs these. logtopic's coordinator syncs each decision all the same, and Kafka's does not.",
    );
    bench.note(
      "A small transaction has a 100-byte record for each of two partitions, and is written by each system's own " +
        'client. logtopic has `durability: fsync`. Kafka has `flush.messages=1`, on the topic and on ' +
        '`__transaction_state`, and retries the start of a transaction after 1 ms instead of 20. All records are read ' +
        'back with `read_committed`.',
    );
    bench.note(
      "Kafka's commit returns once its decision is stored, and so does logtopic's here, with `untilReadable: false`. By " +
        'default it also waits for the markers, which Kafka cannot: that row is set beside the same figures of Kafka.',
    );
  },
};
