import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import type { PartitionSpec } from '../../../crds/partition.ts';
import { resolveTopic } from '../../../crds/resolve.ts';
import { inForce } from '../../../crds/created/stated.ts';
import type { Stated } from '../../../crds/created/stated.ts';
import { knownFrom, requireManaged, statedBy } from '../../../crds/created/topic-changes.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { ListedTopic, TopicChange, topicMessages } from '../../../protocol/messages/topics.ts';
import { sleep } from '../../../util/clock.ts';
import { forEachLimited } from '../../../util/for-each-limited.ts';
import type { Replicas } from '../../replication/replicas.ts';
import { staying } from '../../replication/rules/statuses.ts';
import type { Call, Handlers } from '../session.ts';
import type { Manner, TopicChanges } from './changes.ts';

const COMPACTION_POLL_MS = 50;

export function topicHandlers(
  replicas: Replicas,
  changes: TopicChanges,
): Handlers<keyof typeof topicMessages | 'topicSettings'> {
  const first = (topic: string, topicId?: string): PartitionSpec => {
    replicas.requireListed();
    const all = replicas.topic(topic);
    const name = JSON.stringify(topic);
    if (!all?.[0]) throw new LogtopicError('UNKNOWN_TOPIC', `These brokers have no topic ${name}.`);
    if ((topicId ?? all[0].spec.topicId) === all[0].spec.topicId) return { ...all[0].spec, partitions: all.length };
    throw new LogtopicError('TOPIC_REPLACED', `Topic ${name} was deleted and made again.`);
  };
  const isCreated = (topic: string): boolean =>
    topic !== OFFSETS_TOPIC && (changes.open || !replicas.isDeclared(topic));
  const list = (topic: string): ListedTopic => {
    const spec = first(topic);
    const { topicId, partitions } = spec;
    const settings = listSettings(spec, statedBy(spec));
    return { topic, topicId, partitions, replicas: staying(spec).length, created: isCreated(topic), settings };
  };
  const change = async (
    asked: TopicChange,
    manner: Manner,
    { cancellation }: Call,
  ): Promise<{ reply: ListedTopic }> => {
    const spec = await changes.make(asked, manner, cancellation);
    if (!manner.validateOnly) return { reply: list(asked.topic) };
    const would = resolveTopic(asked.topic, spec);
    const { name: topic, partitions, replicas: count, stated } = would;
    return { reply: { topic, partitions, replicas: count, created: true, settings: listSettings(would, stated) } };
  };

  return {
    listTopics({ topics }) {
      replicas.requireListed();
      const names = [...new Set(topics ?? replicas.topics())].filter(
        (name) => name !== OFFSETS_TOPIC && replicas.topic(name),
      );
      return { reply: { topics: names.sort().map(list) } };
    },

    declaredTopic({ topic }) {
      const { logTopic = topic, declared } = first(topic);
      return { reply: { logTopic, declared } };
    },

    topicSettings({ topic }) {
      const spec = first(topic);
      const { topicId, partitions, settings, logTopic = topic } = spec;
      const stated = Object.keys(statedBy(spec));
      return { reply: { ...settings, topicId, partitions, logTopic, created: isCreated(topic), stated } };
    },

    // Field by field, so that nothing else that a caller sends is passed on.
    createTopic: ({ topic, creation, partitions, replicas: count, settings, ...manner }, call) =>
      change(
        { action: 'create', topic, creation, partitions, replicas: count, settings: bare(settings) },
        manner,
        call,
      ),

    alterTopic: ({ topic, topicId, partitions, settings, replace, ...manner }, call) =>
      change({ action: 'alter', topic, topicId, partitions, settings: bare(settings), replace }, manner, call),

    async deleteTopic({ topic, topicId, ...manner }, { cancellation }) {
      await changes.make({ action: 'delete', topic, topicId }, manner, cancellation);
      return { reply: {} };
    },

    async trim(request, { cancellation }) {
      const spec = first(request.topic, request.topicId);
      requireManaged(spec.topic, knownFrom(spec), changes.policy, 'Lower its retention');
      if (spec.settings.cleanup === 'compact') {
        const message = `Topic ${JSON.stringify(spec.topic)} keeps the latest record of every key. To trim it, set cleanup: compact-and-delete.`;
        throw new LogtopicError('POLICY_VIOLATION', message);
      }
      return {
        reply: { startOffset: await replicas.leadership(request).trim(request.offset, request.waitMs, cancellation) },
      };
    },

    async compact({ topic, topicId, waitMs }, { connection, cancellation }) {
      if (first(topic, topicId).settings.cleanup === 'delete') {
        throw new LogtopicError(
          'INVALID_ARGUMENT',
          `Topic ${JSON.stringify(topic)} is not compacted: its cleanup is delete.`,
        );
      }
      const { clock } = connection.context.system;
      const deadline = clock.elapsed() + waitMs;
      const asked = await forEachLimited([...replicas.logsOf(topic)], async ([partition, log]) => {
        const offset = await log.compactSoon();
        return { partition, isDone: () => log.cleanedOffset >= offset };
      });
      while (!asked.every(({ isDone }) => isDone()) && !cancellation.cancelled && clock.elapsed() < deadline) {
        await sleep(clock, COMPACTION_POLL_MS);
      }
      return { reply: { replicas: asked.map(({ partition, isDone }) => ({ partition, done: isDone() })) } };
    },

    heldChanges: async (request, call) => ({ reply: await changes.held.take(request, call) }),

    settleChange(request) {
      changes.held.settle(request);
      return { reply: {} };
    },
  };
}

function bare(settings: TopicChange['settings']): TopicChange['settings'] {
  return settings?.map(({ name, value }) => ({ name, value }));
}

function listSettings(topic: Pick<PartitionSpec, 'settings' | 'partitions'>, stated: Stated): ListedTopic['settings'] {
  return Object.entries(inForce(topic)).map(([name, value]) => ({ name, value, stated: name in stated }));
}
