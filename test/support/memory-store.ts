import { isDeepStrictEqual } from 'node:util';
import { partitionName } from '../../broker/store/store.ts';
import type {
  PartitionSpec,
  PartitionStatus,
  StoredPartition,
  StoreWatcher,
  WritableStore,
} from '../../broker/store/store.ts';

/** A store for brokers that share one process. A write takes effect before its call returns. */
export class MemoryStore implements WritableStore {
  readonly #partitions = new Map<string, StoredPartition>();
  readonly #watchers = new Set<StoreWatcher>();
  #version = 0;

  watch(watcher: StoreWatcher): () => void {
    this.#watchers.add(watcher);
    for (const stored of this.#partitions.values()) this.#tell(watcher, () => watcher.changed(stored));
    this.#tell(watcher, () => watcher.listed());
    return () => this.#watchers.delete(watcher);
  }

  read(name: string): Promise<StoredPartition | undefined> {
    return Promise.resolve(this.#partitions.get(name));
  }

  list(): Promise<StoredPartition[]> {
    return Promise.resolve([...this.#partitions.values()]);
  }

  swap(seen: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined> {
    const current = this.#current(seen.spec);
    return Promise.resolve(current?.version === seen.version ? this.#write(current.spec, status) : undefined);
  }

  create(spec: PartitionSpec): Promise<StoredPartition> {
    return Promise.resolve(this.#current(spec) ?? this.#write(spec, undefined));
  }

  apply(spec: PartitionSpec): Promise<void> {
    const current = this.#current(spec);
    if (!isDeepStrictEqual(current?.spec, spec)) this.#write(spec, current?.status);
    return Promise.resolve();
  }

  remove(name: string): Promise<void> {
    if (this.#partitions.delete(name)) {
      for (const watcher of this.#watchers) this.#tell(watcher, () => watcher.removed(name));
    }
    return Promise.resolve();
  }

  #current({ topic, partition }: PartitionSpec): StoredPartition | undefined {
    return this.#partitions.get(partitionName(topic, partition));
  }

  #write(spec: PartitionSpec, status: PartitionStatus | undefined): StoredPartition {
    const stored = { spec, ...(status && { status }), version: String(++this.#version) };
    this.#partitions.set(partitionName(spec.topic, spec.partition), stored);
    for (const watcher of this.#watchers) this.#tell(watcher, () => watcher.changed(stored));
    return stored;
  }

  /** Later, as with any other store, so that a watcher is never called from inside its own write. */
  #tell(watcher: StoreWatcher, call: () => void): void {
    queueMicrotask(() => this.#watchers.has(watcher) && call());
  }
}
