import type { Reply } from '../../../../protocol/messages/operations.ts';
import type { KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code, explain, TOPIC_ERRORS } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';

type Request = KafkaRequest<'describeConfigs'>;
type Result = NonNullable<KafkaResponse<'describeConfigs'>['results']>[number];
/** Kafka's name, its type of value, the value, and what sets it here. */
type Config = readonly [name: string, type: number, value: string | number | boolean, setBy: string];

export const Resource = { topic: 2, broker: 4 };
const Source = { topic: 1, staticBroker: 4 };
const [BOOLEAN, STRING, INT, LONG, LIST] = [1, 2, 3, 5, 7] as const;
const CLEANUP = { delete: 'delete', compact: 'compact', 'compact-and-delete': 'compact,delete' };

function topicConfigs(settings: Reply<'topicSettings'>): Config[] {
  const syncs: Config[] = settings.durability === 'fsync' ? [['flush.messages', LONG, 1, 'spec.durability']] : [];
  const timestamps = settings.timestamps === 'append' ? 'LogAppendTime' : 'CreateTime';
  return [
    ['cleanup.policy', LIST, CLEANUP[settings.cleanup], 'spec.cleanup'],
    ['compression.type', STRING, 'producer', 'the producer'],
    ['delete.retention.ms', LONG, settings.tombstoneRetentionMs, 'spec.compaction.tombstoneRetention'],
    ...syncs,
    ['max.compaction.lag.ms', LONG, settings.maxCompactionLagMs, 'spec.compaction.maxLag'],
    ['max.message.bytes', INT, settings.maxBatchBytes, 'spec.maxBatchSize'],
    ['message.timestamp.type', STRING, timestamps, 'spec.timestamps'],
    ['min.compaction.lag.ms', LONG, settings.minCompactionLagMs, 'spec.compaction.minLag'],
    ['min.insync.replicas', INT, settings.minInSync, 'spec.minInSync'],
    ['retention.bytes', LONG, settings.retentionBytes ?? -1, 'spec.retention.size, over the partitions'],
    ['retention.ms', LONG, settings.retentionMs ?? -1, 'spec.retention.time'],
    ['segment.bytes', INT, settings.segmentBytes, 'spec.segment.size'],
    ['segment.ms', LONG, settings.segmentMs, 'spec.segment.time'],
    ['unclean.leader.election.enable', BOOLEAN, false, 'logtopic; see "logtopic recover"'],
  ];
}

async function describe(peer: Peer, resource: Request['resources'][number], request: Request): Promise<Result> {
  const { type, name, keys } = resource;
  if (type !== Resource.topic && type !== Resource.broker) {
    return { error: Code.INVALID_REQUEST, message: 'Only topics and brokers have settings.' };
  }
  const configs: Config[] =
    type === Resource.topic
      ? topicConfigs(await peer.ask('topicSettings', { topic: name }))
      : [['auto.create.topics.enable', BOOLEAN, (await peer.ask('brokerSet', {})).makesTopics, '"logtopic serve"']];
  const source = type === Resource.topic ? Source.topic : Source.staticBroker;
  return {
    configs: configs
      .filter(([key]) => !keys?.length || keys.includes(key))
      .map(([key, valueType, value, setBy]) => {
        const entry = { name: key, value: String(value), source };
        const documentation = request.withDocumentation ? `Set by ${setBy}.` : null;
        return {
          ...entry,
          type: valueType,
          readOnly: true,
          synonyms: request.withSynonyms ? [entry] : [],
          documentation,
        };
      }),
  };
}

export const configHandlers: KafkaHandlers<'describeConfigs'> = {
  async describeConfigs(request, _header, peer) {
    const distinct = new Map(request.resources.map((each) => [`${each.type}/${each.name}`, each]));
    const results = await inTurn([...distinct.values()], async (resource) => ({
      type: resource.type,
      name: resource.name,
      ...(await describe(peer, resource, request).catch((cause: unknown) => explain(cause, TOPIC_ERRORS))),
    }));
    return { results };
  },
};
