import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { TopicView } from '../cluster/topic-view.ts';

/** A broker that answers NOT_LEADER, say, may have appended the batch first, and a follower may have copied it. */
export function provesNotStored(outcome: Reply<'produce'> | LogtopicError): boolean {
  if (!(outcome instanceof LogtopicError)) return false;
  if (outcome.retriable) return hasCode(outcome, 'LEADER_NOT_READY', 'OVERLOADED', 'CORRUPT_BATCH', 'DISK_FULL');
  return !hasCode(outcome, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'CLOSED', 'INTERNAL');
}

/** Says what became of the records, which decides whether the application may send them again. */
export function undelivered(error: LogtopicError, mayBeStored: boolean): LogtopicError {
  const fate = mayBeStored ? 'The records may have been stored.' : 'The records were not stored.';
  return new LogtopicError(error.code, `${error.message} ${fate}`, {
    cause: error,
    details: { ...error.details, mayBeStored },
    retriable: error.retriable && !mayBeStored,
  });
}

/** The error that `undelivered` was given. */
export function reasonOf(error: LogtopicError): LogtopicError {
  return error.cause as LogtopicError;
}

export function recordTooLarge({ topic, maxBatchBytes }: TopicView, sizeBytes: number): LogtopicError {
  return new LogtopicError(
    'TOO_LARGE',
    `The record takes ${sizeBytes} bytes, but topic ${topic} accepts batches of at most ${maxBatchBytes}. ` +
      `Split or compress it, or raise the topic's maxBatchSize.`,
    { details: { topic, sizeBytes, maxBatchBytes } },
  );
}
