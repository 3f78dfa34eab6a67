/** What transactions keep in the offsets topic; docs/internals/transactions.md has the table. */
import type { TopicPartition } from '../../../protocol/messages/fields.ts';
import type { AbortCause } from '../../../protocol/messages/transactions.ts';

/** The offsets topic has it from its first transactional id on. */
export const TRANSACTIONS_VERSION = 2;

export type TransactionSchema = {
  transaction: { key: [id: string]; value: TransactionRecord };
  /** A decision for partitions of a topic that is absent. */
  undelivered: { key: [key: string]; value: Delivery & { readonly since: number } };
  /** For how long coordinators have run, by which both are forgotten. No clock's jump or downtime adds to it. */
  'coordinator-time': { key: []; value: { readonly hours: number } };
};

export interface Producer {
  readonly producerId: string;
  readonly epoch: number;
}

export interface TopicPartitions {
  readonly topic: string;
  readonly topicId: string;
  readonly partitions: readonly number[];
}

export interface WaitingOffset extends TopicPartition {
  readonly group: string;
  readonly offset: number;
  readonly epoch?: number | undefined;
  readonly metadata?: string | undefined;
}

/** The markers that a decision needs. */
export interface Delivery extends Producer {
  readonly commit: boolean;
  readonly topics: readonly TopicPartitions[];
  /** Set unless the decision raised the epoch. No two are the same. */
  readonly decision?: string | undefined;
}

export interface Outcome extends Producer {
  readonly committed: boolean;
  readonly cause?: AbortCause | undefined;
  readonly fenced?: readonly number[] | undefined;
}

export interface TransactionRecord extends Producer {
  readonly timeoutMs: number;
  /** In the coordinators' hours. */
  readonly usedAt: number;
  /** Of the producer that has the id, if it gave one. */
  readonly starter?: string | undefined;
  /** What the same producer had before the epoch was last raised. */
  readonly raisedFrom?: Producer | undefined;
  /** When the last transaction began, in milliseconds since 1970. */
  readonly startedAt?: number | undefined;
  readonly open?:
    { readonly topics: readonly TopicPartitions[]; readonly offsets: readonly WaitingOffset[] } | undefined;
  /** Stored with a decision: partitions that the next transaction may join without a write. Any later write drops it. */
  readonly expected?: readonly TopicPartitions[] | undefined;
  /** Set while `open` comes only of `expected`, so that there may be no such transaction. */
  readonly presumed?: true | undefined;
  /** The last decision, which answers a repeated request. */
  readonly last?: Outcome | undefined;
  /** The one before, if the last ended a presumed transaction. */
  readonly earlier?: Outcome | undefined;
  /** Those that the last transaction wrote to. It takes a right on them to take the id. */
  readonly lastTopics?: readonly string[] | undefined;
  /** Until every partition has committed its marker. */
  readonly delivering?: Delivery | undefined;
}
