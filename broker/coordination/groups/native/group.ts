import type { TopicPartition } from '../../../../protocol/messages/fields.ts';
import type { GroupGrant, GroupTarget } from '../../../../protocol/messages/group.ts';
import type { Request } from '../../../../protocol/messages/operations.ts';
import { assign } from './assignor.ts';
import type { ClassicGroup } from '../kafka/classic-group.ts';
import { encodeKey } from '../records.ts';
import type { GroupRecord, MemberRecord, PositionRecord } from '../records.ts';

/** What a group's decisions lead to. Nobody may learn of a decision until its writes are committed. */
export interface Effects {
  write(key: string, value: object | null): void;
  /** The member's partitions have changed, or it is no longer a member. */
  notify(group: string, member: string): void;
  nextGeneration(): string;
}

export interface TopicShape {
  readonly topic: string;
  readonly topicId: string;
  readonly partitions: number;
}

export interface Position {
  readonly key: string;
  readonly topicId: string;
  readonly partition: number;
  record: PositionRecord;
  /** Who should own it. Not stored: it follows from the members and the owners. */
  target?: string | undefined;
}

export interface NativeMember {
  record: MemberRecord;
  /** Changes whenever its grants do. */
  generation: string;
}

/** What no longer holds once a position has a new offset. */
const MOVED = { start: undefined, epoch: undefined, metadata: undefined };

type Commit = Request<'groupCommit'>['offsets'][number];

/**
 * One group's members, owners and offsets: a state machine with no I/O and no clock.
 *
 * A partition goes from free to owned, perhaps to revoking, and back to free; it is never given while it is owned.
 * All of that is stored, so a new coordinator knows the owners and members carry on undisturbed.
 */
export class Group {
  readonly name: string;
  /** Its members of Kafka's classic protocol. While there are any it has none of our own, and the reverse. */
  classic: ClassicGroup | undefined;
  readonly #effects: Effects;
  readonly #members = new Map<string, NativeMember>();
  readonly #positions = new Map<string, Position>();
  /** The topics as this coordinator last saw them. Positions in any other topic are left as they are. */
  readonly #shapes = new Map<string, TopicShape>();
  #record: GroupRecord = { kind: 'logtopic' };

  constructor(name: string, effects: Effects) {
    this.name = name;
    this.#effects = effects;
  }

  get record(): GroupRecord {
    return this.#record;
  }

  get members(): ReadonlyMap<string, Readonly<NativeMember>> {
    return this.#members;
  }

  /** Members of either kind. */
  get memberCount(): number {
    return this.#members.size + (this.classic?.members.size ?? 0);
  }

  get positions(): ReadonlyMap<string, Readonly<Position>> {
    return this.#positions;
  }

  position(topicId: string, partition: number): Readonly<Position> | undefined {
    return this.#positions.get(this.#key(topicId, partition));
  }

  topics(): string[] {
    const topics = new Set<string>();
    for (const { record } of this.#members.values()) for (const topic of record.topics) topics.add(topic);
    for (const { record } of this.classic?.members.values() ?? []) for (const topic of record.topics) topics.add(topic);
    for (const { record } of this.#positions.values()) topics.add(record.topic);
    return [...topics];
  }

  restoreRecord(record: GroupRecord): void {
    this.#record = record;
  }

  restoreMember(member: string, record: MemberRecord): void {
    this.#members.set(member, { record, generation: this.#effects.nextGeneration() });
  }

  restorePosition(topicId: string, partition: number, record: PositionRecord): void {
    const key = this.#key(topicId, partition);
    this.#positions.set(key, { key, topicId, partition, record });
  }

  /** Ends restoring. The log may have stopped between a member's removal and the freeing of its partitions. */
  restored(): void {
    for (const position of this.#positions.values()) {
      const { owner } = position.record;
      if (owner && !this.#members.has(owner.member)) this.#update(position, { owner: undefined });
    }
  }

  configure(changes: Partial<GroupRecord>): void {
    this.#record = { ...this.#record, ...changes };
    this.#effects.write(encodeKey('group', this.name), this.#record);
  }

  /** The member that goes by this fixed name. */
  named(name: string | undefined): string | undefined {
    if (name === undefined) return undefined;
    for (const [member, { record }] of this.#members) if (record.name === name) return member;
    return undefined;
  }

  /** How many positions `attend` would add for these topics. */
  missing(shapes: readonly TopicShape[]): number {
    let count = 0;
    for (const { topicId, partitions } of shapes.filter((shape) => this.#isNews(shape))) {
      for (let partition = 0; partition < partitions; partition++) if (!this.position(topicId, partition)) count++;
    }
    return count;
  }

  /** Adds the member if need be, and takes in what is new about it and its topics. */
  attend(member: string, record: MemberRecord, shapes: readonly TopicShape[], start: GroupTarget): void {
    const news = shapes.filter((shape) => this.#isNews(shape));
    for (const shape of news) this.#track(shape, start);
    const known = this.#members.get(member);
    const same = known !== undefined && sameMember(known.record, record);
    if (!same) {
      const predecessor = this.named(record.name);
      this.#members.set(member, { record, generation: this.#effects.nextGeneration() });
      this.#effects.write(encodeKey('member', this.name, member), record);
      if (predecessor !== undefined && predecessor !== member) this.#drop(predecessor, member);
    }
    if (!same || news.length > 0) this.#rebalance();
  }

  remove(member: string): void {
    if (!this.#members.has(member)) return;
    this.#drop(member, undefined);
    this.#rebalance();
  }

  /** Gives false, having changed nothing, unless the member owns the partition in that generation. */
  commit(
    member: string,
    sequence: number,
    { topic, topicId, partition, generation, offset, release }: Commit,
  ): boolean {
    const position = this.#positions.get(this.#key(topicId, partition));
    const owner = position?.record.owner;
    if (position?.record.topic !== topic || owner?.member !== member || owner.generation !== generation) return false;
    // A later request has overtaken this one, and its member has stopped waiting for the answer.
    if (sequence < owner.sequence) return true;
    if (offset !== undefined) this.#update(position, { ...MOVED, offset, owner: { ...owner, sequence } });
    if (release) {
      this.#setOwner(position, undefined);
      this.#steer(position);
    }
    return true;
  }

  grants(member: string): GroupGrant[] {
    const grants: GroupGrant[] = [];
    for (const { topicId, partition, record } of this.#positions.values()) {
      const { topic, offset, start, owner } = record;
      if (owner?.member !== member) continue;
      grants.push({ topic, topicId, partition, generation: owner.generation, offset, start, revoking: owner.revoking });
    }
    return grants;
  }

  incoming(member: string): number {
    let count = 0;
    for (const { target, record } of this.#positions.values()) if (target === member && record.owner?.revoking) count++;
    return count;
  }

  /** Only for a group with no members of our own protocol. */
  reset(
    at: TopicPartition,
    offset: number | null,
    extras?: Pick<PositionRecord, 'epoch' | 'metadata' | 'start'>,
  ): void {
    this.#update(this.#ensure(at), { ...MOVED, offset, ...extras });
  }

  /** Drops the positions in one topic or, without `topicId`, in all. */
  forget(topicId?: string): void {
    for (const position of this.#positions.values()) {
      if (topicId !== undefined && position.topicId !== topicId) continue;
      if (position.record.owner) this.#touch(position.record.owner.member);
      if (this.#shapes.get(position.record.topic)?.topicId === position.topicId) {
        this.#shapes.delete(position.record.topic);
      }
      this.#positions.delete(position.key);
      this.#effects.write(position.key, null);
    }
  }

  #key(topicId: string, partition: number): string {
    return encodeKey('position', this.name, topicId, partition);
  }

  #isNews({ topic, topicId, partitions }: TopicShape): boolean {
    const known = this.#shapes.get(topic);
    return known?.topicId !== topicId || known.partitions < partitions;
  }

  #track(shape: TopicShape, wanted: GroupTarget): void {
    const { topic, topicId } = shape;
    let familiar = false;
    for (const position of this.#positions.values()) {
      if (position.record.topic !== topic) continue;
      familiar = true;
      if (position.topicId !== topicId) this.#setOwner(position, undefined);
    }
    // Whatever a topic gains after the group has met it, even while no member runs, is read from its start.
    const start: GroupTarget = familiar ? { kind: 'earliest' } : { kind: wanted.kind, value: wanted.value };
    for (let partition = 0; partition < shape.partitions; partition++) {
      if (!this.position(topicId, partition)) this.#update(this.#ensure({ topic, topicId, partition }), { start });
    }
    this.#shapes.set(topic, shape);
  }

  #ensure({ topic, topicId, partition }: TopicPartition): Position {
    if (!this.position(topicId, partition)) this.restorePosition(topicId, partition, { topic, offset: null });
    return this.#positions.get(this.#key(topicId, partition))!;
  }

  /** An heir gets the partitions in a new generation, which fences the member it replaces. */
  #drop(member: string, heir: string | undefined): void {
    for (const position of this.#positions.values()) {
      const { owner } = position.record;
      if (position.target === member) position.target = heir;
      if (owner?.member === member) this.#setOwner(position, owner.revoking ? undefined : heir);
    }
    this.#members.delete(member);
    this.#effects.write(encodeKey('member', this.name, member), null);
    this.#effects.notify(this.name, member);
  }

  #rebalance(): void {
    const current: Position[] = [];
    for (const position of this.#positions.values()) {
      const { topic, owner } = position.record;
      const topicId = this.#shapes.get(topic)?.topicId;
      // After a take-over, owned partitions count at once, before their members have been heard from.
      if (topicId === position.topicId || (topicId === undefined && owner)) current.push(position);
      else position.target = undefined;
    }
    const targets = assign(
      [...this.#members].map(([member, { record }]) => ({ member, topics: record.topics })),
      current.map(({ record: { topic, owner }, target }) =>
        owner && !owner.revoking
          ? { topic, holder: owner.member, settled: true }
          : { topic, holder: target, settled: false },
      ),
    );
    current.forEach((position, index) => {
      position.target = targets[index];
      this.#steer(position);
    });
  }

  /** Takes the one step towards the partition's target that is safe now. */
  #steer(position: Position): void {
    const { owner } = position.record;
    if (!owner) {
      this.#setOwner(position, position.target);
    } else if (owner.member !== position.target && !owner.revoking) {
      this.#update(position, { owner: { ...owner, revoking: true } });
      this.#touch(owner.member);
    }
  }

  #setOwner(position: Position, member: string | undefined): void {
    const before = position.record.owner?.member;
    if (before === undefined && member === undefined) return;
    if (before !== undefined) this.#touch(before);
    const owner =
      member === undefined ? undefined : { member, generation: this.#touch(member), sequence: 0, revoking: false };
    this.#update(position, { owner });
  }

  #touch(member: string): string {
    const generation = this.#effects.nextGeneration();
    const known = this.#members.get(member);
    if (known) known.generation = generation;
    this.#effects.notify(this.name, member);
    return generation;
  }

  #update(position: Position, changes: Partial<PositionRecord>): void {
    position.record = { ...position.record, ...changes };
    this.#effects.write(position.key, position.record);
  }
}

function sameMember(a: MemberRecord, b: MemberRecord): boolean {
  return (
    a.name === b.name &&
    a.sessionTimeoutMs === b.sessionTimeoutMs &&
    a.topics.length === b.topics.length &&
    a.topics.every((topic, index) => topic === b.topics[index])
  );
}
