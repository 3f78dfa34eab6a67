import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Code } from '../../../../broker/listeners/kafka/codec/errors.ts';
import { startBroker } from '../../../../broker/main.ts';
import type { Broker } from '../../../../broker/main.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { checkBatch } from '../../../../protocol/records/batch-check.ts';
import * as batch from '../../../../protocol/records/batch.ts';
import { concat, writeInt64 } from '../../../../protocol/bytes.ts';
import { CODECS } from '../../../../protocol/codecs/codecs.ts';
import { decodeRecords, filterBatch } from '../../../../protocol/records/records.ts';
import { channelOf } from '../../../access/support.ts';
import { KafkaWire } from '../../../support/kafka-wire.ts';
import { inTwoGzipMembers, unnumbered } from '../../../support/odd-batches.ts';
import { tempDir } from '../../../support/temp.ts';

const T0 = 1_700_000_000_000;

let broker: Broker;

beforeAll(async () => {
  const topics = [{ name: 'plain' }, { name: 'holes' }, { name: 'stamped', timestamps: 'append' as const }];
  broker = await startBroker({ kafkaPort: 0, topics, logLevel: 'error' });
});

afterAll(() => broker?.stop());

async function open(name = 'plain', { kafkaPort } = broker) {
  const wire = await KafkaWire.open(kafkaPort!);
  onTestFinished(() => wire.close());
  const write = async (records: Uint8Array) => {
    const topics = [{ name, partitions: [{ partition: 0, records }] }];
    return (await wire.call('produce', 12, { acks: -1, timeoutMs: 60_000, topics })).topics[0]!.partitions[0]!;
  };
  const read = async (offset: number, { version = 12, maxWaitMs = 0, maxBytes = 1 << 20 } = {}) => {
    const topics = [{ name, partitions: [{ partition: 0, offset, maxBytes }] }];
    const answer = await wire.call('fetch', version, { minBytes: 1, maxBytes, maxWaitMs, topics });
    return [...batch.batchesIn(answer.topics[0]!.partitions[0]!.records as Uint8Array)];
  };
  const errors = async (...batches: Uint8Array[]) => (await Promise.all(batches.map(write))).map(({ error }) => error);
  return { wire, write, read, errors };
}

function withField(field: number, value: number, values: string[]) {
  const bytes = buildBatch(values.map((value) => ({ key: 'k', value, timestamp: T0 })));
  writeInt64(bytes, field, value);
  batch.stampCrc(bytes);
  return bytes;
}

describe('a batch that Kafka would take', () => {
  const values = Array.from({ length: 70 }, (_, n) => `value ${n}`);
  const large = values.map((value) => value.repeat(3000));

  test.for([
    { name: 'the wrong largest timestamp', bytes: withField(batch.Field.maxTimestamp, 0, values), values },
    { name: 'two gzip members', bytes: inTwoGzipMembers(withField(batch.Field.baseOffset, 0, values)), values },
    ...CODECS.map((codec) => ({ name: `unnumbered records (${codec})`, bytes: unnumbered(codec, values, T0), values })),
    { name: 'unnumbered records that need the thread', bytes: unnumbered('zstd', large, T0), values: large },
  ])('is stored whole and sound despite $name', async ({ bytes, values }) => {
    const { write, read } = await open();
    const { error, baseOffset } = await write(bytes);
    expect(error).toBe(Code.NONE);
    const [stored] = await read(baseOffset);
    expect(checkBatch(stored!, 'stored').maxTimestamp).toBe(T0);
    const records = decodeRecords(stored!).map(({ offset, value }) => [
      offset - baseOffset,
      String(Buffer.from(value!)),
    ]);
    expect(records).toEqual(values.map((value, index) => [index, value]));
  });

  test('may have its time in nanoseconds only where the broker stamps records', async () => {
    const inNanoseconds = withField(batch.Field.baseTimestamp, T0 * 1e6, ['v']);
    expect(await (await open()).errors(inNanoseconds)).toEqual([Code.INVALID_TIMESTAMP]);
    const { write, read } = await open('stamped');
    const { appendTime } = await write(inNanoseconds);
    expect(decodeRecords((await read(0))[0]!)).toMatchObject([{ timestamp: appendTime }]);
  });
});

describe('a producer that the partition does not know', () => {
  const from = (idLow: number, sequence: number, timestamp = T0) =>
    buildBatch([{ value: 'v', timestamp }], { producer: { idHigh: 0, idLow, epoch: 0, sequence } });

  test('goes on from any sequence, and is then held to it', async () => {
    const { errors } = await open();
    expect(await errors(from(1, 40), from(1, 41), from(1, 43))).toEqual([0, 0, Code.OUT_OF_ORDER_SEQUENCE_NUMBER]);
  });

  test('does not get past a batch of its own that is refused, on any connection', async () => {
    const [first, second] = [await open(), await open()];
    expect(await first.errors(from(2, 7, 9e12), from(2, 8))).toEqual([
      Code.INVALID_TIMESTAMP,
      Code.UNKNOWN_PRODUCER_ID,
    ]);
    expect(await second.errors(from(2, 8))).toEqual([Code.UNKNOWN_PRODUCER_ID]);
    expect(await second.errors(from(2, 7), from(2, 8))).toEqual([0, 0]);
  });

  test('after a change of leader, goes on only from a batch that it repeats as its oldest', async () => {
    const options = { kafkaPort: 0, dataDir: tempDir(), topics: [{ name: 'plain' }], logLevel: 'error' as const };
    await (await startBroker(options)).stop();
    const restarted = await startBroker(options);
    onTestFinished(restarted.stop);
    const { errors } = await open('plain', restarted);
    const [again, follows] = [Code.NOT_LEADER_OR_FOLLOWER, Code.OUT_OF_ORDER_SEQUENCE_NUMBER];
    expect(await errors(from(3, 6), from(3, 7))).toEqual([again, follows]);
    // This one had been on its way to the old leader.
    expect(await errors(from(3, 5), from(3, 6))).toEqual([again, follows]);
    expect(await errors(from(3, 5), from(3, 6), from(3, 7))).toEqual([0, 0, 0]);
  });

  test('kafkajs goes on at a broker that has lost all memory of it', async () => {
    const options = { topics: [{ name: 'plain' }], logLevel: 'error' as const };
    const before = await startBroker({ ...options, kafkaPort: 0 });
    onTestFinished(before.stop);
    const kafka = new Kafka({ brokers: [`127.0.0.1:${before.kafkaPort}`], logLevel: logLevel.NOTHING });
    const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
    await producer.connect();
    onTestFinished(() => producer.disconnect());
    const send = async () => (await producer.send({ topic: 'plain', messages: [{ value: 'v' }] }))[0]!.baseOffset;
    await send();
    await before.stop();
    const dataDir = tempDir();
    await (await startBroker({ ...options, dataDir })).stop();
    onTestFinished((await startBroker({ ...options, dataDir, kafkaPort: before.kafkaPort })).stop);
    expect([await send(), await send()]).toEqual(['0', '1']);
  });
});

test('a fetch steps over empty batches, and brings one only to take a client to the end', async () => {
  const stored = [...'..a.bc..d..'].map((value, offset) => {
    const bytes = buildBatch([{ value }]);
    batch.stampBaseOffset(bytes, 0, offset);
    return filterBatch(bytes, 0, () => value !== '.');
  });
  const channel = await channelOf(broker.url, undefined);
  await channel.call('restore', { topic: 'holes', partition: 0, offset: 0 }, { payload: concat(stored) });
  const { read } = await open('holes');
  const offsets = async (...args: Parameters<typeof read>) =>
    (await read(...args)).map((each) => batch.baseOffset(each));
  const replies = [];
  for (const offset of [0, 3, 6, 9, 11]) replies.push(await offsets(offset));
  expect(replies).toEqual([[2], [4, 5], [8], [10], []]);
  expect([await offsets(0, { maxBytes: 1 }), await offsets(9, { version: 10 })]).toEqual([[2], []]);

  const waiting = offsets(9, { maxWaitMs: 60_000 });
  await (await open('holes')).write(buildBatch([{ value: 'e' }]));
  expect(await waiting).toEqual([11]);
});
