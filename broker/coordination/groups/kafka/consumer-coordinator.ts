import { isDeepStrictEqual } from 'node:util';
import { OFFSETS_TOPIC } from '../../../../crds/partition.ts';
import { messageOf } from '../../../../protocol/errors.ts';
import { MAX_GROUP_MEMBERS } from '../../../../protocol/messages/group.ts';
import { MAX_SUBSCRIBED_TOPICS } from '../../../../protocol/messages/kafka.ts';
import type { ClassicFault } from '../../../../protocol/messages/kafka.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { noRoom } from '../context.ts';
import type { Caller, GroupContext } from '../context.ts';
import type { Group } from '../group.ts';
import type { NativeCoordinator } from '../native/native-coordinator.ts';
import { partitionsOf } from '../native/native-group.ts';
import type { NativeMember } from '../native/native-group.ts';
import type { MemberRecord } from '../records.ts';
import { checkName } from '../registry.ts';
import type { Registry } from '../registry.ts';
import { IDLE_GROUP_MS } from './classic-coordinator.ts';
import { ownedBy, reconcile, toAssignment } from './consumer-member.ts';

type Heartbeat = Request<'consumerHeartbeat'>;
type Answer = Reply<'consumerHeartbeat'>;

/** Kafka's default. Its members have no say in it. */
export const SESSION_TIMEOUT_MS = 45_000;
/** A member learns of a change only by asking, so this bounds how long a rebalance takes. */
const INTERVAL_MS = { stable: 1_000, awaiting: 100 };
const MATCH_AGAIN_MS = 3_000;
const [JOINS, LEAVES] = [0, -1];
const ASSIGNORS = ['uniform', 'range'];

/** What is lost with the coordinator, at no more cost than a repeat. */
interface Memory {
  told?: string;
  matchedAt?: number;
  revokingSince?: number | undefined;
}

/** Serves the members with `group.protocol=consumer`, as members of the native groups. */
export class ConsumerCoordinator {
  readonly #context: GroupContext;
  readonly #registry: Registry;
  readonly #native: NativeCoordinator;
  readonly #memory = new WeakMap<NativeMember, Memory>();

  constructor(context: GroupContext, registry: Registry, native: NativeCoordinator) {
    this.#context = context;
    this.#registry = registry;
    this.#native = native;
    for (const group of registry.groups.values()) if (group.record.consumer) this.#deleteOnceIdle(group);
  }

  async heartbeat(request: Heartbeat, caller: Caller): Promise<Answer> {
    const { map } = this.#context;
    const matched = await this.#match(request, caller);
    map.throwIfEnded();
    const answer =
      typeof matched === 'string' ? refusal('INVALID_REGULAR_EXPRESSION', matched) : this.#decide(request, matched);
    // A deposed coordinator can confirm nothing, so it neither grants a partition nor fences a member.
    const isNews =
      answer.fault !== undefined ||
      answer.assignment !== undefined ||
      answer.epoch !== request.epoch ||
      answer.epoch < 0;
    return isNews ? map.confirm(caller.cancellation, answer) : answer;
  }

  /** For a tool that removes members. Gives `undefined` unless the group has some of this protocol. */
  dismiss({ group: name, members }: Request<'classicLeave'>): Reply<'classicLeave'> | undefined {
    const group = this.#registry.groups.get(name);
    if (!group?.native.members.size) return undefined;
    const faults = members.map(({ member: id, instance }) => {
      const member = id === '' ? group.native.named(instance) : group.native.members.get(id);
      if (!member?.record.consumer) return 'UNKNOWN_MEMBER_ID';
      this.#native.remove(group, member, 'removed');
      return null;
    });
    return { faults };
  }

  /** The topics that the member's pattern stands for, if that is due to be looked at, or what is wrong with it. */
  async #match(
    { group, member: id, regex: given }: Heartbeat,
    { mayRead }: Caller,
  ): Promise<string[] | string | undefined> {
    const { system, partitions } = this.#context;
    const member = this.#registry.groups.get(group)?.native.members.get(id);
    const regex = given ?? member?.record.consumer?.regex;
    if (!regex) return [];
    const { matchedAt = -Infinity } = (member && this.#memory.get(member)) ?? {};
    if (regex === member?.record.consumer?.regex && system.clock.elapsed() - matchedAt < MATCH_AGAIN_MS)
      return undefined;
    // As in Kafka, it is RE2's syntax, whose time to match no pattern can blow up.
    const { RE2JS } = await import('re2js');
    try {
      const pattern = RE2JS.compile(regex);
      const fits = (topic: string): boolean =>
        topic !== OFFSETS_TOPIC && (mayRead?.(group, topic) ?? true) && pattern.matches(topic);
      return partitions.topics().filter(fits).sort();
    } catch (error) {
      return messageOf(error).slice(0, 2_000);
    }
  }

  #decide(request: Heartbeat, matched: readonly string[] | undefined): Answer {
    checkName('group', request.group);
    checkName('member', request.member);
    if (request.instance !== undefined) checkName('member', request.instance);
    const existing = this.#registry.groups.get(request.group);
    const refused = refuse(existing, request);
    if (refused) return refused;
    const known = existing?.native.members.get(request.member);
    if (request.epoch < JOINS) return this.#leave(existing!, known!, request.epoch);

    const group = this.#attend(request, recordOf(request, known?.record, matched));
    const member = group.native.members.get(request.member)!;
    const memory = this.#memory.get(member) ?? {};
    this.#memory.set(member, memory);
    const now = this.#context.system.clock.elapsed();
    if (matched) memory.matchedAt = now;
    this.#native.renew(group, member);
    const revoking = reconcile(group, member, request.owned, request.epoch === JOINS);
    const { epoch, rebalanceTimeoutMs } = member.record.consumer!;
    memory.revokingSince = revoking ? (memory.revokingSince ?? now) : undefined;
    if (now - (memory.revokingSince ?? now) > rebalanceTimeoutMs) {
      this.#native.remove(group, member, 'held on to its partitions');
      return refusal('FENCED_MEMBER_EPOCH', `It did not give up its partitions within ${rebalanceTimeoutMs} ms.`);
    }

    const { partitions } = this.#context;
    const assignment = toAssignment(
      ownedBy(group, member.id).filter(
        ({ topicId, record: { topic, owner } }) =>
          !owner!.revoking && owner!.sequence > 0 && partitions.topic(topic)?.[0]?.spec.topicId === topicId,
      ),
    );
    const told = JSON.stringify(assignment);
    // After a failed request, a client says everything again.
    const knows =
      told === memory.told && epoch === request.epoch && request.rebalanceTimeoutMs === undefined && !revoking;
    memory.told = told;
    const intervalMs = group.native.incoming(member.id) > 0 ? INTERVAL_MS.awaiting : INTERVAL_MS.stable;
    return { epoch, intervalMs, assignment: knows ? undefined : assignment };
  }

  #attend({ group: name, member: id, instance }: Heartbeat, record: MemberRecord): Group {
    const existing = this.#registry.groups.get(name);
    const known = existing?.native.members.get(id);
    const predecessor = known ? undefined : existing?.native.named(instance);
    if (record.topics.length - record.consumer!.named > MAX_SUBSCRIBED_TOPICS) {
      throw noRoom(name, `a pattern may match ${MAX_SUBSCRIBED_TOPICS} topics. Narrow it.`);
    }
    const shapes = this.#native.shapesOf(record.topics);
    if (known && JSON.stringify(record).length > JSON.stringify(known.record).length)
      this.#context.map.requireRoom(1, true);
    const positions = existing?.native.untracked(shapes) ?? shapes.flatMap(partitionsOf);
    const group = this.#registry.admit(name, positions, known || predecessor ? 0 : 1);
    // Kafka's clients choose where to start by themselves. One of ours that takes over must skip nothing.
    group.native.attend(id, record, shapes, { kind: 'earliest' });
    const member = group.native.members.get(id)!;
    if (!isDeepStrictEqual(member.record, record)) group.native.amend(member, record);
    if (predecessor) this.#native.endSession(predecessor);
    if (known) return group;
    group.configure({ kind: 'kafka', consumer: true, expireAfterMs: undefined });
    this.#registry.review(group);
    this.#deleteOnceIdle(group);
    this.#context.system.logger.info({ group: name, member: id, memberName: instance }, 'member joined its group');
    return group;
  }

  #leave(group: Group, member: NativeMember, epoch: number): Answer {
    const { record } = member;
    if (epoch === LEAVES || record.name === undefined) this.#native.remove(group, member, 'left');
    else {
      reconcile(group, member, [], false);
      group.native.amend(member, { ...member.record, consumer: { ...member.record.consumer!, away: true } });
      this.#native.renew(group, member);
    }
    return { epoch, intervalMs: 0 };
  }

  /** Kafka's tools make a group for each run. One that is found with neither members nor offsets twice in a row goes. */
  #deleteOnceIdle(group: Group, wasIdle = false): void {
    this.#context.timers.set(group.native, IDLE_GROUP_MS / 2, () => {
      if (this.#registry.groups.get(group.name) !== group || group.record.kind !== 'kafka') return;
      const idle = group.memberCount === 0 && [...group.positions].every(({ record }) => record.offset === null);
      if (idle && wasIdle) this.#registry.delete(group);
      else this.#deleteOnceIdle(group, idle);
    });
  }
}

function refusal(fault: ClassicFault, message: string): Answer {
  return { fault, message, epoch: 0, intervalMs: 0 };
}

function refuse(
  group: Group | undefined,
  { group: name, member: id, epoch, instance, assignor }: Heartbeat,
): Answer | undefined {
  if (assignor !== undefined && !ASSIGNORS.includes(assignor)) {
    return refusal('UNSUPPORTED_ASSIGNOR', `The assignors are ${ASSIGNORS.join(' and ')}.`);
  }
  if (group?.classic?.members.size) {
    const message = `Group ${JSON.stringify(name)} has members with group.protocol=classic. Stop those first; the offsets stay.`;
    return refusal('GROUP_ID_NOT_FOUND', message);
  }
  const known = group?.native.members.get(id);
  const holder = group?.native.named(instance);
  if (holder && holder !== known) {
    if (epoch !== JOINS || known)
      return refusal('FENCED_INSTANCE_ID', 'Another member has taken its group.instance.id.');
    return holder.record.consumer?.away
      ? undefined
      : refusal('UNRELEASED_INSTANCE_ID', 'A member with its group.instance.id has not left.');
  }
  if (epoch === JOINS && !known) {
    const full = (group?.memberCount ?? 0) >= MAX_GROUP_MEMBERS;
    return full ? refusal('GROUP_MAX_SIZE_REACHED', `A group has at most ${MAX_GROUP_MEMBERS} members.`) : undefined;
  }
  const consumer = known?.record.consumer;
  if (!consumer) return refusal('UNKNOWN_MEMBER_ID', 'The group has no such member. Join again.');
  const current = !consumer.away && (epoch === consumer.epoch || epoch === consumer.previousEpoch);
  return epoch <= JOINS || current
    ? undefined
    : refusal('FENCED_MEMBER_EPOCH', `Its epoch is ${consumer.epoch}. Join again.`);
}

function recordOf(
  request: Heartbeat,
  before: MemberRecord | undefined,
  matched: readonly string[] | undefined,
): MemberRecord {
  const was = before?.consumer;
  const named = [...new Set(request.topics ?? before?.topics.slice(0, was?.named))];
  const topics = [...new Set([...named, ...(matched ?? before?.topics.slice(was?.named) ?? [])])];
  const consumer = {
    epoch: was?.epoch ?? 0,
    previousEpoch: was?.previousEpoch ?? 0,
    clientId: request.clientId,
    host: request.host,
    rack: request.rack ?? was?.rack,
    rebalanceTimeoutMs: request.rebalanceTimeoutMs ?? was?.rebalanceTimeoutMs ?? SESSION_TIMEOUT_MS,
    named: named.length,
    regex: (request.regex ?? was?.regex) || undefined,
    assignor: request.assignor ?? was?.assignor,
  };
  return { name: before ? before.name : request.instance, topics, sessionTimeoutMs: SESSION_TIMEOUT_MS, consumer };
}
