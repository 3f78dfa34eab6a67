import type { TopicPartition } from '../../../../protocol/messages/fields.ts';

type InGroup = TopicPartition & { readonly group: string };

const keyOf = ({ topicId, partition }: Omit<TopicPartition, 'topic'>): string => `${partition}/${topicId}`;

/** The positions that open transactions may still move. Nobody may start reading from one of those. */
export class UnstablePositions {
  readonly #groups = new Map<string, Map<string, { topic: string; partition: number; count: number }>>();

  has(group: string, at: Omit<TopicPartition, 'topic'>): boolean {
    return this.#groups.get(group)?.has(keyOf(at)) ?? false;
  }

  of(group: string): { topic: string; partition: number }[] {
    return Array.from(this.#groups.get(group)?.values() ?? [], ({ topic, partition }) => ({ topic, partition }));
  }

  /** Gives whether it was stable until now. */
  add(at: InGroup): boolean {
    if (!this.#groups.has(at.group)) this.#groups.set(at.group, new Map());
    const positions = this.#groups.get(at.group)!;
    const count = (positions.get(keyOf(at))?.count ?? 0) + 1;
    positions.set(keyOf(at), { topic: at.topic, partition: at.partition, count });
    return count === 1;
  }

  /** Gives whether it is stable now. */
  remove(at: InGroup): boolean {
    const positions = this.#groups.get(at.group)!;
    if (--positions.get(keyOf(at))!.count > 0) return false;
    positions.delete(keyOf(at));
    if (positions.size === 0) this.#groups.delete(at.group);
    return true;
  }
}
