import { LogtopicError } from '../protocol/errors.ts';

/** Options that have been checked, with their defaults filled in. */
export type Checked<T> = { readonly [K in keyof T]-?: NonNullable<T[K]> };

/** Checks for what applications pass in, since not all of them are written in TypeScript. */
export function invalid(name: string, value: unknown, wanted: string): LogtopicError {
  const shown = typeof value === 'string' ? JSON.stringify(value) : String(value);
  return new LogtopicError('INVALID_ARGUMENT', `${name} must be ${wanted}, not ${shown}.`);
}

export function wholeNumber(name: string, value: number, min: number, max = Number.MAX_SAFE_INTEGER): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  throw invalid(name, value, `a whole number ${range}`);
}

export function duration(name: string, value: number, min = 0): number {
  if (typeof value === 'number' && value >= min) return value;
  throw invalid(name, value, `a number of milliseconds, at least ${min}`);
}

export function choice<const T extends string>(name: string, value: T, choices: readonly T[]): T {
  if (choices.includes(value)) return value;
  throw invalid(name, value, `one of ${choices.join(', ')}`);
}

export function topicName(value: string): string {
  if (typeof value === 'string' && value.length > 0 && value.length <= 249) return value;
  throw invalid('topic', value, 'a name of 1 to 249 characters');
}

export const DEFAULT_URL = 'ws://127.0.0.1:9480';

/** An address, or a list of them, may stand in for the options of `connect`. */
export function withUrl<T extends { url?: unknown }>(options: T | string | URL | readonly string[]): T {
  if (typeof options === 'string' || options instanceof URL) return { url: String(options) } as T;
  return (Array.isArray(options) ? { url: options } : options) as T;
}

const SCHEMES: Readonly<Record<string, string>> = { 'ws:': 'ws:', 'wss:': 'wss:', 'http:': 'ws:', 'https:': 'wss:' };

/** Bases such as `ws://host:9480`, from a list or from text with commas. A path is kept, for an Ingress. */
export function parseUrls(urls: string | readonly string[]): string[] {
  const texts = (Array.isArray(urls) ? urls : [urls]).flatMap((text) => String(text).split(','));
  const bases = texts.map((text) => text.trim()).filter((text) => text !== '');
  if (bases.length === 0) throw invalid('url', urls, 'an address such as ws://127.0.0.1:9480');
  return [...new Set(bases.map(parseUrl))];
}

function parseUrl(text: string): string {
  const whole = text.includes('://') ? text : `ws://${text}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  if (url && (url.username || url.password || url.search)) {
    // The address is not repeated: what it carries may be a secret.
    throw new LogtopicError('INVALID_ARGUMENT', `The address of ${url.host} must have no user, password or query.`);
  }
  const scheme = url && SCHEMES[url.protocol];
  if (!url || !scheme) throw invalid('url', text, 'an address such as ws://127.0.0.1:9480 or wss://logs.example.com');
  return `${scheme}//${url.host}${url.pathname.replace(/(\/v1\/wire)?\/*$/, '')}`;
}
