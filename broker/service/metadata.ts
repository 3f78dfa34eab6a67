import type { Rights } from '../../access/rights.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { sleep } from '../../util/clock.ts';
import type { Clock } from '../../util/clock.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type { Replicas } from '../replication/replicas.ts';
import { holders } from '../replication/rules/statuses.ts';
import { mayCreate } from './rights.ts';
import type { Handlers } from './session.ts';

/** How long a topic that was just made may take to come back through the watch. */
const CREATE_WAIT_MS = 10_000;
const CREATE_POLL_MS = 5;

export interface MetadataOptions {
  readonly broker: number;
  /** A base such as `ws://host:9480`. */
  readonly brokerUrl: (broker: number) => string;
  /** Given where topics are made on first use. It writes the topic to the store, or throws why it will not. */
  readonly createTopic?: ((topic: string) => Promise<void>) | undefined;
}

export async function metadata(
  replicas: Replicas,
  clock: Clock,
  { broker, brokerUrl, createTopic }: MetadataOptions,
  request: Request<'metadata'>,
  caller?: { readonly rights: Rights },
): Promise<Reply<'metadata'>> {
  replicas.requireListed();
  const names = request.topics
    ? [...new Set(request.topics)]
    : replicas.topics().filter((name) => name !== OFFSETS_TOPIC);
  if (request.create && createTopic) {
    for (const name of names) {
      if (replicas.topic(name) || name === OFFSETS_TOPIC) continue;
      if (caller && !mayCreate(caller.rights, name)) {
        if (names.length === 1) throw notMadeYet(caller.rights, name);
        continue;
      }
      await createTopic(name);
      for (
        const deadline = clock.elapsed() + CREATE_WAIT_MS;
        !replicas.topic(name);
        await sleep(clock, CREATE_POLL_MS)
      ) {
        if (clock.elapsed() > deadline) throw new LogtopicError('TIMEOUT', `Topic ${name} is still being made.`);
      }
    }
  }
  return {
    broker,
    brokers: replicas.brokers.map((id) => ({ broker: id, url: brokerUrl(id) })),
    topics: names.flatMap((name) => describeTopic(replicas, name) ?? []),
  };
}

/** Retriable, so that every client waits: those of release 0.1.0 and Kafka's too. */
function notMadeYet({ name }: Rights, topic: string): LogtopicError {
  const message =
    `Topic ${JSON.stringify(topic)} does not exist yet, and ${JSON.stringify(name)} may not produce to it. ` +
    'It is made when a caller with that right first uses it.';
  return new LogtopicError('LEADER_NOT_READY', message, { details: { identity: name, right: 'produce', topic } });
}

function describeTopic(replicas: Replicas, topic: string): Reply<'metadata'>['topics'][number] | undefined {
  const partitions = replicas.topic(topic);
  if (!partitions?.[0]) return undefined;
  const { topicId, settings } = partitions[0].spec;
  return {
    topic,
    topicId,
    maxBatchBytes: settings.maxBatchBytes,
    compacted: settings.cleanup !== 'delete',
    tombstoneRetentionMs: settings.cleanup === 'delete' ? undefined : settings.tombstoneRetentionMs,
    partitions: partitions.map((stored) => {
      const status = replicas.statusOf(stored);
      return {
        partition: stored.spec.partition,
        leader: status?.leader ?? null,
        epoch: status?.epoch ?? 0,
        replicas: holders(stored.spec),
        inSync: status?.inSync.map(({ broker }) => broker) ?? [],
      };
    }),
  };
}

/** What Kafka's clients need to know beyond what ours do. */
export function kafkaMetadata(
  replicas: Replicas,
  { broker, createTopic }: MetadataOptions,
): Handlers<'brokerSet' | 'topicSettings' | 'leaderEpoch'> {
  return {
    brokerSet() {
      replicas.requireListed();
      const offsets = replicas.topic(OFFSETS_TOPIC)?.[0];
      const coordinator = offsets && replicas.statusOf(offsets)?.leader;
      const { brokers } = replicas;
      const away = notInSync(replicas).filter((other) => other !== broker);
      const makesTopics = createTopic !== undefined;
      return { reply: { broker, id: offsets?.spec.topicId, coordinator, brokers, away, makesTopics } };
    },

    topicSettings({ topic }) {
      replicas.requireListed();
      const settings = replicas.topic(topic)?.[0]?.spec.settings;
      if (settings) return { reply: settings };
      throw new LogtopicError('UNKNOWN_TOPIC', `These brokers have no topic ${JSON.stringify(topic)}.`);
    },

    leaderEpoch(request) {
      const leader = replicas.leadership(request);
      const { epoch, startOffset, highWatermark } = leader;
      if (!request.history) return { reply: { epoch, startOffset, highWatermark } };
      return { reply: { epoch, startOffset, highWatermark, history: leader.history() } };
    },
  };
}

function notInSync(replicas: Replicas): number[] {
  const left = new Set(replicas.brokers);
  for (const topic of replicas.topics()) {
    for (const stored of replicas.topic(topic) ?? []) {
      for (const { broker } of replicas.statusOf(stored)?.inSync ?? []) left.delete(broker);
      if (left.size === 0) return [];
    }
  }
  return [...left];
}
