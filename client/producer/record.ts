import { LogtopicError } from '../../protocol/errors.ts';
import type { HeaderInput, RecordData } from '../../protocol/records/batch-builder.ts';
import { checkTime, nameCheck } from '../mistakes.ts';
import type { Warn } from '../mistakes.ts';

export interface ProducerRecord {
  readonly key?: RecordData | undefined;
  /** Null deletes the key from a compacted topic. */
  readonly value: RecordData;
  readonly headers?: Readonly<Record<string, RecordData>> | readonly HeaderInput[] | undefined;
  /** Milliseconds since 1970. Default: now. */
  readonly timestamp?: number | undefined;
  readonly partition?: number | undefined;
}

/** Text or bytes alone are a record's value. */
export type Producible = ProducerRecord | string | Uint8Array;

const checkFields = nameCheck<ProducerRecord>(
  'A record has no field',
  { key: true, value: true, headers: true, timestamp: true, partition: true },
  { topic: "The record goes to its producer's topic. To choose one, call client.send(topic, record)." },
);

export function checkRecord(warn: Warn, record: unknown): void {
  if (typeof record !== 'object' || record === null || ArrayBuffer.isView(record)) return;
  if ('offset' in record && 'partition' in record) {
    return warn(
      'A consumed record that is sent as it is goes to the partition with its old number, whatever its key. ' +
        'Send record.forward() instead.',
    );
  }
  checkFields(warn, record);
  checkTime(warn, "A record's timestamp", (record as ProducerRecord).timestamp);
}

/** A missing value is more likely a mistake than a wish to delete the key. */
export function notARecord(): LogtopicError {
  return new LogtopicError('INVALID_RECORD', 'A record is text, bytes, or an object with a value (which may be null).');
}

export function keyRequired(topic: string): LogtopicError {
  const message = `Topic ${topic} is compacted: it keeps the newest record of each key, so every record needs a key.`;
  return new LogtopicError('KEY_REQUIRED', message, { details: { topic } });
}

export function tooLarge(
  { topic, maxBatchBytes }: { topic: string; maxBatchBytes: number },
  sizeBytes: number,
): LogtopicError {
  const message =
    `The record takes ${sizeBytes} bytes, but topic ${topic} accepts batches of at most ${maxBatchBytes}. ` +
    `Split or compress it, or raise the topic's maxBatchSize.`;
  return new LogtopicError('TOO_LARGE', message, { details: { topic, sizeBytes, maxBatchBytes } });
}

export function headerList(headers: NonNullable<ProducerRecord['headers']>): readonly HeaderInput[] {
  if (Array.isArray(headers)) return headers as readonly HeaderInput[];
  // A Map or a Headers has no entries of its own, so its contents would be dropped without a word.
  if (typeof headers !== 'object' || Symbol.iterator in headers) {
    throw new LogtopicError(
      'INVALID_RECORD',
      "A record's headers must be a plain object, or a list of { key, value }.",
    );
  }
  return Object.entries(headers).map(([key, value]) => ({ key, value }));
}
