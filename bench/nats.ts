import { AckPolicy, StorageType, jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { timed } from './harness.ts';
import type { Bench } from './harness.ts';
import type { Values } from './records.ts';
import { Server } from './server.ts';

/** Unacknowledged publishes, and messages pulled ahead. */
export const NATS_WINDOW = 2000;

/** Writes `count` records to a new JetStream stream on file storage, then reads them back. Rates are records a second. */
export async function natsRoundTrip(
  bench: Bench,
  values: Values,
  count: number,
): Promise<{ produce: number; consume: number; version: string }> {
  const args = ['--jetstream', '--store_dir', await bench.directory(), '--addr', '127.0.0.1', '--port', '-1'];
  // Debian installs it in /usr/sbin, which only root has on its path.
  const server = new Server(bench, 'nats-server', args, { PATH: `${process.env.PATH}:/usr/sbin` });
  const [, address] = await server.printed(/client connections on (\S+)[^]*Server is ready/);
  const connection = await connect({ servers: address!, noAsyncTraces: true });
  bench.defer(() => connection.close());
  const manager = await jetstreamManager(connection);
  await manager.streams.add({ name: 'bench', subjects: ['bench'], storage: StorageType.File });
  const client = jetstream(connection, { timeout: 60_000 });

  let sent = 0;
  const publisher = async (): Promise<void> => {
    while (sent < count) await client.publish('bench', values.at(sent++));
  };
  const produceSeconds = await timed(() => Promise.all(Array.from({ length: NATS_WINDOW }, publisher)));

  await manager.consumers.add('bench', { durable_name: 'reader', ack_policy: AckPolicy.None });
  const consumer = await client.consumers.get('bench', 'reader');
  let read = 0;
  const consumeSeconds = await timed(async () => {
    // Its callback is faster than its iterator.
    const messages = await consumer.consume({
      max_messages: NATS_WINDOW,
      callback(message) {
        try {
          values.check(read++, message.data);
          if (read === count) messages.stop();
        } catch (error) {
          messages.stop(error as Error);
        }
      },
    });
    const error = await messages.closed();
    if (error) throw error;
  });
  if (read !== count) throw new Error(`NATS gave back ${read} of ${count} records`);
  return { produce: count / produceSeconds, consume: count / consumeSeconds, version: connection.info!.version };
}
