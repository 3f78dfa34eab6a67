/** Creating, widening, trimming and deleting topics. */
import { randomUUID } from 'node:crypto';
import { hasCode, LogtopicError } from '../../../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../../../protocol/messages/group.ts';
import type { Reply } from '../../../../protocol/messages/operations.ts';
import type { TopicChange } from '../../../../protocol/messages/topics.ts';
import { groupBy } from '../../../../util/collections.ts';
import { mayCreate } from '../../../service/rights.ts';
import type { KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { CHANGE_ERRORS, Code, explain, READ_ERRORS, translate } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';
import { inKafkasWords, showConfigs, toSettings } from '../topic-configs.ts';
import { findTopic, justDeleted } from './cluster.ts';

type Refusal = { error: number; message: string };
type Created = NonNullable<KafkaResponse<'createTopics'>['topics']>[number];

/** Below the time for which clients wait by default, so that they learn why. */
const LONGEST_WAIT_MS = 25_000;
const DEFAULT = -1;
const BY_FIELD: Partial<Record<string, number>> = {
  partitions: Code.INVALID_PARTITIONS,
  replicas: Code.INVALID_REPLICATION_FACTOR,
};
const PLACED: Refusal = {
  error: Code.INVALID_REPLICA_ASSIGNMENT,
  message: 'Replicas are placed by node and zone, and cannot be assigned. Give only their number.',
};
const TRIM_ERRORS = { ...READ_ERRORS, POLICY_VIOLATION: Code.POLICY_VIOLATION, TIMEOUT: Code.REQUEST_TIMED_OUT };

export const topicHandlers: KafkaHandlers<'createTopics' | 'createPartitions' | 'deleteTopics' | 'deleteRecords'> = {
  async createTopics({ topics, validateOnly, timeoutMs }, _header, peer) {
    const waitMs = deadlineOf(timeoutMs);
    const results = await eachOnce(topics, nameOf, (topic) => create(peer, topic, { validateOnly, waitMs: waitMs() }));
    return { topics: results.map(([{ name }, outcome]) => ({ name, ...outcome })) };
  },

  async createPartitions({ topics, validateOnly, timeoutMs }, _header, peer) {
    const waitMs = deadlineOf(timeoutMs);
    const results = await eachOnce(topics, nameOf, async ({ name: topic, count, assignments }) => {
      const { topicId, partitions } = await managedTopic(peer, topic, 'Raise partitions');
      if (count === partitions)
        return { error: Code.INVALID_PARTITIONS, message: `It already has ${count} partitions.` };
      if (assignments?.length && count > partitions) return PLACED;
      await peer.ask('alterTopic', { topic, topicId, partitions: count, validateOnly, waitMs: waitMs() });
      return {};
    });
    return { topics: results.map(([{ name }, outcome]) => ({ name, ...outcome })) };
  },

  async deleteTopics({ topics, names, timeoutMs }, _header, peer) {
    const waitMs = deadlineOf(timeoutMs);
    const all = topics.some(({ name }) => name === null) ? (await peer.ask('metadata', {})).topics : [];
    const byId = new Map(all.map(({ topicId, topic }) => [topicId, topic]));
    const asked = [
      ...topics.map(({ name, topicId }) => (name === null ? { name: byId.get(topicId), topicId } : { name })),
      ...names.map((name) => ({ name })),
    ] as { name: string | undefined; topicId?: string }[];
    const results = await eachOnce(
      asked,
      ({ name, topicId }) => name ?? `/${topicId}`,
      async ({ name: topic, topicId: given }) => {
        if (topic === undefined) return { error: Code.UNKNOWN_TOPIC_ID };
        const current = await managedTopic(peer, topic, 'Delete the LogTopic');
        const topicId = given ?? current.topicId;
        await peer.ask('deleteTopic', { topic, topicId, waitMs: waitMs() });
        return { topicId };
      },
    );
    justDeleted.set(peer, new Set(results.flatMap(([{ name }, outcome]) => ('error' in outcome ? [] : [name]))));
    return { topics: results.map(([named, outcome]) => ({ ...named, ...outcome })) };
  },

  async deleteRecords({ topics, timeoutMs }, _header, peer) {
    const waitMs = deadlineOf(timeoutMs);
    const trim = async (
      topic: string,
      partition: number,
      offset: number,
    ): Promise<{ error: number } | Reply<'trim'>> => {
      await managedTopic(peer, topic, 'Lower retention');
      if (offset < DEFAULT || !Number.isSafeInteger(offset)) return { error: Code.OFFSET_OUT_OF_RANGE };
      return peer.ask('trim', { topic, partition, offset: offset === DEFAULT ? undefined : offset, waitMs: waitMs() });
    };
    return {
      topics: await inTurn(topics, async ({ name, partitions }) => ({
        name,
        partitions: await inTurn(partitions, async ({ partition, offset }) => ({
          partition,
          ...(await trim(name, partition, offset).catch((cause: unknown) => ({
            error: translate(cause, TRIM_ERRORS),
          }))),
        })),
      })),
    };
  },
};

const nameOf = ({ name }: { name: string }): string => name;

/** Gives the time that is left to a request's changes. */
export function deadlineOf(timeoutMs: number): () => number {
  const deadline = performance.now() + (timeoutMs > 0 ? Math.min(0.9 * timeoutMs, LONGEST_WAIT_MS) : LONGEST_WAIT_MS);
  return () => Math.max(0, Math.floor(deadline - performance.now()));
}

/** Makes each change, and turns a failure into its answer. As in Kafka, a thing that is named twice is left alone. */
export function eachOnce<T, R>(
  items: readonly T[],
  keyOf: (item: T) => string,
  change: (item: T) => Promise<R>,
): Promise<[T, R | Refusal][]> {
  return inTurn([...groupBy(items, keyOf).values()], async ([item, again]) => [
    item!,
    again
      ? { error: Code.INVALID_REQUEST, message: 'The request names it twice.' }
      : await change(item!).catch(refusalOf),
  ]);
}

function refusalOf(cause: unknown): Refusal {
  const { error, message } = explain(cause, CHANGE_ERRORS);
  const field = hasCode(cause, 'INVALID_CONFIG') ? String(cause.details.field) : '';
  return { error: BY_FIELD[field] ?? error, message: inKafkasWords(message) };
}

/** Whoever may see a declared topic is told where it is changed, whether or not they may manage others. */
export async function managedTopic(peer: Peer, topic: string, remedy: string): Promise<Reply<'topicSettings'>> {
  const settings = await peer.ask('topicSettings', { topic });
  if (settings.created) return settings;
  const message = `Only LogTopic ${JSON.stringify(settings.logTopic)} can change this topic. ${remedy}.`;
  throw new LogtopicError(
    'POLICY_VIOLATION',
    topic === COORDINATOR_TOPIC ? `The brokers alone manage ${topic}.` : message,
  );
}

export function settingsFrom(
  peer: Peer,
  topic: string,
  configs: Parameters<typeof toSettings>[0],
  partitions: number,
): TopicChange['settings'] {
  const { settings, ignored } = toSettings(configs, partitions);
  const { logger } = peer.session.context.system;
  if (ignored.length > 0) logger.warn({ topic, ignored }, "settings that only tune Kafka's own files have no effect");
  return settings;
}

async function create(
  peer: Peer,
  { name: topic, assignments, configs, ...asked }: KafkaRequest<'createTopics'>['topics'][number],
  manner: { validateOnly: boolean; waitMs: number },
): Promise<Created> {
  if (await findTopic(peer, topic, false)) {
    return { error: Code.TOPIC_ALREADY_EXISTS, message: `Topic ${JSON.stringify(topic)} already exists.` };
  }
  if (assignments.length > 0) return PLACED;
  const [partitions, replicas] = [asked.partitions, asked.replicas].map((count) =>
    count === DEFAULT ? undefined : count,
  );
  const settings = settingsFrom(peer, topic, configs, partitions ?? 1);
  const request = { topic, creation: randomUUID(), partitions, replicas, settings, ...manner };
  const made = await peer.ask('createTopic', request).catch(async (cause: unknown) => {
    // What first use would make anyway takes no more than first use does.
    const { principal } = peer.session;
    const plain = (partitions ?? 1) === 1 && configs.length === 0;
    if (!hasCode(cause, 'FORBIDDEN') || !plain || !principal || !mayCreate(principal.rights, topic)) throw cause;
    const { makesTopics, defaultReplicas } = await peer.ask('brokerSet', {});
    if (!makesTopics || (replicas ?? 1) > defaultReplicas) throw cause;
    const found = manner.validateOnly ? undefined : await findTopic(peer, topic, true);
    return { topicId: found?.topicId, partitions: 1, replicas: defaultReplicas };
  });
  const inForce = made.topicId && (await peer.ask('topicSettings', { topic }).catch(() => undefined));
  return {
    topicId: made.topicId,
    partitions: made.partitions,
    replicas: made.replicas,
    configs: inForce ? showConfigs(inForce) : [],
  };
}
