/** What a host's `createdTopics` allows. The host is sized for all of it at once, so that creating a topic changes nothing. */
import type { CreationPolicy } from '../access.ts';
import { granteeOf } from '../resolve-access.ts';
import { resolveTopic } from '../resolve.ts';
import type { ResolvedTopic } from '../resolve.ts';
import { GiB, MiB, parseSize, SECOND } from '../units.ts';

/** The part of a volume that the data is meant to fill. */
export const DISK_FILL = 0.8;

const DEFAULTS = { maxTopics: 100, maxPartitions: 500, size: 20 * GiB, writeRate: MiB };

/** All the created topics that there may be, as one topic. The brokers bound their size, open segments included. */
export function allowanceOf(host: ResolvedTopic): ResolvedTopic {
  const { maxPartitions: partitions, size, writeRate } = { ...DEFAULTS, ...host.spec.createdTopics };
  const traffic = { writeRate, cacheWindow: host.spec.traffic?.cacheWindow };
  const topic = resolveTopic('created-topics', { partitions, replicas: host.replicas, traffic });
  const kept = { bytes: parseSize(size), sum: 'createdTopics.size' };
  // No topic can have the name.
  return { ...topic, name: '*', kept, settings: { ...topic.settings, segmentBytes: 0 } };
}

export interface SetFacts {
  readonly namespace: string;
  readonly brokers: number;
  /** How far each volume may grow beyond its sizing. */
  readonly growthBytes: number;
}

/** A host without `createdTopics` allows no name, but may still hold the topics that it once allowed. */
export function creationPolicyOf(host: ResolvedTopic, { namespace, brokers, growthBytes }: SetFacts): CreationPolicy {
  const { names = [], grants = [], maxTopics } = { ...DEFAULTS, ...host.spec.createdTopics };
  const { partitions, kept, traffic } = allowanceOf(host);
  const replicas = Math.min(host.replicas, brokers);
  const share = replicas / brokers;
  return {
    host: host.objectName,

    names,
    maxTopics,
    maxPartitions: partitions,
    replicas,
    brokers,
    sharedBytes: Math.ceil(share * kept.bytes + DISK_FILL * growthBytes),
    cacheBytes: Math.ceil((share * traffic.writeRate * traffic.cacheWindowMs) / SECOND),
    grants: grants.flatMap(({ can, groups, transactionalIds, topics = names, ...grantee }) =>
      topics.map((topic) => ({
        topic,
        created: true,
        to: granteeOf(grantee, namespace),
        can,
        groups,
        transactionalIds,
      })),
    ),
  };
}

export function asCreated(topic: ResolvedTopic, creation: string, policy: CreationPolicy): ResolvedTopic {
  const { plannedBytes, ...own } = topic.settings;
  const { sharedBytes, cacheBytes } = policy;
  const settings = {
    ...own,
    cacheBytes: Math.ceil(cacheBytes / topic.partitions),
    ...(sharedBytes !== undefined && { sharedBytes }),
  };
  return { ...topic, creation, settings, assumed: [] };
}
