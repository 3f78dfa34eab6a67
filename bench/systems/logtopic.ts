import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { diskMiB } from '../../test/support/usage.ts';
import { startBroker } from '../broker.ts';
import type { Broker, Topics } from '../broker.ts';
import type { Certificate } from './certificate.ts';
import { until } from '../harness.ts';
import type { Bench } from '../harness.ts';
import { LogtopicTopic } from './logtopic-load.ts';
import { PARTITIONS } from './system.ts';
import type { KafkaProtocolCluster } from './system.ts';

const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')) as {
  version: string;
};

/** Kafka's default. */
export const LARGE_SEGMENTS = { segment: { size: '1Gi' } };
const EXPIRED = { retention: { time: '1ms' }, segment: { time: '1ms' } };

export function untilInSync({ client, processes }: Broker, topic: string): Promise<void> {
  return until(`the replicas of ${topic} to be in sync`, async () => {
    const { partitions } = await client.describe(topic);
    return partitions.every(({ inSync, endOffset }) => inSync.length === processes.length && endOffset !== null);
  });
}

export async function startLogtopic(bench: Bench, brokers: number, tls?: Certificate): Promise<KafkaProtocolCluster> {
  const topics: Topics = { unused: {} };
  const broker = await startBroker(bench, { topics, brokers, kafkaListener: true, tls });
  return {
    version,
    bootstrap: broker.kafkaBootstrap,
    pids: () => broker.processes.map(({ pid }) => pid),
    async topic(durability, partitions = PARTITIONS) {
      const name = `bench-${Object.keys(topics).length}`;
      topics[name] = { partitions, durability, ...LARGE_SEGMENTS };
      await broker.apply(topics);
      await until(`${name} to be made`, async () => (await broker.client.topics()).includes(name));
      await untilInSync(broker, name);
      // A running `serve` deletes no topic, so retention does it.
      bench.defer(async () => {
        topics[name] = { ...topics[name], ...EXPIRED };
        await broker.apply(topics);
        if (bench.mode === 'smoke') return;
        await until(`${name} to expire`, () => diskMiB(join(broker.directory, 'data')) < 32, 50);
      });
      return new LogtopicTopic(broker, name, partitions);
    },
  };
}
