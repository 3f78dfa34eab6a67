import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { KAFKA_VERSION } from '../../test/interop/kafka/jars.ts';
import { startApacheKafka } from '../../test/support/apache-kafka.ts';
import type { ApacheKafka } from '../../test/support/apache-kafka.ts';
import { compilerSeconds } from '../../test/support/usage.ts';
import type { Certificate } from './certificate.ts';
import { until } from '../harness.ts';
import type { Bench } from '../harness.ts';
import { idleMiB } from '../resident.ts';
import { JAVA_OPTIONS, javaDriver } from './driver.ts';
import type { Arguments, Driver } from './driver.ts';
import { KEYS, PARTITIONS } from './system.ts';
import type { KafkaProtocolCluster, LogTopic, Work } from './system.ts';

/** Beside Kafka's defaults. Each is in its favour, or makes the two systems alike. */
const propertiesFor = (brokers: number): Arguments => ({
  'min.insync.replicas': Math.floor(brokers / 2) + 1,
  'offsets.topic.num.partitions': 1,
  'transaction.state.log.num.partitions': 1,
  'transaction.state.log.replication.factor': brokers,
  'transaction.state.log.min.isr': Math.floor(brokers / 2) + 1,
  // A transaction's first write waits so long each time that it finds the one before still ending. By default, 20.
  'add.partitions.to.txn.retry.backoff.ms': 1,
  'group.initial.rebalance.delay.ms': 0,
  // The kernel sizes the sockets' buffers, as it does ours.
  'socket.send.buffer.bytes': -1,
  'socket.receive.buffer.bytes': -1,
  'replica.socket.receive.buffer.bytes': -1,
  'replica.fetch.max.bytes': 4 * 2 ** 20,
  // So that a round's data is gone before the next one.
  'log.segment.delete.delay.ms': 1,
  'log.initial.task.delay.ms': 0,
});

/** A new cluster, with the JVM settings of Kafka's scripts. */
export async function launchKafka(bench: Bench, brokers: number, keystore?: string): Promise<ApacheKafka> {
  const driver = await javaDriver(bench);
  const properties = propertiesFor(brokers);
  const parentDir = bench.settings.root;
  const kafka = await startApacheKafka({ brokers, properties, javaOptions: JAVA_OPTIONS, parentDir, keystore });
  bench.defer(() => kafka.stop());
  bench.defer(() => driver.ask('forget', { bootstrap: kafka.bootstrap }));
  return kafka;
}

/** One of each size for the whole run. It idles between its turns: if it were frozen, it would fence its brokers. */
export function sharedKafka(bench: Bench, brokers: number): Promise<ApacheKafka & { idleMiB: number }> {
  return bench.keep(`Kafka of ${brokers}`, async (shared) => {
    const kafka = await launchKafka(shared, brokers);
    // Only now, before its first turn, is it as it started.
    return { ...kafka, idleMiB: await idleMiB(shared, kafka.brokers) };
  });
}

export const READ_COMMITTED = { 'consumer.isolation.level': 'read_committed' };

let topics = 0;

/** Gives the arguments that name it. Its data is deleted when the scope ends. */
export async function createTopic(
  bench: Bench,
  kafka: ApacheKafka,
  settings: { partitions: number; durability: string; leader: number },
): Promise<Arguments> {
  const driver = await javaDriver(bench);
  const name = `bench-${topics++}`;
  const topic = { bootstrap: kafka.bootstrap, topic: name, replicas: kafka.brokers.length, ...settings };
  const onDisk = (): number =>
    kafka.brokers
      .flatMap((_, node) => readdirSync(join(kafka.directory, `broker-${node}`)))
      .filter((folder) => folder.startsWith(`${name}-`)).length;
  await driver.ask('create', topic);
  await until(`Kafka to make ${name}`, () => onDisk() === topic.replicas * topic.partitions);
  bench.defer(async () => {
    await driver.ask('delete', topic);
    await until(`Kafka to delete ${name}`, () => onDisk() === 0);
  });
  return topic;
}

function loadsOn(driver: Driver, topic: Arguments): LogTopic {
  const ask = async (command: string, work: Work, more: Arguments = {}): Promise<[number, number]> =>
    (await driver.ask(command, { ...topic, ...(await driver.argumentsFor(work)), ...more })) as [number, number];
  let written = 0;
  const survey = async (work: Work, more: Arguments = {}): Promise<void> => {
    const [sum] = await ask('survey', work, { count: written, ...more });
    if (sum !== work.values.sumOfIds(written)) throw new Error('Other records were read than written');
  };
  return {
    name: String(topic.topic),
    survey,
    async produceKeyed(work) {
      const [count, seconds] = await ask('produceKeyed', work, { first: written, keys: KEYS });
      written += count + 1;
      return { count, seconds };
    },
    async produce(work) {
      const [count, seconds] = await ask('produce', work);
      written = count + Number(topic.partitions);
      return { count, seconds };
    },
    async consume(work) {
      const [count, seconds] = await ask('consume', work, { count: written });
      return { count, seconds };
    },
    async crowd(work, producers) {
      const [count, seconds] = await ask('crowd', work, { producers });
      written = count + producers;
      await survey(work);
      return { count, seconds };
    },
    async transact(work, producers) {
      const [count, seconds] = await ask('transact', work, { producers });
      written = 2 * (count + producers);
      await survey(work, READ_COMMITTED);
      return { count, seconds };
    },
    async latency(work, rate) {
      const [p50, p99] = await ask('latency', work, { rate });
      return { p50, p99 };
    },
  };
}

/** With a certificate, its producers and consumers use TLS. */
export async function startKafka(bench: Bench, brokers: number, tls?: Certificate): Promise<KafkaProtocolCluster> {
  const kafka = await (tls ? launchKafka(bench, brokers, tls.keystore) : sharedKafka(bench, brokers));
  const driver = await javaDriver(bench);
  const security: Arguments = {};
  for (const client of tls ? ['producer', 'consumer'] : []) {
    security[`${client}.bootstrap.servers`] = kafka.tlsBootstrap;
    security[`${client}.security.protocol`] = 'SSL';
    security[`${client}.ssl.truststore.type`] = 'PEM';
    security[`${client}.ssl.truststore.location`] = tls!.ca;
  }
  return {
    version: KAFKA_VERSION,
    bootstrap: kafka.bootstrap,
    pids: () => kafka.brokers.map(({ pid }) => pid),
    compilerSeconds: () => [driver, ...kafka.brokers].reduce((sum, { pid }) => sum + compilerSeconds(pid), 0),
    topic: async (durability, partitions = PARTITIONS) =>
      loadsOn(driver, { ...(await createTopic(bench, kafka, { partitions, durability, leader: 0 })), ...security }),
  };
}
