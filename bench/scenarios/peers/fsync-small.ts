import { contest, replicasText, noteMethod, report, startLogs, workOf } from '../../contest.ts';
import type { Scenario } from '../../harness.ts';
import { rateOf } from '../../systems/system.ts';

export const scenario: Scenario = {
  title: 'Many small producers, with fsync',
  async run(bench) {
    const producers = bench.size({ full: 64, quick: 64, smoke: 6 });
    const work = workOf(bench, 100, { tuning: { batchBytes: 16 * 1024, lingerMs: 0 } });
    for (const replicas of bench.settings.replicas) {
      const standings = await bench.scope(async () =>
        contest(bench, await startLogs(bench, replicas), async (cluster) => ({
          rate: rateOf(await (await cluster.topic('fsync')).crowd(work, producers)),
        })),
      );
      const label = `Produce with fsync, ${producers} small producers, ${replicasText(replicas)}`;
      report(bench, standings, 'rate', { label, unit: 'records/s', goals: { Kafka: { atLeast: 6 } } });
    }
    noteMethod(bench, work);
    bench.note(
      `Each of the ${producers} producers has its own connections, and waits for one 100-byte record before it sends ` +
        "the next. logtopic has `durability: fsync`, and Kafka's topic `flush.messages=1`. All are read back.",
    );
  },
};
