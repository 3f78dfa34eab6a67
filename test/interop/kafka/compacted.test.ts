import { spawn } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Kafka, logLevel } from 'kafkajs';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import type { KafkaSet } from '../../support/kafka-set.ts';
import { kafkaJavaArguments } from './jars.ts';
import { goReaders, here } from './peers.ts';
import { firstRelease } from '../release/release.ts';

const READERS = ['kafkajs', 'java', 'kcat', 'franz-go', 'kafka-go', 'sarama'];
const ROUNDS = 8;
const END = 2 * ROUNDS + 1;
/** Each segment ends in an empty batch, and so does the log, once the last tombstone has gone. */
const KEPT = Array.from({ length: ROUNDS }, (_, round) => `${2 * round} kept-${round}`);

const dataDir = mkdtempSync(join(tmpdir(), 'logtopic-'));
let set: KafkaSet;
let client: Client;

beforeAll(async () => {
  const compaction = { maxLag: '1s', tombstoneRetention: '1s' };
  const topics = READERS.map((name) => ({ name, cleanup: 'compact' as const, segment: { size: '2Ki' }, compaction }));
  const release = await firstRelease();
  const old = await startKafkaSet({ cli: release.cli, dataDir, topics });
  const writer = release.connect({ url: old.url });
  try {
    for (const topic of READERS) {
      const producer = writer.producer({ topic });
      for (let round = 0; round < ROUNDS; round++) {
        for (const key of [`kept-${round}`, 'hot']) await producer.send({ key, value: 'x'.repeat(900) });
      }
      await producer.send({ key: 'hot', value: null });
    }
    const countIn = async (topic: string) => {
      let count = 0;
      for await (const { records } of writer.consume({ topic, from: 'earliest', untilEnd: true }))
        count += records.length;
      return count;
    };
    for (const topic of READERS)
      await vi.waitUntil(async () => (await countIn(topic)) === ROUNDS, { interval: 500, timeout: 120_000 });
  } finally {
    await writer.close();
    await old.stop();
  }
  set = await startKafkaSet({ dataDir, topics });
  client = connect({ url: set.url });
});

afterAll(async () => {
  await client?.close();
  await set?.stop();
  rmSync(dataDir, { recursive: true, force: true });
});

async function commandOf(reader: string) {
  if (reader === 'java') {
    return [
      'java',
      '-XX:TieredStopAtLevel=1',
      ...(await kafkaJavaArguments(here('Clients.java'), ['follow', set.bootstrap, reader])),
    ];
  }
  if (reader === 'kcat') return ['kcat', '-b', set.bootstrap, '-C', '-u', '-t', reader, '-f', '%o %k\n'];
  return [await goReaders(), reader, set.bootstrap, reader];
}

async function follow(reader: string) {
  const seen = { out: '', err: '' };
  if (reader === 'kafkajs') {
    const kafka = new Kafka({ brokers: [set.bootstrap], logLevel: logLevel.NOTHING });
    const consumer = kafka.consumer({ groupId: reader, maxWaitTimeInMs: 200 });
    onTestFinished(() => consumer.disconnect());
    await consumer.subscribe({ topic: reader, fromBeginning: true });
    await consumer.run({
      eachMessage: ({ message }) => Promise.resolve(void (seen.out += `${message.offset} ${String(message.key)}\n`)),
    });
    return seen;
  }
  const [command, ...args] = await commandOf(reader);
  const child = spawn(command!, args);
  onTestFinished(() => void child.kill('SIGKILL'));
  child.stdout.setEncoding('utf8').on('data', (text: string) => (seen.out += text));
  child.stderr.setEncoding('utf8').on('data', (text: string) => (seen.err += text));
  return seen;
}

test.for(READERS)(
  '%s reads a log that the first release compacted, once, and then what is written next',
  async (reader) => {
    const seen = await follow(reader);
    const lines = () => seen.out.split('\n').slice(0, -1);
    await expect.poll(lines).toEqual(KEPT);
    // These two say when their position has reached the end.
    if (reader === 'java' || reader === 'kcat') await expect.poll(() => seen.err).toContain(`at offset ${END}`);
    await client.producer({ topic: reader }).send({ key: 'last', value: 'x' });
    await expect.poll(lines).toEqual([...KEPT, `${END} last`]);
  },
);
