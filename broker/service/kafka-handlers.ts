import { OFFSETS_TOPIC } from '../../crds/partition.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { refusals } from '../partition/refusals.ts';
import type { Replicas } from '../replication/replicas.ts';
import { partitionName } from '../store/store.ts';
import type { Handlers } from './handlers.ts';
import type { MetadataOptions } from './metadata.ts';

/** What Kafka's clients need to know beyond what ours do. */
export function kafkaHandlers(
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
      if (!leader.open || !leader.established) throw refusals.notReady(partitionName(request.topic, request.partition));
      return { reply: { epoch, startOffset, highWatermark, history: leader.follow().history } };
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
