/** The options that each of the client's methods takes. */
import type { ClusterOptions } from './cluster/cluster.ts';
import type { ConsumeOptions } from './consumer/consumer.ts';
import type { FetchOptions } from './consumer/fetcher.ts';
import type { TableOptions } from './consumer/table.ts';
import type { GroupConsumeOptions } from './group/options.ts';
import { nameCheck } from './mistakes.ts';
import type { Names } from './mistakes.ts';
import type { ProducerOptions } from './producer/options.ts';
import type { TransactionOptions } from './transaction/transactions.ts';
import type { RetryOptions, WorkOptions } from './work/options.ts';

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

export const NAME_CHECKS = {
  connect: nameCheck<ClusterOptions & Record<'token' | 'tokenFile' | 'tls', unknown>>(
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
  producer: nameCheck<ProducerOptions>(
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
  consume: nameCheck<ConsumeOptions>(
    'consume has no option',
    { ...reading, ...batches, partitions: true, offsets: true, topicId: true },
    { ...readingAdvice, group: NEEDS_GROUP, groupId: NEEDS_GROUP, commit: NEEDS_GROUP, autoCommit: NEEDS_GROUP },
  ),
  consumeGroup: nameCheck<GroupConsumeOptions>(
    'consumeGroup has no option',
    { ...membership, ...batches, commit: true },
    {
      ...readingAdvice,
      autoCommit: MANUAL,
      enableAutoCommit: MANUAL,
      concurrency: 'To handle records concurrently, call work.',
    },
  ),
  work: nameCheck<WorkOptions>(
    'work has no option',
    {
      ...membership,
      concurrency: true,
      order: true,
      retry: true,
      deadLetter: true,
      exactlyOnce: true,
      schema: true,
      onError: true,
    },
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
  retry: nameCheck<RetryOptions>(
    'retry has no option',
    { attempts: true, delayMs: true, maxDelayMs: true },
    { retries: 'Use attempts.', backoff: 'Use delayMs and maxDelayMs.' },
  ),
  transaction: nameCheck<TransactionOptions>(
    'transaction has no option',
    { id: true, timeoutMs: true, compression: true, untilReadable: true, signal: true },
    { transactionalId: 'Use id.', transactionTimeoutMs: 'Use timeoutMs.' },
  ),
  table: nameCheck<TableOptions>('table has no option', { topic: true, onChange: true, signal: true }),
} as const;
