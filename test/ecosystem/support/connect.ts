import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { freePorts } from '../../support/apache-kafka.ts';
import { tempDir } from '../../support/temp.ts';
import { prefixed, propertiesFile, startJava } from './java.ts';
import type { Brokers, Properties } from './java.ts';

export const CONNECT_TOPICS = ['connect-configs', 'connect-offsets', 'connect-status'];
export const WAIT = { timeout: 240_000, interval: 500 };
/** Lets a source connector's worker create the topics that it writes to. */
export const CREATES_TOPICS = {
  'topic.creation.default.replication.factor': -1,
  'topic.creation.default.partitions': -1,
};

export async function startWorker({ bootstrap, security }: Brokers, more: Properties = {}) {
  const url = `http://127.0.0.1:${(await freePorts(1))[0]}`;
  const given = {
    'bootstrap.servers': bootstrap,
    'group.id': 'connect',
    listeners: url,
    'key.converter': 'org.apache.kafka.connect.storage.StringConverter',
    'value.converter': 'org.apache.kafka.connect.storage.StringConverter',
    'config.storage.topic': 'connect-configs',
    'offset.storage.topic': 'connect-offsets',
    'status.storage.topic': 'connect-status',
    // It otherwise scans every class of every jar.
    'plugin.discovery': 'service_load',
    ...security,
    ...Object.assign({}, ...['producer', 'consumer', 'admin'].map((client) => prefixed(client, security))),
    ...more,
  };
  const worker = await startJava('org.apache.kafka.connect.cli.ConnectDistributed', [propertiesFile(given)]);
  const call = (path: string, init?: RequestInit) => fetch(url + path, init).then(({ ok }) => ok, String);
  const put = async (name: string, config: Properties) => {
    const init = { method: 'PUT', headers: { 'content-type': 'application/json' }, body: JSON.stringify(config) };
    await expect.poll(() => call(`/connectors/${name}/config`, init), WAIT).toBe(true);
  };
  return { ...worker, put, ready: () => expect.poll(() => call('/health'), WAIT).toBe(true) };
}

/** Two workers copy a file through a topic. After a restart of both, they go on where they were. */
export async function copyFile(brokers: Brokers) {
  const [from, to] = [join(tempDir(), 'from'), join(tempDir(), 'to')];
  for (const file of [from, to]) writeFileSync(file, '');
  const writeAndCopy = async (first: number) => {
    appendFileSync(from, Array.from({ length: 500 }, (_, n) => `line ${first + n}\n`).join(''));
    await expect.poll(() => readFileSync(to, 'utf8'), WAIT).toBe(readFileSync(from, 'utf8'));
  };
  const workers = [await startWorker(brokers), await startWorker(brokers)];
  for (const worker of workers) await worker.ready();
  const topic = 'connect-lines';
  await workers[0]!.put('source', { 'connector.class': 'FileStreamSource', file: from, topic, ...CREATES_TOPICS });
  await workers[1]!.put('sink', { 'connector.class': 'FileStreamSink', file: to, topics: topic });
  await writeAndCopy(0);
  await Promise.all(workers.map((worker) => worker.stop()));

  const next = await startWorker(brokers, { 'scheduled.rebalance.max.delay.ms': 0 });
  await writeAndCopy(500);
  await next.stop();
  const compacted = { replicas: 3, settings: { cleanup: 'compact' } };
  expect((await brokers.client.admin.listTopics()).filter((one) => CONNECT_TOPICS.includes(one.topic))).toMatchObject(
    [1, 25, 5].map((partitions) => ({ partitions, ...compacted })),
  );
}
