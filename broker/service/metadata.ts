import { randomUUID } from 'node:crypto';
import type { Rights } from '../../access/rights.ts';
import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { sleep } from '../../util/clock.ts';
import type { Clock } from '../../util/clock.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { Replicas } from '../replication/replicas.ts';
import { holders } from '../replication/rules/statuses.ts';
import { mayCreate } from './rights.ts';
import type { Cancellation, Handlers } from './session.ts';
import type { TopicChanges } from './topics/changes.ts';

/** How long a topic that was just made may take to come back through the watch. */
const CREATE_WAIT_MS = 10_000;
const CREATE_POLL_MS = 5;
/** After that, the caller is told of a topic that has no leader yet. */
const LEADER_WAIT_MS = 1_000;

export interface MetadataOptions {
  readonly broker: number;
  /** A base such as `ws://host:9480`. */
  readonly brokerUrl: (broker: number) => string;
}

/** What topics and brokers there are. All but `metadata` is what Kafka's clients need to know beyond what ours do. */
export function metadataHandlers(
  replicas: Replicas,
  clock: Clock,
  changes: TopicChanges,
  { broker, brokerUrl }: MetadataOptions,
): Handlers<'metadata' | 'brokerSet' | 'leaderEpoch'> {
  const createOnFirstUse = async (topic: string, cancellation: Cancellation): Promise<void> => {
    for (const deadline = clock.elapsed() + CREATE_WAIT_MS; !replicas.topic(topic);) {
      if (clock.elapsed() > deadline) throw new LogtopicError('TIMEOUT', `Topic ${topic} is still being made.`);
      try {
        await changes.make(
          { action: 'create', topic, creation: randomUUID() },
          { waitMs: LEADER_WAIT_MS },
          cancellation,
        );
      } catch (error) {
        // Another caller came first, or an earlier topic of the name is on its way out.
        if (!hasCode(error, 'TOPIC_EXISTS', 'TIMEOUT') || cancellation.cancelled) throw error;
        await sleep(clock, CREATE_POLL_MS);
      }
    }
  };
  return {
    async metadata({ topics, create }, { connection: { principal }, cancellation }) {
      replicas.requireListed();
      const names = topics ? [...new Set(topics)] : replicas.topics().filter((name) => name !== OFFSETS_TOPIC);
      for (const name of create && changes.open ? names : []) {
        if (replicas.topic(name) || name === OFFSETS_TOPIC) continue;
        if (principal && !mayCreate(principal.rights, name)) {
          if (names.length === 1) throw notMadeYet(principal.rights, name);
          continue;
        }
        await createOnFirstUse(name, cancellation);
      }
      const brokers = replicas.brokers.map((id) => ({ broker: id, url: brokerUrl(id) }));
      return { reply: { broker, brokers, topics: names.flatMap((name) => describeTopic(replicas, name) ?? []) } };
    },

    brokerSet() {
      replicas.requireListed();
      const offsets = replicas.topic(OFFSETS_TOPIC)?.[0];
      const leader = offsets && replicas.statusOf(offsets)?.leader;
      // Kafka's clients wait for a coordinator that is not known, but give up on one that refuses them.
      const coordinator = leader !== undefined && replicas.refuses(leader) ? undefined : leader;
      const { brokers } = replicas;
      const away = notInSync(replicas).filter((other) => other !== broker);
      const creating = {
        makesTopics: changes.open,
        defaultReplicas: changes.policy?.replicas ?? offsets?.spec.replicas.length ?? 1,
      };
      return { reply: { broker, id: offsets?.spec.topicId, coordinator, brokers, away, ...creating } };
    },

    leaderEpoch(request) {
      const partition = replicas.leadership(request);
      const { epoch, startOffset, highWatermark } = partition;
      return {
        reply: { epoch, startOffset, highWatermark, history: request.history ? partition.history() : undefined },
      };
    },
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
