/** `logtopic/broker`: a real broker inside your own process, for tests. */
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ResolvedTopic, TopicSpec } from '../crds/resolve.ts';
import { systemClock, within } from '../util/clock.ts';
import { LogtopicError } from '../protocol/errors.ts';
import { startLocalSet } from './local/local-set.ts';
import type { LocalSet } from './local/local-set.ts';

export interface BrokerOptions {
  /** Where the records are kept. By default a temporary directory, which `stop` removes. */
  dataDir?: string;
  /** By default a free port. */
  port?: number;
  /** By default a free port. */
  metricsPort?: number;
  /** Also speak Kafka's protocol, on this port; 0 takes a free one. */
  kafkaPort?: number;
  /** Each is a name beside the fields of a LogTopic's `spec`. Without this, topics are made on first use. */
  topics?: readonly ({ name: string } & TopicSpec)[];
  /** Origins of web pages that may connect, beside those on localhost. */
  allowOrigins?: readonly string[];
  /** Of the JSON lines on standard error. By default LOGTOPIC_LOG_LEVEL, or else `error`. */
  logLevel?: 'debug' | 'info' | 'warn' | 'error' | 'silent';
}

export interface Broker {
  /** Such as `ws://127.0.0.1:40123`. */
  readonly url: string;
  /** Such as `http://127.0.0.1:40124/metrics`. */
  readonly metricsUrl: string;
  /** On 127.0.0.1. Set only if `kafkaPort` was given. */
  readonly kafkaPort?: number | undefined;
  readonly dataDir: string;
  /** Syncs and closes everything. Calling it again does nothing more. */
  readonly stop: () => Promise<void>;
}

const READY_WITHIN_MS = 60_000;

/** Starts one broker on 127.0.0.1, and resolves once records can be written. */
export async function startBroker(options: BrokerOptions = {}): Promise<Broker> {
  const topics = options.topics && (await resolveAll(options.topics));
  const dataDir = options.dataDir ?? (await mkdtemp(join(tmpdir(), 'logtopic-')));
  let set: LocalSet | undefined;
  let stopping: Promise<void> | undefined;
  const stopAndTidy = async (): Promise<void> => {
    await set?.stop();
    if (options.dataDir === undefined) await rm(dataDir, { recursive: true, force: true });
  };
  const stop = (): Promise<void> => (stopping ??= stopAndTidy());
  let addresses: Pick<Broker, 'url' | 'metricsUrl' | 'kafkaPort'> = { url: '', metricsUrl: '' };
  let lastNote = '';
  try {
    set = await startLocalSet({
      dataDir,
      topics,
      brokers: 1,
      port: options.port ?? 0,
      metricsPort: options.metricsPort ?? 0,
      kafkaPort: options.kafkaPort,
      allowOrigins: options.allowOrigins ?? [],
      log: { level: options.logLevel, defaultLevel: 'error' },
      events: {
        started: ({ url, metricsUrl, kafkaPort }) => (addresses = { url, metricsUrl, kafkaPort }),
        note: (text) => (lastNote = text),
      },
    });
    if (await within(systemClock, READY_WITHIN_MS, set.ready)) return { ...addresses, dataDir, stop };
    throw new LogtopicError('TIMEOUT', `After ${READY_WITHIN_MS / 1000} s, the broker is ${lastNote}`);
  } catch (error) {
    await stop();
    throw error;
  }
}

/** They go through the reader of files, so that a misspelt field gets the same error as there. */
async function resolveAll(topics: NonNullable<BrokerOptions['topics']>): Promise<ResolvedTopic[]> {
  const [{ readTopics }, { API_VERSION }] = await Promise.all([import('../crds/read.ts'), import('../crds/names.ts')]);
  return readTopics(
    topics.map(({ name, ...spec }, index) => ({
      file: `topics[${index}]`,
      text: JSON.stringify({ apiVersion: API_VERSION, kind: 'LogTopic', metadata: { name }, spec }),
    })),
  );
}
