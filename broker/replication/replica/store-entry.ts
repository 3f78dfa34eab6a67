import { partitionName } from '../../store/store.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition } from '../../store/store.ts';
import type { Context } from '../context.ts';
import { holders } from '../rules/statuses.ts';

/** One partition's spec and status in the store. Every status that comes by, however it comes, goes to `onStatus`. */
export class StoreEntry {
  readonly name: string;
  readonly #context: Context;
  readonly #onStatus: (status: PartitionStatus) => void;
  #spec: PartitionSpec;
  #stored: StoredPartition;

  constructor(context: Context, stored: StoredPartition, onStatus: (status: PartitionStatus) => void) {
    this.name = partitionName(stored.spec.topic, stored.spec.partition);
    this.#context = context;
    this.#onStatus = onStatus;
    this.#spec = stored.spec;
    this.#stored = stored;
  }

  /** From the watch alone, so it never goes back. */
  get spec(): PartitionSpec {
    return this.#spec;
  }

  /** The last to arrive, which need not be the newest. */
  get stored(): StoredPartition {
    return this.#stored;
  }

  /** The other brokers that hold a replica. */
  get others(): number[] {
    return holders(this.#spec).filter((broker) => broker !== this.#context.broker);
  }

  /** How a request to a peer names the partition and this broker. */
  get named(): { topic: string; topicId: string; partition: number; from: number } {
    const { topic, topicId, partition } = this.#spec;
    return { topic, topicId, partition, from: this.#context.broker };
  }

  watched(stored: StoredPartition): void {
    this.#spec = stored.spec;
    this.#take(stored);
  }

  /** Gives `undefined` if the partition is gone, or is now another topic's. */
  async refresh(): Promise<StoredPartition | undefined> {
    return this.#take(await this.#context.store.read(this.name));
  }

  async swap(seen: StoredPartition, status: PartitionStatus): Promise<StoredPartition | undefined> {
    return this.#take(await this.#context.store.swap(seen, status));
  }

  #take(stored: StoredPartition | undefined): StoredPartition | undefined {
    if (stored?.spec.topicId !== this.#spec.topicId) return undefined;
    this.#stored = stored;
    if (stored.status) this.#onStatus(stored.status);
    return stored;
  }
}
