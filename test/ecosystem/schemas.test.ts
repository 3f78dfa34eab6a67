import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { expect, onTestFinished, test } from 'vitest';
import { tempDir } from '../support/temp.ts';
import { startBrokers } from './support/local.ts';

const topic = '_schemas';
const TOPIC_RESOURCE = 2;

/** What a schema registry does as it starts: it makes and checks its topic, writes a marker, and replays up to that. */
async function startRegistry({ bootstrap, token }: { bootstrap: string; token: string }, groupId: string) {
  const sasl = { mechanism: 'plain', username: 'any', password: token } as const;
  const kafka = new Kafka({ brokers: bootstrap.split(','), sasl, logLevel: logLevel.NOTHING });
  const producer = kafka.producer({
    createPartitioner: Partitioners.DefaultPartitioner,
    allowAutoTopicCreation: false,
  });
  const [admin, consumer] = [kafka.admin(), kafka.consumer({ groupId, maxWaitTimeInMs: 100 })];
  const stop = async () => void (await Promise.all([admin, producer, consumer].map((one) => one.disconnect())));
  onTestFinished(stop);
  await Promise.all([admin.connect(), producer.connect(), consumer.connect()]);
  const configEntries = [{ name: 'cleanup.policy', value: 'compact' }];
  if (!(await admin.listTopics()).includes(topic))
    await admin.createTopics({ topics: [{ topic, numPartitions: 1, replicationFactor: 3, configEntries }] });
  const resources = [{ type: TOPIC_RESOURCE, name: topic, configNames: ['cleanup.policy'] }];
  const described = await admin.describeConfigs({ resources, includeSynonyms: false });
  expect(described.resources[0]!.configEntries).toMatchObject([{ configValue: 'compact' }]);
  expect((await admin.fetchTopicMetadata({ topics: [topic] })).topics[0]!.partitions).toHaveLength(1);

  const schemas = new Map<string, string>();
  let reached = -1;
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage({ message: { key, value, offset } }) {
      if (value) schemas.set(String(key), String(value));
      else schemas.delete(String(key));
      reached = Number(offset);
      return Promise.resolve();
    },
  });
  const write = async (key: string, value: string | null) => {
    const [written] = await producer.send({ topic, messages: [{ key, value }] });
    await expect.poll(() => reached).toBe(Number(written!.baseOffset));
  };
  await write('NOOP', null);
  return { schemas, write, stop };
}

test('_schemas is created, and replayed after a compaction and a restart, as by a schema registry', async () => {
  const dataDir = tempDir();
  const brokers = await startBrokers({ dataDir });
  const first = await startRegistry(brokers, 'first');
  await first.write('orders/1', '"string"');
  await first.write('orders/2', '"bytes"');
  await first.write('config', 'BACKWARD');
  await first.write('config', 'FULL');
  await first.write('orders/1', null);
  await first.stop();
  await brokers.client.admin.compact(topic);
  await brokers.stop();
  const second = await startRegistry(await startBrokers({ dataDir }), 'second');
  expect(Object.fromEntries(second.schemas)).toEqual({ 'orders/2': '"bytes"', config: 'FULL' });
});
