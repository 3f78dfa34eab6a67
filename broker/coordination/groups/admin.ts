import { LogtopicError } from '../../../protocol/errors.ts';
import { MAX_LAG_ROWS } from '../../../protocol/messages/group.ts';
import type { GroupLagRow } from '../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../protocol/messages/operations.ts';
import { classicMembers, nativeMembers, summarize } from './kafka/classic-views.ts';
import type { Caller, NativeCoordinator, CoordinatorOptions } from './native/coordinator.ts';
import type { Group, Position } from './native/group.ts';
import { measureLag } from './offsets/lag.ts';
import type { Lag, GroupOffset } from './offsets/lag.ts';
import { checkName } from './registry.ts';
import { planReset } from './offsets/reset.ts';

const LAG_CACHE_MS = 1_000;

/** Serves tools and metrics during one leadership of the offsets partition. */
export class Admin {
  readonly #options: CoordinatorOptions;
  readonly #coordinator: NativeCoordinator;
  #lag: { rows: Promise<GroupLagRow[]>; staleAt: number } | undefined;
  #warned = false;

  constructor(options: CoordinatorOptions, coordinator: NativeCoordinator) {
    this.#options = options;
    this.#coordinator = coordinator;
  }

  list({ topic }: Request<'groupList'>, caller: Caller): Promise<Reply<'groupList'>> {
    return this.#confirmed(caller, () => ({
      groups: [...this.#coordinator.registry.groups.values()]
        .map((group) => ({
          group: group.name,
          kind: group.record.kind,
          members: group.memberCount,
          topics: [...new Set(this.#current(group).map(({ record }) => record.topic))],
        }))
        .filter(({ topics }) => topic === undefined || topics.includes(topic))
        .sort((a, b) => compare(a.group, b.group)),
      hidden: topic === undefined ? undefined : 0,
    }));
  }

  async describe(request: Request<'groupDescribe'>, caller: Caller): Promise<Reply<'groupDescribe'>> {
    const { rows, ...rest } = await this.#confirmed(caller, () => {
      const group = this.#coordinator.registry.require(request.group);
      const members = [...group.members].map(([member, { record }]) => {
        const connected = this.#coordinator.isConnected(group.name, member);
        return { member, name: record.name, topics: record.topics, connected };
      });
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
    return { ...rest, partitions: await this.#measure(rows) };
  }

  async reset(request: Request<'groupReset'>, caller: Caller): Promise<Reply<'groupReset'>> {
    const { registry } = this.#coordinator;
    checkName('group', request.group);
    const moves = await planReset(this.#options.partitions, request.targets, caller.cancellation);
    return this.#confirmed(caller, () => {
      const existing = registry.groups.get(request.group);
      const before = moves.map(({ topicId, partition }) => existing?.position(topicId, partition));
      const changes = moves.map((move, index) => ({ ...move, from: before[index]?.record.offset ?? null }));
      if (!request.dryRun) {
        if (existing) refuseIfActive(existing, 'reset');
        const group = registry.admit(request.group, { positions: before.filter((at) => !at).length, members: 0 });
        for (const move of moves) group.reset(move, move.to);
        this.#options.system.logger.info({ group: group.name, partitions: moves.length }, 'group offsets reset');
      }
      return { members: existing?.memberCount ?? 0, changes };
    });
  }

  removeTopic({ group: name, topic }: Request<'groupRemoveTopic'>, caller: Caller): Promise<Reply<'groupRemoveTopic'>> {
    return this.#confirmed(caller, () => {
      const group = this.#coordinator.registry.require(name);
      const positions = [...group.positions.values()].filter(({ record }) => record.topic === topic);
      const readers = [...nativeMembers(group), ...classicMembers(group)].filter(
        ({ topics, owns }) => topics.includes(topic) || owns.some((owned) => owned.topic === topic),
      );
      refuseIfActive({ name, memberCount: readers.length }, `take topic ${JSON.stringify(topic)} out of`);
      for (const topicId of new Set(positions.map((position) => position.topicId))) group.forget(topicId);
      this.#options.system.logger.info({ group: name, topic, partitions: positions.length }, 'topic left a group');
      return { partitions: positions.length };
    });
  }

  delete(request: Request<'groupDelete'>, caller: Caller): Promise<Reply<'groupDelete'>> {
    return this.#confirmed(caller, () => {
      const group = this.#coordinator.registry.require(request.group);
      refuseIfActive(group, 'delete');
      this.#coordinator.registry.delete(group);
      this.#options.system.logger.info({ group: group.name }, 'group deleted');
      return {};
    });
  }

  classicList(caller: Caller): Promise<Reply<'classicList'>> {
    return this.#confirmed(caller, () => ({
      groups: [...this.#coordinator.registry.groups.values()].map((group) => ({
        group: group.name,
        ...summarize(group),
      })),
    }));
  }

  classicDescribe(request: Request<'classicDescribe'>, caller: Caller): Promise<Reply<'classicDescribe'>> {
    return this.#confirmed(caller, () => {
      const group = this.#coordinator.registry.require(request.group);
      return { ...summarize(group), members: [...nativeMembers(group), ...classicMembers(group)] };
    });
  }

  classicOffsets(request: Request<'classicOffsets'>, caller: Caller): Promise<Reply<'classicOffsets'>> {
    return this.#confirmed(caller, () => {
      const group = this.#coordinator.registry.groups.get(request.group);
      const offsets = (group ? this.#current(group) : []).flatMap(({ partition, record }) => {
        const { topic, offset, epoch, metadata } = record;
        const exists = offset !== null && this.#options.partitions.topic(topic) !== undefined;
        return exists ? [{ topic, partition, offset, epoch, metadata }] : [];
      });
      return { offsets };
    });
  }

  /** Callers share one measurement, so polling costs the same however many do it. */
  lag(): Promise<GroupLagRow[]> {
    const { clock } = this.#options.system;
    if (this.#lag && clock.elapsed() < this.#lag.staleAt) return this.#lag.rows;
    const rows = this.#measure(this.#offsets()).finally(() => (lag.staleAt = clock.elapsed() + LAG_CACHE_MS));
    const lag = { rows, staleAt: Infinity };
    this.#lag = lag;
    return rows;
  }

  /** Groups with members come first, so that abandoned ones cannot crowd them out. */
  #offsets(): (GroupOffset & { group: string })[] {
    const groups = [...this.#coordinator.registry.groups.values()];
    groups.sort((a, b) => Math.sign(b.memberCount) - Math.sign(a.memberCount));
    const rows: (GroupOffset & { group: string })[] = [];
    for (const group of groups) {
      for (const position of this.#current(group)) {
        if (!this.#options.partitions.topic(position.record.topic)) continue;
        if (rows.length < MAX_LAG_ROWS) {
          rows.push({ group: group.name, ...offsetOf(position) });
          continue;
        }
        if (!this.#warned)
          this.#options.system.logger.warn({ limit: MAX_LAG_ROWS }, 'lag metrics leave out some groups');
        this.#warned = true;
        return rows;
      }
    }
    return rows;
  }

  #measure<T extends GroupOffset>(rows: T[]): Promise<(T & Lag)[]> {
    return measureLag({ partitions: this.#options.partitions, clock: this.#options.system.clock }, rows);
  }

  /** The group's positions in order, without those in topics that have since been replaced. */
  #current(group: Group): Readonly<Position>[] {
    return [...group.positions.values()]
      .filter(({ topicId, record }) => {
        const current = this.#options.partitions.topic(record.topic)?.[0]?.spec.topicId;
        return current === undefined || current === topicId;
      })
      .sort((a, b) => compare(a.record.topic, b.record.topic) || a.partition - b.partition);
  }

  /** Holds back the outcome, a refusal too, until the log proves that this broker still coordinated when it decided. */
  async #confirmed<T>({ cancellation }: Caller, decide: () => T): Promise<T> {
    this.#options.journal.throwIfEnded();
    try {
      return decide();
    } finally {
      await this.#options.journal.confirm(cancellation);
    }
  }
}

function offsetOf({ topicId, partition, record }: Readonly<Position>): GroupOffset {
  return { topic: record.topic, topicId, partition, offset: record.offset };
}

function compare(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}

function refuseIfActive({ name, memberCount }: Pick<Group, 'name' | 'memberCount'>, verb: string): void {
  if (memberCount === 0) return;
  throw new LogtopicError(
    'GROUP_ACTIVE',
    `Cannot ${verb} group ${JSON.stringify(name)} while it has active members (${memberCount}). Stop its consumers ` +
      'first; one that was cut off, or has a fixed name, counts until its session timeout has passed.',
    { details: { group: name, members: memberCount } },
  );
}
