import { LogtopicError } from '../../../protocol/errors.ts';
import type { TopicPartition } from '../../../protocol/messages/fields.ts';
import { MAX_GROUP_PARTITIONS, MAX_GROUPS, MAX_NAME_LENGTH } from '../../../protocol/messages/group.ts';
import { groupError, noRoom } from './context.ts';
import type { GroupContext } from './context.ts';
import { Group } from './group.ts';

/** Groups, members, positions and transactional ids together. It bounds the coordinator's heap and its time to load. */
export const MAX_RECORDS = 100_000;
/** A deleted topic may come back from its volumes with its id, and should then find its offsets. */
const ABSENT_TOPIC_HOURS = 30 * 24;
const HOUR_MS = 3_600_000;
const EXPIRY_STEPS = 32;

/** All the groups of one coordinator: restores, makes, expires and deletes them. */
export class Registry {
  readonly #context: GroupContext;
  readonly #groups = new Map<string, Group>();

  constructor(context: GroupContext) {
    const { map, timers } = context;
    this.#context = context;
    for (const [[name], record] of map.entries('group')) this.#ensure(name).record = record;
    for (const [[name, id], record] of map.entries('member')) this.#ensure(name).native.restore(id, record);
    for (const [[name, ...at], record] of map.entries('position')) this.#ensure(name).positions.restore(...at, record);
    for (const group of this.#groups.values()) {
      group.native.restored();
      this.review(group);
    }
    timers.set(this, HOUR_MS, () => this.#sweepAbsentTopics());
  }

  get groups(): ReadonlyMap<string, Group> {
    return this.#groups;
  }

  require(name: string): Group {
    const group = this.#groups.get(name);
    if (group) return group;
    const message = `There is no group ${JSON.stringify(name)}. "logtopic groups list" shows the groups there are.`;
    throw groupError('UNKNOWN_GROUP', name, message);
  }

  /** Gives the group, made if need be, unless the limits leave no room for these positions and so many more members. */
  admit(name: string, positions: readonly TopicPartition[], members = 0): Group {
    const existing = this.#groups.get(name);
    const tidy = 'Delete unused groups with "logtopic groups delete", and give short-lived ones an expiry.';
    if (!existing && this.#groups.size >= MAX_GROUPS)
      throw noRoom(name, `a broker set has at most ${MAX_GROUPS}. ${tidy}`);
    const added = positions.filter((at) => !existing?.positions.get(at)).length;
    const span = (existing?.positions.size ?? 0) + added;
    if (span > MAX_GROUP_PARTITIONS) {
      throw noRoom(name, `it would span ${span} partitions, and the limit is ${MAX_GROUP_PARTITIONS}. Split it up.`);
    }
    // Members get some headroom, so that the groups there are can still restart when no new one fits.
    const limit = existing && added === 0 ? MAX_RECORDS * 1.1 : MAX_RECORDS;
    const records = added + members + (existing ? 0 : 1);
    if (records > 0 && this.#context.map.size + records > limit) {
      throw noRoom(name, `a broker set keeps at most ${MAX_RECORDS} groups, members and offsets together. ${tidy}`);
    }
    if (records > 0) this.#context.map.requireRoom(records, limit > MAX_RECORDS);
    if (existing) return existing;
    const group = this.#ensure(name);
    group.configure({});
    return group;
  }

  /** For offsets that were admitted, though the group may have been deleted while they waited for their transaction. */
  revive(name: string): Group {
    if (!this.#groups.has(name)) this.#ensure(name).configure({ kind: 'kafka' });
    return this.#groups.get(name)!;
  }

  /** Call when a group may have gained its first member or lost its last. */
  review(group: Group): void {
    const { system, timers } = this.#context;
    const { expireAfterMs } = group.record;
    timers.cancel(group);
    const expires = group.native.members.size === 0 && expireAfterMs !== undefined;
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
      system.logger.info({ group: group.name, expireAfterMs }, 'group expired');
      this.delete(group);
    };
    timers.set(group, emptyForMs - counted, count);
  }

  delete(group: Group): void {
    this.#context.timers.cancel(group);
    group.forget();
    this.#groups.delete(group.name);
    this.#context.map.set('group', [group.name], null);
  }

  #ensure(name: string): Group {
    if (!this.#groups.has(name)) this.#groups.set(name, new Group(name, this.#context));
    return this.#groups.get(name)!;
  }

  /** It counts hours of running rather than reading the date, so neither a clock's jump nor downtime deletes anything. */
  #sweepAbsentTopics(): void {
    const { system, partitions, map, timers } = this.#context;
    const before = new Map([...map.entries('absent')].map(([[topicId], { hours }]) => [topicId, hours]));
    const absences = new Map<string, number>();
    for (const group of this.#groups.values()) {
      for (const { topicId, record } of group.positions) {
        if (partitions.topic(record.topic)?.[0]?.spec.topicId === topicId) continue;
        absences.set(topicId, (before.get(topicId) ?? 0) + 1);
      }
    }
    for (const [topicId, hours] of absences) {
      if (hours <= ABSENT_TOPIC_HOURS) {
        map.set('absent', [topicId], { hours });
        continue;
      }
      system.logger.info({ topicId, hours }, 'dropped the group offsets of a topic that is long gone');
      for (const group of this.#groups.values()) group.forget(topicId);
      absences.delete(topicId);
    }
    for (const topicId of before.keys()) {
      if (!absences.has(topicId)) map.set('absent', [topicId], null);
    }
    timers.set(this, HOUR_MS, () => this.#sweepAbsentTopics());
  }
}

/**
 * An empty group's time is counted while coordinators run, never read from a date, so no wall clock can end it. This is
 * where the count is next stored: a take-over loses at most that step.
 */
function nextEmptyCount(countedMs: number, expireAfterMs: number): number {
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
