import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import type { AddressInfo } from 'node:net';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { parseUrls } from '../../client/options.ts';
import { startBrokerSet } from '../support/broker-set.ts';
import type { BrokerSet } from '../support/broker-set.ts';
import { blackHole, brokerWith, clientOf, hurriedClientOf, numbered, proxyTo, recordsOf, textsOf } from './support.ts';

test.each([
  ['ws://a:1', ['ws://a:1']],
  ['https://logs.example.com/orders/', ['wss://logs.example.com/orders']],
  ['localhost:9480, http://[::1]:2/v1/wire', ['ws://localhost:9480', 'ws://[::1]:2']],
])('the address %s is understood', (text, bases) => {
  expect(parseUrls(text)).toEqual(bases);
});

test.each(['', 'kafka://a:9092', 'ws://', 'ws://me:secret@a'])('the address %j is refused', (text) => {
  expect(() => parseUrls(text)).toThrow(/^(?!.*secret).*(url must be|must have no user)/);
});

test('a client that has never connected gives up soon, and says what to do', async () => {
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const client = clientOf(`ws://127.0.0.1:${(server.address() as AddressInfo).port}`, { connectRetryMs: 100 });
  await expect(client.producer({ topic: 't' }).send('x')).rejects.toThrow(/Cannot reach a broker.*logtopic serve/);
  await expect(textsOf(client.consume({ topic: 't' }))).rejects.toThrow(/Cannot reach a broker/);
});

test('a silent address among several does not stop a client', async () => {
  const [broker, nowhere] = await Promise.all([brokerWith(), blackHole()]);
  const producer = clientOf([nowhere.url, broker.url]).producer({ topic: 't' });
  expect(await producer.send('x')).toMatchObject({ offset: 0 });
});

test.each([1, 5])('a new client with one address gets past %d dials that it sends to a dead node', async (dead) => {
  const [broker, nowhere] = await Promise.all([brokerWith(), blackHole()]);
  let dials = 0;
  const balancer = createServer((near) => {
    const far = connect(Number(new URL(dials++ < dead ? nowhere.url : broker.url).port), '127.0.0.1');
    for (const socket of [near, far]) socket.on('error', () => {}).on('close', () => (near.destroy(), far.destroy()));
    near.pipe(far).pipe(near);
  });
  await once(balancer.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void balancer.close());
  const client = clientOf(`ws://127.0.0.1:${(balancer.address() as AddressInfo).port}`, { connectRetryMs: 0 });
  expect(await client.producer({ topic: 't' }).send('x')).toMatchObject({ offset: 0 });
  await expect.poll(() => [...nowhere.sockets].filter((socket) => !socket.closed)).toEqual([]);
});

test('an idle client lets go of its timers and sockets, as does a closed one', async () => {
  const proxy = await proxyTo((await brokerWith()).url);
  const { client, skip, timers } = hurriedClientOf(proxy.url);
  const producer = client.producer({ topic: 't' });
  await producer.send('one');
  expect(await textsOf(client.consume({ topic: 't' }), 1)).toEqual(['one']);
  const letAMinutePass = () => {
    skip(61_000);
    return [timers.size, proxy.connections()];
  };
  await expect.poll(letAMinutePass).toEqual([0, 0]);

  expect(await producer.send('two')).toMatchObject({ offset: 1 });
  const reading = textsOf(client.consume({ topic: 't', from: 2 }));
  await expect.poll(() => proxy.requests('fetch').at(-1)!.header.offset).toBe(2);
  await client.close();
  await reading;
  expect(timers.size).toBe(0);
  await expect.poll(proxy.connections).toBe(0);
});

test('a topic that is made again is not taken for the old one', async () => {
  const before = await brokerWith();
  const client = clientOf(before.url);
  const producer = client.producer({ topic: 't' });
  await Promise.all(numbered(2).map((value) => producer.send(value)));
  const consumer = client.consume({ topic: 't', from: 2 });
  consumer.pause();
  await consumer.ready();
  await before.stop();

  const after = await brokerWith({ port: Number(new URL(before.url).port), topics: [{ name: 't' }] });
  const other = clientOf(after.url).producer({ topic: 't' });
  await Promise.all(numbered(5, 100).map((value) => other.send(value)));
  const replaced = { code: 'TOPIC_REPLACED' };
  consumer.resume();
  await expect(textsOf(consumer)).rejects.toMatchObject(replaced);
  await expect(producer.send('lost')).rejects.toMatchObject(replaced);
  await expect(textsOf(client.consume({ topic: 't', topicId: consumer.topicId }))).rejects.toMatchObject(replaced);
  expect(await textsOf(client.consume({ topic: 't', untilEnd: true }))).toEqual(numbered(5, 100));
});

describe('with three brokers', () => {
  const spec = { partitions: 3, replicas: 3 };
  const names = ['piped', 'detour', 'impostor', 'deaf', 'failing'];
  const topics = (grown: number) => [
    ...names.map((name) => ({ name, ...spec })),
    { name: 'growing', partitions: grown },
  ];
  let set: BrokerSet;
  beforeAll(async () => void (set = await startBrokerSet({ brokers: 3, topics: topics(1) })));
  afterAll(() => set.stop());

  const leadersOf = async (topic: string) =>
    (await clientOf(set.brokers.map(({ url }) => url)).describe(topic)).partitions.map(({ leader }) => leader);

  async function roundTrip(url: string, topic: string) {
    await expect.poll(async () => new Set(await leadersOf(topic)).size).toBe(3);
    const client = clientOf(url);
    const producer = client.producer({ topic });
    await Promise.all([0, 1, 2].map((partition) => producer.send({ value: `to ${partition}`, partition })));
    return (await textsOf(client.consume({ topic, untilEnd: true }))).sort();
  }

  test('one address is enough', async () => {
    const proxy = await proxyTo(set.url);
    expect(await roundTrip(proxy.url, 'piped')).toEqual(['to 0', 'to 1', 'to 2']);
    expect(proxy.paths).toEqual(expect.arrayContaining(['/v1/wire', '/v1/wire?broker=1', '/v1/wire?broker=2']));
  });

  test('a connection through a frozen broker is replaced without waiting for the silence timeout', async () => {
    await expect.poll(() => leadersOf('detour')).toContain(2);
    const partition = (await leadersOf('detour')).indexOf(2);
    const proxies = await Promise.all([0, 1].map((broker) => proxyTo(set.brokers[broker]!.url)));
    const urls = proxies.map(({ url }) => url);
    const client = clientOf(urls, { silenceTimeoutMs: 3_600_000, metadataMaxAgeMs: Infinity });
    const producer = client.producer({ topic: 'detour', partition, deliveryTimeoutMs: 25_000 });
    const { offset } = await producer.send('before');
    const middle = proxies.findIndex((proxy) => proxy.requests('produce').length > 0);
    const { pid } = set.brokers[middle]!;
    process.kill(pid, 'SIGSTOP');
    try {
      expect(await producer.send('after')).toMatchObject({ offset: offset + 1 });
    } finally {
      process.kill(pid, 'SIGCONT');
    }
    expect(proxies[1 - middle]!.requests('produce')).not.toEqual([]);
  });

  test("an advertised address that leads to someone else's broker is not used", async () => {
    const foreign = await brokerWith({ topics: [{ name: 'impostor', partitions: 3 }] });
    const proxy = await proxyTo(set.brokers[1]!.url, { advertise: () => foreign.url });
    expect(await roundTrip(proxy.url, 'impostor')).toEqual(['to 0', 'to 1', 'to 2']);
    expect(await textsOf(clientOf(foreign.url).consume({ topic: 'impostor', untilEnd: true }))).toEqual([]);
  });

  test('running clients find added partitions, and read them from the start', async () => {
    const client = clientOf(set.url, { metadataMaxAgeMs: 50 });
    const producer = client.producer({ topic: 'growing' });
    const consumer = client.consume({ topic: 'growing', from: 'latest' });
    await Promise.all([producer.ready(), consumer.ready()]);
    await set.setTopics(topics(2));
    await expect.poll(() => clientOf(set.url).producer({ topic: 'growing', partition: 1 }).send('early')).toBeTruthy();
    expect(await recordsOf(consumer, 1)).toMatchObject([{ partition: 1, offset: 0 }]);
    await expect.poll(async () => (await producer.send('keyless')).partition).toBe(1);
  });

  test('a broker that answers pings but no requests is left for the leader that others name', async () => {
    const partition = (await leadersOf('deaf')).findIndex((leader) => leader !== 0);
    let misled = true;
    const proxy = await proxyTo(set.url, {
      // Broker 0 plays a deposed leader: it names itself in an older epoch, and swallows what it is then sent.
      reply({ header }) {
        if (header.broker !== 0) return;
        for (const each of header.topics.flatMap((topic: { partitions: object[] }) => topic.partitions)) {
          Object.assign(each, { leader: 0, epoch: 0 });
        }
      },
      request({ request }) {
        if (request.header.op !== 'produce' || !misled) return true;
        return (misled = false);
      },
    });
    const producer = clientOf(proxy.url, { metadataMaxAgeMs: Infinity }).producer({ topic: 'deaf', partition });
    await producer.send('through');
    expect(proxy.requests('produce').length).toBeGreaterThan(1);
    expect(await textsOf(clientOf(set.url).consume({ topic: 'deaf', untilEnd: true }))).toEqual(['through']);
  });

  test('every record is read once and in order while leaders stop, die and freeze', async () => {
    const topic = 'failing';
    const client = clientOf(set.url);
    const producer = client.producer({ topic, partition: 0, batchBytes: 200 });
    const heard: unknown[] = [];
    const reading = (async () => {
      for await (const batch of client.consume({ topic })) heard.push(...batch.records.map((record) => record.text()));
    })();
    let sent = 0;
    const sendSome = () => Promise.all(numbered(200).map(() => producer.send(`record ${sent++}`)));

    for (const signal of ['SIGTERM', 'SIGKILL', 'SIGSTOP'] as const) {
      const state = async () => (await client.describe(topic)).partitions[0]!;
      await expect.poll(async () => (await state()).inSync.length).toBe(3);
      const { pid } = set.brokers[(await state()).leader!]!;
      await producer.send(`record ${sent++}`);
      const inFlight = sendSome();
      process.kill(pid, signal);
      try {
        await Promise.all([inFlight, sendSome()]);
        await expect.poll(() => heard.length).toBeGreaterThanOrEqual(sent);
      } finally {
        if (signal === 'SIGSTOP') process.kill(pid, 'SIGCONT');
      }
      if (signal !== 'SIGSTOP') await expect.poll(() => set.brokers.map((broker) => broker.pid)).not.toContain(pid);
    }
    await client.close();
    await reading;
    expect(heard).toEqual(numbered(sent));
  });
});
