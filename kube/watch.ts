import { backoffMs } from '../util/backoff.ts';
import { sleep, systemClock } from '../util/clock.ts';
import { refusal, statusOf, withQuery } from './api.ts';
import type { KubeApi } from './api.ts';

const PAGE_SIZE = 500;
/** The server ends each watch after one to two times this, and the list that follows mends whatever was missed. */
const WATCH_SECONDS = 300;
/** A healthy watch carries a bookmark every minute. */
const SILENCE_MS = 90_000;
const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 5_000;

export interface Selectors {
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
}

export interface WatchOptions<T> extends Selectors {
  readonly api: KubeApi;
  /** A collection, such as `/api/v1/namespaces/shop/pods`. */
  readonly path: string;
  readonly silenceMs?: number;
  readonly signal: AbortSignal;
  /** Everything that exists, as of `version`. It replaces all that was reported before. */
  listed(objects: T[], version: string): void;
  changed(object: T): void;
  removed(object: T): void;
  /** The loop goes on by itself. */
  failed(error: unknown): void;
}

interface List<T> {
  items: T[];
  metadata: { resourceVersion: string; continue?: string };
}

type WatchEvent<T> =
  | { type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK'; object: T }
  | { type: 'ERROR'; object: { code: number; message: string } };

/** Lists, then watches, and starts over whenever the watch ends, fails or falls silent. Ends only with `signal`. */
export async function listAndWatch<T>(options: WatchOptions<T>): Promise<void> {
  const { signal } = options;
  for (let retries = 0; !signal.aborted;) {
    const startedAt = systemClock.elapsed();
    try {
      await watch(options, await list(options));
    } catch (error) {
      // 410 only says that the version we had is too old.
      if (!signal.aborted && statusOf(error) !== 410) options.failed(error);
    }
    const lasted = systemClock.elapsed() - startedAt > LONGEST_RETRY_MS;
    retries = lasted ? 0 : retries + 1;
    await sleep(systemClock, backoffMs(retries, FIRST_RETRY_MS, LONGEST_RETRY_MS, Math.random), signal).catch(() => {});
  }
}

function urlOf({ path, labelSelector, fieldSelector }: WatchOptions<never>, query: Record<string, string>): string {
  return withQuery(path, { ...query, labelSelector, fieldSelector });
}

/** Never with `resourceVersion=0`, which lets a lagging API server answer from the past. */
async function list<T>(options: WatchOptions<T>): Promise<string> {
  const objects: T[] = [];
  let page: List<T> | undefined;
  do {
    const next = page?.metadata.continue;
    const url = urlOf(options, { limit: String(PAGE_SIZE), ...(next && { continue: next }) });
    page = await options.api.call<List<T>>('GET', url, { signal: options.signal });
    objects.push(...page.items);
  } while (page.metadata.continue);
  options.signal.throwIfAborted();
  options.listed(objects, page.metadata.resourceVersion);
  return page.metadata.resourceVersion;
}

async function watch<T>(options: WatchOptions<T>, resourceVersion: string): Promise<void> {
  const { api, signal, silenceMs = SILENCE_MS } = options;
  const timeoutSeconds = String(Math.round(WATCH_SECONDS * (1 + Math.random())));
  const url = urlOf(options, { watch: 'true', allowWatchBookmarks: 'true', resourceVersion, timeoutSeconds });
  const attempt = new AbortController();
  const end = (): void => attempt.abort();
  const silence = setTimeout(end, silenceMs);
  signal.addEventListener('abort', end);
  try {
    signal.throwIfAborted();
    for await (const line of api.lines(url, attempt.signal)) {
      if (signal.aborted) return;
      silence.refresh();
      const event = JSON.parse(line) as WatchEvent<T>;
      if (event.type === 'ERROR') throw refusal(`a watch of ${options.path}`, event.object.code, event.object.message);
      if (event.type === 'DELETED') options.removed(event.object);
      else if (event.type !== 'BOOKMARK') options.changed(event.object);
    }
  } catch (error) {
    if (!attempt.signal.aborted) throw error;
  } finally {
    clearTimeout(silence);
    signal.removeEventListener('abort', end);
    end();
  }
}
