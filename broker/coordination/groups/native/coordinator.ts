import type { Timer } from '../../../../util/clock.ts';
import { LogtopicError } from '../../../../protocol/errors.ts';
import { MAX_GROUP_MEMBERS } from '../../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import type { Cancellation } from '../../../partition/leadership.ts';
import type { Group, TopicShape } from './group.ts';
import { checkName, Registry } from '../registry.ts';
import type { RegistryOptions } from '../registry.ts';
import { checkTarget } from '../offsets/reset.ts';

export interface Caller {
  /** The same object for every call on one connection. */
  readonly connection: object;
  readonly cancellation: Cancellation;
}

/** What is known of a member's liveness. None of it is stored. */
interface Session {
  readonly group: Group;
  readonly member: string;
  /** Absent after a take-over, and while a member with a fixed name is away. */
  connection?: object | undefined;
  timeout?: Timer;
  /** Ends the wait of its heartbeat. */
  wake?: (() => void) | undefined;
}

/** How long a member keeps its partitions when a proxy, or a broker that piped its connection, may be what ended. */
const RECONNECT_MS = 3_000;

export type CoordinatorOptions = Omit<RegistryOptions, 'notify'>;

/**
 * Serves the members of all groups during one leadership of the offsets partition.
 *
 * Whatever tells a member something new waits for `Journal.confirm`. A deposed coordinator can commit nothing, so
 * it can neither grant a partition, nor hand out a stale offset, nor fence anyone.
 */
export class NativeCoordinator {
  readonly registry: Registry;
  readonly #options: CoordinatorOptions;
  readonly #sessions = new Map<string, Session>();
  readonly #connections = new Map<object, Set<Session>>();

  constructor(options: CoordinatorOptions) {
    this.#options = options;
    const notify = (group: string, member: string): void => this.#sessions.get(sessionKey(group, member))?.wake?.();
    this.registry = new Registry({ ...options, notify });
    // Members of the last coordinator get a whole session timeout to find this one.
    for (const group of this.registry.groups.values()) {
      for (const member of group.members.keys()) this.#renew(group, member);
    }
  }

  async heartbeat(request: Request<'groupHeartbeat'>, caller: Caller): Promise<Reply<'groupHeartbeat'>> {
    const { member, name, known } = request;
    const { cancellation } = caller;
    const { journal } = this.#options;
    const holder = this.registry.groups.get(request.group)?.named(name);
    if (known !== undefined && holder !== undefined && holder !== member) {
      await journal.confirm(cancellation);
      throw nameTaken(request);
    }
    const group = this.#attend(request);
    if (holder !== undefined && holder !== member) this.#forget(group, holder);
    const session = this.#renew(group, member);
    this.#bind(session, caller.connection);

    const generation = (): string | undefined => group.members.get(member)?.generation;
    if (generation() === known) {
      await this.#wait(session, Math.min(request.waitMs, request.sessionTimeoutMs / 2), cancellation);
      journal.throwIfEnded();
      if (known !== undefined && generation() === known) return { generation: known, incoming: group.incoming(member) };
    }
    const reply = {
      generation: generation() ?? this.registry.nextGeneration(),
      grants: group.grants(member),
      incoming: group.incoming(member),
    };
    await journal.confirm(cancellation);
    return reply;
  }

  async commit(request: Request<'groupCommit'>, { cancellation }: Caller): Promise<Reply<'groupCommit'>> {
    const group = this.registry.groups.get(request.group);
    const fenced: number[] = [];
    request.offsets.forEach((commit, index) => {
      if (!group?.commit(request.member, request.sequence, commit)) fenced.push(index);
    });
    await this.#options.journal.confirm(cancellation);
    return { fenced };
  }

  async leave({ group, member }: Request<'groupLeave'>, { cancellation }: Caller): Promise<Reply<'groupLeave'>> {
    const session = this.#sessions.get(sessionKey(group, member));
    if (session) this.#depart(session, 'left');
    await this.#options.journal.confirm(cancellation);
    return {};
  }

  disconnected(connection: object, proxied = false): void {
    for (const session of this.#connections.get(connection) ?? []) {
      this.#depart(session, 'connection closed', proxied ? RECONNECT_MS : 0);
    }
  }

  isConnected(group: string, member: string): boolean {
    return this.#sessions.get(sessionKey(group, member))?.connection !== undefined;
  }

  stop(): void {
    this.registry.stop();
    for (const { group, member } of this.#sessions.values()) this.#forget(group, member);
  }

  #attend(request: Request<'groupHeartbeat'>): Group {
    const { member, name, topics, start, sessionTimeoutMs, expireAfterMs } = request;
    checkTarget(start);
    checkName('group', request.group);
    if (name !== undefined) checkName('member', name);
    const shapes = [...new Set(topics)].flatMap((topic) => this.#shape(topic));
    const existing = this.registry.groups.get(request.group);
    if (existing?.classic?.members.size) throw otherKind(existing);
    const joining = !existing?.members.has(member);
    const adds = joining && existing?.named(name) === undefined;
    if (adds && existing && existing.members.size >= MAX_GROUP_MEMBERS) {
      const message = `Group ${JSON.stringify(request.group)} already has ${MAX_GROUP_MEMBERS} members, which is the limit.`;
      throw new LogtopicError('TOO_LARGE', message, { details: { group: request.group } });
    }
    const positions = existing?.missing(shapes) ?? shapes.reduce((sum, shape) => sum + shape.partitions, 0);
    const lengthOf = (names: readonly string[] = []): number => names.reduce((sum, { length }) => sum + length + 1, 0);
    if (!adds && lengthOf(topics) > lengthOf(existing?.members.get(member)?.record.topics))
      this.#options.journal.requireRoom(1, true);
    const group = this.registry.admit(request.group, { positions, members: adds ? 1 : 0 });
    group.attend(member, { name, topics, sessionTimeoutMs }, shapes, start);
    if (joining) {
      if (group.record.kind !== 'logtopic') group.configure({ kind: 'logtopic' });
      if (group.record.expireAfterMs !== expireAfterMs) group.configure({ expireAfterMs });
      this.registry.review(group);
      this.#options.system.logger.info({ group: group.name, member, memberName: name }, 'member joined its group');
    }
    return group;
  }

  #shape(topic: string): TopicShape[] {
    const partitions = this.#options.partitions.topic(topic);
    return partitions?.[0] ? [{ topic, topicId: partitions[0].spec.topicId, partitions: partitions.length }] : [];
  }

  #renew(group: Group, member: string, longestMs = Infinity): Session {
    const key = sessionKey(group.name, member);
    const session = this.#sessions.get(key) ?? { group, member };
    this.#sessions.set(key, session);
    session.wake?.();
    session.timeout?.cancel();
    const { sessionTimeoutMs } = group.members.get(member)!.record;
    const timeoutMs = Math.min(sessionTimeoutMs, longestMs);
    session.timeout = this.#options.system.clock.after(timeoutMs, () => this.#remove(session, 'timed out'));
    return session;
  }

  #wait(session: Session, waitMs: number, cancellation: Cancellation): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        timer.cancel();
        session.wake = cancellation.onCancel = undefined;
        resolve();
      };
      const timer = this.#options.system.clock.after(waitMs, wake);
      session.wake = cancellation.onCancel = wake;
    });
  }

  #bind(session: Session, connection: object | undefined): void {
    if (session.connection === connection) return;
    if (session.connection) {
      const sessions = this.#connections.get(session.connection)!;
      sessions.delete(session);
      if (sessions.size === 0) this.#connections.delete(session.connection);
    }
    session.connection = connection;
    if (connection) this.#connections.set(connection, (this.#connections.get(connection) ?? new Set()).add(session));
  }

  #depart(session: Session, reason: string, graceMs = 0): void {
    const { group, member } = session;
    const isStatic = group.members.get(member)?.record.name !== undefined;
    if (!isStatic && graceMs === 0) return this.#remove(session, reason);
    this.#bind(this.#renew(group, member, isStatic ? Infinity : graceMs), undefined);
  }

  #remove({ group, member }: Session, reason: string): void {
    group.remove(member);
    this.#forget(group, member);
    this.registry.review(group);
    this.#options.system.logger.info({ group: group.name, member, reason }, 'member left its group');
  }

  #forget(group: Group, member: string): void {
    const key = sessionKey(group.name, member);
    const session = this.#sessions.get(key)!;
    this.#sessions.delete(key);
    this.#bind(session, undefined);
    session.timeout?.cancel();
    session.wake?.();
  }
}

function sessionKey(group: string, member: string): string {
  return `${group.length}:${group}${member}`;
}

function otherKind({ name, memberCount }: Group): LogtopicError {
  return new LogtopicError(
    'GROUP_ACTIVE',
    `Group ${JSON.stringify(name)} has Kafka clients as its members (${memberCount}), and the two kinds cannot share ` +
      'partitions. Stop those first, and this consumer will go on from their offsets; or use another group.',
    { details: { group: name, members: memberCount } },
  );
}

function nameTaken({ group, name = '' }: Request<'groupHeartbeat'>): LogtopicError {
  return new LogtopicError(
    'MEMBER_FENCED',
    `Another consumer has joined group ${JSON.stringify(group)} as ${JSON.stringify(name)} and taken over this one's ` +
      'partitions. Give each running instance a name of its own.',
    { details: { group, name } },
  );
}
