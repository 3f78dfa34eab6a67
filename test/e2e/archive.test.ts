import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { Kafka, logLevel } from 'kafkajs';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import type { Client } from '../../client/index.ts';
import { logtopic } from '../support/cli.ts';
import { KEYS, startSeaweed } from '../support/seaweedfs.ts';
import { api, eventually, list, Namespace, operator, run } from './support/cluster.ts';
import { clientOf } from './support/traffic.ts';

beforeAll(() => operator.install());

const VOLUME_MIB = 64;
const RECORD_BYTES = 64 * 1024;
const COUNT = (10 * VOLUME_MIB * 1024 * 1024) / RECORD_BYTES;
const EVERY_MS = 2_000;
/** Generous, for a busy machine. */
const UPLOAD_MS = 5_000;

const valueOf = (offset: number) => Buffer.alloc(RECORD_BYTES, `${offset} `);

/** This host's address on the nodes' network. Nothing is sent. */
async function ownAddress() {
  const [node] = await list('Node');
  const socket = createSocket('udp4');
  socket.connect(9, node!.status!.addresses!.find(({ type }) => type === 'InternalIP')!.address);
  await once(socket, 'connect');
  const { address } = socket.address();
  socket.close();
  return address;
}

/** Gives how many there are, having checked each one. */
async function readAll(client: Client) {
  let next = 0;
  for await (const { records } of client.consume({ topic: 'orders', untilEnd: true })) {
    for (const { offset, value } of records) {
      if (offset !== next++ || !valueOf(offset).equals(value!)) throw new Error(`Offset ${offset} is wrong.`);
    }
  }
  return next;
}

async function readWithKafkaJs(namespace: Namespace, count: number) {
  const { LOGTOPIC_KAFKA_BOOTSTRAP, LOGTOPIC_TOKEN } = await namespace.secret('orders-connection');
  const consumer = new Kafka({
    brokers: [LOGTOPIC_KAFKA_BOOTSTRAP!],
    sasl: { mechanism: 'plain', username: 'any', password: LOGTOPIC_TOKEN! },
    connectionTimeout: 30_000,
    logLevel: logLevel.NOTHING,
  }).consumer({ groupId: 'replay', maxWaitTimeInMs: 200, maxBytesPerPartition: 4 * 1024 * 1024 });
  onTestFinished(() => consumer.disconnect());
  let whole = 0;
  await consumer.subscribe({ topic: 'orders', fromBeginning: true });
  await consumer.run({
    eachMessage: ({ message }) => {
      if (Number(message.offset) === whole && valueOf(whole).equals(message.value!)) whole++;
      return Promise.resolve();
    },
  });
  await eventually(() => whole).toBe(count);
  await consumer.disconnect();
}

function giveKeys(namespace: Namespace, secretKey = KEYS.secretAccessKey) {
  const stringData = { AWS_ACCESS_KEY_ID: KEYS.accessKeyId, AWS_SECRET_ACCESS_KEY: secretKey };
  const secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'bucket' }, stringData };
  return run('kubectl', ['-n', namespace.name, 'apply', '-f', '-'], JSON.stringify(secret));
}

test('a topic keeps ten times what its volumes hold, and comes back in another namespace', async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_DIRECT, "it needs LOGTOPIC_E2E_DIRECT, to reach the pods' names");
  const store = await startSeaweed({ host: await ownAddress() });
  onTestFinished(() => store.stop());
  const [url, { endpoint }] = ['s3://history/shop', store];
  const first = await Namespace.make();
  await giveKeys(first, 'wrong');
  await first.apply('orders', {
    traffic: { writeRate: '1Mi' },
    retention: { time: '365d' },
    segment: { size: '4Mi' },
    storage: { size: `${VOLUME_MIB}Mi` },
    brokers: { kafka: true },
    archive: { url, endpoint, secretName: 'bucket', keepLocal: '1s', every: `${EVERY_MS}ms` },
  });
  await first.settled('orders');
  await eventually(() => first.condition('orders', 'ArchiveReady')).toMatchObject({ reason: 'AccessDenied' });
  const pods = await first.uids('Pod');
  await giveKeys(first);
  await eventually(() => first.condition('orders', 'ArchiveReady')).toMatchObject({ status: 'True' });
  expect(await first.uids('Pod')).toEqual(pods);

  const client = await clientOf(first, 'orders');
  const producer = client.producer({ topic: 'orders' });
  await producer.write(
    (function* () {
      for (let offset = 0; offset < COUNT; offset++) yield valueOf(offset);
    })(),
  );
  await producer.flush();
  for (const pod of await first.names('Pod')) {
    const used = async () => parseInt(await first.kubectl('exec', pod!, '--', 'du', '-sm', '/data').catch(() => 'NaN'));
    await eventually(used).toBeLessThan(VOLUME_MIB);
  }
  expect(await readAll(client)).toBe(COUNT);
  await readWithKafkaJs(first, COUNT);
  await client.groups.reset('billing', [{ topic: 'orders', partition: 0, to: 4321 }]);

  // Writes go on up to the loss, which gives the brokers no time for a last upload.
  const acknowledgedAt: number[] = [];
  for (const until = Date.now() + EVERY_MS + 2 * UPLOAD_MS; Date.now() < until; acknowledgedAt.push(Date.now())) {
    await producer.send(valueOf(COUNT + acknowledgedAt.length));
    await first.get('LogTopic', 'orders');
  }
  const seen = await Promise.all([first.kubectl('get', 'logtopics', '-o', 'yaml'), first.kubectl('logs', 'orders-0')]);
  expect(seen.join()).not.toContain(KEYS.secretAccessKey);
  process.kill(store.pid, 'SIGSTOP');
  await client.close({ signal: AbortSignal.abort() }).catch(() => {});
  await api.call('DELETE', `/api/v1/namespaces/${first.name}`);
  await eventually(() => first.names('Pod')).toEqual([]);
  process.kill(store.pid, 'SIGCONT');

  const { stdout: yaml, code } = await logtopic(['verify', url, '--endpoint', endpoint], { env: store.env });
  expect(code).toBe(0);
  const second = await Namespace.make();
  await giveKeys(second);
  await run('kubectl', ['-n', second.name, 'apply', '-f', '-'], yaml);
  await second.settled('orders');
  const restored = await clientOf(second, 'orders');
  const back = (await readAll(restored)) - COUNT;
  expect(back).toBeGreaterThan(0);
  expect(acknowledgedAt.at(-1)! - acknowledgedAt[back - 1]!).toBeLessThan(EVERY_MS + UPLOAD_MS);
  expect(await restored.groups.describe('billing')).toMatchObject({ partitions: [{ offset: 4321 }] });
  expect(await restored.send('orders', 'next')).toMatchObject({ offset: COUNT + back });
}, 900_000);
