import { contest, replicasText, noteMethod, report, sizeText, startLogs, topRates, workOf } from '../../contest.ts';
import type { Scenario } from '../../harness.ts';
import { NATS_WINDOW } from '../../systems/nats.ts';
import { rateOf } from '../../systems/system.ts';

const unit = 'records/s';
const against = (Kafka: number): object => ({ Kafka: { atLeast: Kafka }, NATS: { atLeast: 5 } });

export const scenario: Scenario = {
  title: 'Producing and consuming, each system with its own client',
  async run(bench) {
    for (const replicas of bench.settings.replicas) {
      for (const size of bench.settings.recordSizes) {
        const standings = await topRates(bench, size, replicas, true);
        const what = `${sizeText(size)}, ${replicasText(replicas)}`;
        report(bench, standings, 'produce', { label: `Produce, ${what}`, unit, goals: against(2) });
        report(bench, standings, 'consume', { label: `Consume, ${what}`, unit, goals: against(1.3) });
        report(bench, standings, 'produceCpu', { label: `Brokers' CPU to produce, ${what}`, unit: 's/GB' });
        report(bench, standings, 'consumeCpu', { label: `Brokers' CPU to consume, ${what}`, unit: 's/GB' });

        const work = workOf(bench, size, { sendEach: true });
        const sends = await bench.scope(async () =>
          contest(bench, await startLogs(bench, replicas), async (cluster) => {
            const topic = await cluster.topic('replicated');
            const rate = rateOf(await topic.produce(work));
            await topic.consume({ ...work, seconds: 0.001 });
            return { rate };
          }),
        );
        const label = `Produce with a call for each record, ${what}`;
        report(bench, sends, 'rate', { label, unit, goals: against(1.2) });
      }
    }
    noteMethod(bench, workOf(bench, 100));
    bench.note(
      "No system waits for a sync: logtopic has `durability: replicated`, the others their defaults. logtopic's " +
        'producer takes the records from one iterator, except where a row says otherwise. The others always take a ' +
        "call for each. All that was written is then read from the page cache, without a group, and each record's " +
        'length and id are checked, every 64th whole.',
    );
    bench.note(
      'NATS has a stream on file storage for each partition, with asynchronous persistence where it has one replica. ' +
        "Its JavaScript client is connected to each stream's leader, publishes by fast ingest with an " +
        `acknowledgement for every ${NATS_WINDOW} messages, and pulls without acknowledging. So this compares what a ` +
        'Node program gets, not the servers alone.',
    );
  },
};
