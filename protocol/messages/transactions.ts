import { LogtopicError } from '../errors.ts';
import { MAX_PARTITIONS, MAX_TOPICS, partition, producerEpoch, producerId, topic, topicId } from './fields.ts';
import { transactionalId } from './fields.ts';
import { groupCommit, MAX_GROUP_PARTITIONS } from './group.ts';
import { boolean, integer, list, object, oneOf, optional, text } from './shape.ts';
import type { Infer } from './shape.ts';

export const DEFAULT_TRANSACTION_TIMEOUT_MS = 60_000;
export const MAX_TRANSACTION_TIMEOUT_MS = 15 * 60_000;
/** How long the coordinator holds a request that waits for an earlier decision's markers. */
export const MARKER_WAIT_MS = 1_000;
export const MAX_TRANSACTIONAL_IDS = 50_000;
/** Starts the ids that clients make up where no fencing is wanted. They take no right, and are soon forgotten. */
export const ANONYMOUS_PREFIX = 'logtopic-anonymous-';

const producer = { producerId, epoch: producerEpoch };
/** Names one transaction: under version 2, each has an epoch of its own. */
export const transactional = { id: transactionalId, ...producer };
/** Why a transaction was aborted, unless its producer asked for that. */
const cause = oneOf('timeout', 'fenced', 'admin', 'offsets', 'size');

export const transactionOutcome = object({
  committed: boolean,
  cause: optional(cause),
  /** With the cause `offsets`: indexes of those that the member does not own. */
  fenced: optional(list(integer(), MAX_GROUP_PARTITIONS)),
  /** For the next transaction. Absent if another producer has taken the id. */
  next: optional(object(producer)),
});

const described = object({
  ...transactional,
  state: oneOf('Empty', 'Ongoing', 'PrepareCommit', 'PrepareAbort', 'CompleteCommit', 'CompleteAbort'),
  timeoutMs: integer(),
  /** Of the last one that began, in milliseconds since 1970. */
  startedAt: optional(integer()),
  /** Until it has ended everywhere. */
  topics: list(object({ topic, partitions: list(partition, MAX_PARTITIONS) }), MAX_TOPICS),
});

export type AbortCause = Infer<typeof cause>;
export type DescribedTransaction = Infer<typeof described>;

export function transactionAborted(id: string, why: AbortCause | undefined, timeoutMs: number): LogtopicError {
  const details = { transactionalId: id, cause: why ?? null };
  const name = JSON.stringify(id);
  if (why === 'fenced') {
    const message = `Another producer has taken transactional id ${name}. Give each running instance an id of its own.`;
    return new LogtopicError('PRODUCER_FENCED', message, { details });
  }
  const reasons = {
    timeout: `, since it was open for longer than its timeout of ${timeoutMs} ms`,
    admin: ' by an administrator',
    offsets: ', since its offsets are those of partitions that have gone to another member',
    size: ', since it has too many offsets',
  };
  const which = id.startsWith(ANONYMOUS_PREFIX) ? 'The transaction' : `The transaction of ${name}`;
  const message = `${which} was aborted${why ? reasons[why] : ''}. None of it shows, so it may be run again.`;
  return new LogtopicError('TRANSACTION_ABORTED', message, { details });
}

/**
 * Transactions. The group coordinator answers all but the last, and any may be repeated. CONCURRENT_TRANSACTIONS
 * means that the id's last transaction is still being ended.
 */
export const transactionMessages = {
  /** Takes the id, aborts what is open under it, and fences whoever had it. */
  transactionInit: {
    request: object({
      id: transactionalId,
      timeoutMs: integer(1, MAX_TRANSACTION_TIMEOUT_MS),
      /** Made up at random by the producer, so that a repeat of its own request does not fence it. */
      starter: optional(text(64)),
      /** What it last had. With this it only starts afresh, and is PRODUCER_FENCED if another has taken the id. */
      current: optional(object(producer)),
    }),
    reply: object(producer),
  },
  /**
   * Answered once the outcome is stored, which may not be the one asked for. PRODUCER_FENCED and UNKNOWN_PRODUCER mean
   * that this request did nothing, and that the outcome of an earlier one is no longer known.
   */
  transactionEnd: {
    request: object({
      ...transactional,
      commit: boolean,
      /** Committed with it. Unless the member owns all of their partitions, it is aborted. */
      offsets: optional(groupCommit),
      /** Wait up to a second more, until every partition has its marker. */
      awaitMarkers: optional(boolean),
      /**
       * Another follows at once, which may then join the same partitions sooner. A new coordinator counts that one as
       * open, so a producer that does not begin it within a second takes its id again first.
       */
      again: optional(boolean),
    }),
    reply: transactionOutcome,
  },
  /** Of these ids, or of all that the caller may see. With `open`, only those that have yet to end everywhere. */
  transactionList: {
    request: object({ ids: optional(list(transactionalId, MAX_TRANSACTIONAL_IDS)), open: optional(boolean) }),
    reply: object({ transactions: list(described, MAX_TRANSACTIONAL_IDS) }),
  },
  /** Aborts what is open under the id, as its timeout would. */
  transactionAbort: { request: object({ id: transactionalId }), reply: object({ aborted: boolean }) },
  /**
   * The leader answers. Aborts the producer's transaction that is open in the partition, in all of its
   * partitions. One that is `decided` is left to end as it was.
   */
  releasePartition: {
    request: object({ topic, topicId: optional(topicId), partition, producerId }),
    reply: object({ outcome: oneOf('aborted', 'decided', 'none'), id: optional(transactionalId) }),
  },
} as const;
