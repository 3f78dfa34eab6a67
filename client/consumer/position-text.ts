import type { Position } from './position.ts';

const UNIT_MS: Readonly<Record<string, number>> = { ms: 1, s: 1e3, m: 6e4, h: 3.6e6, d: 8.64e7, w: 6.048e8 };
const DURATION_PART = /(\d+(?:\.\d+)?)(ms|[smhdw])/g;
const ISO_TIME = /^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:[.,]\d+)?)? ?(Z|[+-]\d\d(?::?\d\d)?)?)?$/i;

/** `earliest`, `latest`, an offset, an ISO 8601 time (local, unless it has a zone), or an age such as `15m`. */
export function positionFromText(text: string, nowMs: number): Position | undefined {
  if (text === 'earliest' || text === 'latest') return text;
  if (/^\d+$/.test(text)) return Number.isSafeInteger(Number(text)) ? Number(text) : undefined;
  const ageMs = durationFromText(text);
  return ageMs === undefined ? timeOf(text) : new Date(Math.max(0, nowMs - ageMs));
}

/** Such as `1h30m`, in milliseconds. */
export function durationFromText(text: string): number | undefined {
  if (text === '' || text.replace(DURATION_PART, '') !== '') return undefined;
  const parts = [...text.matchAll(DURATION_PART)];
  return Math.round(parts.reduce((sum, [, amount, unit]) => sum + Number(amount) * UNIT_MS[unit!]!, 0));
}

function timeOf(text: string): Date | undefined {
  const match = ISO_TIME.exec(text);
  if (!match) return undefined;
  const [, year, month, day, clock = '00:00', seconds = ':00', zone = ''] = match;
  // `Date` would take 30 February as a day in March.
  if (new Date(`${year}-${month}-${day}`).getUTCDate() !== Number(day)) return undefined;
  const offset =
    zone.length > 1 ? `${zone.slice(0, 3)}:${zone.length > 3 ? zone.slice(-2) : '00'}` : zone.toUpperCase();
  const time = new Date(`${year}-${month}-${day}T${clock}${seconds.replace(',', '.')}${offset}`);
  return Number.isNaN(time.getTime()) ? undefined : time;
}
