/** What only a LogTopic may change is refused, with a message that says where to change it. */
import { COORDINATOR_TOPIC } from '../../../../protocol/messages/group.ts';
import type { KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import type { alterApis } from '../codec/alter-apis.ts';
import { Code, explain, TOPIC_ERRORS } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';
import { Resource } from './configs.ts';

type Refusal = { error: number; message: string };
type ByTopic = readonly { readonly name: string; readonly partitions: readonly { readonly partition: number }[] }[];

const refusal = (message: string): Refusal => ({ error: Code.POLICY_VIOLATION, message });
const ACLS = refusal('Rights come from tokens, and from access.grants of the LogTopic. Edit that.');
const QUOTAS = refusal('Quotas come from access.quotas of the LogTopic. Edit that.');
const BROKERS = refusal("Brokers have no settings but those of their LogTopic's spec. Edit that.");

export const declaredHandlers: KafkaHandlers<keyof typeof alterApis> = {
  async deleteTopics({ topics, names }, _header, peer) {
    const all = topics.some(({ name }) => name === null) ? (await peer.ask('metadata', {})).topics : [];
    const byId = new Map<string | undefined, string>(all.map(({ topicId, topic }) => [topicId, topic]));
    const asked = [...topics, ...names.map((name) => ({ name, topicId: undefined }))];
    return {
      topics: await inTurn(asked, async ({ topicId, name: given }) => {
        const name = given ?? byId.get(topicId);
        if (name === undefined) return { topicId, error: Code.UNKNOWN_TOPIC_ID };
        return { name, topicId, ...(await refuse(peer, name, 'Delete the LogTopic')) };
      }),
    };
  },

  createPartitions: async ({ topics }, _header, peer) => ({
    topics: await inTurn(topics, async ({ name }) => ({ name, ...(await refuse(peer, name, 'Raise partitions')) })),
  }),

  deleteRecords: ({ topics }, _header, peer) => refuseEach(peer, topics, 'Lower retention'),

  alterPartitionReassignments: ({ topics }, _header, peer) =>
    refuseEach(peer, topics, 'Replicas move when you change replicas or brokers.count'),

  alterReplicaLogDirs({ directories }, _header, peer) {
    const topics = directories
      .flatMap((directory) => directory.topics)
      .map(({ name, partitions }) => ({ name, partitions: partitions.map((partition) => ({ partition })) }));
    return refuseEach(peer, topics, 'A broker has one directory');
  },

  alterConfigs: (request, _header, peer) => refuseSettings(peer, request),
  incrementalAlterConfigs: (request, _header, peer) => refuseSettings(peer, request),
  createAcls: ({ acls }) => Promise.resolve({ results: acls.map(() => ACLS) }),
  deleteAcls: ({ filters }) => Promise.resolve({ results: filters.map(() => ACLS) }),
  alterClientQuotas: ({ entries }) =>
    Promise.resolve({ entries: entries.map(({ entity }) => ({ entity, ...QUOTAS })) }),
};

/** A topic that is missing, or that the caller may not see, gets the error for that. */
async function refuse(peer: Peer, topic: string, remedy: string): Promise<Refusal> {
  try {
    await peer.ask('topicSettings', { topic });
    if (topic === COORDINATOR_TOPIC) return refusal(`The brokers alone manage ${topic}.`);
    const name = JSON.stringify(topic);
    return (await peer.ask('brokerSet', {})).makesTopics
      ? refusal(`Topic ${name} was made on first use. To change it, declare it in a file for "logtopic serve -f".`)
      : refusal(`Only LogTopic ${name} can change this topic. ${remedy}.`);
  } catch (cause) {
    return explain(cause, TOPIC_ERRORS);
  }
}

async function refuseEach(peer: Peer, topics: ByTopic, remedy: string): Promise<{ topics: ByTopic }> {
  return {
    topics: await inTurn(topics, async ({ name, partitions }) => {
      const why = await refuse(peer, name, remedy);
      return { name, partitions: partitions.map(({ partition }) => ({ partition, ...why })) };
    }),
  };
}

async function refuseSettings(
  peer: Peer,
  { resources }: KafkaRequest<'alterConfigs'>,
): Promise<KafkaResponse<'alterConfigs'>> {
  return {
    results: await inTurn(resources, async ({ type, name }) => ({
      type,
      name,
      ...(type === Resource.topic ? await refuse(peer, name, 'Edit its spec') : BROKERS),
    })),
  };
}
