import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { eventually, Namespace, operator } from './support/cluster.ts';
import { clientOf, read, write } from './support/traffic.ts';

beforeAll(() => operator.install());

test('a running topic takes on Kafka and TLS, and a Kafka client gets in with its Secret', async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_DIRECT, "it needs LOGTOPIC_E2E_DIRECT, to reach the pods' names");
  const namespace = await Namespace.make();
  await namespace.apply('orders', { partitions: 3 });
  await namespace.settled('orders');
  const plain = await clientOf(namespace, 'orders');
  await write(plain, 'orders', ['0']);
  await plain.close();
  await namespace.edit('orders', { brokers: { kafka: true }, access: { tls: { enabled: true } } });
  await namespace.settled('orders');
  const { LOGTOPIC_KAFKA_BOOTSTRAP, LOGTOPIC_TOKEN, LOGTOPIC_CA } = await namespace.secret('orders-connection');
  expect((await namespace.get('LogTopic', 'orders')).status?.kafkaBootstrap).toBe(LOGTOPIC_KAFKA_BOOTSTRAP);
  const kafkaWith = (password: string, retries: number) =>
    new Kafka({
      brokers: [LOGTOPIC_KAFKA_BOOTSTRAP!],
      ssl: { ca: LOGTOPIC_CA },
      sasl: { mechanism: 'plain', username: 'any', password },
      connectionTimeout: 30_000,
      retry: { retries },
      logLevel: logLevel.NOTHING,
    });
  const kafka = kafkaWith(LOGTOPIC_TOKEN!, 10);
  const stranger = kafkaWith('no-token', 0).admin();
  const admin = kafka.admin();
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  const consumer = kafka.consumer({ groupId: 'billing', maxWaitTimeInMs: 200 });
  for (const one of [stranger, admin, producer, consumer]) onTestFinished(() => one.disconnect());
  await Promise.all([admin.connect(), producer.connect(), consumer.connect()]);
  await expect(stranger.connect()).rejects.toThrow(/authentication failed/i);

  const { brokers } = await admin.describeCluster();
  expect(brokers.map(({ host, port }) => `${host}:${port}`).sort()).toEqual(
    [0, 1, 2].map((broker) => `orders-${broker}.orders-brokers.${namespace.name}.svc:9092`),
  );
  const values = ['a', 'b', 'c'];
  await producer.send({ topic: 'orders', messages: values.map((value, partition) => ({ value, partition })) });
  const seen: string[] = [];
  await consumer.subscribe({ topic: 'orders', fromBeginning: true });
  await consumer.run({ eachMessage: ({ message }) => Promise.resolve(void seen.push(String(message.value))) });
  await eventually(() => seen.toSorted()).toEqual(['0', ...values]);
  expect((await read(await clientOf(namespace, 'orders'), 'orders')).sort()).toEqual(['0', ...values]);
});
