import { onAbort } from '../../../../util/abort.ts';
import type { ClassicFault } from '../../../../protocol/messages/kafka.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import type { KafkaCommit } from '../offsets/positions.ts';
import { ClassicGroup } from './classic-group.ts';
import { refuseConsumerCommit } from './consumer-member.ts';
import { noRoom } from '../context.ts';
import type { Caller, GroupContext } from '../context.ts';
import type { Group } from '../group.ts';
import type { ClassicMemberRecord } from '../records.ts';
import { checkName } from '../registry.ts';
import type { Registry } from '../registry.ts';

/** For what a member states, and again for its assignment, so that its record always fits a batch of the journal. */
const MAX_MEMBER_BYTES = 256 * 1024;
/** For all members' records and all commits' metadata. */
const MAX_HELD_BYTES = 32 * 1024 * 1024;
/** Kafka's tools make a group for each run. One with neither members nor offsets goes after this long. */
export const IDLE_GROUP_MS = 10 * 60_000;

/** Serves the members of Kafka's classic protocol. */
export class ClassicCoordinator {
  readonly #context: GroupContext;
  readonly #registry: Registry;
  /** May be too high: it only grows, and is counted afresh at the limit. */
  #heldBytes = Infinity;
  #countedAt = -Infinity;

  constructor(context: GroupContext, registry: Registry) {
    this.#context = context;
    this.#registry = registry;
    const stored = new Map<string, Map<string, ClassicMemberRecord>>();
    for (const [[name, id], record] of context.map.entries('kafka-member')) {
      stored.set(name, (stored.get(name) ?? new Map<string, ClassicMemberRecord>()).set(id, record));
      if (!registry.groups.has(name)) context.map.set('kafka-member', [name, id], null);
    }
    for (const group of registry.groups.values()) {
      const members = stored.get(group.name);
      if (!members && !group.record.kafka) continue;
      this.#classic(group).restore(members ?? new Map(), this.#now());
      this.#schedule(group);
    }
  }

  async join(request: Request<'classicJoin'>, caller: Caller): Promise<Reply<'classicJoin'>> {
    const { member, protocols, topics } = request;
    checkName('group', request.group);
    if (request.instance !== undefined) checkName('member', request.instance);
    const existing = this.#registry.groups.get(request.group);
    // A group is of one kind while it has members.
    if (existing?.native.members.size) return this.#confirmed({ fault: 'INCONSISTENT_GROUP_PROTOCOL', member }, caller);
    if (!existing && member !== '') return this.#confirmed({ fault: 'UNKNOWN_MEMBER_ID', member }, caller);
    this.#reserve(request.group, [{ protocols, topics }]);
    const adds = existing?.classic?.members.has(member) ? 0 : 1;
    const group = this.#registry.admit(request.group, [], adds);
    if (group.record.kind !== 'kafka' || group.record.consumer) {
      group.configure({ kind: 'kafka', consumer: undefined, expireAfterMs: undefined });
      this.#registry.review(group);
    }
    return this.#await(group, caller, (answer) => this.#classic(group).join(request, this.#now(), answer));
  }

  async sync(request: Request<'classicSync'>, caller: Caller): Promise<Reply<'classicSync'>> {
    const group = this.#registry.groups.get(request.group);
    if (!group?.classic) return this.#confirmed({ fault: 'UNKNOWN_MEMBER_ID' }, caller);
    this.#reserve(group.name, request.assignments);
    return this.#await(group, caller, (answer) => this.#classic(group).sync(request, this.#now(), answer));
  }

  async heartbeat(request: Request<'classicHeartbeat'>, caller: Caller): Promise<Reply<'classicHeartbeat'>> {
    const classic = this.#registry.groups.get(request.group)?.classic;
    const fault = classic ? classic.heartbeat(request, this.#now()) : 'UNKNOWN_MEMBER_ID';
    return fault ? this.#confirmed({ fault }, caller) : {};
  }

  leave(request: Request<'classicLeave'>): Reply<'classicLeave'> {
    const group = this.#registry.groups.get(request.group);
    if (!group?.classic) return { faults: request.members.map(() => 'UNKNOWN_MEMBER_ID') };
    const faults = request.members.map((who) => group.classic!.leave(who, this.#now()) ?? null);
    this.#schedule(group);
    return { faults };
  }

  async commit(request: Request<'classicCommit'>, caller: Caller): Promise<Reply<'classicCommit'>> {
    const { commits, ...reply } = this.admit(request, 'plain');
    for (const commit of commits) this.#registry.require(request.group).positions.commit(commit);
    return this.#confirmed(reply, caller);
  }

  /** Gives the offsets that may be committed, having made room for them. */
  admit(
    request: Request<'classicCommit'>,
    kind: 'plain' | 'transactional',
  ): Reply<'classicCommit'> & { commits: KafkaCommit[] } {
    // Kafka lets a client that joins no group commit under the empty name, which older ones do by default.
    if (request.group !== '') checkName('group', request.group);
    const existing = this.#registry.groups.get(request.group);
    const refusal = this.#refuseCommit(existing, request);
    // Older producers do not say whose offsets they send, and a transaction may end during a rebalance.
    const excused = refusal === 'REBALANCE_IN_PROGRESS' || (request.generation < 0 && request.member === '');
    const fault = kind === 'transactional' && excused ? undefined : refusal;
    const unknown: number[] = [];
    const commits = request.offsets.flatMap((commit, index) => {
      const topicId = this.#context.partitions.topic(commit.topic)?.[commit.partition]?.spec.topicId;
      if (topicId === undefined) unknown.push(index);
      return topicId === undefined ? [] : [{ ...commit, topicId }];
    });
    if (!fault && commits.length > 0) {
      const grown = commits.filter(
        ({ metadata = '', ...at }) => metadata.length > (existing?.positions.get(at)?.record.metadata?.length ?? 0),
      );
      const texts = grown.map(({ metadata }) => metadata);
      this.#reserve(request.group, texts);
      const group = this.#registry.admit(request.group, commits);
      if (!existing) group.configure({ kind: 'kafka' });
    }
    return { fault, unknown, commits: fault ? [] : commits };
  }

  #refuseCommit(group: Group | undefined, request: Request<'classicCommit'>): ClassicFault | undefined {
    if (!group) return request.generation < 0 ? undefined : 'GROUP_ID_NOT_FOUND';
    if (group.native.members.size > 0) return refuseConsumerCommit(group, request);
    if (group.classic) return group.classic.refuseCommit(request, this.#now());
    return request.generation < 0 ? undefined : 'UNKNOWN_MEMBER_ID';
  }

  #classic(group: Group): ClassicGroup {
    const { map, system } = this.#context;
    return (group.classic ??= new ClassicGroup(
      {
        writeGroup(kafka) {
          const { state, generation, members } = kafka;
          if (state === 'Stable') system.logger.info({ group: group.name, generation, members }, 'group rebalanced');
          group.configure({ kafka });
        },
        writeMember: (member, record) => map.set('kafka-member', [group.name, member], record),
      },
      group.record.kafka,
    ));
  }

  async #await<T>(group: Group, caller: Caller, ask: (answer: (reply: T) => void) => void): Promise<T> {
    const { cancellation } = caller;
    const reply = await new Promise<T | undefined>((resolve) => {
      const answer = (value: T | undefined): void => {
        forget();
        cancellation.onCancel = undefined;
        resolve(value);
      };
      const forget = onAbort(this.#context.map.ended, () => answer(undefined));
      cancellation.onCancel = () => {
        answer(undefined);
        group.classic?.withdraw(answer, this.#now());
        this.#schedule(group);
      };
      ask(answer);
      this.#schedule(group);
    });
    // There is no reply only if the call was cancelled or the leadership has ended, and then this rejects.
    return this.#confirmed(reply as T, caller);
  }

  #confirmed<const T>(reply: T, { cancellation }: Caller): Promise<T> {
    return this.#context.map.confirm(cancellation, reply);
  }

  /** A timer that is early is left as it is, so heartbeats cost none. */
  #schedule(group: Group): void {
    const { system, timers } = this.#context;
    const classic = group.classic!;
    const isIdle = (): boolean => classic.deadline === Infinity && group.memberCount + group.positions.size === 0;
    const idle = isIdle();
    const now = this.#now();
    const delayMs = idle ? IDLE_GROUP_MS : Math.max(1, classic.deadline - now);
    if (!idle && timers.dueAt(classic) <= now + delayMs) return;
    const { record } = group;
    timers.set(classic, delayMs, () => {
      if (this.#registry.groups.get(group.name) !== group) return;
      if (idle && group.record === record && isIdle()) return this.#registry.delete(group);
      for (const member of classic.tick(this.#now())) {
        system.logger.info({ group: group.name, member, reason: 'timed out' }, 'member left its group');
      }
      this.#schedule(group);
    });
  }

  /** Throws TOO_LARGE unless there is room to keep each of these. */
  #reserve(group: string, values: readonly unknown[]): void {
    if (values.length === 0) return;
    const sizes = values.map(sizeOf);
    if (sizes.some((size) => size > MAX_MEMBER_BYTES)) {
      throw noRoom(
        group,
        `a subscription or an assignment may take ${MAX_MEMBER_BYTES} bytes. Read fewer topics in it.`,
      );
    }
    const bytes = sizes.reduce((sum, size) => sum + size, 0);
    if (this.#heldBytes + bytes > MAX_HELD_BYTES && this.#now() - this.#countedAt > 1000) {
      this.#countedAt = this.#now();
      this.#heldBytes = 0;
      for (const { classic, positions } of this.#registry.groups.values()) {
        for (const { record } of classic?.members.values() ?? []) this.#heldBytes += sizeOf(record);
        for (const { record } of positions) this.#heldBytes += record.metadata?.length ?? 0;
      }
    }
    if (this.#heldBytes + bytes > MAX_HELD_BYTES) {
      throw noRoom(group, `Kafka groups may keep ${MAX_HELD_BYTES} bytes of metadata in all. Delete unused groups.`);
    }
    this.#context.map.requireRoom(values.length, true);
    this.#heldBytes += bytes;
  }

  #now(): number {
    return this.#context.system.clock.elapsed();
  }
}

function sizeOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}
