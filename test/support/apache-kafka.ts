import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { kafkaClassPath, runKafka } from '../interop/kafka/jars.ts';
import { KafkaWire } from './kafka-wire.ts';

export interface ApacheKafkaOptions {
  /** Each is a broker and a controller. */
  brokers?: number;
  /** Added to, or in the place of, the lines of each `server.properties`. */
  properties?: Record<string, string | number | boolean>;
  /** The first broker's `node.id`. Default 0. */
  firstId?: number;
  /** By default, free ones. */
  ports?: number[];
  /** The ports of proxies, by which clients then reach the brokers. */
  advertisedPorts?: number[];
  /** By default, those that start quickest. A benchmark must give Kafka's own. */
  javaOptions?: string[];
  /** In which a directory is made for the data, and removed by `stop`. */
  parentDir?: string;
  /** A PEM file with a key and its certificate. Each broker then has a second port, with TLS. */
  keystore?: string;
}

export type ApacheKafka = Awaited<ReturnType<typeof startApacheKafka>>;

const QUICK_START = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-Xshare:auto', '-Xmx512m'];
const KEPT_OUTPUT = 100_000;

/** Runs real Apache Kafka (KRaft) on loopback, and waits until every broker is listed. The caller must `stop` it. */
export async function startApacheKafka(options: ApacheKafkaOptions = {}) {
  const { brokers: count = 1, javaOptions = QUICK_START, firstId = 0 } = options;
  const root = mkdtempSync(join(options.parentDir ?? tmpdir(), 'apache-kafka-'));
  const free = await freePorts(3 * count);
  const [controllerPorts, tlsPorts, ports] = [free.splice(0, count), free.splice(0, count), options.ports ?? free];
  const clusterId = `k${randomBytes(16).toString('base64url').slice(1)}`;
  const files = ports.map((port, node) => {
    const listeners = `PLAINTEXT://127.0.0.1:${port}${options.keystore ? `,SSL://127.0.0.1:${tlsPorts[node]}` : ''}`;
    const properties = {
      'process.roles': 'broker,controller',
      'node.id': firstId + node,
      'controller.quorum.voters': controllerPorts.map((each, id) => `${firstId + id}@127.0.0.1:${each}`).join(','),
      listeners: `${listeners},CONTROLLER://127.0.0.1:${controllerPorts[node]}`,
      'advertised.listeners': listeners.replace(`:${port}`, `:${options.advertisedPorts?.[node] ?? port}`),
      'controller.listener.names': 'CONTROLLER',
      'log.dirs': join(root, `broker-${node}`),
      'offsets.topic.replication.factor': Math.min(3, count),
      'listener.security.protocol.map': 'PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT',
      ...(options.keystore && { 'ssl.keystore.type': 'PEM', 'ssl.keystore.location': options.keystore }),
      ...options.properties,
    };
    const file = join(root, `server-${node}.properties`);
    const lines = Object.entries(properties).map(([name, value]) => `${name}=${value}\n`);
    writeFileSync(file, lines.join(''));
    return file;
  });
  await Promise.all(files.map((file) => runKafka('kafka.tools.StorageTool', ['format', '-t', clusterId, '-c', file])));

  const classPath = await kafkaClassPath();
  let output = '';
  const launch = (file: string) => {
    const args = [...javaOptions, '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn', '-cp', classPath, 'kafka.Kafka'];
    const child = spawn('java', [...args, file], { stdio: ['ignore', 'ignore', 'pipe'] });
    child.stderr.setEncoding('utf8').on('data', (text: string) => (output = (output + text).slice(-KEPT_OUTPUT)));
    return child;
  };
  const startedAt = performance.now();
  const children = files.map(launch);
  const exits = children.map((child) => once(child, 'close'));
  const abandon = () => children.forEach((child) => child.kill('SIGKILL'));
  process.prependOnceListener('exit', abandon);
  const stop = async () => {
    abandon();
    await Promise.all(exits);
    process.off('exit', abandon);
    rmSync(root, { recursive: true, force: true, maxRetries: 5 });
  };

  for (const port of ports) {
    while ((await listedBrokers(port)) < count) {
      if (children.some((child) => child.exitCode !== null || child.signalCode !== null)) {
        await stop();
        throw new Error(`Apache Kafka has exited:\n${output}`);
      }
      await sleep(50);
    }
  }
  const brokers = children.map((child, node) => ({ pid: child.pid!, port: ports[node]! }));
  return {
    /** Such as `127.0.0.1:40001,127.0.0.1:40002`. */
    bootstrap: ports.map((port) => `127.0.0.1:${port}`).join(','),
    /** With `keystore`. */
    tlsBootstrap: tlsPorts.map((port) => `127.0.0.1:${port}`).join(','),
    brokers,
    /** Holds each broker's `broker-N`. */
    directory: root,
    /** By `performance.now`, when the brokers' processes were started. */
    startedAt,
    output: () => output,
    /** Kills a broker, if it still runs, and launches it again without waiting for it. */
    async restart(node: number) {
      children[node]!.kill('SIGKILL');
      await exits[node];
      const child = (children[node] = launch(files[node]!));
      exits[node] = once(child, 'close');
      brokers[node]!.pid = child.pid!;
    },
    stop,
  };
}

async function listedBrokers(port: number) {
  const wire = await KafkaWire.open(port).catch(() => undefined);
  const metadata = await wire?.call('metadata', 12, { topics: [] }).catch(() => undefined);
  wire?.close();
  return metadata?.brokers.length ?? 0;
}

/** Kafka's nodes must know each other's ports before any of them starts. */
export async function freePorts(count: number) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}
