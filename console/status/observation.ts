/** What the brokers said in one round of asking. */
import type { Whoami } from '../../client/client.ts';
import type { GroupSummary } from '../../client/group/admin.ts';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import type { Reply } from '../../protocol/messages/operations.ts';

export type TopicMetadata = Reply<'metadata'>['topics'][number];
export type ReplicaReport = Reply<'inspect'>['replicas'][number];

export interface SeenBroker {
  readonly broker: number;
  readonly url: string;
  readonly state: 'up' | 'down' | 'unknown';
  /** Why it is down, or gave no report. */
  readonly problem?: string | undefined;
  /** Only an admin gets one. */
  readonly report?: Reply<'inspect'> | undefined;
}

/** A partition's offsets, from its leader. */
export interface Offsets {
  /** When they were asked for, on a clock that never goes back. */
  readonly askedAt: number;
  readonly startOffset: number;
  /** How far there is to read: the last stable offset. */
  readonly endOffset: number;
  readonly highWatermark: number;
  readonly sizeBytes: number | undefined;
}

export interface SeenGroups {
  readonly list: readonly GroupSummary[];
  readonly lag: readonly GroupLagRow[];
  /** With this, `list` is the last that was known, and `lag` is empty. */
  readonly problem?: string | undefined;
}

export interface Observation {
  /** When a broker last answered. */
  readonly at: number;
  readonly caller: Whoami;
  readonly brokers: readonly SeenBroker[];
  readonly coordinator: number | null;
  readonly topics: readonly TopicMetadata[];
  /** By `partitionKey`: the offsets, or why there are none. */
  readonly offsets: ReadonlyMap<string, Offsets | string>;
  readonly groups: SeenGroups;
  /** Why nothing is known but the names. */
  readonly silence?: string | undefined;
}

export function partitionKey(topicId: string, partition: number): string {
  return `${topicId}/${partition}`;
}

/** Only the names of an old observation still hold. `asked` is whether the brokers had their chance to answer. */
export function unanswered(last: Observation, silence: string, asked: boolean): Observation {
  return {
    ...last,
    brokers: last.brokers.map(({ broker, url }) => ({ broker, url, state: asked ? 'down' : 'unknown' })),
    coordinator: null,
    offsets: new Map(),
    groups: { list: last.groups.list, lag: [], problem: 'Lag and members are unknown while the page is stale.' },
    silence,
  };
}
