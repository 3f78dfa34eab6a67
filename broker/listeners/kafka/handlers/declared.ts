/** What only a LogTopic may change is refused, with a message that says where to change it. */
import { Code, explain, TOPIC_ERRORS } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';

type Refusal = { error: number; message: string };
type ByTopic = readonly { readonly name: string; readonly partitions: readonly { readonly partition: number }[] }[];

const refusal = (message: string): Refusal => ({ error: Code.POLICY_VIOLATION, message });
const ACLS = refusal('Rights come from tokens, and from access.grants of the LogTopic. Edit that.');
const QUOTAS = refusal('Quotas come from access.quotas of the LogTopic. Edit that.');

export const declaredHandlers: KafkaHandlers<
  'alterPartitionReassignments' | 'alterReplicaLogDirs' | 'createAcls' | 'deleteAcls' | 'alterClientQuotas'
> = {
  alterPartitionReassignments: ({ topics }, _header, peer) =>
    refuseEach(peer, topics, 'Replicas move when you change replicas or brokers.count'),

  alterReplicaLogDirs({ directories }, _header, peer) {
    const topics = directories
      .flatMap((directory) => directory.topics)
      .map(({ name, partitions }) => ({ name, partitions: partitions.map((partition) => ({ partition })) }));
    return refuseEach(peer, topics, 'A broker has one directory');
  },

  createAcls: ({ acls }) => Promise.resolve({ results: acls.map(() => ACLS) }),
  deleteAcls: ({ filters }) => Promise.resolve({ results: filters.map(() => ACLS) }),
  alterClientQuotas: ({ entries }) =>
    Promise.resolve({ entries: entries.map(({ entity }) => ({ entity, ...QUOTAS })) }),
};

/** A topic that is missing, or that the caller may not see, gets the error for that. */
async function refuseEach(peer: Peer, topics: ByTopic, remedy: string): Promise<{ topics: ByTopic }> {
  return {
    topics: await inTurn(topics, async ({ name, partitions }) => {
      const why = await peer.ask('topicSettings', { topic: name }).then(
        ({ logTopic }) =>
          refusal(`Only LogTopic ${JSON.stringify(logTopic)} can change where this topic lies. ${remedy}.`),
        (cause: unknown) => explain(cause, TOPIC_ERRORS),
      );
      return { name, partitions: partitions.map(({ partition }) => ({ partition, ...why })) };
    }),
  };
}
