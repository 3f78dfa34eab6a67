import { API_VERSION, partitionObjectName, SET_LABEL } from '../../crds/names.ts';
import { absentOn } from '../../kube/api.ts';
import { ofSet } from '../../kube/client.ts';
import type { KubeClient } from '../../kube/client.ts';
import type { LogPartition } from '../../kube/kinds.ts';
import { partitionName } from './store.ts';
import type { PartitionStatus, Store, StoredPartition, StoreWatcher } from './store.ts';

const PROMPTLY = { timeoutMs: 4_000 };

export interface KubernetesStoreOptions {
  readonly kube: KubeClient;
  /** The broker set's name. Only LogPartitions that carry it as a label are seen. */
  readonly set: string;
  /** Told when the watch breaks. It starts again by itself. */
  readonly onWatchError: (error: unknown) => void;
}

function toStored({ metadata, spec, status }: LogPartition): StoredPartition {
  return { spec, ...(status && { status }), version: metadata.resourceVersion! };
}

function nameOf({ spec }: LogPartition): string {
  return partitionName(spec.topic, spec.partition);
}

/** Partition state in LogPartition objects. A swap is an update of the status at a given `resourceVersion`. */
export class KubernetesStore implements Store {
  readonly #options: KubernetesStoreOptions;
  /** Of the partitions whose LogTopic has another name than their topic. */
  readonly #logTopics = new Map<string, string>();

  constructor(options: KubernetesStoreOptions) {
    this.#options = options;
  }

  watch(watcher: StoreWatcher): () => void {
    const stop = new AbortController();
    const versions = new Map<string, string | undefined>();
    let hasListed = false;
    const changed = (object: LogPartition): void => {
      if (versions.get(nameOf(object)) === object.metadata.resourceVersion) return;
      versions.set(nameOf(object), object.metadata.resourceVersion);
      if (object.spec.logTopic === undefined) this.#logTopics.delete(nameOf(object));
      else this.#logTopics.set(nameOf(object), object.spec.logTopic);
      watcher.changed(toStored(object));
    };
    const removed = (name: string): void => {
      this.#logTopics.delete(name);
      if (versions.delete(name)) watcher.removed(name);
    };
    void this.#options.kube.watch('LogPartition', {
      ...ofSet(this.#options.set),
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
    const { kube, set } = this.#options;
    const dash = name.lastIndexOf('-');
    const named = {
      topic: name.slice(0, dash),
      partition: Number(name.slice(dash + 1)),
      logTopic: this.#logTopics.get(name),
    };
    const object = await kube.find('LogPartition', partitionObjectName(set, named), PROMPTLY);
    return object?.metadata.labels?.[SET_LABEL] === set ? toStored(object) : undefined;
  }

  async swap({ spec, version }: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined> {
    const { kube, set } = this.#options;
    const name = partitionObjectName(set, spec);
    const metadata = { name, resourceVersion: version };
    const body = { apiVersion: API_VERSION, kind: 'LogPartition', metadata, spec, status };
    const swapped = await kube.updateStatus('LogPartition', name, body, PROMPTLY).catch(absentOn(404, 409));
    return swapped && toStored(swapped);
  }
}
