import type { GroupContext } from './context.ts';
import type { ClassicGroup } from './kafka/classic-group.ts';
import { NativeGroup } from './native/native-group.ts';
import { Positions } from './offsets/positions.ts';
import type { Position } from './offsets/positions.ts';
import type { GroupMap, GroupRecord } from './records.ts';

/** A consumer group: its offsets, and members that all speak either our own protocol or Kafka's classic one. */
export class Group {
  readonly name: string;
  readonly positions: Positions;
  readonly native: NativeGroup;
  classic: ClassicGroup | undefined;
  record: GroupRecord = { kind: 'logtopic' };
  readonly #map: GroupMap;

  constructor(name: string, context: GroupContext) {
    this.name = name;
    this.#map = context.map;
    this.positions = new Positions(name, context.map);
    this.native = new NativeGroup(name, this.positions, context);
  }

  get memberCount(): number {
    return this.native.members.size + (this.classic?.members.size ?? 0);
  }

  topics(): string[] {
    const topics = new Set<string>();
    for (const { record } of [...this.native.members.values(), ...(this.classic?.members.values() ?? [])]) {
      for (const topic of record.topics) topics.add(topic);
    }
    for (const { record } of this.positions) topics.add(record.topic);
    return [...topics];
  }

  configure(changes: Partial<GroupRecord>): void {
    this.record = { ...this.record, ...changes };
    this.#map.set('group', [this.name], this.record);
  }

  /** Drops the positions in one topic or, without `topicId`, in all. */
  forget(topicId?: string): void {
    for (const position of this.positions) {
      if (topicId === undefined || position.topicId === topicId) this.drop(position);
    }
  }

  drop(position: Position): void {
    this.native.forget(position);
    this.positions.delete(position);
  }
}
