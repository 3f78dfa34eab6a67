export const UNKNOWN = '–';

const whole = new Intl.NumberFormat('en-US');
const short = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 });
const SIZES = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
const UNITS = [
  ['d', 86_400],
  ['h', 3_600],
  ['min', 60],
] as const;

export function formatCount(count: number | null | undefined): string {
  return typeof count === 'number' ? whole.format(count) : UNKNOWN;
}

/** Such as `12.3K`. */
export function formatShort(count: number): string {
  return short.format(Math.round(count * 100) / 100);
}

export function formatRate(perSecond: number): string {
  return `${formatShort(perSecond)}/s`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(SIZES.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 100 ? 1 : 0)} ${SIZES[power]}`;
}

/** Such as `1 record` or `1,200 records`. */
export function counted(count: number, noun: string): string {
  return `${whole.format(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatSeconds(seconds: number | null): string {
  if (seconds === null) return UNKNOWN;
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ['s', 1];
  return `${Math.round(seconds / size)} ${unit}`;
}

/** In local time, in a form that the seek field takes back. Producers may give any number, or -1 for none. */
export function formatTime(timestamp: number): string {
  const local = new Date(timestamp - new Date(timestamp).getTimezoneOffset() * 60_000);
  if (timestamp < 0) return UNKNOWN;
  return Number.isNaN(local.getTime()) ? String(timestamp) : local.toISOString().replace('T', ' ').slice(0, -1);
}
