import { LogtopicError } from '../../../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../../../protocol/messages/group.ts';
import type { Reply } from '../../../../protocol/messages/operations.ts';
import type { KafkaResponse } from '../codec/apis.ts';
import { Code, TOPIC_ERRORS, translate } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaAddress, KafkaHandlers, Peer } from '../peer.ts';

type Topic = Reply<'metadata'>['topics'][number];
type TopicAnswer = NonNullable<KafkaResponse<'metadata'>['topics']>[number];

const GROUP_KEY = 0;
const TRANSACTION_KEY = 1;
const BROKER_ENDPOINTS = 1;

/** The look that a client takes after deleting topics must not create them again. */
export const justDeleted = new WeakMap<Peer, ReadonlySet<unknown>>();

export const clusterHandlers: KafkaHandlers<'metadata' | 'findCoordinator' | 'describeCluster'> = {
  async metadata(request, { version }, peer) {
    const everything = request.topics === null || (version === 0 && request.topics.length === 0);
    const needsAll = everything || request.topics.some(({ name }) => !name);
    const all = needsAll ? (await peer.ask('metadata', {})).topics : [];
    const deleted = justDeleted.get(peer);
    justDeleted.delete(peer);
    // Each is answered once, or a small request could ask for a huge reply.
    const asked = new Map((request.topics ?? []).map((each) => [each.name || `/${each.topicId}`, each]));
    const topics = everything
      ? all.map(describeTopic)
      : await inTurn([...asked.values()], async ({ name, topicId }): Promise<TopicAnswer> => {
          if (name || version < 12) return lookUp(peer, name ?? '', request.create && !deleted?.has(name));
          const topic = all.find((each) => each.topicId === topicId);
          return topic ? describeTopic(topic) : { error: Code.UNKNOWN_TOPIC_ID, name: null, topicId };
        });
    const set = await peer.ask('brokerSet', {});
    const leaders = new Set(topics.flatMap(({ partitions = [] }) => partitions.map(({ leader }) => leader)));
    return { ...describeSet(peer, set, leaders), topics };
  },

  async findCoordinator({ key, keys, keyType }, _header, peer) {
    const found = await findCoordinator(peer, keyType);
    return { ...found, coordinators: (keys.length > 0 ? keys : [key]).map((each) => ({ ...found, key: each })) };
  },

  async describeCluster({ endpointType }, _header, peer) {
    if (endpointType === BROKER_ENDPOINTS) return describeSet(peer, await peer.ask('brokerSet', {}), new Set());
    return { error: Code.MISMATCHED_ENDPOINT_TYPE, message: 'logtopic has no controllers. Ask for the brokers.' };
  },
};

/** Tools ask every listed broker, so one that is away is listed only while it is still named as a leader. */
function describeSet(
  peer: Peer,
  { broker, id = '', brokers, away }: Reply<'brokerSet'>,
  leaders: ReadonlySet<number | undefined>,
): { brokers: (KafkaAddress & { broker: number })[]; clusterId: string; controller: number } {
  return {
    brokers: brokers
      .filter((each) => !away.includes(each) || leaders.has(each))
      .map((each) => ({ broker: each, ...peer.addressOf(each) })),
    clusterId: Buffer.from(id.replaceAll('-', ''), 'hex').toString('base64url'),
    // Any broker answers what Kafka's controller would.
    controller: broker,
  };
}

function describeTopic({ topic, topicId, partitions }: Topic): TopicAnswer {
  return {
    name: topic,
    topicId,
    internal: topic === COORDINATOR_TOPIC,
    partitions: partitions.map(({ leader, ...rest }) => ({
      ...rest,
      leader: leader ?? -1,
      error: leader === null ? Code.LEADER_NOT_AVAILABLE : Code.NONE,
    })),
  };
}

export async function findTopic(peer: Peer, name: string, create: boolean): Promise<Topic | undefined> {
  const { topics, forbidden } = await peer.ask('metadata', { topics: [name], create });
  if (forbidden?.[0]) throw new LogtopicError('FORBIDDEN', forbidden[0].message);
  return topics[0];
}

async function lookUp(peer: Peer, name: string, create: boolean): Promise<TopicAnswer> {
  try {
    const topic = await findTopic(peer, name, create);
    // Some clients take a new topic's missing leader for an address, unless the whole topic has the error.
    if (create && topic?.partitions.every(({ epoch }) => epoch === 0))
      return { name, error: Code.LEADER_NOT_AVAILABLE };
    return topic ? describeTopic(topic) : { name, error: Code.UNKNOWN_TOPIC_OR_PARTITION };
  } catch (cause) {
    return { name, error: translate(cause, TOPIC_ERRORS) };
  }
}

async function findCoordinator(
  peer: Peer,
  keyType: number,
): Promise<{ error: number; message: string } | (KafkaAddress & { broker: number })> {
  if (keyType !== GROUP_KEY && keyType !== TRANSACTION_KEY)
    return { error: Code.INVALID_REQUEST, message: 'Only consumer groups and transactions have a coordinator.' };
  const broker = (await peer.ask('brokerSet', {}).catch(() => undefined))?.coordinator;
  if (broker !== undefined) return { broker, ...peer.addressOf(broker) };
  return { error: Code.COORDINATOR_NOT_AVAILABLE, message: 'No broker coordinates the groups yet.' };
}
