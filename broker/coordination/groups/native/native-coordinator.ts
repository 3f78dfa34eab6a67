import type { LogtopicError } from '../../../../protocol/errors.ts';
import { MAX_GROUP_MEMBERS } from '../../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { groupError } from '../context.ts';
import type { Caller, GroupContext } from '../context.ts';
import type { Group } from '../group.ts';
import { checkTarget } from '../offsets/reset.ts';
import { checkName } from '../registry.ts';
import type { Registry } from '../registry.ts';
import { partitionsOf } from './native-group.ts';
import type { NativeMember, TopicShape } from './native-group.ts';

/** How long a member keeps its partitions when a proxy, or a broker that piped its connection, may be what ended. */
const RECONNECT_MS = 3_000;

/** Serves the members of our own protocol. */
export class NativeCoordinator {
  readonly #context: GroupContext;
  readonly #registry: Registry;
  readonly #connections = new WeakMap<object, Map<NativeMember, Group>>();

  constructor(context: GroupContext, registry: Registry) {
    this.#context = context;
    this.#registry = registry;
    // Members of the last coordinator get a whole session timeout to find this one.
    for (const group of registry.groups.values()) {
      for (const member of group.native.members.values()) this.renew(group, member);
    }
  }

  async heartbeat(request: Request<'groupHeartbeat'>, caller: Caller): Promise<Reply<'groupHeartbeat'>> {
    const { member: id, name, known } = request;
    const { cancellation } = caller;
    const { system, map, nextGeneration } = this.#context;
    const holder = this.#registry.groups.get(request.group)?.native.named(name);
    const replaces = holder !== undefined && holder.id !== id;
    if (replaces && known !== undefined) throw await map.confirm(cancellation, nameTaken(request));
    const group = this.#attend(request);
    const { native } = group;
    const member = native.members.get(id)!;
    if (replaces) this.endSession(holder);
    this.renew(group, member, caller.connection);

    const generation = (): string | undefined => native.members.get(id)?.generation;
    if (generation() === known) {
      const ms = Math.min(request.waitMs, request.sessionTimeoutMs / 2);
      cancellation.onCancel = member.news.notify;
      try {
        await member.news.wait(map.ended, { clock: system.clock, ms });
      } finally {
        cancellation.onCancel = undefined;
        map.throwIfEnded();
      }
      if (known !== undefined && generation() === known) return { generation: known, incoming: native.incoming(id) };
    }
    // A deposed coordinator can confirm nothing, so it neither grants a partition nor hands out a stale offset.
    return await map.confirm(cancellation, {
      generation: generation() ?? nextGeneration(),
      grants: native.grants(id),
      incoming: native.incoming(id),
    });
  }

  commit({ group, member, sequence, offsets }: Request<'groupCommit'>): Reply<'groupCommit'> {
    const native = this.#registry.groups.get(group)?.native;
    return { fenced: offsets.flatMap((commit, index) => (native?.commit(member, sequence, commit) ? [] : index)) };
  }

  leave(request: Request<'groupLeave'>): Reply<'groupLeave'> {
    const group = this.#registry.groups.get(request.group);
    const member = group?.native.members.get(request.member);
    if (group && member) this.#depart(group, member, 'left');
    return {};
  }

  disconnected(connection: object, proxied = false): void {
    for (const [member, group] of this.#connections.get(connection) ?? []) {
      this.#depart(group, member, 'connection closed', proxied ? RECONNECT_MS : 0);
    }
  }

  remove(group: Group, member: NativeMember, reason: string): void {
    group.native.remove(member.id);
    this.endSession(member);
    this.#registry.review(group);
    this.#context.system.logger.info({ group: group.name, member: member.id, reason }, 'member left its group');
  }

  endSession(member: NativeMember): void {
    if (member.connection) this.#connections.get(member.connection)!.delete(member);
    this.#context.timers.cancel(member);
    member.news.notify();
  }

  shapesOf(topics: readonly string[]): TopicShape[] {
    return [...new Set(topics)].flatMap((topic) => {
      const partitions = this.#context.partitions.topic(topic);
      return partitions?.[0] ? [{ topic, topicId: partitions[0].spec.topicId, partitions: partitions.length }] : [];
    });
  }

  #attend(request: Request<'groupHeartbeat'>): Group {
    const { member, name, topics, start, sessionTimeoutMs, expireAfterMs } = request;
    checkTarget(start);
    checkName('group', request.group);
    if (name !== undefined) checkName('member', name);
    const shapes = this.shapesOf(topics);
    const existing = this.#registry.groups.get(request.group);
    if (existing?.classic?.members.size) throw otherKind(existing);
    const known = existing?.native.members.get(member);
    const adds = !known && !existing?.native.named(name);
    if (adds && existing && existing.memberCount >= MAX_GROUP_MEMBERS) {
      const message = `Group ${JSON.stringify(request.group)} already has ${MAX_GROUP_MEMBERS} members, which is the limit.`;
      throw groupError('TOO_LARGE', request.group, message);
    }
    const positions = existing?.native.untracked(shapes) ?? shapes.flatMap(partitionsOf);
    const lengthOf = (names: readonly string[] = []): number => names.reduce((sum, { length }) => sum + length + 1, 0);
    if (!adds && lengthOf(topics) > lengthOf(known?.record.topics)) this.#context.map.requireRoom(1, true);
    const group = this.#registry.admit(request.group, positions, adds ? 1 : 0);
    group.native.attend(member, { name, topics, sessionTimeoutMs }, shapes, start);
    if (!known) {
      if (group.record.kind !== 'logtopic') group.configure({ kind: 'logtopic' });
      if (group.record.expireAfterMs !== expireAfterMs) group.configure({ expireAfterMs });
      this.#registry.review(group);
      this.#context.system.logger.info({ group: group.name, member, memberName: name }, 'member joined its group');
    }
    return group;
  }

  renew(group: Group, member: NativeMember, connection?: object, longestMs = Infinity): void {
    this.endSession(member);
    const timeoutMs = Math.min(member.record.sessionTimeoutMs, longestMs);
    this.#context.timers.set(member, timeoutMs, () => this.remove(group, member, 'timed out'));
    member.connection = connection;
    if (!connection) return;
    const members = this.#connections.get(connection) ?? new Map<NativeMember, Group>();
    this.#connections.set(connection, members.set(member, group));
  }

  #depart(group: Group, member: NativeMember, reason: string, graceMs = 0): void {
    if (member.record.name !== undefined) this.renew(group, member);
    else if (graceMs > 0) this.renew(group, member, undefined, graceMs);
    else this.remove(group, member, reason);
  }
}

function otherKind({ name, memberCount }: Group): LogtopicError {
  return groupError(
    'GROUP_ACTIVE',
    name,
    `Group ${JSON.stringify(name)} has Kafka clients as its members (${memberCount}), and the two kinds cannot share ` +
      'partitions. Stop those first, and this consumer will go on from their offsets; or use another group.',
    { members: memberCount },
  );
}

function nameTaken({ group, name = '' }: Request<'groupHeartbeat'>): LogtopicError {
  return groupError(
    'MEMBER_FENCED',
    group,
    `Another consumer has joined group ${JSON.stringify(group)} as ${JSON.stringify(name)} and taken over this one's ` +
      'partitions. Give each running instance a name of its own.',
    { name },
  );
}
