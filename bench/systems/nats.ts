import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { AckPolicy, PersistMode, StorageType, jetstream, jetstreamManager } from '@nats-io/jetstream';
import type { JetStreamClient } from '@nats-io/jetstream';
import { startFastIngest } from '@nats-io/jetstream/internal';
import { connect } from '@nats-io/transport-node';
import type { NatsConnection } from '@nats-io/transport-node';
import { freePorts } from '../../test/support/apache-kafka.ts';
import { timed, until } from '../harness.ts';
import type { Bench } from '../harness.ts';
import type { Values } from '../records.ts';
import { Server } from '../server.ts';
import { PARTITIONS } from './system.ts';
import type { Cluster, Timed, Topic, Work } from './system.ts';

const VERSION = '2.15.3';
/** For each stream: publishes between two acknowledgements, and messages pulled ahead. */
export const NATS_WINDOW = 1000;

/** The path of the server. Go builds it into `.cache/` on first use, since distributions have only old ones. */
export async function natsServer(): Promise<string> {
  const home = fileURLToPath(new URL(`../../.cache/nats-${VERSION}`, import.meta.url));
  const program = join(home, 'nats-server');
  if (existsSync(program)) return program;
  const env = { ...process.env, GOBIN: home, CGO_ENABLED: '0' };
  await promisify(execFile)('go', ['install', `github.com/nats-io/nats-server/v2@v${VERSION}`], { env });
  return program;
}

/** What stands for one partition. Its client is connected to its leader, so that nothing is forwarded. */
class Stream {
  written = 0;
  readonly #connection: NatsConnection;
  readonly #client: JetStreamClient;
  readonly #name: string;
  readonly #partition: number;

  constructor(connection: NatsConnection, name: string, partition: number) {
    this.#connection = connection;
    this.#client = jetstream(connection, { timeout: 60_000 });
    this.#name = name;
    this.#partition = partition;
  }

  /** Opens a fast-ingest batch with one message, and gives the writing itself, to be timed. */
  async writer(values: Values): Promise<(deadline: number) => Promise<void>> {
    const next = (): Uint8Array => values.at(this.written++ * PARTITIONS + this.#partition);
    const options = { allowGaps: false, ackInterval: NATS_WINDOW };
    const batch = await startFastIngest(this.#connection, this.#name, next(), options, 60_000);
    return async (deadline) => {
      while (performance.now() < deadline) for (let left = 16; left > 0; left--) await batch.add(this.#name, next());
      await batch.last(this.#name, next());
    };
  }

  /** Makes a consumer, and gives the reading itself, to be timed. */
  async reader(values: Values): Promise<() => Promise<void>> {
    const manager = await this.#client.jetstreamManager();
    const settings = { ack_policy: AckPolicy.None, mem_storage: true, inactive_threshold: 60e9 };
    const { name } = await manager.consumers.add(this.#name, settings);
    const consumer = await this.#client.consumers.get(this.#name, name);
    return async () => {
      let read = 0;
      // Its callback is faster than its iterator.
      const messages = await consumer.consume({
        max_messages: NATS_WINDOW,
        callback: (message) => {
          try {
            values.check(read++ * PARTITIONS + this.#partition, message.data);
            if (read === this.written) messages.stop();
          } catch (error) {
            messages.stop(error as Error);
          }
        },
      });
      const error = await messages.closed();
      if (error) throw error;
      if (read !== this.written) throw new Error(`NATS gave back ${read} of ${this.written} records`);
    };
  }
}

function topicOf(name: string, streams: Stream[]): Topic {
  const written = (): number => streams.reduce((sum, stream) => sum + stream.written, 0);
  return {
    name,
    async produce(work: Work): Promise<Timed> {
      const writers = await Promise.all(streams.map((stream) => stream.writer(work.values)));
      const deadline = performance.now() + 1000 * work.seconds;
      const seconds = await timed(() => Promise.all(writers.map((write) => write(deadline))));
      return { count: written() - PARTITIONS, seconds };
    },
    async consume(work: Work): Promise<Timed> {
      let [count, seconds] = [0, 0];
      for (; seconds < work.seconds / 2; count += written()) {
        const readers = await Promise.all(streams.map((stream) => stream.reader(work.values)));
        seconds += await timed(() => Promise.all(readers.map((read) => read())));
      }
      return { count, seconds };
    },
  };
}

export async function startNats(bench: Bench, replicas: number): Promise<Cluster<Topic>> {
  const routes = (await freePorts(replicas)).map((port) => `nats://127.0.0.1:${port}`);
  const servers: Server[] = [];
  const connections: NatsConnection[] = [];
  for (const [node, route] of routes.entries()) {
    const args = ['--jetstream', '--store_dir', await bench.directory(), '--addr', '127.0.0.1', '--port', '-1'];
    args.push('--name', `${node}`);
    if (replicas > 1) args.push('--cluster_name', 'bench', '--cluster', route, '--routes', routes.join());
    const server = new Server(bench, await natsServer(), args);
    const [, address] = await server.printed(/client connections on (\S+)[^]*Server is ready/);
    const connection = await connect({ servers: address!, noAsyncTraces: true });
    bench.defer(() => connection.close());
    servers.push(server);
    connections.push(connection);
  }
  if (replicas > 1) await Promise.any(servers.map((server) => server.printed(/metadata leader/)));
  const manager = await jetstreamManager(connections[0]!, { checkAPI: false, timeout: 3000 });

  async function addStream(name: string, partition: number): Promise<Stream> {
    const settings = {
      name,
      subjects: [name],
      storage: StorageType.File,
      num_replicas: replicas,
      allow_batched: true,
      // Acknowledges before it writes, which it offers only without replication.
      ...(replicas === 1 && { persist_mode: PersistMode.Async }),
    };
    let leader: string | undefined;
    // A new cluster refuses streams until it has heard from all of its servers.
    await until(`NATS to make ${name}`, async () => {
      const info = await manager.streams.add(settings).catch(() => undefined);
      leader = info && (replicas === 1 ? '0' : info.cluster?.leader);
      return Boolean(leader);
    });
    return new Stream(connections[Number(leader)]!, name, partition);
  }

  let topics = 0;
  return {
    version: connections[0]!.info!.version,
    pids: () => servers.map(({ pid }) => pid),
    async topic(durability) {
      if (durability === 'fsync') throw new Error('NATS is not set up to sync before it acknowledges');
      const name = `bench-${topics++}`;
      const names = Array.from({ length: PARTITIONS }, (_, partition) => `${name}-${partition}`);
      const streams = await Promise.all(names.map(addStream));
      bench.defer(() => Promise.all(names.map((each) => manager.streams.delete(each))));
      return topicOf(name, streams);
    },
  };
}
