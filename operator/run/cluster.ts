import { SET_LABEL } from '../../crds/names.ts';
import type { KubeClient } from '../../kube/client.ts';
import { KINDS } from '../../kube/kinds.ts';
import type { AnyObject, Kind, LogTopic, Objects } from '../../kube/kinds.ts';
import { sleep, systemClock } from '../../util/clock.ts';
import { setOf } from '../names.ts';
import { SET_KINDS } from '../snapshot.ts';
import type { SetKind, SetObjects } from '../snapshot.ts';
import { readinessOf } from '../plan/nodes.ts';
import { Cache } from './cache.ts';

export interface ViewOptions {
  readonly kube: KubeClient;
  /** Empty: all of them. */
  readonly namespaces: readonly string[];
  readonly signal: AbortSignal;
  /** Something of the broker set `NAMESPACE/NAME` has changed. */
  readonly touched: (key: string) => void;
  readonly failed: (kind: Kind | 'APIGroup', error: unknown) => void;
}

function keyOf(kind: Kind, object: AnyObject): string {
  if (KINDS[kind].clusterWide) return '';
  const { namespace, labels } = object.metadata ?? {};
  const set = kind === 'LogTopic' ? setOf(object as LogTopic) : labels?.[SET_LABEL];
  return `${namespace}/${set}`;
}

/** Items of a list lack their kind, and no plan reads who wrote which field, or anything of a node but its labels and health. */
function trim(kind: Kind, object: AnyObject): AnyObject {
  const { managedFields, ...metadata } = object.metadata ?? {};
  const kept = kind === 'Node' ? { status: readinessOf(object) } : object;
  return { ...kept, apiVersion: KINDS[kind].apiVersion, kind, metadata };
}

/** The operator's view of the cluster: one watch for each kind, of our own objects only. */
export class ClusterView {
  readonly #options: ViewOptions;
  readonly #caches = new Map<string, Cache<AnyObject>>();
  /** Known once `start` has resolved. */
  assignsUserIds = false;

  constructor(options: ViewOptions) {
    this.#options = options;
  }

  /** Resolves once everything has been listed, or the signal has ended the watches. */
  async start(): Promise<void> {
    const { namespaces } = this.#options;
    const scopes = namespaces.length > 0 ? [...new Set(namespaces)] : [''];
    await Promise.all([
      this.#learnPlatform(),
      this.#watch('Node', ''),
      this.#watch('StorageClass', ''),
      ...SET_KINDS.flatMap((kind) => scopes.map((namespace) => this.#watch(kind, namespace))),
    ]);
  }

  /** A copy, which later events leave alone. */
  objectsOf(namespace: string, set: string): SetObjects {
    const copy = (kind: SetKind): unknown => new Map(this.#cache(kind, namespace).group(`${namespace}/${set}`));
    return Object.fromEntries(SET_KINDS.map((kind) => [kind, copy(kind)])) as SetObjects;
  }

  topicCount(key: string): number {
    return this.#cache('LogTopic', key.split('/')[0]!)?.group(key).size ?? 0;
  }

  clusterWide<K extends 'Node' | 'StorageClass'>(kind: K): ReadonlyMap<string, Objects[K]> {
    return this.#cache(kind, '').group('');
  }

  get<K extends SetKind>(kind: K, namespace: string, name: string): Objects[K] | undefined {
    return this.#cache(kind, namespace).get(namespace, name);
  }

  all<K extends SetKind>(kind: K): Objects[K][] {
    const caches = [...this.#caches].filter(([id]) => id.startsWith(`${kind}/`));
    return caches.flatMap(([, cache]) => [...cache.all()]) as Objects[K][];
  }

  wrote(kind: SetKind, object: AnyObject): void {
    this.#cache<SetKind>(kind, object.metadata?.namespace ?? '').wrote(trim(kind, object));
  }

  async #learnPlatform(): Promise<void> {
    const { kube, signal, failed } = this.#options;
    while (!signal.aborted) {
      try {
        this.assignsUserIds = await kube.assignsUserIds(signal);
        return;
      } catch (error) {
        if (!signal.aborted) failed('APIGroup', error);
        await sleep(systemClock, 2000, signal).catch(() => {});
      }
    }
  }

  #cache<K extends Kind>(kind: K, namespace: string): Cache<Objects[K]> {
    return (this.#caches.get(`${kind}/`) ?? this.#caches.get(`${kind}/${namespace}`)) as unknown as Cache<Objects[K]>;
  }

  #watch(kind: Kind, namespace: string): Promise<void> {
    const { kube, signal, touched, failed } = this.#options;
    const isOurs = kind !== 'LogTopic' && !KINDS[kind].clusterWide;
    const cache = new Cache<AnyObject>(
      (object) => keyOf(kind, object),
      (key) => key !== '' && touched(key),
    );
    this.#caches.set(`${kind}/${namespace}`, cache);
    const trimmed = (object: AnyObject): AnyObject => trim(kind, object);
    return new Promise((resolve) => {
      const watching = kube.in(namespace).watch(kind, {
        signal,
        labelSelector: isOurs ? SET_LABEL : undefined,
        listed(objects, version) {
          cache.listed(objects.map(trimmed), version);
          resolve();
        },
        changed: (object) => cache.changed(trimmed(object)),
        removed: (object) => cache.removed(object),
        failed: (error) => failed(kind, error),
      });
      void watching.then(resolve);
    });
  }
}
