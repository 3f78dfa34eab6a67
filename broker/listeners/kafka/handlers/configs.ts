import type { KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code, explain, TOPIC_ERRORS } from '../codec/errors.ts';
import { inTurn } from '../peer.ts';
import type { KafkaHandlers, Peer } from '../peer.ts';
import { CONFIGS, itemsOf, showConfigs, Type } from '../topic-configs.ts';
import type { Shown } from '../topic-configs.ts';
import { deadlineOf, eachOnce, managedTopic, settingsFrom } from './topics.ts';

type Request = KafkaRequest<'describeConfigs'>;
type Result = NonNullable<KafkaResponse<'describeConfigs'>['results']>[number];
type Edit = KafkaRequest<'incrementalAlterConfigs'>['resources'][number]['configs'][number];
type Alteration = { readonly type: number; readonly name: string; readonly configs: readonly Edit[] };

const Resource = { topic: 2, broker: 4 };
const Operation = { set: 0, delete: 1, append: 2, subtract: 3 };
const STATIC_BROKER_SOURCE = 4;

export const configHandlers: KafkaHandlers<'describeConfigs' | 'alterConfigs' | 'incrementalAlterConfigs'> = {
  async describeConfigs(request, _header, peer) {
    const distinct = new Map(request.resources.map((each) => [`${each.type}/${each.name}`, each]));
    const results = await inTurn([...distinct.values()], async (resource) => ({
      type: resource.type,
      name: resource.name,
      ...(await describe(peer, resource, request).catch((cause: unknown) => explain(cause, TOPIC_ERRORS))),
    }));
    return { results };
  },

  alterConfigs({ resources, validateOnly }, _header, peer) {
    const asEdits = resources.map((each) => ({
      ...each,
      configs: each.configs.map((one) => ({ ...one, operation: Operation.set })),
    }));
    return alter(peer, asEdits, { validateOnly, replace: true });
  },

  incrementalAlterConfigs: ({ resources, validateOnly }, _header, peer) => alter(peer, resources, { validateOnly }),
};

async function brokerConfigs(peer: Peer): Promise<Omit<Shown, 'source'>[]> {
  const { makesTopics, defaultReplicas } = await peer.ask('brokerSet', {});
  return [
    { name: 'auto.create.topics.enable', type: Type.boolean, value: String(makesTopics), setBy: '"logtopic serve"' },
    {
      name: 'default.replication.factor',
      type: Type.int,
      value: String(defaultReplicas),
      setBy: "the host's spec.replicas",
    },
    { name: 'num.partitions', type: Type.int, value: '1', setBy: 'logtopic' },
  ];
}

async function describe(
  peer: Peer,
  { type, name, keys }: Request['resources'][number],
  request: Request,
): Promise<Result> {
  if (type !== Resource.topic && type !== Resource.broker) {
    return { error: Code.INVALID_REQUEST, message: 'Only topics and brokers have settings.' };
  }
  // MirrorMaker copies no setting that is read-only, and a compacted topic's copy would then delete.
  const readOnly = type === Resource.broker;
  const configs = readOnly
    ? (await brokerConfigs(peer)).map((each) => ({ ...each, source: STATIC_BROKER_SOURCE }))
    : showConfigs(await peer.ask('topicSettings', { topic: name }));
  return {
    configs: configs
      .filter((config) => !keys?.length || keys.includes(config.name))
      .map(({ setBy, ...config }) => ({
        ...config,
        readOnly,
        synonyms: request.withSynonyms ? [config] : [],
        documentation: request.withDocumentation ? `Set by ${setBy}.` : null,
      })),
  };
}

async function alter(
  peer: Peer,
  resources: readonly Alteration[],
  manner: { validateOnly: boolean; replace?: boolean },
): Promise<KafkaResponse<'alterConfigs'>> {
  const waitMs = deadlineOf(0);
  const results = await eachOnce(
    resources,
    ({ type, name }) => `${type}/${name}`,
    async ({ type, name: topic, configs }) => {
      if (type !== Resource.topic) {
        return {
          error: Code.POLICY_VIOLATION,
          message: "Brokers have no settings but those of their LogTopic's spec. Edit that.",
        };
      }
      const current = await managedTopic(peer, topic, 'Edit its spec');
      const cleanup = itemsOf(String(CONFIGS['cleanup.policy']!.show(current)));
      const values = configs.map((edit) => ({ name: edit.name, value: valueAfter(edit, cleanup) }));
      if (values.some(({ value }) => value === undefined)) {
        return {
          error: Code.INVALID_CONFIG,
          message: 'A value is missing, or a setting that is no list is added to or subtracted from.',
        };
      }
      const settings = settingsFrom(peer, topic, values as Parameters<typeof settingsFrom>[2], current.partitions);
      await peer.ask('alterTopic', { topic, topicId: current.topicId, settings, ...manner, waitMs: waitMs() });
      return {};
    },
  );
  return { results: results.map(([{ type, name }, outcome]) => ({ type, name, ...outcome })) };
}

function valueAfter({ name, operation, value }: Edit, cleanup: readonly string[]): string | null | undefined {
  if (operation === Operation.delete) return null;
  if (operation === Operation.set || value === null) return value ?? undefined;
  if (name.endsWith('.throttled.replicas')) return value;
  if (name !== 'cleanup.policy') return undefined;
  if (operation === Operation.append) return [...cleanup, value].join();
  return operation === Operation.subtract ? cleanup.filter((item) => !itemsOf(value).includes(item)).join() : undefined;
}
