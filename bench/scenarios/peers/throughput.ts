import { replicasText, noteMethod, report, sizeText, topRates, workOf } from '../../contest.ts';
import type { Scenario } from '../../harness.ts';
import { NATS_WINDOW } from '../../systems/nats.ts';

const goals = { Kafka: { atLeast: 1.2 }, NATS: { atLeast: 5 } };

export const scenario: Scenario = {
  title: 'Producing and consuming, each system with its own client',
  async run(bench) {
    for (const replicas of bench.settings.replicas) {
      for (const size of bench.settings.recordSizes) {
        const standings = await topRates(bench, size, replicas, true);
        const what = `${sizeText(size)}, ${replicasText(replicas)}`;
        report(bench, standings, 'produce', { label: `Produce, ${what}`, unit: 'records/s', goals });
        report(bench, standings, 'consume', { label: `Consume, ${what}`, unit: 'records/s', goals });
        report(bench, standings, 'produceCpu', { label: `Brokers' CPU to produce, ${what}`, unit: 's/GB' });
        report(bench, standings, 'consumeCpu', { label: `Brokers' CPU to consume, ${what}`, unit: 's/GB' });
      }
    }
    noteMethod(bench, workOf(bench, 100));
    bench.note(
      "No system waits for a sync: logtopic has `durability: replicated`, the others their defaults. logtopic's " +
        'producer takes the records from one iterator, where the others take a call for each, and its consumer sets ' +
        '`reuseBuffers`, which is not the default. All that was written is then ' +
        "read from the page cache, without a group, and each record's length and id are checked, every 64th whole.",
    );
    bench.note(
      'NATS has a stream on file storage for each partition, and neither batches nor idempotence. Its JavaScript ' +
        `client is connected to each stream's leader, keeps ${NATS_WINDOW} publishes in flight for each, and pulls ` +
        'without acknowledging. So this compares what a Node program gets, not the servers alone.',
    );
  },
};
