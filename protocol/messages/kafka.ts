import {
  broker,
  empty,
  epoch,
  MAX_BROKERS,
  MAX_PARTITIONS,
  MAX_TOPICS,
  producerId,
  transactionalId,
} from './fields.ts';
import { offset, partition, topic, topicId } from './fields.ts';
import { MAX_WAIT_MS } from './client.ts';
import { MAX_GROUP_MEMBERS, MAX_GROUP_PARTITIONS, MAX_GROUPS } from './group.ts';
import { anyMember as member, group, name, sessionTimeoutMs } from './group.ts';
import { boolean, integer, list, nullable, number, object, oneOf, optional, text } from './shape.ts';
import type { Infer } from './shape.ts';
import { transactional, transactionOutcome } from './transactions.ts';

export const MAX_COMMIT_METADATA_LENGTH = 4096;
/** By name, and again by a pattern, so that a member's record fits a batch of the journal. */
export const MAX_SUBSCRIBED_TOPICS = 500;

/** Bytes that only the members understand, in base64. */
const opaque = text(2 ** 26);
const generation = integer(-(2 ** 31), 2 ** 31 - 1);
/** `instance` is the fixed name of a static member. */
const who = { member, instance: optional(name) };
export const owned = list(object({ topic, partitions: list(partition, MAX_PARTITIONS) }), MAX_TOPICS);
const state = oneOf('Empty', 'PreparingRebalance', 'CompletingRebalance', 'Stable');
const consumerState = oneOf('Empty', 'Reconciling', 'Stable');
/** Outcomes that steer a member, under Kafka's names. They are part of the protocol, not failures. */
const fault = oneOf(
  'UNKNOWN_MEMBER_ID',
  'MEMBER_ID_REQUIRED',
  'FENCED_INSTANCE_ID',
  'ILLEGAL_GENERATION',
  'REBALANCE_IN_PROGRESS',
  'INCONSISTENT_GROUP_PROTOCOL',
  'GROUP_MAX_SIZE_REACHED',
  'GROUP_ID_NOT_FOUND',
  'FENCED_MEMBER_EPOCH',
  'STALE_MEMBER_EPOCH',
  'UNRELEASED_INSTANCE_ID',
  'UNSUPPORTED_ASSIGNOR',
  'INVALID_REGULAR_EXPRESSION',
);
const committed = {
  topic,
  partition,
  /** Committing a negative one clears the offset. Our own members then start at the end for -1, else at the start. */
  offset: integer(Number.MIN_SAFE_INTEGER),
  epoch: optional(epoch),
  metadata: optional(text(MAX_COMMIT_METADATA_LENGTH)),
};

const brokers = list(broker, MAX_BROKERS);
const grant = object({
  to: name,
  topic,
  created: optional(boolean),
  can: list(oneOf('produce', 'consume', 'admin', 'manage'), Infinity),
  groups: optional(list(group, Infinity)),
  transactionalIds: optional(list(transactionalId, Infinity)),
});
const quota = object({
  identity: optional(name),
  writeBytesPerSecond: optional(number),
  readBytesPerSecond: optional(number),
});

export type ClassicFault = Infer<typeof fault>;
export type ClassicState = Infer<typeof state>;

/** Groups of Kafka's classic protocol, in which a member assigns the partitions. The coordinator answers. */
export const classicMessages = {
  /** Answered when the rebalance has gathered the members. */
  classicJoin: {
    request: object({
      group,
      ...who,
      /** The id to use if `member` is empty. With `confirmId`, it is only handed out, and the member joins again. */
      newMember: member,
      confirmId: boolean,
      /** Whether it can lead without assigning. */
      maySkipAssignment: boolean,
      clientId: name,
      host: name,
      sessionTimeoutMs,
      rebalanceTimeoutMs: integer(0, 2 ** 31 - 1),
      protocolType: name,
      /** In the order of preference. */
      protocols: list(object({ name, metadata: opaque }), 100),
      /** Those that it subscribes to, if it is a consumer. */
      topics: list(topic, MAX_TOPICS),
    }),
    reply: object({
      fault: optional(fault),
      member,
      joined: optional(
        object({
          generation,
          protocolType: name,
          protocol: name,
          leader: member,
          skipAssignment: boolean,
          /** Only the leader gets them. */
          members: list(object({ ...who, metadata: opaque }), MAX_GROUP_MEMBERS),
        }),
      ),
    }),
  },

  /** Answered when the leader's assignments are stored. `owns` says what a consumer's assignment means. */
  classicSync: {
    request: object({
      group,
      ...who,
      generation,
      protocolType: optional(name),
      protocol: optional(name),
      assignments: list(object({ member, assignment: opaque, owns: owned }), MAX_GROUP_MEMBERS),
    }),
    reply: object({
      fault: optional(fault),
      synced: optional(object({ protocolType: name, protocol: name, assignment: opaque })),
    }),
  },

  classicHeartbeat: { request: object({ group, ...who, generation }), reply: object({ fault: optional(fault) }) },

  classicLeave: {
    request: object({ group, members: list(object(who), MAX_GROUP_MEMBERS) }),
    reply: object({ faults: list(nullable(fault), MAX_GROUP_MEMBERS) }),
  },

  /** With no member and a negative generation, it commits for a group that has no members of either kind. */
  classicCommit: {
    request: object({ group, ...who, generation, offsets: list(object(committed), MAX_GROUP_PARTITIONS) }),
    reply: object({
      fault: optional(fault),
      /** Indexes into `offsets` of the partitions that do not exist. */
      unknown: list(integer(), MAX_GROUP_PARTITIONS),
    }),
  },

  /** The offsets of a group of either kind. Empty if there is no such group. */
  classicOffsets: {
    request: object({ group }),
    reply: object({
      offsets: list(object(committed), MAX_GROUP_PARTITIONS),
      /** Partitions whose offsets an open transaction may still move. */
      unstable: list(object({ topic, partition }), Infinity),
    }),
  },

  /** From a group of either kind. Those of a topic that a member reads stay. */
  classicDeleteOffsets: {
    request: object({ group, partitions: list(object({ topic, partition }), MAX_GROUP_PARTITIONS) }),
    reply: object({ outcomes: list(oneOf('deleted', 'unknown', 'subscribed'), MAX_GROUP_PARTITIONS) }),
  },

  /** Groups of either kind, as Kafka's tools expect to see them. */
  classicList: {
    request: empty,
    reply: object({
      groups: list(object({ group, type: oneOf('classic', 'consumer'), state: name, protocolType: name }), MAX_GROUPS),
    }),
  },

  classicDescribe: {
    request: object({ group }),
    reply: object({
      state,
      protocolType: name,
      protocol: name,
      members: list(
        object({
          ...who,
          clientId: name,
          host: name,
          topics: list(topic, MAX_TOPICS),
          owns: owned,
          /** Absent for members of our own protocol, which have no such bytes. */
          metadata: optional(opaque),
          assignment: optional(opaque),
        }),
        MAX_GROUP_MEMBERS,
      ),
    }),
  },
} as const;

const partitions = list(partition, MAX_PARTITIONS);
const assigned = list(object({ topic, topicId, partitions }), MAX_TOPICS);

/** Groups with `group.protocol=consumer`, in which the coordinator assigns the partitions. */
export const consumerMessages = {
  /** What is absent is as the member last said. */
  consumerHeartbeat: {
    request: object({
      group,
      ...who,
      /** 0 joins, -1 leaves, and with -2 a static member leaves and keeps its partitions. */
      epoch: integer(-2, 2 ** 31 - 1),
      clientId: name,
      host: name,
      rack: optional(name),
      rebalanceTimeoutMs: optional(integer()),
      topics: optional(list(topic, MAX_SUBSCRIBED_TOPICS)),
      regex: optional(text(1_000)),
      assignor: optional(name),
      owned: optional(list(object({ topicId, partitions }), MAX_TOPICS)),
    }),
    reply: object({
      fault: optional(fault),
      message: optional(text(2_000)),
      epoch: integer(-2),
      intervalMs: integer(),
      /** All that the member may read. Absent if it knows that. */
      assignment: optional(assigned),
    }),
  },

  /** UNKNOWN_GROUP for a group of another protocol. */
  consumerDescribe: {
    request: object({ group }),
    reply: object({
      state: consumerState,
      epoch: integer(),
      assignor: name,
      members: list(
        object({
          ...who,
          rack: optional(name),
          epoch: integer(-2),
          clientId: name,
          host: name,
          topics: list(topic, MAX_TOPICS),
          regex: optional(text(1_000)),
          assignment: assigned,
          target: assigned,
        }),
        MAX_GROUP_MEMBERS,
      ),
    }),
  },
} as const;

/** The steps of a transaction that only Kafka's producers take. The coordinator answers. */
export const kafkaTransactionMessages = {
  /** Opens the transaction, if need be, and adds all of the partitions or none. */
  transactionAdd: {
    request: object({
      ...transactional,
      partitions: list(object({ topic, partition }), Infinity),
      group: optional(group),
    }),
    reply: object({ unknown: list(integer(), Infinity) }),
  },
  /** As `classicCommit`, but the offsets wait for the transaction. With `adds`, that need not be open yet. */
  transactionOffsets: {
    request: object({ ...transactional, adds: boolean, commit: classicMessages.classicCommit.request }),
    reply: classicMessages.classicCommit.reply,
  },
  /** As `transactionEnd`, under version 1: the next transaction has the same epoch. */
  transactionEndInEpoch: { request: object({ ...transactional, commit: boolean }), reply: transactionOutcome },
} as const;

/** What the Kafka listener asks of the service. None of it is served on `/v1/wire`, so it may change freely. */
export const kafkaListenerMessages = {
  /** Any broker answers. */
  brokerSet: {
    request: empty,
    reply: object({
      broker,
      /** The topic id of the set's offsets. */
      id: optional(topicId),
      coordinator: optional(broker),
      brokers,
      /** Those of `brokers`, beside this one, that are in no ISR. */
      away: brokers,
      makesTopics: boolean,
      /** What a created topic gets unless it asks for more. */
      defaultReplicas: integer(),
    }),
  },

  /** Any broker answers. */
  topicSettings: {
    request: object({ topic }),
    reply: object({
      topicId,
      logTopic: text(253),
      partitions: integer(),
      /** Whether programs may change it. */
      created: boolean,
      /** The paths of the settings that it states. */
      stated: list(name, 100),
      minInSync: integer(),
      durability: oneOf('fsync', 'replicated'),
      cleanup: oneOf('delete', 'compact', 'compact-and-delete'),
      retentionMs: optional(integer()),
      retentionBytes: optional(integer()),
      minCompactionLagMs: integer(),
      maxCompactionLagMs: integer(),
      tombstoneRetentionMs: integer(),
      segmentBytes: integer(),
      segmentMs: integer(),
      timestamps: oneOf('create', 'append'),
      maxBatchBytes: integer(),
    }),
  },

  /** The leader answers. With `history`, it refuses until it knows all that earlier leaders committed. */
  leaderEpoch: {
    request: object({ topic, topicId: optional(topicId), partition, history: optional(boolean) }),
    reply: object({
      epoch,
      startOffset: offset,
      highWatermark: offset,
      /** Where each epoch's records start, oldest first. The last is the leader's own. */
      history: optional(list(object({ epoch, startOffset: offset }), 1_000_000)),
    }),
  },

  /** The leader answers: the first record from `time` on or, without that, the first that has the largest timestamp. */
  findTimestamp: {
    request: object({ topic, partition, time: optional(integer()), uncommitted: boolean }),
    reply: object({ found: optional(object({ offset, timestamp: number })) }),
  },

  /** The leader answers: `most` idempotent producers, first those with an open transaction, then those that wrote last. */
  activeProducers: {
    request: object({ topic, partition, most: integer(1) }),
    reply: object({
      producers: list(
        object({
          producerId,
          epoch,
          lastSequence: integer(-1),
          /** The first offset of its open transaction, and when that was appended. */
          transactionStart: optional(offset),
          lastTimestamp: optional(integer()),
        }),
        Infinity,
      ),
    }),
  },

  /** Any broker answers, once the preferred replica leads or `waitMs` is up. It never makes an unclean election. */
  electLeader: {
    request: object({ topic, partition, unclean: boolean, waitMs: integer(0, MAX_WAIT_MS) }),
    reply: object({ outcome: oneOf('elected', 'not-needed', 'not-in-sync', 'pending', 'needs-recovery') }),
  },

  /** Any broker answers: the partitions whose replicas are being moved. */
  reassignments: {
    request: empty,
    reply: object({
      partitions: list(object({ topic, partition, replicas: brokers, adding: brokers, removing: brokers }), Infinity),
    }),
  },

  /** Any broker answers. There is no policy where it asks for no token. */
  accessPolicy: {
    request: empty,
    reply: object({
      policy: optional(object({ grants: list(grant, Infinity), quotas: list(quota, Infinity) })),
    }),
  },

  ...classicMessages,
  ...consumerMessages,
  ...kafkaTransactionMessages,
} as const;
