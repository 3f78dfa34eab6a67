/** Likely mistakes in what applications pass in. Released programs may make them, so they get a warning and no error. */
import { closest, distance } from 'fastest-levenshtein';
import type { ClusterOptions } from './cluster/cluster.ts';
import type { ConsumeOptions } from './consumer/consumer.ts';
import type { FetchOptions } from './consumer/fetcher.ts';
import type { GroupConsumeOptions } from './group/options.ts';
import type { ProducerOptions, ProducerRecord, SendOptions } from './producer/producer.ts';
import type { TableOptions } from './consumer/table.ts';
import type { RetryOptions, WorkOptions } from './work/options.ts';

export type Warn = (message: string) => void;

export interface Signature {
  /** As it reads in a sentence, such as `consume has no option`. */
  readonly lacks: string;
  readonly names: ReadonlySet<string>;
  /** What to do instead, for names that people bring from other libraries or other calls. */
  readonly advice: Readonly<Record<string, string>>;
}

/** The compiler sees to it that the list is whole. */
type Names<T> = Record<keyof T, true>;

function signature<T>(lacks: string, names: Names<T>, advice: Signature['advice'] = {}): Signature {
  return { lacks, names: new Set(Object.keys(names)), advice };
}

const fetching: Names<Omit<FetchOptions, 'reuseBuffers' | 'maxRecords'>> = {
  prefetchBytes: true,
  fetchBytes: true,
  skipExpired: true,
  skipDamaged: true,
  onSkip: true,
};
const reading = { ...fetching, topic: true, from: true, untilEnd: true, signal: true } as const;
const batches = { reuseBuffers: true, maxRecords: true } as const;
const membership: Names<Omit<GroupConsumeOptions, 'commit' | keyof typeof batches>> = {
  ...reading,
  group: true,
  commitIntervalMs: true,
  name: true,
  sessionTimeoutMs: true,
  expireAfterMs: true,
  onAssigned: true,
  onRevoked: true,
  onLost: true,
};

const readingAdvice = {
  fromBeginning: "Use from: 'earliest', which is the default, or from: 'latest'.",
  autoOffsetReset: "Use from: 'earliest', which is the default, or from: 'latest'.",
  offset: 'Use from.',
  maxPollRecords: 'Use maxRecords.',
  batchSize: 'Use maxRecords.',
};
const NEEDS_GROUP = 'To read as a member of a group, call work or consumeGroup.';
const MANUAL = "Commits are automatic unless you set commit: 'manual'.";
const ALWAYS_COMMITS = 'A worker commits what is done. For manual commits, call consumeGroup.';

export const SIGNATURES = {
  connect: signature<ClusterOptions & Record<'token' | 'tokenFile' | 'tls', unknown>>(
    'connect has no option',
    {
      url: true,
      connectRetryMs: true,
      silenceTimeoutMs: true,
      metadataMaxAgeMs: true,
      onRetry: true,
      onWarning: true,
      token: true,
      tokenFile: true,
      tls: true,
    },
    { brokers: 'Use url.', servers: 'Use url.', host: 'Use url.', port: 'Use url.', ssl: 'Use a wss:// url, and tls.' },
  ),
  producer: signature<ProducerOptions>(
    'producer has no option',
    {
      topic: true,
      partition: true,
      acks: true,
      idempotent: true,
      compression: true,
      batchBytes: true,
      lingerMs: true,
      bufferBytes: true,
      deliveryTimeoutMs: true,
      diskFullTimeoutMs: true,
      signal: true,
    },
    { batchSize: 'Use batchBytes.', timeout: 'Use deliveryTimeoutMs.', retries: 'Use deliveryTimeoutMs.' },
  ),
  record: signature<ProducerRecord>(
    'A record has no field',
    { key: true, value: true, headers: true, timestamp: true, partition: true },
    { topic: "The record goes to its producer's topic. To choose one, call client.send(topic, record)." },
  ),
  send: signature<SendOptions>(
    'send has no option',
    { signal: true, expectOffset: true },
    Object.fromEntries(['key', 'headers', 'partition', 'timestamp'].map((name) => [name, 'Put it in the record.'])),
  ),
  consume: signature<ConsumeOptions>(
    'consume has no option',
    { ...reading, ...batches, partitions: true, offsets: true, topicId: true },
    { ...readingAdvice, group: NEEDS_GROUP, groupId: NEEDS_GROUP, commit: NEEDS_GROUP, autoCommit: NEEDS_GROUP },
  ),
  consumeGroup: signature<GroupConsumeOptions>(
    'consumeGroup has no option',
    { ...membership, ...batches, commit: true },
    {
      ...readingAdvice,
      autoCommit: MANUAL,
      enableAutoCommit: MANUAL,
      concurrency: 'To handle records concurrently, call work.',
    },
  ),
  work: signature<WorkOptions>(
    'work has no option',
    { ...membership, concurrency: true, order: true, retry: true, deadLetter: true, schema: true, onError: true },
    {
      ...readingAdvice,
      commit: ALWAYS_COMMITS,
      autoCommit: ALWAYS_COMMITS,
      maxRecords: 'A handler gets one record at a time.',
      attempts: 'Use retry: { attempts }.',
      retries: 'Use retry: { attempts }.',
      dlq: 'Use deadLetter.',
    },
  ),
  retry: signature<RetryOptions>(
    'retry has no option',
    { attempts: true, delayMs: true, maxDelayMs: true },
    { retries: 'Use attempts.', backoff: 'Use delayMs and maxDelayMs.' },
  ),
  table: signature<TableOptions>('table has no option', { topic: true, onChange: true, signal: true }),
} as const;

export function checkNames(warn: Warn, { lacks, names, advice }: Signature, given: unknown): void {
  if (typeof given !== 'object' || given === null) return;
  for (const name of Object.keys(given)) {
    if (names.has(name) || (given as Record<string, unknown>)[name] === undefined) continue;
    const hint = Object.hasOwn(advice, name) ? advice[name] : suggest(name, [...names]);
    warn(`${lacks} ${JSON.stringify(name)}, so it is ignored. ${hint}`);
  }
}

export function checkRecord(warn: Warn, record: unknown): void {
  if (typeof record !== 'object' || record === null || ArrayBuffer.isView(record)) return;
  if ('offset' in record && 'partition' in record) {
    return warn(
      'A consumed record that is sent as it is goes to the partition with its old number, whatever its key. ' +
        'Send record.forward() instead.',
    );
  }
  checkNames(warn, SIGNATURES.record, record);
  checkTime(warn, "A record's timestamp", (record as ProducerRecord).timestamp);
}

function suggest(name: string, names: readonly string[]): string {
  const plain = (text: string): string => text.toLowerCase().replace(/[^a-z]/g, '');
  const near = closest(plain(name), names.map(plain));
  const extended = names.find((one) => plain(one).startsWith(plain(name)) || plain(name).startsWith(plain(one)));
  const meant = distance(plain(name), near) <= 2 ? names.find((one) => plain(one) === near) : extended;
  return meant ? `Did you mean ${meant}?` : `There are: ${names.join(', ')}.`;
}

/** As seconds, these are the years 2001 to 2286. As milliseconds they are early 1970, which nobody means. */
export function checkTime(warn: Warn, what: string, time: number | undefined): void {
  if (time === undefined || time < 1e9 || time >= 1e10) return;
  warn(`${what} lies in early 1970, so it looks like seconds. Times are in milliseconds: multiply it by 1000.`);
}

const MOST_WARNINGS = 1_000;

/** Gives each message once. */
export function once(warn: Warn): Warn {
  const given = new Set<string>();
  return (message) => {
    if (given.has(message) || given.size >= MOST_WARNINGS) return;
    given.add(message);
    warn(message);
  };
}
