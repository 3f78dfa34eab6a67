// For commander, which puts the flag and the value before these messages.
import { InvalidArgumentError } from 'commander';
import { durationFromText, positionFromText } from '../../client/consumer/position-text.ts';
import type { Position } from '../../client/consumer/position.ts';
import type { HeaderInput } from '../../protocol/records/batch-builder.ts';
import { messageOf } from '../../protocol/errors.ts';

export function parseWholeNumber(text: string): number {
  if (/^\d+$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new InvalidArgumentError('Give a whole number, 0 or more.');
}

export function between(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`);
  };
}

/** For a flag that may be repeated. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** In milliseconds. */
export function parseDuration(text: string): number {
  const ms = durationFromText(text);
  if (ms === undefined) throw new InvalidArgumentError('Give a duration such as 500ms, 30s, 15m or 1h30m.');
  return ms;
}

export function parsePosition(text: string): Position {
  const position = positionFromText(text, Date.now());
  if (position !== undefined) return position;
  throw new InvalidArgumentError(
    'Give earliest, latest, an offset, a time such as 2025-06-30T14:00:00Z, or an age such as 15m.',
  );
}

/** A time, or an offset. */
export function parseLimit(text: string): Date | number {
  const position = positionFromText(text, Date.now());
  if (position !== undefined && typeof position !== 'string') return position;
  throw new InvalidArgumentError('Give an offset, a time such as 2025-06-30T14:00:00Z, or an age such as 15m.');
}

export function parsePattern(text: string): RegExp {
  try {
    return new RegExp(text, 'm');
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}. Put a backslash before a character that is meant as it is.`);
  }
}

export function parseHeader(text: string, earlier: HeaderInput[] = []): HeaderInput[] {
  const [, key, value] = /^([^=]+)=(.*)$/s.exec(text) ?? /^([^:]+): ?(.*)$/s.exec(text) ?? [];
  if (key === undefined) throw new InvalidArgumentError('Give a name and a value, such as source=shop.');
  return [...earlier, { key, value: value! }];
}

export function parseDelimiter(text: string): string {
  if (text === 'tab' || text === '\\t') return '\t';
  if (text.length === 1 && !'"\r\n'.includes(text)) return text;
  throw new InvalidArgumentError('Give one character, such as ";", or the word tab.');
}
