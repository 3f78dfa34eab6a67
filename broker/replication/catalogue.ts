import { partitionName } from '../store/store.ts';
import type { StoredPartition } from '../store/store.ts';

interface Topic {
  readonly partitions: Map<number, StoredPartition>;
  /** The last whole list, which outlives the moments in which a growing topic is half written. */
  whole: readonly StoredPartition[] | undefined;
  stale: boolean;
}

/** Every partition of the broker set, as the watch last reported it. */
export class Catalogue {
  readonly #byName = new Map<string, StoredPartition>();
  readonly #topics = new Map<string, Topic>();

  set(stored: StoredPartition): void {
    const { topic: name, partition } = stored.spec;
    this.#byName.set(partitionName(name, partition), stored);
    const topic = this.#topics.get(name) ?? {
      partitions: new Map<number, StoredPartition>(),
      whole: undefined,
      stale: true,
    };
    this.#topics.set(name, topic);
    topic.partitions.set(partition, stored);
    topic.stale = true;
  }

  delete(name: string): void {
    const spec = this.#byName.get(name)?.spec;
    const topic = spec && this.#topics.get(spec.topic);
    if (!topic) return;
    this.#byName.delete(name);
    topic.partitions.delete(spec.partition);
    topic.stale = true;
    if (topic.partitions.size === 0) this.#topics.delete(spec.topic);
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
}
