import { readFileSync } from 'node:fs';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { startApacheKafka } from '../support/apache-kafka.ts';
import { propertiesFile, startJava } from './support/java.ts';
import { startBrokers } from './support/local.ts';

const guide = readFileSync(new URL('../../docs/how-to/move-from-kafka.md', import.meta.url), 'utf8');
const [forward, back] = [...guide.matchAll(/```properties\n(.*?)```/gs)].map(([, block]) => block!);
const host = parse(/```yaml\n(.*?)```/s.exec(guide)![1]!);
const topic = 'orders';
const groupId = 'billing';

async function clientsOf(bootstrap: string, password?: string) {
  const sasl = password ? { sasl: { mechanism: 'plain', username: 'any', password } as const } : {};
  const kafka = new Kafka({ brokers: bootstrap.split(','), ...sasl, logLevel: logLevel.NOTHING });
  const [admin, producer] = [kafka.admin(), kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })];
  for (const one of [admin, producer]) onTestFinished(() => one.disconnect());
  await Promise.all([admin.connect(), producer.connect()]);
  const write = async (from: number, to: number) => {
    const messages = numbers(from, to).map((n) => ({
      key: `${n}`,
      value: `${n}`,
      timestamp: `${Date.now() - n}`,
      headers: { n: `${n}` },
    }));
    await producer.send({ topic, messages });
  };
  /** Gives the next records of a group, and commits them. */
  const read = async (group: string, count: number) => {
    const consumer = kafka.consumer({ groupId: group, maxWaitTimeInMs: 100 });
    const seen: { n: number; partition: number; timestamp: string; header: string }[] = [];
    onTestFinished(() => consumer.disconnect());
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    await consumer.run({
      eachMessage({ partition, message: { value, timestamp, headers } }) {
        seen.push({ n: Number(String(value)), partition, timestamp, header: (headers!.n as Buffer).toString() });
        return Promise.resolve();
      },
    });
    await expect.poll(() => seen.length).toBeGreaterThanOrEqual(count);
    await consumer.disconnect();
    return seen.sort((a, b) => a.n - b.n);
  };
  const sum = (offsets: { offset: string }[]) => offsets.reduce((all, { offset }) => all + Number(offset), 0);
  const position = async () => ({
    end: sum(await admin.fetchTopicOffsets(topic)),
    committed: sum((await admin.fetchOffsets({ groupId, topics: [topic] }))[0]!.partitions),
  });
  return { admin, write, read, position };
}

const numbers = (from: number, to: number) => Array.from({ length: to - from }, (_, n) => from + n);

test.each([
  ['from Kafka to logtopic', false],
  ['from logtopic to Kafka', true],
])('the guide moves a topic, its settings and a group %s', async (_, reversed) => {
  const [ours, theirs] = await Promise.all([
    startBrokers({ topics: [{ name: host.metadata.name, ...host.spec }] }),
    startApacheKafka({ properties: { 'group.initial.rebalance.delay.ms': 0 } }),
  ]);
  onTestFinished(theirs.stop);
  const sides = [await clientsOf(theirs.bootstrap), await clientsOf(ours.bootstrap, ours.token)];
  const [from, to] = (reversed ? sides.toReversed() : sides) as [(typeof sides)[0], (typeof sides)[0]];
  const configEntries = [{ name: 'retention.ms', value: '86400000' }];
  await from.admin.createTopics({ waitForLeaders: false, topics: [{ topic, numPartitions: 3, configEntries }] });
  await expect.poll(from.position).toMatchObject({ end: 0 });
  await from.write(0, 600);
  await from.read(groupId, 600);

  const text = `${forward}\n${reversed ? back : ''}`
    .replace('kafka.example.com:9092', theirs.bootstrap)
    .replace('shop.default.svc:9092', ours.bootstrap)
    .replace('TOKEN', ours.token);
  const mirror = await startJava('org.apache.kafka.connect.mirror.MirrorMaker', [propertiesFile({}, text)]);
  await expect.poll(() => to.admin.listTopics()).toContain(topic);
  await expect.poll(to.position).toMatchObject({ end: 600 });
  await from.write(600, 1000);
  await from.read(groupId, 400);
  await expect.poll(to.position).toEqual({ end: 1000, committed: 1000 });
  await mirror.stop();

  expect(await to.read('auditors', 1000)).toEqual(await from.read('auditors', 1000));
  await to.write(1000, 1010);
  expect((await to.read(groupId, 10)).map(({ n }) => n)).toEqual(numbers(1000, 1010));
  const resources = [{ type: 2, name: topic, configNames: ['retention.ms'] }];
  const described = await to.admin.describeConfigs({ resources, includeSynonyms: false });
  expect(described.resources[0]!.configEntries).toMatchObject([{ configValue: '86400000' }]);
});
