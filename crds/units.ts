import { LogtopicError } from '../protocol/errors.ts';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** A Kubernetes quantity, as YAML gives it. */
export type Quantity = number | string;

const BINARY = { Pi: 2 ** 50, Ti: 2 ** 40, Gi: GiB, Mi: MiB, Ki: KiB };
const SUFFIXES: Record<string, number> = { ...BINARY, P: 1e15, T: 1e12, G: 1e9, M: 1e6, k: 1e3, m: 1e-3 };
const TIME_UNITS: Record<string, number> = { w: 7 * DAY, d: DAY, h: HOUR, m: MINUTE, s: SECOND, ms: 1 };

/** Quantities of bytes. The suffix `m` is left out: `500m` is half a byte, and never what was meant. */
export const SIZE_PATTERN = '^[0-9]+(\\.[0-9]+)?([KMGTP]i|[kMGTP]|[eE][0-9]{1,2})?$';
export const CPU_PATTERN = '^[0-9]+(\\.[0-9]+)?m?$';
export const DURATION_PATTERN = '^([0-9]+(\\.[0-9]+)?(ms|s|m|h|d|w))+$';

/** The value of any quantity that is not negative, or NaN. */
export function quantityValue(quantity: Quantity): number {
  const match = /^(\d+(?:\.\d+)?(?:[eE]\d+)?)([KMGTP]i|[mkMGTP])?$/.exec(String(quantity));
  return match ? Number(match[1]) * (match[2] ? SUFFIXES[match[2]]! : 1) : NaN;
}

/** Rounded up, as Kubernetes does, but not for a float's last digit: 1.1 × 1000 is a little over 1100. */
export function millicoresOf(cpu: Quantity): number {
  return Math.ceil(Number((quantityValue(cpu) * 1000).toPrecision(12)));
}

export function parseSize(size: Quantity): number {
  const bytes = new RegExp(SIZE_PATTERN).test(String(size)) ? Math.ceil(quantityValue(size)) : NaN;
  if (Number.isSafeInteger(bytes)) return bytes;
  const message = `${JSON.stringify(size)} is not a size. Write bytes below 8Pi, like 512Ki, 100Mi or 1.5Gi.`;
  throw new LogtopicError('INVALID_CONFIG', message);
}

export function parseDuration(duration: string): number {
  let ms = new RegExp(DURATION_PATTERN).test(duration) ? 0 : NaN;
  for (const [, count, unit] of duration.matchAll(/([\d.]+)(ms|[smhdw])/g)) ms += Number(count) * TIME_UNITS[unit!]!;
  if (Number.isSafeInteger(Math.round(ms))) return Math.round(ms);
  const message = `${JSON.stringify(duration)} is not a duration. Write it like 90s, 72h, 7d or 1h30m.`;
  throw new LogtopicError('INVALID_CONFIG', message);
}

/** The exact quantity, in the form that the API server gives back. */
export function toQuantity(bytes: number): string {
  const unit = Object.entries(BINARY).find(([, size]) => bytes > 0 && bytes % size === 0);
  return unit ? `${bytes / unit[1]}${unit[0]}` : String(bytes);
}

/** For people: about three digits, and still a valid quantity. */
export function formatSize(bytes: number): string {
  const [suffix, size] = Object.entries(BINARY).find(([, unit]) => bytes >= unit) ?? ['', 1];
  const value = bytes / size;
  return `${value >= 100 || size === 1 ? Math.round(value) : Number(value.toPrecision(3))}${suffix}`;
}

export function formatDuration(ms: number): string {
  let left = Math.round(ms);
  let text = '';
  for (const unit of ['d', 'h', 'm', 's', 'ms']) {
    const count = Math.floor(left / TIME_UNITS[unit]!);
    if (count > 0) text += `${count}${unit}`;
    left -= count * TIME_UNITS[unit]!;
  }
  return text || '0s';
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}
