/** What the views show, worked out from an observation and the status before it. */
import type { Whoami } from '../../client/client.ts';
import { groupBy } from '../../util/collections.ts';
import { maySeeGroups } from '../session/rights.ts';
import { diagnose, HEALTHS, worstOf } from './health.ts';
import type { Diagnosis, Health } from './health.ts';
import { compareLags, groupsOf, lagOf } from './lag.ts';
import type { GroupStatus, Lag } from './lag.ts';
import { partitionKey } from './observation.ts';
import type { Observation, Offsets, ReplicaReport, SeenBroker, TopicMetadata } from './observation.ts';
import { ALL_TOPICS, rateBetween, withSample } from './rates.ts';
import type { Sample } from './rates.ts';
import { totalOf } from './total.ts';
import type { Total } from './total.ts';

export interface PartitionStatus extends Diagnosis {
  readonly partition: number;
  readonly epoch: number;
  readonly offsets: Offsets | undefined;
  readonly rate: number | null;
  /** As its leader tells an admin. */
  readonly archive: ReplicaReport['archive'];
}

export interface TopicStatus {
  readonly topic: string;
  readonly topicId: string;
  readonly health: Health;
  readonly partitions: readonly PartitionStatus[];
  readonly rate: Total;
  /** Of one replica. */
  readonly sizeBytes: Total;
  /** Of the group that is worst off. Absent if none reads it. */
  readonly lag: Lag | undefined;
}

export interface Status {
  readonly caller: Whoami;
  /** Set while only the names are known. */
  readonly stale: { readonly since: number; readonly why: string } | undefined;
  readonly brokers: readonly SeenBroker[];
  readonly coordinator: number | null;
  /** Worst first, as are the groups. */
  readonly topics: readonly TopicStatus[];
  readonly groups: readonly GroupStatus[];
  readonly groupsProblem: string | undefined;
  readonly history: readonly Sample[];
}

export function statusOf(seen: Observation, before: Status | undefined, now: number): Status {
  const { caller, brokers, coordinator, silence } = seen;
  const groups = groupsOf(seen.groups, new Set(seen.topics.map(({ topic }) => topic)));
  const readers = groupBy(
    groups.flatMap(({ topics }) => [...topics]),
    ([topic]) => topic,
  );
  const lagIn = (topic: string): Lag | undefined => {
    if (seen.groups.problem !== undefined || !maySeeGroups(caller, topic)) return lagOf([], false);
    const lags = (readers.get(topic) ?? []).map(([, lag]) => lag).sort(compareLags);
    // A group whose lag is unknown may be the furthest behind.
    const complete = lags.every(({ records }) => records.complete);
    return lags[0] && { ...lags[0], records: { known: lags[0].records.known, complete } };
  };
  const partitionsOf = partitionsFrom(seen, before);
  const topics = seen.topics.map((metadata): TopicStatus => {
    const { topic, topicId } = metadata;
    const partitions = partitionsOf(metadata);
    const health = worstOf(partitions.map((partition) => partition.health));
    const rate = totalOf(partitions.map((partition) => partition.rate));
    const sizeBytes = totalOf(partitions.map(({ offsets }) => offsets?.sizeBytes));
    return { topic, topicId, health, partitions, rate, sizeBytes, lag: lagIn(topic) };
  });
  const rates = new Map(topics.map(({ topicId, rate }) => [topicId, rate]));
  rates.set(ALL_TOPICS, totalOf([...rates.values()]));
  return {
    caller,
    stale: silence === undefined ? undefined : { since: seen.at, why: silence },
    brokers,
    coordinator,
    topics: topics.sort(worstFirst),
    groups,
    groupsProblem: seen.groups.problem,
    history: withSample(before?.history ?? [], { at: now, rates }),
  };
}

function partitionsFrom(seen: Observation, before: Status | undefined): (topic: TopicMetadata) => PartitionStatus[] {
  const earlier = new Map(before?.topics.map(({ topicId, partitions }) => [topicId, partitions]));
  const brokers = new Map(seen.brokers.map((each) => [each.broker, each]));
  const reports = groupBy(
    seen.brokers.flatMap(({ broker, report }) => report?.replicas.map((each) => ({ broker, report: each })) ?? []),
    ({ report }) => partitionKey(report.topicId, report.partition),
  );
  return ({ topicId, partitions }) =>
    partitions.map((metadata) => {
      const { partition, epoch } = metadata;
      const key = partitionKey(topicId, partition);
      const answer = seen.offsets.get(key);
      const offsets = typeof answer === 'string' ? undefined : answer;
      const rate = rateBetween(earlier.get(topicId)?.[partition]?.offsets, offsets);
      const diagnosis = diagnose({ metadata, brokers, offsets: answer, reports: reports.get(key) ?? [] });
      const archive = reports.get(key)?.find(({ broker }) => broker === metadata.leader)?.report.archive;
      return { ...diagnosis, partition, epoch, offsets, rate, archive };
    });
}

function worstFirst(a: TopicStatus, b: TopicStatus): number {
  const byHealth = HEALTHS.indexOf(a.health) - HEALTHS.indexOf(b.health);
  return byHealth || compareLags(a.lag, b.lag) || (a.topic < b.topic ? -1 : 1);
}
