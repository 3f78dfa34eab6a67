import type { ClassicFault, ClassicState } from '../../../../protocol/messages/kafka.ts';
import { MAX_GROUP_MEMBERS } from '../../../../protocol/messages/group.ts';
import type { Reply, Request } from '../../../../protocol/messages/operations.ts';
import { chooseProtocol, sameProtocols, sameTopics, sharesProtocol } from './classic-protocols.ts';
import type { ClassicMemberRecord, ClassicRecord } from '../records.ts';

type Join = Request<'classicJoin'>;
type Joined = Reply<'classicJoin'>;
type Synced = Reply<'classicSync'>;
type Who = Pick<Join, 'member' | 'instance'>;
type InGeneration = Who & { readonly generation: number };

/** What a group's decisions lead to. Nobody may learn of a decision until its writes are committed. */
export interface ClassicEffects {
  writeGroup(record: ClassicRecord): void;
  writeMember(member: string, record: ClassicMemberRecord | null): void;
}

export interface ClassicMember {
  record: ClassicMemberRecord;
  /** It does not expire while it waits for an answer. */
  expiresAt: number;
  joining?: ((reply: Joined) => void) | undefined;
  syncing?: ((reply: Synced) => void) | undefined;
}

const NEW: ClassicRecord = { state: 'Empty', generation: 0, protocolType: '', protocol: '', leader: '', members: 0 };

/**
 * The members of one group of Kafka's classic protocol: a state machine with no I/O and no clock.
 *
 * Any change makes all members join again (PreparingRebalance). They get a new generation, and one of them, the leader,
 * sends everyone's assignment (CompletingRebalance), after which the group is Stable. All of it is stored, so a stable
 * group carries on under a new coordinator.
 */
export class ClassicGroup {
  readonly #effects: ClassicEffects;
  readonly #members = new Map<string, ClassicMember>();
  /** Ids that were handed out and not yet used, with when they lapse. */
  readonly #offered = new Map<string, number>();
  #record: ClassicRecord;
  /** When the rebalance stops waiting for those who lag. */
  #phaseEndsAt = Infinity;

  constructor(effects: ClassicEffects, record = NEW) {
    this.#effects = effects;
    this.#record = record;
  }

  get record(): ClassicRecord {
    return this.#record;
  }

  get members(): ReadonlyMap<string, Readonly<ClassicMember>> {
    return this.#members;
  }

  /** When `tick` is next due. */
  get deadline(): number {
    let deadline = Math.min(this.#phaseEndsAt, ...this.#offered.values());
    for (const each of this.#members.values()) if (!isWaiting(each)) deadline = Math.min(deadline, each.expiresAt);
    return deadline;
  }

  /** The log may have stopped in the middle of a decision, so only assignments that are all there still hold. */
  restore(members: ReadonlyMap<string, ClassicMemberRecord>, now: number): void {
    for (const [member, record] of members) {
      this.#members.set(member, { record, expiresAt: now + record.sessionTimeoutMs });
    }
    const { state, generation, leader } = this.#record;
    const assigned = [...members.values()].every((record) => record.assigned?.generation === generation);
    if (state === 'Stable' && assigned && members.size === this.#record.members && members.has(leader)) return;
    if (state !== 'Empty' || members.size > 0) this.#rebalance(now);
  }

  /** `answer` is called once, now or later, unless it is withdrawn. */
  join(request: Join, now: number, answer: (reply: Joined) => void): void {
    const fault = this.#refuseJoin(request);
    if (fault) return answer({ fault, member: request.member });
    const id = request.member || request.newMember;
    if (request.member === '' && request.confirmId && request.instance === undefined) {
      this.#offered.set(id, now + request.sessionTimeoutMs);
      return answer({ fault: 'MEMBER_ID_REQUIRED', member: id });
    }
    this.#offered.delete(id);
    const formerId = request.member === '' ? this.#holder(request.instance) : id;
    const former = formerId === undefined ? undefined : this.#members.get(formerId);
    const replaces = former !== undefined && formerId !== id;
    if (former) this.#dismiss(formerId, former, replaces ? 'FENCED_INSTANCE_ID' : 'REBALANCE_IN_PROGRESS');
    if (replaces) this.#delete(formerId!);

    const { instance, clientId, host, sessionTimeoutMs, rebalanceTimeoutMs, protocols, topics } = request;
    const stated = { instance, clientId, host, sessionTimeoutMs, rebalanceTimeoutMs, protocols, topics };
    const record = { ...stated, instance: instance ?? former?.record.instance, assigned: former?.record.assigned };
    const member: ClassicMember = { record, expiresAt: now + sessionTimeoutMs };
    this.#members.set(id, member);
    this.#effects.writeMember(id, record);

    const { state, leader, protocol, protocolType } = this.#record;
    if (former && request.protocolType === protocolType) {
      // A static member that restarts takes its old place, and the others notice nothing.
      const fits = sameTopics(former.record, record) && protocols.some(({ name }) => name === protocol);
      if (replaces && state === 'Stable' && fits) {
        const wasLeader = leader === formerId;
        if (wasLeader) this.#save({ leader: id });
        // An older client that is told that it leads would assign, and a stable group would ignore that.
        return answer(this.#joined(id, wasLeader && request.maySkipAssignment ? id : leader, true));
      }
      // It has only missed the answer. A stable group's leader joins again when the topics have changed.
      const settled = state === 'CompletingRebalance' || (state === 'Stable' && id !== leader);
      if (!replaces && settled && sameProtocols(former.record, record)) return answer(this.#joined(id, leader));
    }
    member.joining = answer;
    if (request.protocolType !== protocolType) this.#save({ protocolType: request.protocolType });
    this.#rebalance(now);
  }

  /** `answer` is called once, now or later, unless it is withdrawn. */
  sync(request: Request<'classicSync'>, now: number, answer: (reply: Synced) => void): void {
    const { state, leader, generation, protocol, protocolType } = this.#record;
    const fault = this.#attend(request, now);
    if (fault) return answer({ fault });
    if ((request.protocol ?? protocol) !== protocol || (request.protocolType ?? protocolType) !== protocolType) {
      return answer({ fault: 'INCONSISTENT_GROUP_PROTOCOL' });
    }
    if (state === 'PreparingRebalance') return answer({ fault: 'REBALANCE_IN_PROGRESS' });
    const synced = ({ record }: ClassicMember): Synced => ({
      synced: { protocolType, protocol, assignment: record.assigned?.assignment ?? '' },
    });
    const asker = this.#members.get(request.member)!;
    if (state === 'Stable') return answer(synced(asker));
    this.#dismiss(request.member, asker, 'REBALANCE_IN_PROGRESS');
    asker.syncing = answer;
    if (request.member !== leader) return;

    const given = new Map(request.assignments.map((each) => [each.member, each]));
    for (const [id, member] of this.#members) {
      const { assignment = '', owns = [] } = given.get(id) ?? {};
      member.record = { ...member.record, assigned: { generation, assignment, owns } };
      this.#effects.writeMember(id, member.record);
    }
    this.#enter('Stable', now);
    for (const member of this.#members.values()) {
      member.syncing?.(synced(member));
      if (member.syncing) release(member, now);
    }
  }

  heartbeat(request: InGeneration, now: number): ClassicFault | undefined {
    const preparing = this.#record.state === 'PreparingRebalance';
    return this.#attend(request, now) ?? (preparing ? 'REBALANCE_IN_PROGRESS' : undefined);
  }

  /** Members commit while a rebalance gathers them, but not between a new generation and its assignments. */
  refuseCommit(request: InGeneration, now: number): ClassicFault | undefined {
    if (request.generation < 0 && this.#members.size === 0) return undefined;
    const completing = this.#record.state === 'CompletingRebalance';
    return this.#attend(request, now) ?? (completing ? 'REBALANCE_IN_PROGRESS' : undefined);
  }

  /** A tool may name a static member by its instance alone. */
  leave({ member, instance }: Who, now: number): ClassicFault | undefined {
    if (this.#offered.delete(member)) return undefined;
    const id = member || (this.#holder(instance) ?? '');
    const fault = this.#refuseUnknown({ member: id, instance });
    if (fault) return fault;
    this.#delete(id);
    this.#rebalance(now);
    return undefined;
  }

  /** Nobody waits for this answer any more, so its member's session runs again. */
  withdraw(answer: unknown, now: number): void {
    for (const member of this.#members.values()) {
      if (member.joining === answer || member.syncing === answer) release(member, now);
    }
  }

  /** Gives the members that it has removed. */
  tick(now: number): string[] {
    for (const [id, lapsesAt] of this.#offered) if (lapsesAt <= now) this.#offered.delete(id);
    const overdue = this.#phaseEndsAt <= now;
    const preparing = this.#record.state === 'PreparingRebalance';
    const removed: string[] = [];
    for (const [id, member] of this.#members) {
      // A static member that misses a rebalance keeps its place until its session ends.
      const late = overdue && !(preparing && member.record.instance !== undefined);
      if (!isWaiting(member) && (late || member.expiresAt <= now)) removed.push(id);
    }
    for (const id of removed) this.#delete(id);
    if (overdue && preparing) this.#openGeneration(now);
    else if (removed.length > 0 || overdue) this.#rebalance(now);
    return removed;
  }

  #refuseJoin(request: Join): ClassicFault | undefined {
    const { member, instance, protocolType, protocols } = request;
    const own = member || this.#holder(instance);
    const others = [...this.#members].flatMap(([id, { record }]) => (id === own ? [] : [record]));
    const fits = others.length === 0 || protocolType === this.#record.protocolType;
    if (protocolType === '' || !fits || !sharesProtocol(protocols, others)) return 'INCONSISTENT_GROUP_PROTOCOL';
    if (member !== '') {
      return instance === undefined && this.#offered.has(member) ? undefined : this.#refuseUnknown(request);
    }
    return others.length + this.#offered.size >= MAX_GROUP_MEMBERS ? 'GROUP_MAX_SIZE_REACHED' : undefined;
  }

  #refuseUnknown({ member, instance }: Who): ClassicFault | undefined {
    if (instance === undefined) return this.#members.has(member) ? undefined : 'UNKNOWN_MEMBER_ID';
    if (this.#members.get(member)?.record.instance === instance) return undefined;
    return this.#holder(instance) === undefined ? 'UNKNOWN_MEMBER_ID' : 'FENCED_INSTANCE_ID';
  }

  /** Renews the session of a member that is in the present generation. */
  #attend(request: InGeneration, now: number): ClassicFault | undefined {
    const fault = this.#refuseUnknown(request);
    if (fault) return fault;
    if (request.generation !== this.#record.generation) return 'ILLEGAL_GENERATION';
    const member = this.#members.get(request.member)!;
    member.expiresAt = now + member.record.sessionTimeoutMs;
    return undefined;
  }

  #holder(instance: string | undefined): string | undefined {
    if (instance === undefined) return undefined;
    for (const [id, { record }] of this.#members) if (record.instance === instance) return id;
    return undefined;
  }

  #rebalance(now: number): void {
    if (this.#record.state !== 'PreparingRebalance' || this.#phaseEndsAt === Infinity) {
      for (const member of this.#members.values()) {
        member.syncing?.({ fault: 'REBALANCE_IN_PROGRESS' });
        if (member.syncing) release(member, now);
      }
      this.#enter('PreparingRebalance', now);
    }
    if ([...this.#members.values()].every(({ joining }) => joining)) this.#openGeneration(now);
  }

  #openGeneration(now: number): void {
    const generation = (this.#record.generation % 0x7fffffff) + 1;
    if (this.#members.size === 0) return this.#enter('Empty', now, { generation, protocol: '', leader: '' });
    const present = [...this.#members].filter(([, { joining }]) => joining);
    if (present.length === 0) return this.#enter('PreparingRebalance', now);
    const [leader] = present.find(([id]) => id === this.#record.leader) ?? present[0]!;
    const protocol = chooseProtocol([...this.#members.values()].map(({ record }) => record));
    this.#enter('CompletingRebalance', now, { generation, protocol, leader });
    for (const [id, member] of present) {
      member.joining!(this.#joined(id, leader));
      release(member, now);
    }
  }

  #joined(member: string, leader: string, resumed = false): Joined {
    const { generation, protocol, protocolType } = this.#record;
    const members = (member === leader ? [...this.#members] : []).map(([id, { record }]) => ({
      member: id,
      instance: record.instance,
      metadata: record.protocols.find(({ name }) => name === protocol)?.metadata ?? '',
    }));
    const skipAssignment = resumed && member === leader;
    return { member, joined: { generation, protocolType, protocol, leader, skipAssignment, members } };
  }

  #enter(state: ClassicState, now: number, changes: Partial<ClassicRecord> = {}): void {
    const timeouts = [...this.#members.values()].map(({ record }) => record.rebalanceTimeoutMs);
    this.#phaseEndsAt = state === 'Stable' || state === 'Empty' ? Infinity : now + Math.max(100, ...timeouts);
    this.#save({ ...changes, state, members: this.#members.size });
  }

  #save(changes: Partial<ClassicRecord>): void {
    this.#record = { ...this.#record, ...changes };
    this.#effects.writeGroup(this.#record);
  }

  #dismiss(id: string | undefined, member: ClassicMember, fault: ClassicFault): void {
    member.joining?.({ fault, member: id ?? '' });
    member.syncing?.({ fault });
    member.joining = member.syncing = undefined;
  }

  #delete(id: string): void {
    this.#dismiss(id, this.#members.get(id)!, 'UNKNOWN_MEMBER_ID');
    this.#members.delete(id);
    this.#effects.writeMember(id, null);
  }
}

function isWaiting({ joining, syncing }: ClassicMember): boolean {
  return joining !== undefined || syncing !== undefined;
}

function release(member: ClassicMember, now: number): void {
  member.joining = member.syncing = undefined;
  member.expiresAt = now + member.record.sessionTimeoutMs;
}
