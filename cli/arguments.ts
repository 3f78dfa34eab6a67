// For commander, which puts the flag and the value before these messages.
import { InvalidArgumentError } from 'commander';
import { durationFromText, positionFromText } from '../client/position-text.ts';
import type { Position } from '../client/position.ts';

export function parseWholeNumber(text: string): number {
  if (/^\d+$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new InvalidArgumentError('Give a whole number, 0 or more.');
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
