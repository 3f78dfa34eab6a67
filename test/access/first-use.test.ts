import { Kafka, logLevel } from 'kafkajs';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Code } from '../../broker/listeners/kafka/codec/errors.ts';
import type { ConsumedBatch } from '../../client/index.ts';
import { KafkaWire } from '../support/kafka-wire.ts';
import { channelOf, clientOf, pageOf, postWith, startGuarded } from './support.ts';

const broker = await startGuarded(undefined, 0);
afterAll(broker.stop);
const { url } = broker;
const [reader, writer] = [await broker.token({ can: ['consume'] }), await broker.token({ can: ['produce'] })];

const topics = () => clientOf({ url, token: writer }).topics();

async function timesToldToWait() {
  const text = await (await fetch(broker.metricsUrl)).text();
  return Number(/^logtopic_refusals_total\{operation="metadata",code="LEADER_NOT_READY"\} (\d+)/m.exec(text)?.[1] ?? 0);
}

async function firstOf(batches: AsyncIterable<ConsumedBatch>) {
  for await (const { records } of batches) return records[0]!.text();
  return undefined;
}

async function firstOnPage(path: string) {
  const { messages } = await pageOf(`${url}/v1/topics/${path}`, reader);
  await expect.poll(() => messages).not.toEqual([]);
  return messages[0].value;
}

async function firstByKafka(topic: string) {
  const kafka = new Kafka({
    brokers: [`127.0.0.1:${broker.kafkaPort}`],
    sasl: { mechanism: 'plain', username: 'token', password: reader },
    retry: { retries: 1_000, initialRetryTime: 20, maxRetryTime: 100 },
    logLevel: logLevel.NOTHING,
  });
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 50 });
  onTestFinished(() => consumer.disconnect());
  await consumer.subscribe({ topic, fromBeginning: true });
  return new Promise((resolve, reject) => {
    consumer.run({ eachMessage: ({ message }) => Promise.resolve(resolve(String(message.value))) }).catch(reject);
  });
}

const client = () => clientOf({ url, token: reader });

test.each(
  Object.entries<(topic: string) => Promise<unknown>>({
    wire: (topic) => firstOf(client().consume({ topic, from: 'latest' })),
    group: (topic) => firstOf(client().consumeGroup({ topic, group: topic, from: 'latest' })),
    json: (topic) => firstOnPage(`${topic}/consume?from=latest`),
    'json-group': (topic) => firstOnPage(`${topic}/consume?from=latest&group=${topic}`),
    kafka: firstByKafka,
  }),
)('a %s reader that may only consume makes no topic, and waits for its first record', async (topic, read) => {
  const before = await timesToldToWait();
  const reading = read(topic);
  await expect.poll(async () => (await topics()).includes(topic) || (await timesToldToWait()) > before + 1).toBe(true);
  expect(await topics()).not.toContain(topic);
  expect((await postWith(url, topic, writer, { value: 'first' })).status).toBe(200);
  expect(await reading).toBe('first');
});

test('writing with such a token is refused at once, and makes no topic', async () => {
  await expect(client().producer({ topic: 'refused' }).send('a')).rejects.toMatchObject({ code: 'FORBIDDEN' });
  expect((await postWith(url, 'refused', reader)).status).toBe(403);
  const wire = await KafkaWire.open(broker.kafkaPort!);
  onTestFinished(() => wire.close());
  await wire.logIn(reader);
  for (const validateOnly of [true, false]) {
    const request = { topics: [{ name: 'refused', partitions: 1, replicas: 1 }], validateOnly };
    expect((await wire.call('createTopics', 7, request)).topics[0]!.error).toBe(Code.TOPIC_AUTHORIZATION_FAILED);
  }
  expect(await topics()).not.toContain('refused');
});

test('produce and admin each make a topic, and a missing one hides no other from a reader', async () => {
  for (const right of ['produce', 'admin'] as const) {
    const channel = await channelOf(url, await broker.token({ can: [right] }));
    expect((await channel.call('metadata', { topics: [right], create: true })).reply.topics).toHaveLength(1);
  }
  const channel = await channelOf(url, reader);
  const { reply } = await channel.call('metadata', { topics: ['missing', 'admin'], create: true });
  expect(reply.topics.map(({ topic }) => topic)).toEqual(['admin']);
});
