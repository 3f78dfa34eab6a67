/** Positions as people type them, and as addresses hold them. */
import { positionFromText } from '../../client/consumer/position-text.ts';
import type { Position } from '../../client/consumer/position.ts';
import type { Place } from './row.ts';

/** An offset in each of some partitions. */
export type Cursor = ReadonlyMap<number, number>;

export const POSITION_HINT = 'earliest, offset, 15m or 2026-01-31 14:00';

/** The page prints offsets with commas, so it takes them back. */
function plainNumber(text: string): string {
  return /^\d{1,3}(,\d{3})+$/.test(text) ? text.replaceAll(',', '') : text;
}

export function parsePosition(text: string, nowMs: number): Position {
  const position = positionFromText(plainNumber(text.trim()), nowMs);
  if (position !== undefined) return position;
  throw new Error(
    `${JSON.stringify(text)} is not a position. ` +
      'Give earliest, latest, an offset, an age such as 15m, or a time such as 2026-01-31 14:00.',
  );
}

/** Such as `3 / 4321`. */
export function parsePlace(text: string): Place | undefined {
  const [, partition, offset] = /^\s*(\d+)\s*\/\s*([\d,]+)\s*$/.exec(text) ?? [];
  const place = { partition: Number(partition), offset: Number(plainNumber(offset ?? 'none')) };
  return Number.isSafeInteger(place.offset) ? place : undefined;
}

export function parseWhole(name: string, text: string, least: number, most = Number.MAX_SAFE_INTEGER): number {
  const number = /^\d+$/.test(text) ? Number(text) : NaN;
  if (number >= least && number <= most) return number;
  const range = most === Number.MAX_SAFE_INTEGER ? `of ${least} or more` : `from ${least} to ${most}`;
  throw new Error(`${name} must be a whole number ${range}, not ${JSON.stringify(text)}.`);
}

/** Undefined stands for all of them. */
export function parsePartition(text: string | undefined): number | undefined {
  return text ? parseWhole('The partition', text, 0) : undefined;
}

export function formatCursor(cursor: Cursor): string {
  return [...cursor].map(([partition, offset]) => `${partition}.${offset}`).join('_');
}

export function parseCursor(text = ''): Cursor {
  if (!/^(\d+\.\d+(_|$))*$/.test(text)) throw new Error('The place in this address is damaged. Seek again.');
  return new Map(
    [...text.matchAll(/(\d+)\.(\d+)/g)].map(([, partition, offset]) => [Number(partition), Number(offset)]),
  );
}
