import { resolve } from 'node:path';
import { ensureKeyFile } from '../../access/key-file.ts';
import type { ResolvedTopic } from '../../crds/resolve.ts';
import { range } from '../../util/collections.ts';
import { listLogs } from '../log/directory/offline.ts';
import { FileStore } from '../store/file.ts';
import { nodeDisk } from '../system/node-disk.ts';
import { publishPolicy } from './access.ts';
import type { BrokerEvents, LocalBrokers } from './children.ts';
import { brokerDirectory, claimRoot, prepareBroker, storeDirectory, tendReserve } from './layout.ts';
import type { BrokerConfig, Supervisor } from './broker.ts';
import { Controller } from './controller.ts';
import type { Found } from './topics.ts';

/** Broker i listens this far above broker i - 1. */
export const PORT_STEP = 10;

export interface LocalSetOptions extends Omit<BrokerConfig, 'root' | 'broker'> {
  readonly dataDir: string;
  /** Absent: topics are made on first use. */
  readonly topics: readonly ResolvedTopic[] | undefined;
  readonly events: BrokerEvents;
}

export interface LocalSet extends LocalBrokers {
  /** Makes these the declared topics. If it rejects them, nothing has changed. */
  apply(topics: readonly ResolvedTopic[]): Promise<void>;
}

/** A broker set on this machine: one broker in this process, or several in processes of their own. */
export async function startLocalSet(options: LocalSetOptions): Promise<LocalSet> {
  const { brokers, events, access = {} } = options;
  const root = resolve(options.dataDir);
  const lock = await claimRoot(root, brokers);
  try {
    await tendReserve(root);
    const controller = new Controller(await FileStore.open(storeDirectory(root)), root, brokers);
    const apply = async (declared: LocalSetOptions['topics'], found: readonly Found[] = []): Promise<void> => {
      const { notes, policy } = await controller.declare(declared, found);
      for (const note of [...notes, ...(await publishPolicy(root, declared ?? [], policy, access))]) events.note(note);
    };
    const changeTopic = controller.change.bind(controller);
    if (access.tokens) await ensureKeyFile(root);
    await apply(options.topics, await findLogs(root, brokers));
    const configs = range(brokers).map((broker) => configOf(options, root, broker));
    const running =
      brokers === 1
        ? await runHere(configs[0]!, events, changeTopic)
        : new (await import('./children.ts')).Children(configs, events, changeTopic);
    controller.finishDeletions();
    const stop = (): Promise<void> => running.stop().finally(() => controller.stop().finally(() => lock.release()));
    return { ready: running.ready, apply, stop };
  } catch (error) {
    await lock.release();
    throw error;
  }
}

async function findLogs(root: string, brokers: number): Promise<Found[]> {
  const found: Found[] = [];
  for (let broker = 0; broker < brokers; broker++) {
    const directory = brokerDirectory(root, brokers, broker);
    await prepareBroker(directory, brokers);
    for (const identity of await listLogs(nodeDisk, directory)) found.push({ ...identity, broker });
  }
  return found;
}

function configOf({ dataDir, topics, events, ...shared }: LocalSetOptions, root: string, broker: number): BrokerConfig {
  const shifted = (port: number): number => (port === 0 ? 0 : port + PORT_STEP * broker);
  const kafkaPort = shared.kafkaPort && shifted(shared.kafkaPort);
  const ports = { port: shifted(shared.port), metricsPort: shifted(shared.metricsPort), kafkaPort };
  return { ...shared, ...ports, root, broker };
}

async function runHere(
  config: BrokerConfig,
  events: BrokerEvents,
  changeTopic: Supervisor['changeTopic'],
): Promise<LocalBrokers> {
  const { runLocalBroker } = await import('./broker.ts');
  const broker = await runLocalBroker(config, { meet: (own) => Promise.resolve([own]), changeTopic });
  const { url, metricsUrl, kafkaPort } = broker;
  events.started({ broker: 0, pid: process.pid, url, metricsUrl, kafkaPort });
  return { ready: broker.whenReady((why) => events.note(`not ready yet: ${why}`)), stop: () => broker.stop() };
}
