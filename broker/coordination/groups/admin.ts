import { MAX_LAG_ROWS } from '../../../protocol/messages/group.ts';
import type { GroupLagRow } from '../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import { groupError } from './context.ts';
import type { Caller, GroupContext } from './context.ts';
import type { Group } from './group.ts';
import { classicMembers, describeGroup } from './kafka/classic-views.ts';
import type { Position } from './offsets/positions.ts';
import { measureLag } from './offsets/lag.ts';
import type { GroupOffset } from './offsets/lag.ts';
import { checkName } from './registry.ts';
import type { Registry } from './registry.ts';
import { planReset } from './offsets/reset.ts';

const LAG_CACHE_MS = 1_000;

/** Serves tools and metrics. */
export class Admin {
  readonly #context: GroupContext;
  readonly #registry: Registry;
  #lag: Promise<GroupLagRow[]> | undefined;
  #lagStaleAt = 0;
  #warned = false;

  constructor(context: GroupContext, registry: Registry) {
    this.#context = context;
    this.#registry = registry;
  }

  list({ topic }: Request<'groupList'>): Reply<'groupList'> {
    return {
      groups: [...this.#registry.groups.values()]
        .map((group) => ({
          group: group.name,
          kind: group.record.kind,
          members: group.memberCount,
          topics: [...new Set(this.#current(group).map(({ record }) => record.topic))],
        }))
        .filter(({ topics }) => topic === undefined || topics.includes(topic))
        .sort((a, b) => compare(a.group, b.group)),
      hidden: topic === undefined ? undefined : 0,
    };
  }

  async describe(request: Request<'groupDescribe'>, caller: Caller): Promise<Reply<'groupDescribe'>> {
    const { rows, ...rest } = await this.#context.map.decide(caller.cancellation, () => {
      const group = this.#registry.require(request.group);
      const members = [...group.native.members.values()].map(
        ({ id, record: { name, topics, consumer }, connection }) => {
          return { member: id, name, topics, connected: consumer ? !consumer.away : connection !== undefined };
        },
      );
      const assigned = new Map<string, string>();
      for (const { member, instance, topics, owns } of classicMembers(group)) {
        members.push({ member, name: instance, topics, connected: true });
        for (const { topic, partitions } of owns) for (const at of partitions) assigned.set(`${at}/${topic}`, member);
      }
      const rows = this.#current(group).map((position) => {
        const { topic, owner } = position.record;
        const member = owner?.member ?? assigned.get(`${position.partition}/${topic}`) ?? null;
        return { ...offsetOf(position), member, revoking: owner?.revoking ?? false };
      });
      return { kind: group.record.kind, expireAfterMs: group.record.expireAfterMs, members, rows };
    });
    return { ...rest, partitions: await measureLag(this.#context, rows) };
  }

  async reset(request: Request<'groupReset'>, caller: Caller): Promise<Reply<'groupReset'>> {
    checkName('group', request.group);
    const moves = await planReset(this.#context.partitions, request.targets, caller.cancellation);
    return this.#context.map.decide(caller.cancellation, () => {
      const existing = this.#registry.groups.get(request.group);
      const changes = moves.map((move) => ({ ...move, from: existing?.positions.get(move)?.record.offset ?? null }));
      if (!request.dryRun) {
        if (existing) refuseIfActive(existing, 'reset');
        const group = this.#registry.admit(request.group, moves);
        for (const move of moves) group.positions.move(move, move.to);
        this.#context.system.logger.info({ group: group.name, partitions: moves.length }, 'group offsets reset');
      }
      return { members: existing?.memberCount ?? 0, changes };
    });
  }

  removeTopic({ group: name, topic }: Request<'groupRemoveTopic'>): Reply<'groupRemoveTopic'> {
    const group = this.#registry.require(name);
    const positions = [...group.positions].filter(({ record }) => record.topic === topic);
    const readers = topicsByMember(group).filter((topics) => topics.includes(topic));
    refuseIfActive({ name, memberCount: readers.length }, `take topic ${JSON.stringify(topic)} out of`);
    for (const topicId of new Set(positions.map((position) => position.topicId))) group.forget(topicId);
    this.#context.system.logger.info({ group: name, topic, partitions: positions.length }, 'topic left a group');
    return { partitions: positions.length };
  }

  deleteOffsets({ group: name, partitions }: Request<'classicDeleteOffsets'>): Reply<'classicDeleteOffsets'> {
    checkName('group', name);
    const group = this.#registry.require(name);
    // Only consumers say which topics they read.
    if (group.classic?.members.size && group.classic.record.protocolType !== 'consumer')
      refuseIfActive(group, 'delete offsets of');
    const read = new Set(topicsByMember(group).flat());
    const outcomes = partitions.map(({ topic, partition }) => {
      const topicId = this.#context.partitions.topic(topic)?.[partition]?.spec.topicId;
      if (topicId === undefined) return 'unknown';
      if (read.has(topic)) return 'subscribed';
      const position = group.positions.get({ topicId, partition });
      if (position) group.drop(position);
      return 'deleted';
    });
    const deleted = outcomes.filter((outcome) => outcome === 'deleted').length;
    if (deleted > 0) this.#context.system.logger.info({ group: name, partitions: deleted }, 'group offsets deleted');
    return { outcomes };
  }

  delete(request: Request<'groupDelete'>): Reply<'groupDelete'> {
    const group = this.#registry.require(request.group);
    refuseIfActive(group, 'delete');
    this.#registry.delete(group);
    this.#context.system.logger.info({ group: group.name }, 'group deleted');
    return {};
  }

  classicOffsets(name: string): Reply<'classicOffsets'> {
    const group = this.#registry.groups.get(name);
    const offsets = (group ? this.#current(group) : []).flatMap(({ partition, record }) => {
      const { topic, offset, epoch, metadata } = record;
      const exists = offset !== null && this.#context.partitions.topic(topic) !== undefined;
      return exists ? [{ topic, partition, offset, epoch, metadata }] : [];
    });
    return { offsets, unstable: this.#context.unstable.of(name) };
  }

  /** Callers share one measurement, so polling costs the same however many do it. */
  async lag(topic?: string): Promise<GroupLagRow[]> {
    const { clock } = this.#context.system;
    if (!this.#lag || clock.elapsed() >= this.#lagStaleAt) {
      this.#lagStaleAt = Infinity;
      this.#lag = measureLag(this.#context, this.#offsets()).finally(
        () => (this.#lagStaleAt = clock.elapsed() + LAG_CACHE_MS),
      );
    }
    return (await this.#lag).filter((row) => topic === undefined || row.topic === topic);
  }

  /** Groups with members come first, so that abandoned ones cannot crowd them out. */
  #offsets(): (GroupOffset & { group: string })[] {
    const { partitions, system } = this.#context;
    const groups = [...this.#registry.groups.values()];
    groups.sort((a, b) => Math.sign(b.memberCount) - Math.sign(a.memberCount));
    const rows: (GroupOffset & { group: string })[] = [];
    for (const group of groups) {
      for (const position of this.#current(group)) {
        if (partitions.topic(position.record.topic)) rows.push({ group: group.name, ...offsetOf(position) });
      }
      if (rows.length <= MAX_LAG_ROWS) continue;
      if (!this.#warned) system.logger.warn({ limit: MAX_LAG_ROWS }, 'lag metrics leave out some groups');
      this.#warned = true;
      return rows.slice(0, MAX_LAG_ROWS);
    }
    return rows;
  }

  /** The group's positions in order, without those in topics that have since been replaced. */
  #current(group: Group): Position[] {
    return [...group.positions]
      .filter(({ topicId, record }) => {
        const current = this.#context.partitions.topic(record.topic)?.[0]?.spec.topicId;
        return current === undefined || current === topicId;
      })
      .sort((a, b) => compare(a.record.topic, b.record.topic) || a.partition - b.partition);
  }
}

/** Those that each subscribes to, or still owns. */
function topicsByMember(group: Group): string[][] {
  return describeGroup(group).members.map(({ topics, owns }) => [...topics, ...owns.map(({ topic }) => topic)]);
}

function offsetOf({ topicId, partition, record }: Position): GroupOffset {
  return { topic: record.topic, topicId, partition, offset: record.offset };
}

function compare(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}

function refuseIfActive({ name, memberCount }: Pick<Group, 'name' | 'memberCount'>, verb: string): void {
  if (memberCount === 0) return;
  throw groupError(
    'GROUP_ACTIVE',
    name,
    `Cannot ${verb} group ${JSON.stringify(name)} while it has active members (${memberCount}). Stop its consumers ` +
      'first; one that was cut off, or has a fixed name, counts until its session timeout has passed.',
    { members: memberCount },
  );
}
