/** What becomes of a record that cannot be handled. */
import { LogtopicError, messageOf } from '../../protocol/errors.ts';
import type { ConsumedRecord } from '../consumer/consumed-batch.ts';
import type { ProducerRecord } from '../producer/record.ts';

export interface Failure {
  readonly group: string;
  readonly record: ConsumedRecord;
  readonly attempts: number;
  readonly error: unknown;
}

const MAX_ERROR_LENGTH = 1_000;

/** The whole record, and after its own headers those that say where it came from and why. */
export function deadLetterOf({ group, record, attempts, error }: Failure): ProducerRecord {
  const { topic, partition, offset } = record;
  const facts = { topic, partition, offset, group, attempts, error: messageOf(error).slice(0, MAX_ERROR_LENGTH) };
  const origin = Object.entries(facts).map(([name, fact]) => ({ key: `logtopic-dead-${name}`, value: String(fact) }));
  return { ...record.forward(), headers: [...record.headers, ...origin] };
}

/** `refusal` is why the dead-letter topic did not take it, where there is one. */
export function workFailed({ group, record, attempts, error }: Failure, refusal?: unknown): LogtopicError {
  const { topic, partition, offset } = record;
  const remedy =
    refusal === undefined
      ? 'Mend the handler, or set deadLetter to go on past such records.'
      : `Its dead letter could not be stored: ${messageOf(refusal)}`;
  const message =
    `The worker of group ${JSON.stringify(group)} has stopped: the record at offset ${offset} of ${topic}-${partition} ` +
    `failed ${attempts === 1 ? 'once' : `${attempts} times`}, and will come again. ${remedy} ` +
    `The failure was: ${messageOf(error)}`;
  return new LogtopicError('WORK_FAILED', message, {
    cause: error,
    details: { group, topic, partition, offset, attempts },
  });
}
