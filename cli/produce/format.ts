import type { ProducerRecord } from '../../client/index.ts';
import { LogtopicError } from '../../protocol/errors.ts';

export type InputRecord = ProducerRecord | Uint8Array;

/** Turns the bytes of `produce`'s input into records. */
export interface Format {
  /** Of the record last given, or of whatever was being read when something failed. */
  readonly line: number;
  /** The records that the chunk completes. No chunk means the end. */
  read(chunk: Buffer | undefined): Iterable<InputRecord> | Promise<Iterable<InputRecord>>;
}

export interface InputOptions {
  readonly keyField?: string | undefined;
  readonly delimiter?: string | undefined;
  readonly headerLine?: number | undefined;
  readonly note: (message: string) => void;
}

export function badInput(message: string): LogtopicError {
  return new LogtopicError('INVALID_RECORD', message);
}
