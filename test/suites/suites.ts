/** The Go clients' own suites, each with the brokers that it expects. They are downloaded, and run as they are. */
import { execFile, spawn } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { KAFKA_VERSION } from '../interop/kafka/jars.ts';
import { startApacheKafka } from '../support/apache-kafka.ts';
import { startKafkaSet } from '../support/kafka-set.ts';

export const CACHE = fileURLToPath(new URL('../../.cache/suites', import.meta.url));
export const SYSTEMS = ['Kafka', 'logtopic'] as const;
export type System = (typeof SYSTEMS)[number];

export interface Suite {
  module: string;
  package: string;
  tags?: string;
  /** Subtests that crash by a fault of their own, on Kafka too, and would take their siblings along. */
  skip?: string;
  brokers: number;
  /** How many tests may run at once. */
  atOnce: number;
  env: Record<string, string>;
  kafka: Record<string, string | number | boolean>;
}

const run = promisify(execFile);
const TOXIPROXY = 'github.com/Shopify/toxiproxy/v2/cmd/server@v2.11.0';

export const SUITES: Record<string, Suite> = {
  'franz-go': {
    module: 'github.com/twmb/franz-go@v1.22.3',
    package: 'pkg/kgo',
    brokers: 3,
    atOnce: 3,
    env: { KGO_SEEDS: '127.0.0.1:9092,127.0.0.1:9102,127.0.0.1:9112', KGO_TEST_RECORDS: '50000' },
    kafka: {},
  },
  'kafka-go': {
    module: 'github.com/segmentio/kafka-go@v0.4.51',
    package: '.',
    skip: 'TestReaderConsumerGroup/(consumer_group_commits_on_close|verify_offset_committed)',
    brokers: 1,
    atOnce: 4,
    // As its own Makefile has it.
    env: { KAFKA_VERSION, KAFKA_SKIP_NETTEST: '1' },
    kafka: {
      'message.max.bytes': 200_000_000,
      'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
      'allow.everyone.if.no.acl.found': true,
      'transaction.state.log.replication.factor': 1,
      'transaction.state.log.min.isr': 1,
    },
  },
  sarama: {
    module: 'github.com/IBM/sarama@v1.62.0',
    package: '.',
    tags: 'functional',
    brokers: 5,
    // They share their topics.
    atOnce: 1,
    env: { KAFKA_VERSION, TOXIPROXY_ADDR: 'http://127.0.0.1:8474' },
    kafka: { 'auto.create.topics.enable': false, 'default.replication.factor': 2 },
  },
};

export const programOf = (name: string) => join(CACHE, `${name}.test`);

/** Gives the directory in which its tests run, and their names. */
export async function build(name: string) {
  const suite = SUITES[name]!;
  mkdirSync(CACHE, { recursive: true });
  const { stdout } = await run('go', ['mod', 'download', '-json', suite.module], { cwd: CACHE });
  const root = (JSON.parse(stdout) as { Dir: string }).Dir;
  const cwd = join(root, suite.package);
  // The download is read-only, and Go may want to tidy its list of modules.
  const modules = join(CACHE, name);
  for (const kind of ['mod', 'sum']) writeFileSync(`${modules}.${kind}`, readFileSync(join(root, `go.${kind}`)));
  const flags = ['-mod=mod', `-modfile=${modules}.mod`, '-vet=off', `-tags=${suite.tags ?? ''}`];
  await run('go', ['test', '-c', ...flags, '-o', programOf(name), '.'], { cwd });
  if (suite.env.TOXIPROXY_ADDR) await run('go', ['install', TOXIPROXY], { env: { ...process.env, GOBIN: CACHE } });
  // Even to list its tests, sarama's program needs brokers.
  const files = `${suite.tags ?? ''}*_test.go`;
  const found = await run('sh', ['-c', `grep -hoP '^func \\KTest\\w+(?=\\(\\w+ \\*testing.T\\))' ${files}`], { cwd });
  return { cwd, tests: [...new Set(found.stdout.trim().split('\n'))] };
}

/** The ports are fixed by the suites, so this needs a network namespace. */
export async function startBrokers(suite: Suite, system: System) {
  const { brokers } = suite;
  const ports = Array.from({ length: brokers }, (_, broker) => 9092 + 10 * broker);
  const proxied = suite.env.TOXIPROXY_ADDR;
  if (system === 'Kafka') {
    const advertisedPorts = proxied ? await startProxies(proxied, '127.0.0.1', ports) : undefined;
    const properties = { 'group.initial.rebalance.delay.ms': 0, ...suite.kafka };
    return startApacheKafka({ brokers, ports, advertisedPorts, firstId: 1, properties });
  }
  if (!proxied) return startKafkaSet({ brokers, args: ['--kafka-port', '9092'] });
  // Local brokers advertise their own ports, so the kernel turns those to the proxies. The suite counts from 1.
  const fromOne = [...ports.slice(1), ports[0]!];
  const rules = (await startProxies(proxied, '127.0.0.2', fromOne)).map(
    (port, at) => `ip daddr 127.0.0.1 tcp dport ${fromOne[at]} redirect to :${port};`,
  );
  await run('/usr/sbin/nft', [`table ip suite { chain out { type nat hook output priority 0; ${rules.join(' ')} }; }`]);
  // With a file of topics, none is made on first use.
  const topics = [{ name: 'host', createdTopics: { names: ['*'] } }];
  return startKafkaSet({ brokers, topics, args: ['--kafka-port', '9092', '--host', '0.0.0.0', '--allow-anyone'] });
}

async function startProxies(address: string, host: string, ports: number[]) {
  const server = spawn(join(CACHE, 'server'), ['-host', '127.0.0.1'], { stdio: 'pipe' });
  process.once('exit', () => server.kill('SIGKILL'));
  await new Promise((resolve) => server.stdout.on('data', resolve));
  server.stderr.resume();
  const proxied = ports.map((_, broker) => 29091 + broker);
  const proxies = ports.map((port, broker) => ({
    name: `kafka${broker + 1}`,
    listen: `127.0.0.1:${proxied[broker]}`,
    upstream: `${host}:${port}`,
  }));
  await run('curl', [
    '-sSf',
    '--retry',
    '9',
    '--retry-connrefused',
    '-d',
    JSON.stringify(proxies),
    `${address}/populate`,
  ]);
  return proxied;
}
