import { LogtopicError } from '../../protocol/errors.ts';
import { printable } from './format.ts';

/** A line on standard error, over any progress line. */
export function note(message: string): void {
  process.stderr.write(`${process.stderr.isTTY ? '\r\x1b[K' : ''}logtopic: ${printable(message)}\n`);
}

export function printJson(value: object): void {
  process.stdout.write(`${JSON.stringify(value, null, 2)}\n`);
}

export function usageError(message: string): LogtopicError {
  return new LogtopicError('INVALID_ARGUMENT', message);
}
