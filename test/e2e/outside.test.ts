import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect as connectTcp, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import type { KafkaConfig } from 'kafkajs';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../client/index.ts';
import { pathOf } from '../../kube/kinds.ts';
import { CLI } from '../support/cli.ts';
import { api, eventually, Namespace, operator } from './support/cluster.ts';
import { read } from './support/traffic.ts';

beforeAll(() => operator.install());

/** Writes to every partition and reads it back in a group. Gives the addresses at which it found the brokers. */
async function roundTrip(name: string, config: KafkaConfig) {
  const kafka = new Kafka({ connectionTimeout: 30_000, logLevel: logLevel.NOTHING, ...config });
  const [admin, consumer] = [kafka.admin(), kafka.consumer({ groupId: name, maxWaitTimeInMs: 200 })];
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  const clients = [admin, producer, consumer];
  try {
    await Promise.all(clients.map((one) => one.connect()));
    await producer.send({ topic: 'orders', messages: [0, 1, 2].map((partition) => ({ value: name, partition })) });
    const seen: string[] = [];
    await consumer.subscribe({ topic: 'orders', fromBeginning: true });
    await consumer.run({ eachMessage: ({ message }) => Promise.resolve(void seen.push(String(message.value))) });
    await eventually(() => seen.filter((value) => value === name)).toHaveLength(3);
    return (await admin.describeCluster()).brokers.map(({ host, port }) => `${host}:${port}`);
  } finally {
    await Promise.all(clients.map((one) => one.disconnect()));
  }
}

test("Kafka's clients reach every broker through the proxy and through one Service", async ({ skip }) => {
  skip(!process.env.LOGTOPIC_E2E_DIRECT, "it needs LOGTOPIC_E2E_DIRECT, to reach a Service's address");
  const namespace = await Namespace.make();
  const brokers = { kafka: true, external: { type: 'LoadBalancer' } };
  await namespace.apply('orders', { partitions: 3, brokers, access: { tls: { enabled: true } } });
  await namespace.settled('orders');
  const pods = await namespace.uids('Pod');

  const proxy = spawn(process.execPath, [CLI, 'proxy', 'orders', '--port', '0', '-n', namespace.name]);
  onTestFinished(() => void proxy.kill());
  const [address] = await once(proxy.stdout, 'data');
  const local = await roundTrip('proxy', { brokers: [String(address).trim()] });
  expect(local).toEqual([0, 1, 2].map(() => expect.stringMatching(/^127\.0\.0\.1:/)));

  const { LOGTOPIC_TOKEN: token, LOGTOPIC_CA: ca } = await namespace.secret('orders-connection');
  const status = async () => (await namespace.get('LogTopic', 'orders')).status!;
  const reach = async (name: string, at: string) => {
    await eventually(async () => (await status()).externalKafkaBootstrap).toContain(`${at}:`);
    const { externalKafkaBootstrap, externalEndpoint: url } = await status();
    const config = { brokers: [externalKafkaBootstrap!], ssl: { ca }, retry: { retries: 0 } };
    const sasl = { mechanism: 'plain', username: 'any', password: token! } as const;
    // The brokers hear of the address a moment after the status has it.
    const cluster = new Kafka({ ...config, sasl, logLevel: logLevel.NOTHING }).admin();
    await eventually(
      async () => (await cluster.describeCluster().finally(() => cluster.disconnect())).brokers[0]!.host,
    ).toBe(at);
    const found = await roundTrip(name, { ...config, sasl, retry: { retries: 8 } });
    expect([new Set(found).size, found.every((one) => one.startsWith(`${at}:`))]).toEqual([3, true]);
    await expect(roundTrip('no token', config)).rejects.toThrow(/closed|connection/i);
    await expect(roundTrip('no TLS', { ...config, sasl, ssl: false })).rejects.toThrow(/closed|connection/i);
    const client = connect({ url, token, tls: { ca } });
    expect((await read(client, 'orders')).filter((value) => value === name)).toHaveLength(3);
    await client.close();
  };

  // The test stands in for a cloud's controller, and gives the Service's own address as the load balancer's.
  const service = async () => (await namespace.get('Service', 'orders-external')).spec!;
  const ip = (await service()).clusterIP!;
  const body = { status: { loadBalancer: { ingress: [{ ip }] } } };
  await api.call('PATCH', `${pathOf('Service', namespace.name, 'orders-external')}/status`, { body });
  await reach('load balancer', ip);

  // Not every test cluster answers on its nodes' ports, so the test stands in for those too.
  await namespace.edit('orders', { brokers: { external: { type: 'NodePort', host: '127.0.0.1' } } });
  await eventually(service).toMatchObject({ type: 'NodePort' });
  for (const { port, nodePort } of (await service()).ports!) {
    const relay = createServer((near) => pipeline(near, connectTcp(port, ip), near, () => {}));
    onTestFinished(() => void relay.close());
    await once(relay.listen(nodePort, '127.0.0.1'), 'listening');
  }
  await reach('node port', '127.0.0.1');
  expect(await namespace.uids('Pod')).toEqual(pods);

  await namespace.edit('orders', { brokers: { external: null } });
  await eventually(() => namespace.names('Service')).not.toContain('orders-external');
  await eventually(status).not.toHaveProperty('externalEndpoint');
});
