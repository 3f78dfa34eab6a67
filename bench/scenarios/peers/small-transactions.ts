import { contest, replicasText, report, startLogs, workOf } from '../../contest.ts';
import type { Bench, Scenario } from '../../harness.ts';
import { javaDriver } from '../../systems/driver.ts';
import { rateOf } from '../../systems/system.ts';
import type { KafkaProtocolCluster } from '../../systems/system.ts';

const PRODUCERS = 8;
/** The ratios lie close to their targets. */
const ROUNDS = { full: 11, quick: 2, smoke: 1 };
/** V8 compiles a function by how often it has run, and these make few calls a second. */
const WARM_UP_TURNS = { full: 10, quick: 1, smoke: 0 };

async function compare(bench: Bench, replicas: number): Promise<void> {
  const systems = await startLogs(bench, replicas);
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
  const standings = await contest(bench, systems, turn, bench.size(ROUNDS), bench.size(WARM_UP_TURNS));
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
  title: 'Small transactions',
  async run(bench) {
    for (const replicas of bench.settings.replicas) await bench.scope(() => compare(bench, replicas));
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
    bench.note(`logtopic warms up for ${bench.size(WARM_UP_TURNS)} turns.`);
  },
};
