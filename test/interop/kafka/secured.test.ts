import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { issueCa, issueCertificate } from '../../../access/certificates.ts';
import { connect } from '../../../client/index.ts';
import type { Client } from '../../../client/index.ts';
import { tokenFrom } from '../../access/support.ts';
import { startKafkaSet } from '../../support/kafka-set.ts';
import type { KafkaSet } from '../../support/kafka-set.ts';
import { KafkaWire } from '../../support/kafka-wire.ts';
import { runKafka } from './jars.ts';
import { franzGo, here, python } from './peers.ts';
import { factsOf, linesOf, readWithOurClient, run, writeOurs } from './rounds.ts';

const dir = mkdtempSync(join(tmpdir(), 'logtopic-'));
const caFile = join(dir, 'ca');
let ca: string;
let set: KafkaSet;
let client: Client;
let ours: string[];

beforeAll(async () => {
  const authority = await issueCa(Date.now());
  ca = authority.cert;
  const { cert, key } = await issueCertificate(authority, ['127.0.0.1'], 86_400_000, Date.now());
  const files = Object.entries({ ca, cert, key });
  for (const [name, text] of files) writeFileSync(join(dir, name), text);
  const topics = [
    ...['java', 'kcat', 'kafkajs', 'other'].map((name) => ({ name })),
    ...['python', 'go', 'ours'].map((name) => ({ name, partitions: 4 })),
  ];
  set = await startKafkaSet({
    topics,
    args: ['--tokens', ...files.flatMap(([name]) => [`--tls-${name}`, join(dir, name)])],
  });
  client = connect({ url: set.url, token: await tokenFrom(set.dataDir), tls: { ca } });
  ours = await writeOurs(client, 'ours', ['none']);
});

afterAll(async () => {
  await client?.close();
  await set?.stop();
  rmSync(dir, { recursive: true });
});

const tokenFor = (topic: string) => tokenFrom(set.dataDir, { topics: [topic, 'ours'], groups: [topic] });

test('the Java client gets in by either mechanism, and names each refusal', async () => {
  const args = ['secured', set.bootstrap, 'java', await tokenFor('java'), caFile];
  const facts = ['PLAIN', 'OAUTHBEARER'].flatMap((mechanism) => [
    [`${mechanism}.wrongToken`, 'SaslAuthenticationException'],
    [`${mechanism}.otherTopic`, 'TopicAuthorizationException'],
    [`${mechanism}.read`, `${mechanism} true`],
    [`${mechanism}.otherGroup`, 'GroupAuthorizationException'],
  ]);
  expect(factsOf((await runKafka(here('Clients.java'), args)).stdout)).toEqual(Object.fromEntries(facts));
});

test.each([
  ['python', async () => [await python(), here('librdkafka.py')]],
  ['go', async () => [await franzGo()]],
])('the client in %s does a round under TLS and OAUTHBEARER', async (topic, command) => {
  const [program, ...args] = await command();
  const env = { ...process.env, KAFKA_TOKEN: await tokenFor(topic), KAFKA_CA: caFile };
  args.push(set.bootstrap, topic, 'ours', String(ours.length), 'none');
  const { stdout } = await run(program!, args, { env, timeout: 300_000 });
  const stored = await readWithOurClient(client, topic);
  expect(stored).toHaveLength(40);
  expect([...linesOf(stdout, 'a'), ...linesOf(stdout, 'b')].sort()).toEqual(stored);
  expect([linesOf(stdout, 'alone'), linesOf(stdout, 'ours')]).toEqual([stored, ours]);
});

test('kcat gets in by PLAIN, and shows why a token is refused', async () => {
  const kcat = (token: string, args: string, input = '') => {
    const settings = ['security.protocol=SASL_SSL', `ssl.ca.location=${caFile}`, 'sasl.mechanism=PLAIN'];
    settings.push('sasl.username=any', `sasl.password=${token}`);
    const running = run('kcat', ['-b', set.bootstrap, ...settings.flatMap((each) => ['-X', each]), ...args.split(' ')]);
    running.child.stdin!.on('error', () => {}).end(input);
    return running;
  };
  const token = await tokenFor('kcat');
  await kcat(token, '-P -t kcat', 'hello\n');
  expect((await kcat(token, '-C -t kcat -e')).stdout).toBe('hello\n');
  await expect(kcat(token, '-C -t other -e')).rejects.toThrow('Topic authorization failed');
  await expect(kcat('wrong', '-P -t kcat', 'no\n')).rejects.toThrow('The token is not a JSON Web Token');
});

test('kafkajs shows new tokens on a connection that it keeps', async () => {
  let shown = 0;
  const newToken = async () => {
    const expiresAt = Date.now() + 600_000 + 1000 * shown++;
    return { value: await tokenFrom(set.dataDir, { expiresAt }) };
  };
  const producer = new Kafka({
    brokers: [set.bootstrap],
    ssl: { ca },
    sasl: { mechanism: 'oauthbearer', oauthBearerProvider: newToken },
    // So every token is about to expire.
    reauthenticationThreshold: 3_600_000,
    retry: { retries: 0 },
    requestTimeout: 120_000,
    connectionTimeout: 60_000,
    authenticationTimeout: 60_000,
    logLevel: logLevel.NOTHING,
  }).producer({ createPartitioner: Partitioners.DefaultPartitioner, retry: { retries: 0 } });
  onTestFinished(() => producer.disconnect());
  await producer.connect();
  for (let count = 0; count < 5; count++) await producer.send({ topic: 'kafkajs', messages: [{ value: 'v' }] });
  expect(shown).toBeGreaterThanOrEqual(5);
  expect(await readWithOurClient(client, 'kafkajs')).toHaveLength(5);
});

test('nothing is answered in the clear', async () => {
  const wire = await KafkaWire.open(set.kafkaPorts[0]!);
  await expect(wire.call('apiVersions', 3, {})).rejects.toThrow('closed');
});
