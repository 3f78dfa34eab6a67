import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tempDir } from '../support/temp.ts';
import { CREATES_TOPICS, startWorker, WAIT } from './support/connect.ts';
import { propertiesFile, recordsOf, source, startJava } from './support/java.ts';
import { startBrokers } from './support/local.ts';

type Brokers = Awaited<ReturnType<typeof startBrokers>>;

/** Kills the coordinator and then the two other brokers, each while work is under way, and the application after each. */
async function killInTurn(brokers: Brokers, progress: () => Promise<number>, killApplication: () => Promise<void>) {
  const advance = async () => {
    const before = await progress().catch(() => 0);
    await expect.poll(progress, WAIT).toBeGreaterThan(before);
  };
  await advance();
  const coordinator = (await brokers.client.describe('__consumer_offsets')).partitions[0]!.leader!;
  for (const step of [0, 1, 2]) {
    const broker = (coordinator + step) % 3;
    const started = brokers.nextLine(new RegExp(`broker ${broker} pid`));
    process.kill(brokers.brokers[broker]!.pid, 'SIGKILL');
    await started;
    await advance();
    await killApplication();
    await advance();
  }
}

test('Streams with exactly_once_v2 counts exactly, while brokers and the application are killed', async () => {
  const brokers = await startBrokers();
  const { client } = brokers;
  for (const topic of ['wordcount-lines', 'wordcount-totals']) await client.admin.createTopic(topic, { partitions: 2 });
  const properties = propertiesFile({
    'application.id': 'wordcount',
    'bootstrap.servers': brokers.bootstrap,
    'state.dir': tempDir(),
    'processing.guarantee': 'exactly_once_v2',
    'session.timeout.ms': 6000,
    ...brokers.security,
  });
  const start = () => startJava(source('WordCount.java'), [properties]);
  let application = await start();
  let [lines, writing] = [0, true];
  const words = ['tea', 'jam', 'oil'];
  const writer = (async () => {
    const producer = client.producer({ topic: 'wordcount-lines', lingerMs: 10 });
    for (; writing; lines++) await producer.send({ key: `${lines}`, value: words.join(' ') });
  })();
  const totals = () => recordsOf(client, 'wordcount-totals');
  await killInTurn(
    brokers,
    async () => (await totals()).length,
    async () => {
      await application.stop('SIGKILL');
      application = await start();
    },
  ).finally(() => (writing = false));
  await writer;

  await expect.poll(async () => (await totals()).length, WAIT).toBeGreaterThanOrEqual(lines * words.length);
  await application.stop();
  const all = await totals();
  for (const word of words) {
    const counts = all.filter(({ key }) => key === word).map(({ value }) => Number(value));
    expect(counts).toEqual(Array.from({ length: lines }, (_, n) => n + 1));
  }
});

test("Connect's exactly-once source repeats nothing, while brokers and the worker are killed", async () => {
  const brokers = await startBrokers();
  const [file, topic] = [join(tempDir(), 'lines'), 'connect-lines'];
  writeFileSync(file, '');
  const start = () =>
    startWorker(brokers, {
      'exactly.once.source.support': 'enabled',
      'scheduled.rebalance.max.delay.ms': 0,
      'session.timeout.ms': 6000,
    });
  let worker = await start();
  await worker.put('source', {
    'connector.class': 'FileStreamSource',
    'exactly.once.support': 'required',
    file,
    topic,
    ...CREATES_TOPICS,
  });
  const lines: string[] = [];
  const writer = setInterval(() => appendFileSync(file, `${lines[lines.push(`line ${lines.length}`) - 1]}\n`), 5);
  const copied = async () => (await recordsOf(brokers.client, topic)).map(({ value }) => value);
  await expect.poll(() => brokers.client.topics(), WAIT).toContain(topic);
  await killInTurn(
    brokers,
    async () => (await copied()).length,
    async () => {
      await worker.stop('SIGKILL');
      worker = await start();
    },
  ).finally(() => clearInterval(writer));

  await expect.poll(copied, WAIT).toContain(lines.at(-1));
  expect(await copied()).toEqual(lines);
});
