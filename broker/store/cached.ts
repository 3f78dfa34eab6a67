import { API_GRACE_MS } from '../system/restart-cache.ts';
import type { RestartCache } from '../system/restart-cache.ts';
import type { System } from '../system/system.ts';
import { partitionName } from './store.ts';
import type { Store, StoredPartition, StoreWatcher } from './store.ts';

/** Records that the cache has held a whole list. Without it, a topic that is merely missing would be called unknown. */
const LISTED = 'listed';

/**
 * A watch that, if the store cannot list promptly, starts from what it reported to the pod's last process. To the
 * broker that is the same as a watch that lags.
 */
export function watchCached(store: Store, cache: RestartCache, system: System, watcher: StoreWatcher): () => void {
  /** Cached partitions that the store has not mentioned yet. */
  const unconfirmed = new Set(cache.names('partitions'));
  let fromCache = false;
  const timer = system.clock.after(API_GRACE_MS, () => {
    if (!cache.get('broker', LISTED)) return;
    system.logger.warn({ partitions: unconfirmed.size }, 'the store is slow or away; starting from the last list');
    fromCache = true;
    for (const name of unconfirmed) watcher.changed(cache.get('partitions', name) as StoredPartition);
    watcher.listed();
  });
  const removed = (name: string): void => {
    unconfirmed.delete(name);
    cache.set('partitions', name, undefined);
    cache.set('epochs', name, undefined);
    watcher.removed(name);
  };
  const stop = store.watch({
    changed(stored) {
      const name = partitionName(stored.spec.topic, stored.spec.partition);
      unconfirmed.delete(name);
      cache.set('partitions', name, stored);
      watcher.changed(stored);
    },
    removed,
    listed() {
      timer.cancel();
      for (const name of unconfirmed) removed(name);
      cache.set('broker', LISTED, true);
      if (!fromCache) watcher.listed();
    },
  });
  return () => {
    timer.cancel();
    stop();
  };
}
