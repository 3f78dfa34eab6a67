import { expect, test } from 'vitest';
import { MAX_ITEMS } from '../../broker/listeners/kafka/codec/bytes.ts';
import { Code } from '../../broker/listeners/kafka/codec/errors.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { MAX_MESSAGE_BYTES } from '../../protocol/frame.ts';
import { encodeRequest, KafkaWire } from '../support/kafka-wire.ts';
import { crowdAt, MOST_SOCKETS, OTHER_HOST, times } from './crowd.ts';
import { KIB, MIB, startRig } from './rig.ts';
import type { Rig } from './rig.ts';

const listOf = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));
const batchOf = (bytes: number) => buildBatch([{ value: new Uint8Array(bytes), timestamp: 0 }]);
const writeOf = (name: string, batches: Uint8Array[]) => ({
  acks: -1,
  timeoutMs: 60_000,
  topics: [{ name, partitions: batches.map((records) => ({ partition: 0, records })) }],
});
const readOf = (name: string, count: number, more = {}, offset = 0) => ({
  minBytes: 1,
  maxBytes: MIB,
  maxWaitMs: 60_000,
  topics: [{ name, partitions: listOf(count, (partition) => ({ partition, offset, maxBytes: MIB })) }],
  ...more,
});
const kafkaCrowd = (rig: Rig, address?: string) => {
  const crowd = crowdAt(rig, address);
  return { ...crowd, wire: async () => new KafkaWire(await crowd.open(rig.kafkaPort)) };
};

/** As `serves`, and a new Kafka client writes a record and reads it. */
async function servesKafka(rig: Rig) {
  const crowd = kafkaCrowd(rig);
  const wire = await crowd.wire();
  expect((await wire.call('metadata', 12, { topics: [{ name: 'witness' }] })).topics[0]!.error).toBe(0);
  const { baseOffset } = (await wire.call('produce', 12, writeOf('witness', [batchOf(KIB)]))).topics[0]!.partitions[0]!;
  const { topics } = await wire.call('fetch', 12, readOf('witness', 1, {}, baseOffset));
  expect((topics[0]!.partitions[0]!.records as Uint8Array).length).toBeGreaterThan(KIB);
  crowd.leave();
  await rig.serves();
}

test('fetch sessions: the largest, ten of those, and 800 that wait on 64 partitions', async () => {
  const rig = await startRig({ topics: [{ name: 'orders', partitions: 64 }] });
  const crowd = kafkaCrowd(rig);
  const topics = listOf(2, (index) => readOf(`t${index}`, 8192).topics[0]!);
  const largest = async () => (await crowd.wire()).call('fetch', 12, readOf('', 0, { topics, sessionEpoch: 0 }));
  expect((await largest()).sessionId).not.toBe(0);
  await times(10, () => largest().catch(() => {}));
  await servesKafka(rig);
  crowd.leave();

  const before = await rig.refusals();
  const waiting = encodeRequest('fetch', 12, readOf('orders', 64, { sessionEpoch: 0 }));
  await times(800, async () => (await crowd.open(rig.kafkaPort)).write(waiting));
  await expect.poll(rig.refusals).toBeGreaterThan(before + 200);
  await servesKafka(rig);
  crowd.leave();
  await rig.recovers();
});

test('requests with the most items and the most bytes: one of each, ten at once, and ten times the size', async () => {
  const rig = await startRig({ topics: [{ name: 'orders', maxBatchSize: '16Mi' }] });
  const crowd = kafkaCrowd(rig);
  const partitions = listOf(MAX_ITEMS - 1, () => ({ partition: 0, timestamp: -1 }));
  const tiny = batchOf(1);
  const small = batchOf(680);
  const requests = [
    encodeRequest(
      'produce',
      12,
      writeOf(
        'orders',
        listOf(MAX_ITEMS - 1, () => small),
      ),
    ),
    encodeRequest(
      'produce',
      12,
      writeOf(
        'orders',
        listOf(MAX_ITEMS - 1, () => tiny),
      ),
    ),
    encodeRequest(
      'produce',
      12,
      writeOf(
        'orders',
        listOf(2, () => batchOf(MAX_MESSAGE_BYTES / 2 - KIB)),
      ),
    ),
    encodeRequest('listOffsets', 5, { topics: [{ name: 'orders', partitions }] }),
    encodeRequest('deleteGroups', 2, { groups: listOf(MAX_ITEMS, (index) => String(index).padEnd(760, 'x')) }),
  ];
  for (const request of requests) {
    const ask = async () => (await crowd.wire()).exchange(request);
    expect((await ask()).length).toBeGreaterThan(50);
    await Promise.all([times(10, () => ask().catch(() => {})), servesKafka(rig)]);
    crowd.leave();
  }
  const size = Buffer.alloc(4);
  size.writeInt32BE(10 * MAX_MESSAGE_BYTES);
  await expect((await crowd.wire()).exchange(size)).rejects.toThrow('closed');
  await rig.recovers();
});

test('3,000 requests that are never finished', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = kafkaCrowd(rig, OTHER_HOST);
  const start = Buffer.alloc(250 * KIB);
  start.writeInt32BE(MIB);
  for (const socket of await times(3000, () => crowd.open(rig.kafkaPort))) socket.write(start);
  await expect.poll(rig.refusals).toBeGreaterThan(1000);
  await servesKafka(rig);
  crowd.leave();
  await rig.recovers();
});

test('ten times the writes that a connection may have open, on ten connections', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = kafkaCrowd(rig);
  const write = encodeRequest('produce', 12, writeOf('orders', [batchOf(2 * KIB)]));
  const flood = async () => {
    const wire = await crowd.wire();
    await Promise.all(listOf(10_240, () => wire.exchange(write)));
  };
  await Promise.all([times(10, flood), servesKafka(rig)]);
  expect((await rig.metrics())['logtopic_partition_end_offset{topic="orders",partition="0"}']).toBe(102_400);
  crowd.leave();
  await rig.recovers();
});

test("ten times the members' metadata that groups may keep", async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = kafkaCrowd(rig);
  const protocols = [{ name: 'range', metadata: new Uint8Array(190 * KIB) }];
  const member = { protocols, protocolType: 'other', sessionTimeoutMs: 600_000, rebalanceTimeoutMs: 600_000 };
  const join = async (index: number) => {
    const [wire, group] = [await crowd.wire(), `g${index}`];
    const { error, member: id, generation } = await wire.call('joinGroup', 3, { ...member, group });
    // Only a stable group is described with its members' metadata.
    if (error === Code.NONE) await wire.call('syncGroup', 2, { group, member: id, generation });
    return error;
  };
  const errors = new Set(await times(1280, (index) => join(index).catch(() => Code.COORDINATOR_NOT_AVAILABLE), 40));
  // At this size, the budget's share for groups and the limit on their metadata run out at about the same time.
  if (errors.delete(Code.GROUP_MAX_SIZE_REACHED)) errors.add(Code.COORDINATOR_NOT_AVAILABLE);
  expect(errors).toEqual(new Set([Code.NONE, Code.COORDINATOR_NOT_AVAILABLE]));
  expect(await rig.held('groups')).toBeGreaterThan(24 * MIB);
  const describe = encodeRequest('describeGroups', 5, { groups: listOf(200, (index) => `g${index}`) });
  const before = await rig.refusals();
  await times(10, async () => (await crowd.open(rig.kafkaPort)).write(describe));
  await expect.poll(rig.refusals).toBeGreaterThan(before);
  await servesKafka(rig);
  crowd.leave();
  await rig.recovers();
});

test('more connections than the limit', async () => {
  const rig = await startRig({ topics: [{ name: 'orders' }] });
  const crowd = kafkaCrowd(rig, OTHER_HOST);
  const greet = async () => (await crowd.wire()).call('metadata', 12, { topics: [] }).then(Boolean, () => false);
  const admitted = (await times(MOST_SOCKETS, greet)).filter(Boolean).length;
  console.log(`${admitted} Kafka connections fit`);
  expect(admitted).toBeGreaterThan(6000);
  await servesKafka(rig);
  crowd.leave();
  await rig.recovers();
});
