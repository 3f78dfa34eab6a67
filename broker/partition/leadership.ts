import type { Reply, Request } from '../../protocol/messages/operations.ts';
import type { Appended, StableRead } from '../log/log.ts';
import type { StoredPartition } from '../store/store.ts';

/** Tells a waiting operation that its caller has gone. Far cheaper than an `AbortSignal` for every request. */
export interface Cancellation {
  cancelled: boolean;
  /** Set by the operation while it waits. */
  onCancel?: (() => void) | undefined;
}

export type FetchOptions = Pick<Request<'fetch'>, 'offset' | 'maxBytes' | 'verify'> & {
  /** The slice may have a `rest`. */
  readonly across?: boolean;
  /** Read up to the high watermark, and not only to the last stable offset. */
  readonly uncommitted?: boolean;
};

/** One broker's leadership of one partition in one epoch. Once `ended` has aborted, every call rejects with NOT_LEADER. */
export interface Leadership {
  readonly epoch: number;
  readonly ended: AbortSignal;
  /** Whether the high watermark has reached this epoch's start, and so covers all that earlier leaders committed. */
  readonly established: boolean;
  readonly startOffset: number;
  readonly highWatermark: number;
  /**
   * Appends before it returns, so calls keep their order; those with the same `acks` resolve in it. It takes over
   * the bytes. After a retriable rejection the batch may still be committed.
   */
  produce(batch: Uint8Array, acks: 'all' | 'leader' | 'none'): Promise<Appended>;
  /** Stable batches, or `undefined` if there are none. The caller releases the slice. */
  fetch(options: FetchOptions): Promise<StableRead | undefined>;
}

/** A broker set's partitions, as one of its brokers sees them. */
export interface Partitions {
  /** A topic's partitions in order, or `undefined` if there is no such topic. */
  topic(name: string): readonly StoredPartition[] | undefined;
  topics(): string[];
  /** Throws UNKNOWN_TOPIC, UNKNOWN_PARTITION, TOPIC_REPLACED or NOT_LEADER unless this broker leads it. */
  leadership(named: { topic: string; topicId?: string | undefined; partition: number }): Leadership;
  /** Calls back whenever a leadership taken by this broker becomes established. */
  onEstablished(listener: (topic: string, partition: number, leadership: Leadership) => void): void;
  /** Asks the partition's leader, here or on another broker. Rejects if it cannot be reached promptly. */
  offsets(request: Request<'offsets'>): Promise<PartitionOffsets>;
  /** As `offsets`. It resolves once the marker is committed. */
  mark(request: Request<'marker'>): Promise<unknown>;
  /** The brokers whose release has no transactions, and those that have not said. */
  withoutTransactions(): { old: number[]; unheard: number[] };
}

export type PartitionOffsets = Reply<'offsets'>;
