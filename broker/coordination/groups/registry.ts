import type { Timer } from '../../../util/clock.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import { MAX_GROUP_PARTITIONS, MAX_GROUPS, MAX_NAME_LENGTH } from '../../../protocol/messages/group.ts';
import type { Partitions } from '../../partition/leadership.ts';
import type { System } from '../../system/system.ts';
import { Group } from './native/group.ts';
import type { Effects } from './native/group.ts';
import type { Journal } from '../replicated-map/journal.ts';
import { decodeKey, encodeKey } from './records.ts';
import type { AbsenceRecord, GroupRecord, MemberRecord, PositionRecord } from './records.ts';

/** Groups, members and positions together. It bounds the coordinator's heap and its time to load. */
export const MAX_RECORDS = 100_000;
/** A deleted topic may come back from its volumes with its id, and should then find its offsets. */
export const ABSENT_TOPIC_HOURS = 30 * 24;
const HOUR_MS = 3_600_000;
const EXPIRY_STEPS = 32;

export interface RegistryOptions {
  system: Pick<System, 'clock' | 'logger'>;
  partitions: Partitions;
  journal: Journal;
  epoch: number;
  notify: Effects['notify'];
}

/** All the groups of one coordinator: restores, makes, expires and deletes them. */
export class Registry {
  readonly #options: RegistryOptions;
  readonly #effects: Effects;
  readonly #groups = new Map<string, Group>();
  readonly #expiries = new Map<Group, Timer>();
  #absences = new Map<string, number>();
  #sweep: Timer;
  #generations = 0;

  constructor(options: RegistryOptions) {
    const { journal, epoch, notify, system } = options;
    this.#options = options;
    this.#effects = {
      write: (key, value) => journal.set(key, value),
      notify,
      // A restarted leader may resume its epoch. Base 36 keeps the three within the wire's 32 characters.
      nextGeneration: () => [epoch, journal.openedAt, ++this.#generations].map((part) => part.toString(36)).join('.'),
    };
    for (const [key, value] of journal.entries) this.#restore(key, value);
    for (const group of this.#groups.values()) {
      group.restored();
      this.review(group);
    }
    this.#sweep = system.clock.after(HOUR_MS, () => this.#sweepAbsentTopics());
  }

  get groups(): ReadonlyMap<string, Group> {
    return this.#groups;
  }

  nextGeneration(): string {
    return this.#effects.nextGeneration();
  }

  require(name: string): Group {
    const group = this.#groups.get(name);
    if (group) return group;
    const message = `There is no group ${JSON.stringify(name)}. "logtopic groups list" shows the groups there are.`;
    throw new LogtopicError('UNKNOWN_GROUP', message, { details: { group: name } });
  }

  /** Gives the group, made if need be, unless the limits leave no room for what the caller is about to add. */
  admit(name: string, adding: { positions: number; members: number }): Group {
    const existing = this.#groups.get(name);
    const refuse = (reason: string): LogtopicError =>
      new LogtopicError('TOO_LARGE', `No room for group ${JSON.stringify(name)}: ${reason}`, {
        details: { group: name },
      });
    const tidy = 'Delete unused groups with "logtopic groups delete", and give short-lived ones an expiry.';
    if (!existing && this.#groups.size >= MAX_GROUPS) throw refuse(`a broker set has at most ${MAX_GROUPS}. ${tidy}`);
    const positions = (existing?.positions.size ?? 0) + adding.positions;
    if (positions > MAX_GROUP_PARTITIONS) {
      throw refuse(`it would span ${positions} partitions, and the limit is ${MAX_GROUP_PARTITIONS}. Split it up.`);
    }
    // Members get some headroom, so that the groups there are can still restart when no new one fits.
    const limit = existing && adding.positions === 0 ? MAX_RECORDS * 1.1 : MAX_RECORDS;
    const records = adding.positions + adding.members + (existing ? 0 : 1);
    if (records > 0 && this.#options.journal.entries.size + records > limit) {
      throw refuse(`a broker set keeps at most ${MAX_RECORDS} groups, members and offsets together. ${tidy}`);
    }
    if (records > 0) this.#options.journal.requireRoom(records, limit > MAX_RECORDS);
    if (existing) return existing;
    const group = this.#ensure(name);
    group.configure({});
    return group;
  }

  /** Call when a group may have gained its first member or lost its last. */
  review(group: Group): void {
    const { clock, logger } = this.#options.system;
    const { expireAfterMs } = group.record;
    this.#stopExpiry(group);
    const expires = group.members.size === 0 && expireAfterMs !== undefined;
    // A coordinator of release 0.1.0 leaves the count as it is when members come and go, but always adds its date.
    if (group.record.emptySince !== undefined || (!expires && group.record.emptyForMs !== undefined)) {
      group.configure({ emptySince: undefined, emptyForMs: undefined });
    }
    if (!expires) return;
    const counted = group.record.emptyForMs ?? 0;
    const emptyForMs = nextEmptyCount(counted, expireAfterMs);
    const count = (): void => {
      if (emptyForMs < expireAfterMs) {
        group.configure({ emptyForMs });
        return this.review(group);
      }
      logger.info({ group: group.name, expireAfterMs }, 'group expired');
      this.delete(group);
    };
    this.#expiries.set(group, clock.after(emptyForMs - counted, count));
  }

  delete(group: Group): void {
    this.#stopExpiry(group);
    group.forget();
    this.#groups.delete(group.name);
    this.#options.journal.set(encodeKey('group', group.name), null);
  }

  stop(): void {
    this.#sweep.cancel();
    for (const timer of this.#expiries.values()) timer.cancel();
  }

  #stopExpiry(group: Group): void {
    this.#expiries.get(group)?.cancel();
    this.#expiries.delete(group);
  }

  #ensure(name: string): Group {
    if (!this.#groups.has(name)) this.#groups.set(name, new Group(name, this.#effects));
    return this.#groups.get(name)!;
  }

  #restore(text: string, value: object): void {
    const key = decodeKey(text);
    if (key[0] === 'group') this.#ensure(key[1]).restoreRecord(value as GroupRecord);
    if (key[0] === 'member') this.#ensure(key[1]).restoreMember(key[2], value as MemberRecord);
    if (key[0] === 'position') this.#ensure(key[1]).restorePosition(key[2], key[3], value as PositionRecord);
    if (key[0] === 'absent') this.#absences.set(key[1], (value as AbsenceRecord).hours);
  }

  /** It counts hours of running rather than reading the date, so neither a clock's jump nor downtime deletes anything. */
  #sweepAbsentTopics(): void {
    const { system, partitions, journal } = this.#options;
    const absences = new Map<string, number>();
    for (const group of this.#groups.values()) {
      for (const { topicId, record } of group.positions.values()) {
        if (partitions.topic(record.topic)?.[0]?.spec.topicId === topicId) continue;
        absences.set(topicId, (this.#absences.get(topicId) ?? 0) + 1);
      }
    }
    for (const [topicId, hours] of absences) {
      if (hours <= ABSENT_TOPIC_HOURS) {
        journal.set(encodeKey('absent', topicId), { hours } satisfies AbsenceRecord);
        continue;
      }
      system.logger.info({ topicId, hours }, 'dropped the group offsets of a topic that is long gone');
      for (const group of this.#groups.values()) group.forget(topicId);
      absences.delete(topicId);
    }
    for (const topicId of this.#absences.keys()) {
      if (!absences.has(topicId)) journal.set(encodeKey('absent', topicId), null);
    }
    this.#absences = absences;
    this.#sweep = system.clock.after(HOUR_MS, () => this.#sweepAbsentTopics());
  }
}

/**
 * An empty group's time is counted while coordinators run, never read from a date, so no wall clock can end it. This is
 * where the count is next stored: a take-over loses at most that step.
 */
export function nextEmptyCount(countedMs: number, expireAfterMs: number): number {
  const stepMs = Math.min(Math.max(Math.ceil(expireAfterMs / EXPIRY_STEPS), 1_000), HOUR_MS);
  return Math.min(countedMs + stepMs, expireAfterMs);
}

/** Names reach terminals, logs and metric labels, so they hold nothing invisible or ill-formed. */
export function checkName(what: string, name: string): void {
  if (name !== '' && !/[\p{Cc}\p{Cs}]/u.test(name)) return;
  throw new LogtopicError(
    'INVALID_ARGUMENT',
    `${JSON.stringify(name)} cannot name a ${what}. Use 1 to ${MAX_NAME_LENGTH} characters, and no control characters.`,
  );
}
