/**
 * Each client writes four transactions to two partitions, each with a group's offset: one that commits, one that
 * aborts, one that a second producer with its id fences, and that producer's own.
 */
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import type { Producer, Transaction } from 'kafkajs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { deferred } from '../../../util/deferred.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import type { KafkaSet } from '../../support/kafka-set.ts';
import { recordsOf } from '../release/release.ts';
import { runKafka } from './jars.ts';
import { here, python } from './peers.ts';
import { run } from './rounds.ts';

let set: KafkaSet;
let client: Client;

beforeAll(async () => {
  const topics = ['librdkafka', 'kafkajs', 'held', 'dumped'].map((name) => ({ name, partitions: 2 }));
  set = await startKafkaSet({ brokers: 3, topics });
  client = connect({ url: set.url });
});
afterAll(async () => void (await client?.close().finally(() => set.stop())));

const valuesOf = async (topic: string) => (await recordsOf(client, topic)).map(({ value }) => value);

async function expectOutcome(topic: string, seen: string[], refusal: string) {
  expect(seen).toEqual([
    `refusal ${refusal}`,
    'offset 1',
    'read_committed committed last',
    'read_uncommitted committed aborted fenced last',
  ]);
  await expect.poll(() => valuesOf(topic)).toEqual(['committed', 'last', 'committed', 'last']);
  expect((await client.groups.describe(topic)).partitions[0]).toMatchObject({ partition: 0, offset: 4 });
}

test('librdkafka commits, aborts and is fenced', async () => {
  const { stdout } = await run(await python(), [here('librdkafka-transactions.py'), set.bootstrap, 'librdkafka']);
  await expectOutcome('librdkafka', stdout.trim().split('\n'), '_FENCED');
});

test('kafkajs commits, aborts and is fenced', async () => {
  const topic = 'kafkajs';
  const kafka = new Kafka({ brokers: set.bootstrap.split(','), logLevel: logLevel.NOTHING });
  const connected = async <T extends Pick<Producer, 'connect' | 'disconnect'>>(one: T) => {
    onTestFinished(() => one.disconnect());
    await one.connect();
    return one;
  };
  const start = () =>
    connected(
      kafka.producer({ transactionalId: topic, idempotent: true, createPartitioner: Partitioners.DefaultPartitioner }),
    );
  const write = async (transaction: Transaction, value: string, offset: string) => {
    await transaction.send({ topic, messages: [0, 1].map((partition) => ({ partition, value })) });
    await transaction.sendOffsets({
      consumerGroupId: topic,
      topics: [{ topic, partitions: [{ partition: 0, offset }] }],
    });
    return transaction;
  };
  const first = await start();
  await (await write(await first.transaction(), 'committed', '1')).commit();
  await (await write(await first.transaction(), 'aborted', '2')).abort();
  const fenced = await write(await first.transaction(), 'fenced', '3');
  // It takes the id with its first transaction.
  const second = await (await start()).transaction();
  const seen = [`refusal ${await fenced.commit().catch(({ type }) => type)}`];
  const [stored] = await (await connected(kafka.admin())).fetchOffsets({ groupId: topic, topics: [topic] });
  seen.push(`offset ${stored!.partitions.find(({ partition }) => partition === 0)!.offset}`);
  await (await write(second, 'last', '4')).commit();

  for (const level of ['read_committed', 'read_uncommitted']) {
    const reader = await connected(
      kafka.consumer({ groupId: level, readUncommitted: level === 'read_uncommitted', maxWaitTimeInMs: 100 }),
    );
    await reader.subscribe({ topic, fromBeginning: true });
    const values: string[] = [];
    await reader.run({
      eachMessage: ({ partition, message }) =>
        Promise.resolve(void (partition === 1 && values.push(String(message.value)))),
    });
    await expect.poll(() => values).toContain('last');
    seen.push([level, ...values].join(' '));
  }
  await expectOutcome(topic, seen, 'INVALID_PRODUCER_EPOCH');
});

test("Kafka's transactions tool lists, describes and aborts one that holds readers up", async () => {
  const tool = async (args: string) =>
    (
      await runKafka(
        'org.apache.kafka.tools.TransactionsCommand',
        `--bootstrap-server ${set.bootstrap} ${args}`.split(' '),
      )
    ).stdout;
  const [stored, released] = [deferred(), deferred()];
  const ended = client.transaction({ id: 'stuck', timeoutMs: 600_000 }, async ({ send }) => {
    for (const partition of [0, 1]) await send('held', { partition, value: 'never' });
    stored.resolve();
    await released.promise;
  });
  await stored.promise;
  await client.send('held', { partition: 1, value: 'behind' });
  expect(await tool('list')).toMatch(/^stuck\s+\d\s+\d+\s+Ongoing/m);
  expect(await tool('describe --transactional-id stuck')).toMatch(/Ongoing\s+600000\s.*held-\d,held-\d/);
  expect(await tool('describe-producers --topic held --partition 0')).toMatch(/^\d+\s.*\s0\s*$/m);
  // Its coordinator knows it, so it does not hang.
  expect((await tool('find-hanging --topic held --max-transaction-timeout 0')).trim().split('\n')).toHaveLength(1);
  expect(await valuesOf('held')).toEqual([]);

  await tool('abort --topic held --partition 0 --start-offset 0');
  await expect.poll(() => valuesOf('held')).toEqual(['behind']);
  released.resolve();
  await expect(ended).rejects.toMatchObject({ code: 'TRANSACTION_ABORTED' });
});

test("Kafka's dump tool reads the markers, and the index of aborted transactions", async () => {
  const write = (fails: boolean, id = 'dumped') =>
    client.transaction({ id }, async ({ send }) => {
      await send('dumped', { partition: 0, value: 'v' });
      if (fails) throw new Error('no');
    });
  await write(false);
  // Enough for an index file, which is written with the next checkpoint.
  const [ids, each] = [32, 33];
  await Promise.all(
    Array.from({ length: ids }, async (_, id) => {
      for (let n = 0; n < each; n++) await expect(write(true, `dumped-${id}`)).rejects.toThrow('no');
    }),
  );
  await write(false);
  const { leader } = (await client.describe('dumped')).partitions[0]!;
  const folder = join(set.dataDir, `broker-${leader}`, 'dumped-0');
  const files = (kind: string) =>
    readdirSync(folder).flatMap((name) => (name.endsWith(kind) ? join(folder, name) : []));
  await expect.poll(() => files('.txnindex')).toHaveLength(1);
  const args = ['--deep-iteration', '--files', [...files('.log'), ...files('.txnindex')].join()];
  const { stdout, stderr } = await runKafka('org.apache.kafka.tools.DumpLogSegments', args);
  expect(stderr).toBe('');
  expect(stdout).not.toContain('isvalid: false');
  expect(stdout.match(/endTxnMarker: COMMIT coordinatorEpoch: \d+/g)).toHaveLength(2);
  const aborts = [...stdout.matchAll(/^\| offset: (\d+) .*endTxnMarker: ABORT/gm)].map(([, offset]) => offset);
  expect(aborts).toHaveLength(ids * each);
  const indexed = [...stdout.matchAll(/^version: 0 producerId: \d+ firstOffset: \d+ lastOffset: (\d+)/gm)];
  expect(indexed.map(([, offset]) => offset)).toEqual(aborts.slice(0, 1024));
});
