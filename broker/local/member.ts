import { runBroker } from '../assemble.ts';
import type { Addresses, RunningBroker } from '../assemble.ts';
import type { KafkaAddress } from '../listeners/kafka/peer.ts';
import { FileStore } from '../store/file.ts';
import { createLogger } from '../system/node-system.ts';
import type { LoggerOptions } from '../system/node-system.ts';
import { brokerDirectory, prepareBroker, storeDirectory } from './layout.ts';
import { createOnFirstUse } from './topics.ts';

const HOST = '127.0.0.1';

/** Plain data, since it is sent to child processes. */
export interface MemberConfig {
  readonly root: string;
  readonly brokers: number;
  readonly broker: number;
  readonly port: number;
  readonly metricsPort: number;
  readonly kafkaPort?: number | undefined;
  readonly allowOrigins: readonly string[];
  readonly createsTopics: boolean;
  readonly log: Pick<LoggerOptions, 'level' | 'defaultLevel'>;
}

/** Runs one broker of a local set in this process. `meet` gives every member's addresses, once all of them listen. */
export async function runMember(
  config: MemberConfig,
  meet: (own: Addresses) => Promise<Addresses[]>,
): Promise<RunningBroker> {
  const { root, brokers, broker, port, metricsPort, kafkaPort, allowOrigins } = config;
  const directory = brokerDirectory(root, brokers, broker);
  const store = await FileStore.open(storeDirectory(root));
  let members: Addresses[] = [];
  const address = (member: number): KafkaAddress => ({ host: HOST, port: members[member]!.kafkaPort! });
  return runBroker({
    store,
    broker,
    directory,
    volumeId: await prepareBroker(directory, brokers),
    host: HOST,
    port,
    metricsPort,
    allowOrigins,
    logger: createLogger({ ...config.log, fields: { broker } }),
    brokerUrl: (member) => members[member]!.url,
    kafka: kafkaPort === undefined ? undefined : { port: kafkaPort, address },
    brokerCount: brokers,
    createTopic: config.createsTopics ? (name) => createOnFirstUse(store, brokers, name) : undefined,
    async listening(own) {
      members = await meet(own);
    },
  });
}
