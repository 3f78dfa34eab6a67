import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { CompressionTypes, Kafka, logLevel, Partitioners } from 'kafkajs';
import type { KafkaMessage } from 'kafkajs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import type { KafkaSet } from '../../support/kafka-set.ts';
import { runKafka } from './jars.ts';
import { franzGo, here, python } from './peers.ts';
import { checkRound, contentOf, factsOf, hex, linesOf, readWithOurClient } from './rounds.ts';
import { roundRecords, run, writeOurs } from './rounds.ts';

const TOPICS = ['java', 'python', 'go', 'kcat', 'kafkajs', 'ours', 'ours-gzip'];

let set: KafkaSet;
let client: Client;
let ours: string[];

beforeAll(async () => {
  // A loaded machine must not be taken for a dead broker.
  const settings = { partitions: 4, retention: { time: '72h' }, brokers: { failoverTimeout: '20s' } };
  set = await startKafkaSet({ brokers: 3, topics: TOPICS.map((name) => ({ name, ...settings })) });
  client = connect({ url: set.url });
  ours = await writeOurs(client, 'ours', CODECS);
});

afterAll(async () => {
  await client?.close();
  await set?.stop();
});

const argumentsFor = (topic: string) => [set.bootstrap, topic, 'ours', String(ours.length), CODECS.join(',')];
const roundOf = (topic: string) => ({ client, kafkaPorts: set.kafkaPorts, topic, codecs: CODECS, ours });
const roomy = { maxBuffer: 1 << 26, timeout: 300_000 };

test('the Java client does a round, places keys as ours does, and is told at once what is not offered', async () => {
  const { stdout } = await runKafka(here('Clients.java'), ['round', ...argumentsFor('java')]);
  await checkRound(stdout, roundOf('java'));

  const placeOf = (line: string) => `${line.split(' ')[3]} in ${line[0]}`;
  const placedByJava = linesOf(stdout, 'alone').map(placeOf);
  expect(placedByJava).toHaveLength(200);
  expect(ours.map(placeOf)).toEqual(expect.arrayContaining(placedByJava));

  expect(factsOf(stdout)).toEqual({
    group: 'Stable range [2, 2]',
    deleteActive: 'GroupNotEmptyException',
    nodes: '3',
    listed: 'true',
    partitions: '4',
    retention: String(72 * 3_600_000),
    groupListed: 'true',
    createExisting: 'TopicExistsException',
    create: 'PolicyViolationException',
    deleteTopic: 'PolicyViolationException',
    newGroupProtocol: 'false 1',
    byTime: '0',
    committed: 'note',
    resumed: '3',
  });
});

test('confluent-kafka does a round', async () => {
  const { stdout } = await run(await python(), [here('librdkafka.py'), ...argumentsFor('python')], roomy);
  await checkRound(stdout, roundOf('python'));
});

test('franz-go does a round', async () => {
  const { stdout } = await run(await franzGo(), argumentsFor('go'), roomy);
  await checkRound(stdout, roundOf('go'));
});

function kcat(args: string[], input = '') {
  const child = spawn('kcat', ['-b', set.bootstrap, ...args]);
  onTestFinished(() => void child.kill('SIGKILL'));
  const seen = { out: '', err: '' };
  child.stdout.setEncoding('latin1').on('data', (text: string) => (seen.out += text));
  child.stderr.setEncoding('utf8').on('data', (text: string) => (seen.err += text));
  child.stdin.end(input);
  const exited = once(child, 'close').then(([code]) => expect(code, seen.err).toBe(0));
  return { child, seen, exited };
}

const KCAT_FORMAT = ['-u', '-f', '%p\t%o\t%T\t%K\t%k\t%S\t%s\t%h\n'];

function fromKcat(reader: string, output: string) {
  const bytes = (text: string, size?: string) => (size === '-1' ? null : Buffer.from(text, 'latin1'));
  const lines = output.split('\n').slice(0, -1);
  return lines.map((line) => {
    const [partition, offset, time, keySize, key, valueSize, value, listed] = line.split('\t') as [string, ...string[]];
    const pairs = listed ? listed.split(',').map((pair) => pair.split('=') as [string, string]) : [];
    const headers = pairs.map(([name, text]) => ({ key: name, value: text === 'NULL' ? null : bytes(text) }));
    const content = contentOf({ key: bytes(key!, keySize), value: bytes(value!, valueSize), headers });
    return `${reader} ${partition} ${offset} ${time} ${content}`;
  });
}

test('kcat does a round', async () => {
  const inGroup = ['-G', 'kcat', '-X', 'auto.offset.reset=earliest', '-X', 'heartbeat.interval.ms=200'];
  const pair = [0, 1].map(() => kcat([...inGroup, '-X', 'auto.commit.interval.ms=100', ...KCAT_FORMAT, 'kcat']));
  const owned = (log: string) => /: assigned: (.*)$/.exec(log.match(/rebalanced.*/g)?.at(-1) ?? '')?.[1]?.split(',');
  await expect.poll(() => pair.map(({ seen }) => owned(seen.err)?.length)).toEqual([2, 2]);
  for (const codec of CODECS) {
    const input = roundRecords(codec).map(({ key, value }) => `${key}:${value ?? ''}\n`);
    const headers = ['-H', `codec=${codec}`, '-H', 'codec=again'];
    await kcat(['-P', '-t', 'kcat', '-K', ':', '-Z', '-X', `compression.codec=${codec}`, ...headers], input.join(''))
      .exited;
  }
  const lags = async () => (await client.groups.describe('kcat')).partitions.map(({ lagRecords }) => lagRecords);
  await expect.poll(lags).toEqual([0, 0, 0, 0]);
  for (const { child } of pair) child.kill('SIGTERM');
  const alone = ['kcat', 'ours'].map((topic) => kcat(['-C', '-t', topic, '-e', ...KCAT_FORMAT]));
  const readers = [...pair, ...alone];
  await Promise.all(readers.map(({ exited }) => exited));
  const lines = ['a', 'b', 'alone', 'ours'].flatMap((name, index) => fromKcat(name, readers[index]!.seen.out));
  await checkRound(lines.join('\n'), roundOf('kcat'));
});

test('kafkajs does a round, in the two codecs that it has', async () => {
  const codecs = ['none', 'gzip'] as const;
  const oursInGzip = await writeOurs(client, 'ours-gzip', codecs);
  const kafka = new Kafka({ brokers: set.bootstrap.split(','), logLevel: logLevel.NOTHING });
  const lines: string[] = [];
  const print = (reader: string, partition: number, { offset, timestamp, key, value, headers = {} }: KafkaMessage) => {
    const listed = Object.entries(headers).flatMap(([name, each]) => [each].flat().map((one) => `${name}=${hex(one)}`));
    lines.push(`${reader} ${partition} ${offset} ${timestamp} ${hex(key)} ${hex(value)} ${listed.join(',')}`);
  };
  // It cannot read without a group, so alone it is a group of one.
  const start = async (reader: string, groupId: string, topic: string) => {
    const consumer = kafka.consumer({ groupId, heartbeatInterval: 200, maxWaitTimeInMs: 100 });
    onTestFinished(() => consumer.disconnect());
    const member = { consumer, owned: 0 };
    consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => (member.owned = payload.memberAssignment[topic]!.length));
    await consumer.subscribe({ topic, fromBeginning: true });
    await consumer.run({ eachMessage: ({ partition, message }) => Promise.resolve(print(reader, partition, message)) });
    return member;
  };
  const pair = await Promise.all(['a', 'b'].map((reader) => start(reader, 'kafkajs', 'kafkajs')));
  await expect.poll(() => pair.map(({ owned }) => owned)).toEqual([2, 2]);

  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const codec of codecs) {
    const messages = roundRecords(codec).map((record) => ({ ...record, headers: { codec: [codec, 'again'] } }));
    const compression = codec === 'gzip' ? CompressionTypes.GZIP : CompressionTypes.None;
    await producer.send({ topic: 'kafkajs', compression, messages });
  }
  await producer.disconnect();
  await Promise.all([start('alone', 'kafkajs-alone', 'kafkajs'), start('ours', 'kafkajs-ours', 'ours-gzip')]);
  await expect
    .poll(() => lines.length)
    .toBe(2 * (await readWithOurClient(client, 'kafkajs')).length + oursInGzip.length);
  await Promise.all(pair.map(({ consumer }) => consumer.disconnect()));
  await checkRound(lines.join('\n'), { ...roundOf('kafkajs'), codecs, ours: oursInGzip });
});
