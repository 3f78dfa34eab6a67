import { API_VERSION, partitionObjectName, SET_LABEL } from '../../crds/names.ts';
import { statusOf } from '../../kube/api.ts';
import type { KubeApi } from '../../kube/api.ts';
import { listAndWatch } from '../../kube/watch.ts';
import { partitionName } from './store.ts';
import type { PartitionSpec, PartitionStatus, Store, StoredPartition, StoreWatcher } from './store.ts';

const TIMEOUT_MS = 4_000;

interface LogPartition {
  metadata: { name: string; resourceVersion: string; labels?: Record<string, string> };
  spec: PartitionSpec;
  status?: PartitionStatus;
}

export interface KubernetesStoreOptions {
  readonly api: KubeApi;
  readonly namespace: string;
  /** The broker set's name. Only LogPartitions that carry it as a label are seen. */
  readonly set: string;
  /** Told when the watch breaks. It starts again by itself. */
  readonly onWatchError: (error: unknown) => void;
}

function toStored({ metadata, spec, status }: LogPartition): StoredPartition {
  return { spec, ...(status && { status }), version: metadata.resourceVersion };
}

function nameOf({ spec }: LogPartition): string {
  return partitionName(spec.topic, spec.partition);
}

/** Partition state in LogPartition objects. A swap is an update of the status at a given `resourceVersion`. */
export class KubernetesStore implements Store {
  readonly #options: KubernetesStoreOptions;
  readonly #path: string;

  constructor(options: KubernetesStoreOptions) {
    this.#options = options;
    this.#path = `/apis/${API_VERSION}/namespaces/${options.namespace}/logpartitions`;
  }

  watch(watcher: StoreWatcher): () => void {
    const stop = new AbortController();
    const versions = new Map<string, string>();
    let hasListed = false;
    const changed = (object: LogPartition): void => {
      if (versions.get(nameOf(object)) === object.metadata.resourceVersion) return;
      versions.set(nameOf(object), object.metadata.resourceVersion);
      watcher.changed(toStored(object));
    };
    const removed = (name: string): void => {
      if (versions.delete(name)) watcher.removed(name);
    };
    void listAndWatch<LogPartition>({
      api: this.#options.api,
      path: this.#path,
      labelSelector: `${SET_LABEL}=${this.#options.set}`,
      signal: stop.signal,
      listed(objects) {
        const present = new Set(objects.map(nameOf));
        for (const name of versions.keys()) if (!present.has(name)) removed(name);
        objects.forEach(changed);
        if (!hasListed) watcher.listed();
        hasListed = true;
      },
      changed,
      removed: (object) => removed(nameOf(object)),
      failed: this.#options.onWatchError,
    });
    return () => stop.abort();
  }

  async read(name: string): Promise<StoredPartition | undefined> {
    const { api, set } = this.#options;
    const dash = name.lastIndexOf('-');
    const objectName = partitionObjectName(set, name.slice(0, dash), Number(name.slice(dash + 1)));
    try {
      const path = `${this.#path}/${encodeURIComponent(objectName)}`;
      const object = await api.call<LogPartition>('GET', path, { timeoutMs: TIMEOUT_MS });
      return object.metadata.labels?.[SET_LABEL] === set ? toStored(object) : undefined;
    } catch (error) {
      if (statusOf(error) === 404) return undefined;
      throw error;
    }
  }

  async swap({ spec, version }: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined> {
    const { api, set } = this.#options;
    const name = partitionObjectName(set, spec.topic, spec.partition);
    const metadata = { name, resourceVersion: version };
    const body = { apiVersion: API_VERSION, kind: 'LogPartition', metadata, spec, status };
    try {
      const path = `${this.#path}/${encodeURIComponent(name)}/status`;
      return toStored(await api.call<LogPartition>('PUT', path, { body, timeoutMs: TIMEOUT_MS }));
    } catch (error) {
      if (statusOf(error) === 409 || statusOf(error) === 404) return undefined;
      throw error;
    }
  }
}
