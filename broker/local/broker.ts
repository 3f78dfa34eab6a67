import { s3Access } from '../archive/bucket/access.ts';
import { runBroker } from '../assemble.ts';
import type { Addresses, RunningBroker, RunOptions } from '../assemble.ts';
import type { KafkaAddress } from '../listeners/kafka/peer.ts';
import { FileStore } from '../store/file.ts';
import { createLogger } from '../system/node-system.ts';
import type { LoggerOptions } from '../system/node-system.ts';
import { localAccess } from './access.ts';
import type { LocalAccess } from './access.ts';
import { brokerDirectory, prepareBroker, storeDirectory, storeId } from './layout.ts';

const HOST = '127.0.0.1';

/** Plain data, since it is sent to child processes. */
export interface BrokerConfig extends Pick<
  RunOptions,
  'broker' | 'port' | 'metricsPort' | 'allowOrigins' | 'allowHosts'
> {
  readonly root: string;
  readonly brokers: number;
  readonly kafkaPort?: number | undefined;
  /** By default 127.0.0.1. */
  readonly host?: string | undefined;
  readonly access?: LocalAccess | undefined;
  readonly log: Pick<LoggerOptions, 'level' | 'defaultLevel'>;
}

/** What a broker asks of the process that runs the set. */
export interface Supervisor {
  /** Gives every broker's addresses, once all of them listen. */
  readonly meet: (own: Addresses) => Promise<Addresses[]>;
  readonly changeTopic: NonNullable<RunOptions['changeTopic']>;
}

/** Runs one broker of a local set in this process. */
export async function runLocalBroker(config: BrokerConfig, { meet, changeTopic }: Supervisor): Promise<RunningBroker> {
  const { root, brokers, broker, kafkaPort, allowHosts, host = HOST } = config;
  const logger = createLogger({ ...config.log, fields: { broker } });
  const directory = brokerDirectory(root, brokers, broker);
  const store = await FileStore.open(storeDirectory(root));
  let peers: Addresses[] = [];
  // Kafka's clients go wherever they are told, so on every address they are told a name that others can reach.
  const kafkaHost = ['0.0.0.0', '::'].includes(host) ? (allowHosts?.at(-1) ?? HOST) : host;
  const address = (peer: number): KafkaAddress => ({ host: kafkaHost, port: peers[peer]!.kafkaPort! });
  return runBroker({
    ...config,
    store,
    buckets: s3Access(() => storeId(root)),
    directory,
    volumeId: await prepareBroker(directory, brokers),
    host,
    access: await localAccess(root, config.access ?? {}, logger),
    logger,
    brokerUrl: (peer) => peers[peer]!.url,
    kafka: kafkaPort === undefined ? undefined : { port: kafkaPort, address },
    brokerCount: brokers,
    changeTopic,
    async listening(own) {
      peers = await meet(own);
    },
  });
}
