import { MAX_LAG_ROWS } from '../../protocol/messages/group.ts';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import { groupBy, sum } from '../../util/collections.ts';
import type { SeenGroups } from './observation.ts';
import { totalOf } from './total.ts';
import type { Total } from './total.ts';

type PartitionLag = Omit<GroupLagRow, 'group'>;

export interface Lag {
  readonly records: Total;
  /** The longest wait. Null unless it is known for every partition, as is `headroomSeconds`. */
  readonly seconds: number | null;
  /** The least time until retention deletes a record that is still needed. */
  readonly headroomSeconds: number | null;
  readonly expiredRecords: number;
  readonly pastEnd: boolean;
}

export interface GroupStatus {
  readonly group: string;
  readonly members: number | null;
  readonly lag: Lag;
  /** For each topic that it reads. */
  readonly topics: ReadonlyMap<string, Lag>;
}

/** `whole` is false where partitions are missing from the rows. */
export function lagOf(rows: readonly PartitionLag[], whole = true): Lag {
  const records = totalOf([...rows.map(({ lagRecords }) => lagRecords), whole ? 0 : null]);
  const waits = rows.flatMap(({ lagSeconds }) => lagSeconds ?? []);
  const headrooms = rows.flatMap(({ secondsUntilOvertaken }) => secondsUntilOvertaken ?? []);
  return {
    records,
    seconds: records.complete && waits.length === rows.length ? Math.max(0, ...waits) : null,
    headroomSeconds: records.complete && headrooms.length > 0 ? Math.min(...headrooms) : null,
    expiredRecords: sum(rows, ({ expiredRecords }) => expiredRecords ?? 0),
    pastEnd: rows.some(({ offsetsPastEnd }) => Boolean(offsetsPastEnd)),
  };
}

/** Worst first. */
export function groupsOf({ list, lag, problem }: SeenGroups, existing: ReadonlySet<string>): GroupStatus[] {
  const rowsByGroup = groupBy(lag, ({ group }) => group);
  // The coordinator's limit may have fallen among this group's rows.
  const cutShort = lag.length >= MAX_LAG_ROWS ? lag.at(-1)?.group : undefined;
  const groups = list.map(({ group, members, topics: all }): GroupStatus => {
    const rows = rowsByGroup.get(group) ?? [];
    const byTopic = groupBy(rows, ({ topic }) => topic);
    const topics = all.filter((topic) => existing.has(topic));
    const isWhole = (topic: string): boolean => byTopic.has(topic) && group !== cutShort;
    return {
      group,
      members: problem === undefined ? members : null,
      lag: lagOf(rows, problem === undefined && topics.every(isWhole)),
      topics: new Map(topics.map((topic) => [topic, lagOf(byTopic.get(topic) ?? [], isWhole(topic))])),
    };
  });
  return groups.sort((a, b) => compareLags(a.lag, b.lag));
}

/** Worst first: lost records, then the most behind. An unknown lag is worse than none. */
export function compareLags(a: Lag | undefined, b: Lag | undefined): number {
  const isLosing = (lag: Lag | undefined): number =>
    Number(lag !== undefined && (lag.expiredRecords > 0 || lag.pastEnd));
  const size = (lag: Lag | undefined): number => (lag ? lag.records.known + (lag.records.complete ? 0 : 0.5) : 0);
  return isLosing(b) - isLosing(a) || size(b) - size(a);
}
