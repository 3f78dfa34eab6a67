import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { startBrokerSet } from '../../support/broker-set.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import { loopVolume } from '../../support/loop-volume.ts';
import { Random } from '../../support/random.ts';
import { readTopic } from '../../support/read-topic.ts';
import { post, scrape } from '../../support/routes.ts';

const KAFKA_STORAGE_ERROR = 56;

function clientOf(url: string | string[]) {
  const client = connect({ url });
  onTestFinished(() => client.close({ signal: AbortSignal.abort() }).catch(() => {}));
  return client;
}

/** Leaves 2 MiB. Gives the way to take it back. */
function fill(path: string) {
  const { bavail, bsize } = statfsSync(path);
  writeFileSync(join(path, 'ballast'), Buffer.alloc(bavail * bsize - 2 * 2 ** 20));
  return () => rmSync(join(path, 'ballast'));
}

test('36 MB of live keys are overwritten again and again on a volume of 64 MiB', async (context) => {
  // The rest is the file system's own.
  const { path } = loopVolume(context, 69);
  const set = await startBrokerSet({ dataDir: path, topics: [{ name: 'state', cleanup: 'compact' }] });
  onTestFinished(() => set.stop().then(() => {}));
  const producer = clientOf(set.url).producer({ topic: 'state', bufferBytes: 2 ** 20, deliveryTimeoutMs: 60_000 });
  const random = new Random(1);
  const newest = new Map<string | null, string | null>();
  for (let count = 0; count < 3 * 3600; count++) {
    const record = { key: String(count < 3600 ? count : random.int(0, 3599)), value: `${count}`.padEnd(10_000) };
    newest.set(record.key, record.value);
    await producer.write([record]);
  }
  await producer.flush();
  const stored = new Map((await readTopic(set.url, 'state')).map(({ key, value }) => [key, value]));
  expect([...newest.keys()].filter((key) => stored.get(key) !== newest.get(key))).toEqual([]);
  expect(set.output()).not.toContain('A compaction failed');
});

test('a full broker tells a POST, the library and a Kafka client the cause, and stores none of their records', async (context) => {
  const { path } = loopVolume(context, 32);
  const set = await startKafkaSet({ dataDir: path, topics: [{ name: 'orders' }] });
  onTestFinished(() => set.stop().then(() => {}));
  const full = set.nextLine(/The volume is nearly full/);
  const free = fill(path);
  await full;

  const refusal = { code: 'DISK_FULL', message: expect.stringContaining('The records were not stored.') };
  expect(await post(set.url, 'orders', { value: 'posted' })).toMatchObject({ status: 507, error: refusal });
  const producer = clientOf(set.url).producer({ topic: 'orders', diskFullTimeoutMs: 0 });
  await expect(producer.send('sent')).rejects.toMatchObject({ ...refusal, retriable: true });
  const wire = await KafkaWire.open(set.kafkaPorts[0]!);
  onTestFinished(() => wire.close());
  const topics = [{ name: 'orders', partitions: [{ partition: 0, records: buildBatch([{ value: 'kafka' }]) }] }];
  expect((await wire.call('produce', 12, { acks: -1, timeoutMs: 30_000, topics })).topics[0]!.partitions).toMatchObject(
    [{ error: KAFKA_STORAGE_ERROR, message: expect.stringContaining('nearly full') }],
  );

  const room = set.nextLine(/The volume has room again/);
  free();
  await room;
  expect(await post(set.url, 'orders', { value: 'posted' })).toMatchObject({ offsets: [{ offset: 0 }] });
  expect(await producer.send('sent')).toMatchObject({ offset: 1 });
});

test('a full leader hands over to a replica with room, and catches up once it has room itself', async (context) => {
  const { root, path } = loopVolume(context, 32, 'broker-0');
  const set = await startBrokerSet({ brokers: 3, dataDir: root, topics: [{ name: 'orders' }] });
  onTestFinished(() => set.stop().then(() => {}));
  const leads = async () =>
    Object.entries(await scrape(set.brokers[0]!.metricsUrl)).some(
      ([name, value]) => /^logtopic_partition_leader\{.*"orders"/.test(name) && value === 1,
    );
  await expect.poll(leads).toBe(true);
  const free = fill(path);
  await expect.poll(leads).toBe(false);
  const values = ['a', 'b', 'c'].map((letter) => letter.repeat(900_000));
  for (const value of values) expect(await post(set.url, 'orders', { value })).toMatchObject({ status: 200 });
  free();
  await expect.poll(leads).toBe(true);
  expect((await readTopic(set.url, 'orders')).map(({ value }) => values.indexOf(value))).toEqual([0, 1, 2]);
});
