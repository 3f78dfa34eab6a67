import { readFile } from 'node:fs/promises';
import { expect, onTestFinished, test } from 'vitest';
import { startApacheKafka } from '../../support/apache-kafka.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import { runScript } from './script.ts';

async function askApacheKafka() {
  const kafka = await startApacheKafka({
    properties: {
      'auto.create.topics.enable': false,
      'group.initial.rebalance.delay.ms': 0,
      'offsets.topic.num.partitions': 1,
      'transaction.state.log.num.partitions': 1,
      'transaction.state.log.replication.factor': 1,
      'transaction.state.log.min.isr': 1,
      'transaction.abort.timed.out.transaction.cleanup.interval.ms': 200,
      // The script's timestamps are old.
      'log.retention.ms': -1,
    },
  });
  onTestFinished(kafka.stop);
  const { port } = kafka.brokers[0]!;
  const wire = await KafkaWire.open(port);
  const topics = [
    { name: 'plain', partitions: 2 },
    { name: 'ledger', partitions: 2 },
    { name: 'compact', partitions: 1, configs: [{ name: 'cleanup.policy', value: 'compact' }] },
  ];
  await wire.call('createTopics', 7, { topics, timeoutMs: 60_000 });
  const asked = topics.map(({ name }) => ({ name, partitions: [{ partition: 0, timestamp: -1 }] }));
  const errors = async () =>
    (await wire.call('listOffsets', 6, { topics: asked })).topics.map(({ partitions }) => partitions[0]!.error);
  await expect.poll(errors).toEqual([0, 0, 0]);
  wire.close();
  return runScript(port);
}

test('logtopic answers a script of requests as Apache Kafka does, but for the differences in the manual', async () => {
  const theirs = await askApacheKafka();
  const set = await startKafkaSet({
    topics: [
      { name: 'plain', partitions: 2 },
      { name: 'ledger', partitions: 2 },
      { name: 'compact', cleanup: 'compact' },
    ],
  });
  onTestFinished(async () => void (await set.stop()));
  const ours = await runScript(set.kafkaPorts[0]!);

  const manual = await readFile(new URL('../../../docs/reference/kafka-compatibility.md', import.meta.url), 'utf8');
  const table = /^## Different answers\n(.*?)^## /ms.exec(manual)![1]!;
  const listed = [...table.matchAll(/^\| (.*?) +\|/gm)].slice(2).map((row) => row[1]!);
  const unlisted = (outcomes: typeof ours) => Object.entries(outcomes).filter(([step]) => !listed.includes(step));
  expect(Object.keys(ours).length).toBeGreaterThan(250);
  expect(Object.fromEntries(unlisted(ours))).toEqual(Object.fromEntries(unlisted(theirs)));
  expect(listed.filter((step) => ours[step] === theirs[step])).toEqual([]);
});
