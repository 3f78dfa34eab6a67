import { isDeepStrictEqual } from 'node:util';
import type { TopicPartition } from '../../../../protocol/messages/fields.ts';
import type { GroupGrant, GroupTarget } from '../../../../protocol/messages/group.ts';
import type { Request } from '../../../../protocol/messages/operations.ts';
import { Notifier } from '../../../../util/notifier.ts';
import { assign, assignByRange } from './assignor.ts';
import type { GroupContext } from '../context.ts';
import type { Position, Positions } from '../offsets/positions.ts';
import type { MemberRecord } from '../records.ts';

export interface TopicShape extends Omit<TopicPartition, 'partition'> {
  readonly partitions: number;
}

export interface NativeMember {
  readonly id: string;
  record: MemberRecord;
  /** Changes whenever its grants do. */
  generation: string;
  /** Ends the wait of its heartbeat. */
  readonly news: Notifier;
  /** Absent after a take-over, and while a member with a fixed name is away. */
  connection?: object | undefined;
}

type Commit = Request<'groupCommit'>['offsets'][number];

/**
 * The members of one group of our own protocol, and what they own: a state machine with no I/O and no clock.
 *
 * A partition goes from free to owned, perhaps to revoking, and back to free; it is never given while it is owned.
 * All of that is stored, so a new coordinator knows the owners and members carry on undisturbed.
 */
export class NativeGroup {
  readonly #name: string;
  readonly #positions: Positions;
  readonly #context: GroupContext;
  readonly #members = new Map<string, NativeMember>();
  /** The topics as this coordinator last saw them. Positions in any other topic are left as they are. */
  readonly #shapes = new Map<string, TopicShape>();

  constructor(name: string, positions: Positions, context: GroupContext) {
    this.#name = name;
    this.#positions = positions;
    this.#context = context;
  }

  get members(): ReadonlyMap<string, NativeMember> {
    return this.#members;
  }

  restore(id: string, record: MemberRecord): void {
    this.#members.set(id, { id, record, generation: this.#context.nextGeneration(), news: new Notifier() });
  }

  /** Ends restoring. The log may have stopped between a member's removal and the freeing of its partitions. */
  restored(): void {
    for (const position of this.#positions) {
      const { owner } = position.record;
      if (owner && !this.#members.has(owner.member)) this.#positions.update(position, { owner: undefined });
    }
  }

  /** The member that goes by this fixed name. */
  named(name: string | undefined): NativeMember | undefined {
    return name === undefined ? undefined : [...this.#members.values()].find(({ record }) => record.name === name);
  }

  /** The partitions that `attend` would have to look at for these topics. */
  untracked(shapes: readonly TopicShape[]): TopicPartition[] {
    return shapes.filter((shape) => this.#isNews(shape)).flatMap(partitionsOf);
  }

  /** Adds the member if need be, and takes in what is new about it and its topics. */
  attend(member: string, record: MemberRecord, shapes: readonly TopicShape[], start: GroupTarget): void {
    const news = shapes.filter((shape) => this.#isNews(shape));
    for (const shape of news) this.#track(shape, start);
    const known = this.#members.get(member);
    const same = known !== undefined && sameMember(known.record, record);
    if (!same) {
      const predecessor = this.named(record.name)?.id;
      if (known) Object.assign(known, { record, generation: this.#context.nextGeneration() });
      else this.restore(member, record);
      this.#context.map.set('member', [this.#name, member], record);
      if (predecessor !== undefined && predecessor !== member) this.#drop(predecessor, member);
    }
    if (!same || news.length > 0) this.#rebalance();
  }

  /** For a change of the member's record that has no bearing on who reads what. */
  amend(member: NativeMember, record: MemberRecord): void {
    member.record = record;
    this.#context.map.set('member', [this.#name, member.id], record);
  }

  /** The one that most members ask for. */
  get assignor(): 'range' | 'uniform' {
    const votes = [...this.#members.values()].flatMap(({ record }) => record.consumer?.assignor ?? []);
    return 2 * votes.filter((vote) => vote === 'range').length > votes.length ? 'range' : 'uniform';
  }

  remove(member: string): void {
    this.#drop(member, undefined);
    this.#rebalance();
  }

  /** The position, if the member owns it in that generation. */
  owned(member: string, commit: Commit): Position | undefined {
    const position = this.#positions.get(commit);
    const { topic, owner } = position?.record ?? {};
    return topic === commit.topic && owner?.member === member && owner.generation === commit.generation
      ? position
      : undefined;
  }

  /** Gives false, having changed nothing, unless the member owns the partition in that generation. */
  commit(member: string, sequence: number, commit: Commit): boolean {
    const { offset, release } = commit;
    const position = this.owned(member, commit);
    if (!position) return false;
    const owner = position.record.owner!;
    // A later request has overtaken this one, and its member has stopped waiting for the answer.
    if (sequence < owner.sequence) return true;
    if (offset !== undefined) this.#positions.move(commit, offset, { owner: { ...owner, sequence } });
    if (release) {
      this.#setOwner(position, undefined);
      this.#steer(position);
    }
    return true;
  }

  grants(member: string): GroupGrant[] {
    const grants: GroupGrant[] = [];
    for (const { topicId, partition, record } of this.#positions) {
      const { topic, offset, start, owner } = record;
      if (owner?.member !== member || this.#context.unstable.has(this.#name, { topicId, partition })) continue;
      grants.push({ topic, topicId, partition, generation: owner.generation, offset, start, revoking: owner.revoking });
    }
    return grants;
  }

  incoming(member: string): number {
    let count = 0;
    for (const position of this.#positions) {
      const { target, record } = position;
      if (target === member && (record.owner?.revoking || this.#context.unstable.has(this.#name, position))) count++;
    }
    return count;
  }

  /** The position has become stable, or has ceased to be. */
  tellOwner(at: TopicPartition): void {
    const owner = this.#positions.get(at)?.record.owner;
    if (owner) this.#touch(owner.member);
  }

  /** Call before the position is deleted. */
  forget({ topicId, record: { topic, owner } }: Position): void {
    if (owner) this.#touch(owner.member);
    if (this.#shapes.get(topic)?.topicId === topicId) this.#shapes.delete(topic);
  }

  #isNews({ topic, topicId, partitions }: TopicShape): boolean {
    const known = this.#shapes.get(topic);
    return known?.topicId !== topicId || known.partitions < partitions;
  }

  #track(shape: TopicShape, wanted: GroupTarget): void {
    const { topic, topicId } = shape;
    let familiar = false;
    for (const position of this.#positions) {
      if (position.record.topic !== topic) continue;
      familiar = true;
      if (position.topicId !== topicId) this.#setOwner(position, undefined);
    }
    // Whatever a topic gains after the group has met it, even while no member runs, is read from its start.
    const start: GroupTarget = familiar ? { kind: 'earliest' } : { kind: wanted.kind, value: wanted.value };
    for (const at of partitionsOf(shape)) if (!this.#positions.get(at)) this.#positions.move(at, null, { start });
    this.#shapes.set(topic, shape);
  }

  /** An heir gets the partitions in a new generation, which fences the member it replaces. */
  #drop(member: string, heir: string | undefined): void {
    for (const position of this.#positions) {
      const { owner } = position.record;
      if (position.target === member) position.target = heir;
      if (owner?.member === member) this.#setOwner(position, owner.revoking ? undefined : heir);
    }
    this.#members.delete(member);
    this.#context.map.set('member', [this.#name, member], null);
  }

  #rebalance(): void {
    const current: Position[] = [];
    for (const position of this.#positions) {
      const { topic, owner } = position.record;
      const topicId = this.#shapes.get(topic)?.topicId;
      // After a take-over, owned partitions count at once, before their members have been heard from.
      if (topicId === position.topicId || (topicId === undefined && owner)) current.push(position);
      else position.target = undefined;
    }
    const subscribers = [...this.#members].map(([member, { record }]) => ({ member, ...record }));
    const partitions = current.map(({ partition, record: { topic, owner }, target }) =>
      owner && !owner.revoking
        ? { topic, partition, holder: owner.member, settled: true }
        : { topic, partition, holder: target, settled: false },
    );
    const targets = (this.assignor === 'range' ? assignByRange : assign)(subscribers, partitions);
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
      this.#positions.update(position, { owner: { ...owner, revoking: true } });
      this.#touch(owner.member);
    }
  }

  #setOwner(position: Position, member: string | undefined): void {
    const before = position.record.owner?.member;
    if (before === undefined && member === undefined) return;
    if (before !== undefined) this.#touch(before);
    const owner =
      member === undefined ? undefined : { member, generation: this.#touch(member), sequence: 0, revoking: false };
    this.#positions.update(position, { owner });
  }

  #touch(member: string): string {
    const generation = this.#context.nextGeneration();
    const known = this.#members.get(member);
    if (known) known.generation = generation;
    known?.news.notify();
    return generation;
  }
}

export function partitionsOf({ topic, topicId, partitions }: TopicShape): TopicPartition[] {
  return Array.from({ length: partitions }, (_, partition) => ({ topic, topicId, partition }));
}

function sameMember(a: MemberRecord, b: MemberRecord): boolean {
  const alike =
    a.name === b.name && a.sessionTimeoutMs === b.sessionTimeoutMs && a.consumer?.assignor === b.consumer?.assignor;
  return alike && isDeepStrictEqual(a.topics, b.topics);
}
