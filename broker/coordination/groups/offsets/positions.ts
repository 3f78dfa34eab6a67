import type { TopicPartition } from '../../../../protocol/messages/fields.ts';
import type { GroupMap, PositionRecord } from '../records.ts';

export interface Position extends Omit<TopicPartition, 'topic'> {
  record: PositionRecord;
  /** Which native member should own it. Not stored: it follows from the members and the owners. */
  target?: string | undefined;
}

export type KafkaCommit = TopicPartition & { readonly offset: number } & Pick<PositionRecord, 'epoch' | 'metadata'>;

/** What no longer holds once a position has a new offset. */
const MOVED = { start: undefined, epoch: undefined, metadata: undefined };

/** Where one group stands in each of its partitions, whichever protocol its members speak. */
export class Positions {
  readonly #group: string;
  readonly #map: GroupMap;
  readonly #all = new Map<string, Position>();

  constructor(group: string, map: GroupMap) {
    this.#group = group;
    this.#map = map;
  }

  get size(): number {
    return this.#all.size;
  }

  [Symbol.iterator](): Iterator<Position> {
    return this.#all.values();
  }

  get({ topicId, partition }: Omit<TopicPartition, 'topic'>): Position | undefined {
    return this.#all.get(`${partition}/${topicId}`);
  }

  restore(topicId: string, partition: number, record: PositionRecord): Position {
    const position = { topicId, partition, record };
    this.#all.set(`${partition}/${topicId}`, position);
    return position;
  }

  move(at: TopicPartition, offset: number | null, changes?: Partial<PositionRecord>): void {
    const position = this.get(at) ?? this.restore(at.topicId, at.partition, { topic: at.topic, offset: null });
    this.update(position, { ...MOVED, offset, ...changes });
  }

  /** As one of Kafka's clients means it. */
  commit({ offset, epoch, metadata, ...at }: KafkaCommit): void {
    if (offset >= 0) this.move(at, offset, { epoch, metadata });
    else this.move(at, null, { start: { kind: offset === -1 ? 'latest' : 'earliest' } });
  }

  update(position: Position, changes: Partial<PositionRecord>): void {
    position.record = { ...position.record, ...changes };
    this.#map.set('position', [this.#group, position.topicId, position.partition], position.record);
  }

  delete({ topicId, partition }: Position): void {
    this.#all.delete(`${partition}/${topicId}`);
    this.#map.set('position', [this.#group, topicId, partition], null);
  }
}
