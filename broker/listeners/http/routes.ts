import { LogtopicError } from '../../../protocol/errors.ts';
import { WIRE_PATH } from '../../../protocol/frame.ts';

export const ROUTES =
  `The routes are POST /v1/topics/TOPIC/records, and WebSockets at /v1/topics/TOPIC/produce, ` +
  `/v1/topics/TOPIC/consume and ${WIRE_PATH}. The console is at /console/. Health is at /healthz, and metrics are on the metrics port.`;

export interface TopicTarget {
  readonly route: 'produce' | 'consume' | 'post';
  readonly topic: string;
  readonly query: URLSearchParams;
}

export type Target = TopicTarget | { readonly route: 'wire'; readonly query: URLSearchParams };

/** Which route a request's path and query ask for, if any. */
export function parseTarget(url: string): Target | undefined {
  const [, path, search] = /^([^?]*)(.*)$/s.exec(url)!;
  // The plus sign of a time zone is seldom escaped, and would turn into a space.
  const query = new URLSearchParams(search!.replace(/(from=[^&]*)\+/, '$1%2B'));
  if (path === WIRE_PATH) return { route: 'wire', query };
  const [, topic, last] = /^\/v1\/topics\/([^/]+)\/(produce|consume|records)$/.exec(path!) ?? [];
  if (topic === undefined) return undefined;
  try {
    return { route: last === 'records' ? 'post' : (last as 'produce'), topic: decodeURIComponent(topic), query };
  } catch {
    throw new LogtopicError('BAD_REQUEST', `The topic in the path, ${JSON.stringify(topic)}, has a broken % escape.`);
  }
}

/** A misspelt parameter must not pass for a missing one. */
export function checkParameters(query: URLSearchParams, known: readonly string[]): void {
  for (const name of query.keys()) {
    if (known.includes(name) && query.getAll(name).length === 1) continue;
    const problem = known.includes(name) ? 'is given twice' : 'is unknown';
    const message = `The parameter ${JSON.stringify(name)} ${problem}. This route takes ${known.join(', ') || 'none'}.`;
    throw new LogtopicError('INVALID_ARGUMENT', message);
  }
}

export function partitionIn(query: URLSearchParams): number | undefined {
  const text = query.get('partition');
  if (text === null) return undefined;
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new LogtopicError('INVALID_ARGUMENT', `partition must be a whole number, not ${JSON.stringify(text)}.`);
}
