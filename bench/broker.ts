import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { connect } from '#built/client/index.js';
import type { Client, ConsumeOptions, ProducerOptions, ProducerRecord } from '#built/client/index.js';
import type { Certificate } from './systems/certificate.ts';
import { timed } from './harness.ts';
import type { Bench } from './harness.ts';
import type { Values } from './records.ts';
import { Server } from './server.ts';

export const CLI = fileURLToPath(new URL('../dist/cli/bin.cjs', import.meta.url));

/** LogTopic specs, by name. */
export type Topics = Record<string, object>;

export interface BrokerOptions {
  readonly topics: Topics;
  /** That of an earlier broker, to start on its data. */
  readonly directory?: string;
  /** More flags for `serve`. */
  readonly args?: readonly string[];
  readonly env?: Record<string, string>;
  /** Default 1. Each topic has a replica on each. */
  readonly brokers?: number;
  readonly kafkaListener?: boolean;
  readonly tls?: Certificate | undefined;
  /** Another release's command and client, in place of this build's. */
  readonly release?: { readonly cli: string; readonly connect: typeof connect };
}

export interface Broker {
  readonly server: Server;
  readonly client: Client;
  readonly url: string;
  /** By number. An entry is replaced when its broker is restarted. */
  readonly processes: readonly { pid: number; url: string }[];
  /** Empty without `kafkaListener`. */
  readonly kafkaBootstrap: string;
  /** The logs are in its `data`. */
  readonly directory: string;
  /** Edits the file that the broker watches. */
  apply(topics: Topics): Promise<void>;
  /** The sum of a metric's series, or of those that have a label such as `path="copy"`. */
  metric(name: string, label?: string): Promise<number>;
  /** Stops it cleanly. */
  stop(): Promise<void>;
}

/** One `logtopic serve` from `dist`, ready, with a client. */
export async function startBroker(bench: Bench, options: BrokerOptions): Promise<Broker> {
  const directory = options.directory ?? (await bench.directory());
  const file = join(directory, 'topics.yaml');
  const { brokers = 1, tls, release = { cli: CLI, connect } } = options;
  writeTopics(file, options.topics, brokers);
  const args = [release.cli, 'serve', '--file', file, '--data', join(directory, 'data'), '--port', '0'];
  args.push('--brokers', `${brokers}`, ...(options.kafkaListener ? ['--kafka-port', '0'] : []));
  args.push(...(tls ? ['--tls-cert', tls.cert, '--tls-key', tls.key] : []), ...(options.args ?? []));
  const { nodeFlags } = bench.settings;
  const env = { LOGTOPIC_LOG_LEVEL: 'warn', ...options.env };
  const server = new Server(bench, process.execPath, [...nodeFlags, ...args], env);
  // Node writes a profile only at a clean exit.
  if (nodeFlags.length > 0) bench.defer(() => server.stop());
  const processes: { pid: number; url: string; metricsUrl: string }[] = [];
  const kafkaAddresses: string[] = [];
  server.onLine((line) => {
    const started = /broker (\d+) pid (\d+) at (\S+), metrics at (\S+)/.exec(line);
    if (started) processes[Number(started[1])] = { pid: Number(started[2]), url: started[3]!, metricsUrl: started[4]! };
    const kafka = /broker (\d+) takes Kafka clients at (\S+)/.exec(line);
    if (kafka) kafkaAddresses[Number(kafka[1])] = kafka[2]!;
  });
  await server.printed(/logtopic: ready at /);
  const { url, metricsUrl } = processes[0]!;
  const trust = tls && { ca: readFileSync(tls.ca, 'utf8') };
  const client = release.connect({ url: processes.map((broker) => broker.url), tls: trust });
  bench.defer(() => client.close({ signal: AbortSignal.abort() }));
  return {
    server,
    client,
    url,
    processes,
    kafkaBootstrap: kafkaAddresses.join(),
    directory,
    async apply(topics) {
      server.forgetOutput();
      writeTopics(file, topics, brokers);
      await server.printed(/logtopic: applied/);
    },
    async metric(name, label = '') {
      const lines = (await (await fetch(new URL('/metrics', metricsUrl))).text()).split('\n');
      const series = lines.filter((line) => line.split(/[{ ]/, 1)[0] === name && line.includes(label));
      return series.reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(' '))), 0);
    },
    async stop() {
      await client.close();
      const code = await server.stop();
      if (code !== 0) throw new Error(`The broker stopped with exit code ${code}`);
    },
  };
}

function writeTopics(file: string, topics: Topics, replicas: number): void {
  const documents = Object.entries(topics).map(([name, spec]) =>
    JSON.stringify({
      apiVersion: 'logtopic.dev/v1',
      kind: 'LogTopic',
      metadata: { name },
      spec: { replicas, ...spec },
    }),
  );
  writeFileSync(`${file}.new`, documents.join('\n---\n'));
  renameSync(`${file}.new`, file);
}

/** Records are numbered by their offsets in a topic of one partition. */
export interface Numbers {
  readonly from?: number;
  readonly to: number;
}

/** Gives the seconds until all are acknowledged. */
export async function produce(
  client: Client,
  options: ProducerOptions & Numbers,
  recordAt: (index: number) => ProducerRecord | Uint8Array,
): Promise<number> {
  const { from = 0, to, ...settings } = options;
  const producer = client.producer(settings);
  await producer.ready();
  const records = function* (): Generator<ProducerRecord | Uint8Array> {
    for (let index = from; index < to; index++) yield recordAt(index);
  };
  return timed(async () => {
    await producer.write(records());
    await producer.close();
  });
}

/** Decodes each record, and throws unless it is the one that was written there. Gives the seconds it took. */
export async function readBack(client: Client, options: ConsumeOptions & Numbers, values: Values): Promise<number> {
  const { from = 0, to, ...settings } = options;
  let next: number = from;
  const seconds = await timed(async () => {
    for await (const batch of client.consume({ ...settings, from, untilEnd: true })) {
      for (const record of batch.records) {
        if (record.offset !== next) throw new Error(`Offset ${record.offset} came where ${next} was due`);
        values.check(next++, record.value);
      }
    }
  });
  if (next !== to) throw new Error(`${options.topic} ends at ${next}, but ${to} records were written`);
  return seconds;
}
