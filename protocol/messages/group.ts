import { empty, MAX_PARTITIONS, MAX_TOPICS, offset, partition, topic, topicId } from './fields.ts';
import { boolean, integer, list, nullable, number, object, oneOf, optional, text } from './shape.ts';
import type { Infer } from './shape.ts';

/** The leader of this topic's only partition is the coordinator. `crds/partition.ts` has the same name. */
export const COORDINATOR_TOPIC = '__consumer_offsets';

export const MAX_GROUPS = 10_000;
export const MAX_GROUP_MEMBERS = 1_000;
export const MAX_GROUP_TOPICS = 100;
/** Over all the topics of one group. */
export const MAX_GROUP_PARTITIONS = MAX_PARTITIONS;
export const MAX_LAG_ROWS = 10_000;
export const MAX_NAME_LENGTH = 249;
export const MIN_SESSION_TIMEOUT_MS = 500;
export const MAX_SESSION_TIMEOUT_MS = 30 * 60_000;

export const name = text(MAX_NAME_LENGTH);
export const group = name;
export const sessionTimeoutMs = integer(MIN_SESSION_TIMEOUT_MS, MAX_SESSION_TIMEOUT_MS);
/** Made up at random by the member, so that a repeated join adds nobody. */
const member = text(64);
/** A Kafka client's id starts with a name of its choice. */
export const anyMember = text(2 * MAX_NAME_LENGTH);
/** `EPOCH.COUNT`: the coordinator's leader epoch, and a count within it. None is given out twice. */
const generation = text(32);
/** Which protocol the members speak: `logtopic` or `kafka`. */
const kind = text(32);
const topicPartition = { topic, topicId, partition };

/** A position in a partition. `value` is the offset, or the time in milliseconds since 1970. */
const target = object({ kind: oneOf('earliest', 'latest', 'offset', 'time'), value: optional(integer()) });

const grant = object({
  ...topicPartition,
  /** Names this one spell of ownership. Commits must quote it. */
  generation,
  /** The committed offset. With none, the owner finds `start` and commits that before it reads. */
  offset: nullable(offset),
  start: optional(target),
  /** The member must finish, commit and release it. This is never taken back. */
  revoking: boolean,
});

/** What needs the partition's leader is null when that cannot be reached. */
const lag = {
  ...topicPartition,
  /** The next record the group will handle; null before its first commit. */
  offset: nullable(offset),
  endOffset: nullable(offset),
  lagRecords: nullable(integer()),
  /** How long ago the oldest record that the group has not committed was appended, whatever its timestamp. */
  lagSeconds: nullable(number),
  /** How long the group may stand still before retention deletes a record it needs. Null also if it never will. */
  secondsUntilOvertaken: nullable(number),
  /** Offsets that retention has already deleted ahead of the group. */
  expiredRecords: nullable(integer()),
  /** How far the group's offset lies past the end; it then has no lag to give. Absent where that is not known. */
  offsetsPastEnd: optional(integer()),
};
const lagRow = object({ group, ...lag });

export const groupCommit = object({
  group,
  member,
  /** Rises with each of the member's requests, so that one that was delayed cannot undo a later one. */
  sequence: integer(),
  offsets: list(
    object({ ...topicPartition, generation, offset: optional(offset), release: optional(boolean) }),
    MAX_GROUP_PARTITIONS,
  ),
});

export type GroupTarget = Infer<typeof target>;
export type GroupGrant = Infer<typeof grant>;
export type GroupLagRow = Infer<typeof lagRow>;

/**
 * What group members and tools ask of the coordinator. Other brokers answer NOT_LEADER, and the coordinator
 * LEADER_NOT_READY while it loads. Any request may be repeated.
 */
export const groupMessages = {
  /**
   * Joins the group if need be, and shows that the member is alive. It is answered as soon as the member's
   * partitions differ from `known`, or after `waitMs`. MEMBER_FENCED means that another member has taken the name.
   */
  groupHeartbeat: {
    request: object({
      group,
      member,
      /** A fixed name. Its partitions outlast its connection, and pass to the next member that joins under it. */
      name: optional(name),
      topics: list(topic, MAX_GROUP_TOPICS),
      /** Where to start in a topic that is new to the group. */
      start: target,
      sessionTimeoutMs,
      /** Delete the group once it has had no members for this long. */
      expireAfterMs: optional(integer(1)),
      /** The generation of the last answer. Absent until there has been one. */
      known: optional(generation),
      waitMs: integer(0, MAX_SESSION_TIMEOUT_MS),
    }),
    reply: object({
      generation,
      /** All that the member owns; whatever else it held is lost. Absent if `known` is still right. */
      grants: optional(list(grant, MAX_GROUP_PARTITIONS)),
      /** How many more it is to get once their owners have released them. */
      incoming: integer(),
    }),
  },

  /** Answered once the offsets are as durable as records. Each partition is accepted or fenced by itself. */
  groupCommit: {
    request: groupCommit,
    reply: object({
      /** Indexes into `offsets` of the partitions that the member does not own in that generation. */
      fenced: list(integer(), MAX_GROUP_PARTITIONS),
    }),
  },

  /** Hands the member's partitions on. Those of a member with a fixed name wait out its session timeout. */
  groupLeave: { request: object({ group, member }), reply: empty },

  groupList: {
    request: object({ topic: optional(topic) }),
    reply: object({
      groups: list(object({ group, kind, members: integer(), topics: list(topic, MAX_GROUP_PARTITIONS) }), MAX_GROUPS),
      /** With `topic`: how many more read it, which the caller may not see. Release 0.1.0 does not say. */
      hidden: optional(integer()),
    }),
  },

  groupDescribe: {
    request: object({ group }),
    reply: object({
      kind,
      expireAfterMs: optional(integer()),
      members: list(
        object({ member: anyMember, name: optional(name), connected: boolean, topics: list(topic, MAX_TOPICS) }),
        MAX_GROUP_MEMBERS,
      ),
      partitions: list(object({ ...lag, member: nullable(anyMember), revoking: boolean }), MAX_GROUP_PARTITIONS),
    }),
  },

  /** The rows behind the lag metrics, for all groups at once. Cheap to poll: it writes nothing, and may be a second old. */
  groupLag: {
    request: object({ topic: optional(topic) }),
    reply: object({ rows: list(lagRow, MAX_LAG_ROWS) }),
  },

  /**
   * Moves the group's offsets, making the group if need be. A target without `partition` covers the whole topic.
   * GROUP_ACTIVE while the group has members, unless it is a dry run.
   */
  groupReset: {
    request: object({
      group,
      targets: list(object({ topic, partition: optional(partition), to: target }), MAX_GROUP_PARTITIONS),
      dryRun: optional(boolean),
    }),
    reply: object({
      members: integer(),
      /** An offset outside a partition is moved to its nearer end, and marked `clamped`. */
      changes: list(
        object({ ...topicPartition, from: nullable(offset), to: offset, clamped: boolean }),
        MAX_GROUP_PARTITIONS,
      ),
    }),
  },

  /**
   * Forgets the group's offsets in the topics of this name, present or past, and says how many there were.
   * UNKNOWN_GROUP if there is no group, and GROUP_ACTIVE while a member reads that topic.
   */
  groupRemoveTopic: { request: object({ group, topic }), reply: object({ partitions: integer() }) },

  /** UNKNOWN_GROUP if there is none, and GROUP_ACTIVE while it has members. */
  groupDelete: { request: object({ group }), reply: empty },
} as const;
