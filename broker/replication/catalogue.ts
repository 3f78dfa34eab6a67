import { isDeleted, partitionName } from '../store/store.ts';
import type { PartitionSpec, StoredPartition } from '../store/store.ts';

interface Topic {
  readonly partitions: Map<number, StoredPartition>;
  /** The last whole list, which outlives the moments in which a growing topic is half written. */
  whole: readonly StoredPartition[] | undefined;
  stale: boolean;
  declared?: boolean | undefined;
}

/** Every partition of the broker set, as the watch last reported it. A topic that is being deleted is not listed. */
export class Catalogue {
  readonly #byName = new Map<string, StoredPartition>();
  readonly #topics = new Map<string, Topic>();

  set(stored: StoredPartition): void {
    const { topic: name, partition } = stored.spec;
    this.#byName.set(partitionName(name, partition), stored);
    if (isDeleted(stored.spec)) return this.#unlist(stored.spec);
    const topic: Topic = this.#topics.get(name) ?? {
      partitions: new Map<number, StoredPartition>(),
      whole: undefined,
      stale: true,
    };
    this.#topics.set(name, topic);
    topic.partitions.set(partition, stored);
    topic.stale = true;
    topic.declared = undefined;
  }

  delete(name: string): void {
    const spec = this.#byName.get(name)?.spec;
    this.#byName.delete(name);
    if (spec) this.#unlist(spec);
  }

  /** Whether any partition of the topic, even of a half-made one, is not from a program's creation. */
  isDeclared(name: string): boolean {
    const topic = this.#topics.get(name);
    if (!topic) return false;
    return (topic.declared ??= [...topic.partitions.values()].some(({ spec }) => spec.creation === undefined));
  }

  get(name: string): StoredPartition | undefined {
    return this.#byName.get(name);
  }

  all(): Iterable<StoredPartition> {
    return this.#byName.values();
  }

  topics(): string[] {
    return [...this.#topics.keys()].filter((name) => this.topic(name) !== undefined);
  }

  /** Never a count that the topic was not given, since producers hash keys over it. */
  topic(name: string): readonly StoredPartition[] | undefined {
    const topic = this.#topics.get(name);
    if (topic?.stale) {
      const present: StoredPartition[] = [];
      const topicId = topic.partitions.get(0)?.spec.topicId;
      for (let next; (next = topic.partitions.get(present.length)) && next.spec.topicId === topicId;)
        present.push(next);
      const counts = [...present.map(({ spec }) => spec.partitions), topic.whole?.length ?? 0];
      const count = Math.max(0, ...counts.filter((candidate) => candidate <= present.length));
      topic.whole = count > 0 ? present.slice(0, count) : undefined;
      topic.stale = false;
    }
    return topic?.whole;
  }

  #unlist({ topic: name, partition }: PartitionSpec): void {
    const topic = this.#topics.get(name);
    if (!topic) return;
    topic.partitions.delete(partition);
    topic.stale = true;
    topic.declared = undefined;
    if (topic.partitions.size === 0) this.#topics.delete(name);
  }
}
