import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Code } from '../../../../broker/listeners/kafka/codec/errors.ts';
import { startBroker } from '../../../../broker/main.ts';
import type { Broker } from '../../../../broker/main.ts';
import { connect } from '../../../../client/index.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { baseOffset, batchesIn } from '../../../../protocol/records/batch.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';
import type { Answered } from '../../../support/kafka-wire.ts';
import { Random } from '../../../support/random.ts';
import { scrape } from '../../../support/routes.ts';
import { tempDir } from '../../../support/temp.ts';
import { API_NAMES, invent } from './samples.ts';

let broker: Broker;

beforeAll(async () => {
  const topics = ['waits', 'shares', 'hasty', 'both', 'fuzz'].map((name) => ({ name, partitions: 3 }));
  broker = await startBroker({ kafkaPort: 0, topics, logLevel: 'error' });
});

afterAll(() => broker?.stop());

async function open({ kafkaPort } = broker) {
  const wire = await KafkaWire.open(kafkaPort!);
  onTestFinished(() => wire.close());
  return wire;
}

const BATCH = buildBatch([{ value: 'x'.repeat(100) }]);
const writeOf = (name: string, partition: number, acks = -1) => ({
  acks,
  timeoutMs: 60_000,
  topics: [{ name, partitions: [{ partition, records: BATCH }] }],
});
const readOf = (name: string, offsets: number[], currentEpoch = -1) => ({
  minBytes: 1,
  maxBytes: 1 << 20,
  maxWaitMs: 60_000,
  topics: [
    { name, partitions: offsets.map((offset, partition) => ({ partition, offset, currentEpoch, maxBytes: 1 << 20 })) },
  ],
});
/** Such as `2@0`: the batch at offset 0 of partition 2. */
const batchesOf = ({ topics }: Answered<'fetch'>) =>
  topics
    .flatMap(({ partitions }) => partitions)
    .flatMap(({ partition, records }) =>
      [...batchesIn(records as Uint8Array)].map((batch) => `${partition}@${baseOffset(batch)}`),
    );

test('a fetch waits for records in any of its partitions, and for as many bytes as it asked', async () => {
  const [reader, writer] = [await open(), await open()];
  const first = reader.call('fetch', 12, readOf('waits', [0, 0, 0]));
  await writer.call('produce', 12, writeOf('waits', 2));
  expect(batchesOf(await first)).toEqual(['2@0']);

  const second = reader.call('fetch', 12, { ...readOf('waits', [0, 0, 1]), minBytes: 3 * BATCH.length });
  for (const partition of [0, 2, 0]) await writer.call('produce', 12, writeOf('waits', partition));
  expect(batchesOf(await second)).toEqual(['0@0', '0@1', '2@1']);
});

test('where replies have room for one batch, the partitions of a session take turns', async () => {
  const wire = await open();
  for (const partition of [0, 0, 1, 1, 2, 2]) await wire.call('produce', 12, writeOf('shares', partition));
  const offsets = [0, 0, 0];
  const read: string[] = [];
  for (let sessionEpoch = 0, sessionId = 0; sessionEpoch < 6; sessionEpoch++) {
    const limits = { maxBytes: BATCH.length + 10, sessionId, sessionEpoch };
    const answer = await wire.call('fetch', 12, { ...readOf('shares', offsets), ...limits });
    sessionId = answer.sessionId;
    read.push(...batchesOf(answer));
    offsets[Number(read.at(-1)![0])]!++;
  }
  expect(read).toEqual(['0@0', '1@0', '2@0', '0@1', '1@1', '2@1']);
});

test('all that a producer with acks=0 wrote before it hung up is stored', async () => {
  const [hasty, reader] = [await open(), await open()];
  for (let count = 0; count < 3000; count++) hasty.send('produce', 12, writeOf('hasty', 0, 0));
  hasty.socket.end();
  await hasty.closed;
  expect(batchesOf(await reader.call('fetch', 12, readOf('hasty', [2999])))).toEqual(['0@2999']);
});

test('an absurd length ends its connection at once, and no other', async () => {
  const [absurd, other] = [await open(), await open()];
  await expect(absurd.exchange(Buffer.from('GET / HTTP/1.1\r\n'))).rejects.toThrow('closed');
  expect((await other.call('apiVersions', 3, {})).error).toBe(0);
});

test('well-formed requests with awkward values all get an answer, and none fails inside the broker', async () => {
  const random = new Random(4);
  const wire = await open();
  const names = API_NAMES.filter((name) => !name.startsWith('sasl'));
  for (let round = 0; round < 1200; round++) {
    const name = random.pick(names);
    const { version, body } = invent(random, name, 'request');
    // Nothing may wait for long, or go unanswered by design.
    const group = name === 'joinGroup' ? { group: `group ${round}`, sessionTimeoutMs: 1000 } : {};
    const answer = await wire.call(name, version, { ...body, ...group, maxWaitMs: 0, acks: body.acks || 1 } as never);
    expect(JSON.stringify(answer), `${name} ${JSON.stringify(body)}`).not.toContain('"error":-1');
  }
  expect(Object.keys(await scrape(broker.metricsUrl)).filter((name) => name.includes('INTERNAL'))).toEqual([]);
});

test('a consumer is fenced by a new epoch, and finds that the old one ended where it had read to', async () => {
  const options = { kafkaPort: 0, dataDir: tempDir(), topics: [{ name: 'epochs' }] };
  const epochs: number[] = [];
  const run = async (writes: number) => {
    const own = await startBroker(options);
    onTestFinished(own.stop);
    const wire = await open(own);
    for (let count = 0; count < writes; count++) await wire.call('produce', 12, writeOf('epochs', 0));
    epochs.push((await wire.call('metadata', 12, { topics: null })).topics[0]!.partitions[0]!.epoch);
    return { wire, stop: () => (wire.close(), own.stop()) };
  };
  await (await run(2)).stop();
  await (await run(0)).stop();
  const { wire } = await run(1);
  const [first, empty, last] = epochs as [number, number, number];

  const fetched = await wire.call('fetch', 12, readOf('epochs', [2], first));
  expect(fetched.topics[0]!.partitions[0]!.error).toBe(Code.FENCED_LEADER_EPOCH);
  expect(batchesOf(await wire.call('fetch', 12, readOf('epochs', [2], last)))).toEqual(['0@2']);
  const partitions = [first, empty, last, last + 1].map((epoch) => ({ epoch, currentEpoch: last }));
  const ends = await wire.call('offsetForLeaderEpoch', 4, { topics: [{ name: 'epochs', partitions }] });
  expect(ends.topics[0]!.partitions.map(({ error, epoch, endOffset }) => [error, epoch, endOffset])).toEqual([
    [0, first, 2],
    [0, first, 2],
    [0, last, 3],
    [Code.UNKNOWN_LEADER_EPOCH, -1, -1],
  ]);
});

test('where topics are made on first use, Kafka clients make them by asking, or by creating them', async () => {
  const own = await startBroker({ kafkaPort: 0 });
  onTestFinished(own.stop);
  const wire = await open(own);
  const look = async (name: string, create: boolean) =>
    (await wire.call('metadata', 12, { topics: [{ name }], create })).topics[0]!.error;
  expect([await look('a', false), await look('a', true), await look('a b', true)]).toEqual([3, 0, 17]);
  const topics = [{ name: 'a' }, { name: 'b', partitions: 1, replicas: 1 }, { name: 'c', partitions: 2 }];
  const made = await wire.call('createTopics', 7, { topics });
  expect(made.topics.map(({ error }) => error)).toEqual([Code.TOPIC_ALREADY_EXISTS, 0, 0]);
  await wire.call('createTopics', 7, { topics: [{ name: 'd' }], validateOnly: true });
  expect([await look('b', false), await look('c', false), await look('d', false)]).toEqual([0, 0, 3]);
  wire.close();
});

test('a group passes from kafkajs to our client at its offsets, and is of one kind while it has members', async () => {
  const kafka = new Kafka({ brokers: [`127.0.0.1:${broker.kafkaPort}`], logLevel: logLevel.NOTHING });
  const client = connect({ url: broker.url });
  onTestFinished(() => client.close());
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  const consumer = kafka.consumer({ groupId: 'both', maxWaitTimeInMs: 50 });
  onTestFinished(async () => void (await Promise.all([producer.disconnect(), consumer.disconnect()])));
  const read: string[] = [];
  const readWithOurs = async () => {
    for await (const { records } of client.consumeGroup({ topic: 'both', group: 'both', untilEnd: true })) {
      read.push(...records.map((record) => `ours ${record.text()}`));
    }
  };

  await client.producer({ topic: 'both' }).send({ key: 'k', value: 'one' });
  await consumer.subscribe({ topic: 'both', fromBeginning: true });
  await consumer.run({
    eachMessage: ({ message }) => Promise.resolve(void read.push(`kafkajs ${String(message.value)}`)),
  });
  await expect
    .poll(async () => (await client.groups.describe('both')).partitions.map(({ offset }) => offset))
    .toEqual([1]);
  const described = await client.groups.describe('both');
  expect(described.partitions[0]!.member).toBe(described.members[0]!.member);
  const intruder = client.consumeGroup({ topic: 'both', group: 'both' })[Symbol.asyncIterator]();
  await expect(intruder.next()).rejects.toMatchObject({ code: 'GROUP_ACTIVE' });
  await consumer.disconnect();

  await producer.connect();
  await producer.send({ topic: 'both', messages: [{ key: 'k', value: 'two' }] });
  const lags = async () =>
    Object.entries(await scrape(broker.metricsUrl)).filter(([name]) => /lag_records.*"both"/.test(name));
  await expect.poll(async () => (await lags()).map(([, lag]) => lag), { interval: 200 }).toEqual([1]);
  await readWithOurs();
  expect(read).toEqual(['kafkajs one', 'ours two']);
});
