import { Client } from '../../client/client.ts';
import type { PartitionSettings } from '../../crds/partition.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { Channel } from '../../protocol/channel.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import type { Operation, Request } from '../../protocol/messages/operations.ts';
import { specOf } from '../support/partitions.ts';
import { Cluster } from './cluster.ts';

export const NAME = 'orders-0';
export const PARTITION = { topic: 'orders', partition: 0 };

/** One partition on three settled brokers, led by broker 0, for tests that script a single failure. */
export async function scenario(
  settings: Partial<PartitionSettings> = {},
  brokerCount = 3,
  trace?: (line: string) => void,
) {
  const replicas = [0, 1, 2].slice(0, brokerCount).map((broker) => ({ broker }));
  const spec = specOf({ replicas, settings: { failoverTimeoutMs: 1_000, ...settings } });
  const cluster = new Cluster({ seed: 1, brokers: brokerCount, specs: [spec], trace });
  const { brokers, timeoutMs } = cluster;
  for (const broker of brokers) broker.start();
  const settle = () => cluster.until('settled', () => cluster.settled());
  await settle();

  const client = new Client(cluster.environment('app'), { url: cluster.urls });
  const producer = client.producer({ topic: 'orders', deliveryTimeoutMs: Infinity });
  const status = () => cluster.status(NAME)!;

  /** One request to one broker, with no retries. Time does not move until the test moves it. */
  const call = async <O extends Operation>(broker: number, op: O, request: Request<O>, payload?: Uint8Array) => {
    const url = `ws://broker-${broker}/v1/wire`;
    const channel = await Channel.open({ ...cluster.environment('probe'), url, connectTimeoutMs: 100 * timeoutMs });
    return channel.call(op, request, { payload });
  };

  return {
    cluster,
    brokers,
    client,
    producer,
    timeoutMs,
    status,
    settle,
    call,
    log: (broker: number) => brokers[broker]!.logs.get(NAME)!,
    /** Through the real producer, each in a batch of its own. */
    async write(...values: string[]) {
      for (const value of values) await cluster.run(producer.send({ key: value, value }));
    },
    /** Straight to one broker. Its `outcome` is the offset or the error code, once there is one. */
    offer(broker: number, value: string, acks: 'all' | 'leader' = 'all') {
      const offer: { outcome?: number | string; error?: LogtopicError } = {};
      const batch = buildBatch([{ key: value, value }], { timestamp: cluster.clock.now() });
      call(broker, 'produce', { ...PARTITION, acks }, batch).then(
        ({ reply }) => (offer.outcome = reply.baseOffset),
        (error: LogtopicError) => Object.assign(offer, { outcome: error.code, error }),
      );
      return offer;
    },
    untilIsr: (inSync: string) => cluster.until(`the ISR is ${inSync}`, () => status()?.inSyncBrokers === inSync),
    untilLeader: (leads: (broker: number) => boolean) =>
      cluster.until('the leader has changed', () =>
        brokers.some((one) => leads(one.id) && one.report(NAME)?.role === 'leader'),
      ),
    /** What each replica holds, once all have settled and heard what is committed. */
    async contents() {
      await settle();
      await cluster.advance(timeoutMs / 2);
      await settle();
      const all = await cluster.run(Promise.all(cluster.holders(NAME).map((broker) => cluster.records(broker, NAME))));
      return all.map((records) => records.map(({ value }) => value).join(' '));
    },
  };
}

export const thrice = (text: string) => [text, text, text];
