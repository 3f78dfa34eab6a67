/**
 * What a broker keeps for its own next process, so that it can start while the Kubernetes API is away. It lives and
 * dies with the pod. It is never on the volume, where a snapshot would carry it to another time.
 *
 * Calls are synchronous, and an entry is written before the broker acts on it. So an entry is either absent or no
 * older than anything that a process of this pod has acted on.
 */
export interface RestartCache {
  /** `undefined` if there is no such entry. */
  get(section: CacheSection, name: string): unknown;
  /** Stores the value as JSON, or with `undefined` removes the entry. */
  set(section: CacheSection, name: string, value: unknown): void;
  names(section: CacheSection): string[];
}

export const CACHE_SECTIONS = ['broker', 'partitions', 'epochs'] as const;
export type CacheSection = (typeof CACHE_SECTIONS)[number];

/** How long the API has to answer a starting broker before the cache is used. */
export const API_GRACE_MS = 1_000;

export const noRestartCache: RestartCache = { get: () => undefined, set: () => {}, names: () => [] };
