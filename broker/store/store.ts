import type { PartitionSpec, PartitionStatus } from '../../crds/partition.ts';

export * from '../../crds/partition.ts';

export interface StoredPartition {
  readonly spec: PartitionSpec;
  readonly status?: PartitionStatus;
  /** Opaque. It changes with every write, to the spec or to the status. */
  readonly version: string;
}

export interface StoreWatcher {
  /** Called for each partition that exists and after each change. It may come late, and skip versions. */
  changed(partition: StoredPartition): void;
  removed(name: string): void;
  /** Called once, when every partition that existed at the start has been reported. */
  listed(): void;
}

/**
 * The only agreed state of a broker set. Partitions go by `partitionName`. A call that cannot reach the store, or
 * gets no answer within a few seconds, rejects with STORE_UNAVAILABLE; a swap that rejects may still land later.
 */
export interface Store {
  /** Keeps watching through any failure, until the returned function is called. */
  watch(watcher: StoreWatcher): () => void;
  /** The current state, never a cached one. */
  read(name: string): Promise<StoredPartition | undefined>;
  /** Writes the status if the partition is still at `seen.version`. Gives `undefined` if it has moved or is gone. */
  swap(seen: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined>;
}

/** A store whose specs we write ourselves. On Kubernetes, the operator does. */
export interface WritableStore extends Store {
  list(): Promise<StoredPartition[]>;
  /** Adds the partition unless one has its name. Either way, gives the one that is stored. */
  create(spec: PartitionSpec): Promise<StoredPartition>;
  /** Replaces the spec of a partition and keeps its status, or adds the partition. An equal spec writes nothing. */
  apply(spec: PartitionSpec): Promise<void>;
  remove(name: string): Promise<void>;
}
