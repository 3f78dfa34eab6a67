import { AckPolicy, StorageType, jetstream, jetstreamManager } from '@nats-io/jetstream';
import type { JetStreamClient } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import type { NatsConnection } from '@nats-io/transport-node';
import { freePorts } from '../../test/support/apache-kafka.ts';
import { timed, until } from '../harness.ts';
import type { Bench } from '../harness.ts';
import type { Values } from '../records.ts';
import { Server } from '../server.ts';
import { PARTITIONS } from './system.ts';
import type { Cluster, Timed, Topic, Work } from './system.ts';

/** For each stream: unacknowledged publishes, and messages pulled ahead. */
export const NATS_WINDOW = 1000;

/** What stands for one partition. Its client is connected to its leader, so that nothing is forwarded. */
class Stream {
  written = 0;
  readonly #client: JetStreamClient;
  readonly #name: string;
  readonly #partition: number;

  constructor(connection: NatsConnection, name: string, partition: number) {
    this.#client = jetstream(connection, { timeout: 60_000 });
    this.#name = name;
    this.#partition = partition;
  }

  publish(values: Values): Promise<unknown> {
    return this.#client.publish(this.#name, values.at(this.written++ * PARTITIONS + this.#partition));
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
      await Promise.all(streams.map((stream) => stream.publish(work.values)));
      const deadline = performance.now() + 1000 * work.seconds;
      const publisher = async (_: unknown, index: number): Promise<void> => {
        do await streams[index % PARTITIONS]!.publish(work.values);
        while (performance.now() < deadline);
      };
      const seconds = await timed(() => Promise.all(Array.from({ length: NATS_WINDOW * PARTITIONS }, publisher)));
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
    // Debian installs it in /usr/sbin, which only root has on its path.
    const server = new Server(bench, 'nats-server', args, { PATH: `${process.env.PATH}:/usr/sbin` });
    const [, address] = await server.printed(/client connections on (\S+)[^]*Server is ready/);
    const connection = await connect({ servers: address!, noAsyncTraces: true });
    bench.defer(() => connection.close());
    servers.push(server);
    connections.push(connection);
  }
  if (replicas > 1) await Promise.any(servers.map((server) => server.printed(/metadata leader/)));
  const manager = await jetstreamManager(connections[0]!, { checkAPI: false, timeout: 3000 });

  async function addStream(name: string, partition: number): Promise<Stream> {
    const settings = { name, subjects: [name], storage: StorageType.File, num_replicas: replicas };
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
