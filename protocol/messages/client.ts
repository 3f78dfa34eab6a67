import {
  broker,
  empty,
  epoch,
  MAX_BROKERS,
  MAX_PARTITIONS,
  MAX_TOPICS,
  MAX_TRANSACTIONAL_ID_LENGTH,
  producerId,
  transactionalId,
} from './fields.ts';
import { offset, partition, topic, topicId } from './fields.ts';
import { boolean, integer, list, nullable, number, object, oneOf, optional, text } from './shape.ts';

/** The longest that a fetch may ask to wait. */
export const MAX_WAIT_MS = 60_000;
/** How far ahead of the broker's clock a record may be stamped. */
export const MAX_FUTURE_MS = 3_600_000;
/** The most that one fetch returns, unless its first batch alone is larger. */
export const MAX_FETCH_BYTES = 16 * 1024 * 1024;
/** Batches that an idempotent producer may have unacknowledged for one partition. Brokers remember that many. */
export const MAX_BATCHES_IN_FLIGHT = 16;
/** The most offsets that a restore may skip at once. Past it, a power cut could leave a log that ends in the gap. */
export const MAX_RESTORE_GAP = 2 ** 30 - 1;

/** With `topicId`, a topic that was made again under the name answers TOPIC_REPLACED. */
const topicPartition = { topic, topicId: optional(topicId), partition };
export const MAX_FILTER_LENGTH = 256;

const range = object({ from: offset, to: offset });

const partitionMetadata = object({
  partition,
  /** Null until one is elected. Brokers may lag: the answer with the highest `epoch` is the newest. */
  leader: nullable(broker),
  epoch,
  replicas: list(broker, MAX_BROKERS),
  inSync: list(broker, MAX_BROKERS),
});

const topicMetadata = object({
  topic,
  topicId,
  maxBatchBytes: integer(),
  /** Whether every record needs a key. */
  compacted: boolean,
  /** Where it is compacted. Release 0.1.0 does not say. */
  tombstoneRetentionMs: optional(number),
  partitions: list(partitionMetadata, MAX_PARTITIONS),
});

/** Whether uploads have fallen behind by more than the slowest one should take. */
export const isArchiveLate = ({ behindMs, everyMs }: { behindMs: number; everyMs: number }): boolean =>
  behindMs > everyMs + 600_000;

/** Why work with a bucket does not go on: one word for programs, and what to do. */
const setback = { reason: optional(text(64)), message: optional(text(2_000)) };

const replicaReport = object({
  ...topicPartition,
  topicId,
  role: oneOf('leader', 'follower', 'waiting', 'offline'),
  /** Whether this very replica is in the ISR that the broker last acted on. */
  inSync: boolean,
  epoch,
  startOffset: offset,
  endOffset: offset,
  highWatermark: offset,
  /** Absent unless the partition has had a transaction. */
  lastStableOffset: optional(offset),
  /** The oldest that is open in this replica. */
  openTransaction: optional(object({ producerId, firstOffset: offset, ageMs: integer() })),
  sizeBytes: integer(),
  /** Bytes appended since the replica was last opened. */
  appendedBytes: integer(),
  damaged: list(range, 10_000),
  /** How many replicas the partition is to have, once any move is over. */
  copies: optional(integer()),
  /** From the leader: the size of the ISR, and whether it takes writes. */
  inSyncCopies: optional(integer()),
  writable: optional(boolean),
  /** From the leader of a topic that has an archive. The figures are absent until that has been listed. */
  archive: optional(
    object({
      startOffset: optional(offset),
      endOffset: optional(offset),
      sizeBytes: optional(integer()),
      objects: optional(integer()),
      /** The age of the oldest stable record that is not archived, and the age by which it should be. */
      behindMs: integer(),
      everyMs: integer(),
      damaged: list(range, 10_000),
      ...setback,
    }),
  ),
  /** From the leader, while the topic is being filled from `restoreFrom`. */
  restore: optional(object({ percent: integer(0, 100), ...setback })),
  /** Whether a program created its topic. */
  created: optional(boolean),
  /** Why the replica is not serving or not catching up, and what to do. */
  problem: optional(text(2_000)),
});

/** What applications and tools ask of a broker. */
export const clientMessages = {
  /** Any broker answers at once, from memory. It finds dead connections and keeps idle ones open. */
  ping: { request: empty, reply: empty },

  /** Any broker answers. Says whom it takes the caller for, and what the caller may do. */
  whoami: {
    request: empty,
    reply: object({
      /** Null where the broker asks for no token. */
      identity: nullable(text(300)),
      /** When the connection will be ended, in milliseconds since 1970. */
      expiresAt: optional(integer()),
      /** One without `topic` holds for every topic, and one without `groups` for any group. */
      rights: list(
        object({
          topic: optional(text(250)),
          /** It reaches created topics only, and a last `*` in `topic` stands for any ending. */
          created: optional(boolean),
          can: list(text(32), 100),
          groups: optional(list(text(250), 1_000)),
          /** Absent: any. */
          transactionalIds: optional(list(text(MAX_TRANSACTIONAL_ID_LENGTH), 1_000)),
        }),
        100_000,
      ),
    }),
  },

  /** Any broker answers. Topics that do not exist are left out; without `topics`, all are listed. */
  metadata: {
    request: object({
      topics: optional(list(topic, MAX_TOPICS)),
      /**
       * Make missing topics, where the broker set makes them on first use. One that the caller has no right to make is
       * left out; asked for alone, it gets LEADER_NOT_READY with `details.right`.
       */
      create: optional(boolean),
    }),
    reply: object({
      /** The broker that answered. */
      broker,
      /** Each `url` is a base such as `ws://host:9480`. It may be out of the caller's reach. */
      brokers: list(object({ broker, url: text(2_000) }), MAX_BROKERS),
      topics: list(topicMetadata, MAX_TOPICS),
      /** Topics that were asked for and on which the caller has no right, whether or not they exist. */
      forbidden: optional(list(object({ topic, message: text(5_000) }), MAX_TOPICS)),
    }),
  },

  /**
   * The payload is one batch. A connection's requests for one partition are appended, and acknowledged, in the
   * order sent, as long as they have the same `acks`. `all` is answered once the batch is committed, `leader` once
   * the leader's replica is as durable as the topic asks, and `none` once the leader has written it.
   */
  produce: {
    request: object({
      ...topicPartition,
      acks: oneOf('all', 'leader', 'none'),
      /** For a repeat: the time since the first attempt that may have stored it. */
      sentAgoMs: optional(integer()),
      /**
       * Lets a producer that the partition has forgotten go on from any sequence. `first`: no earlier batch is open or
       * was refused at this broker. `repeated`: nor at any other, since its sender repeats it as the oldest.
       */
      resume: optional(oneOf('first', 'repeated')),
      /** For a transactional batch, which is answered as with `acks: all`. The first adds the partition. */
      transactionalId: optional(transactionalId),
      /** The producer adds partitions to its transaction by itself, as Kafka's do under transaction version 1. */
      verifyOnly: optional(boolean),
    }),
    reply: object({
      baseOffset: offset,
      /** Set when the topic stamps records with the time of their append. */
      appendTime: optional(integer()),
    }),
  },

  /**
   * As `produce` with `acks: all`, but OFFSET_CONFLICT unless the partition ends at `offset` or the batch is a repeat.
   * A leader of an epoch before `epoch` refuses it, since it may lack the original.
   */
  produceAt: {
    request: object({ ...topicPartition, offset, epoch: optional(epoch), sentAgoMs: optional(integer()) }),
    reply: object({ baseOffset: offset, appendTime: optional(integer()) }),
  },

  /**
   * Appends the payload's batches at the offsets that they carry, gaps included, and answers once they are committed.
   * OUT_OF_SEQUENCE unless the leader's log ends at `offset`, so a repeat stores nothing twice. With `startOffset`, the
   * partition then starts there, unless it has a record before that.
   */
  restore: {
    request: object({ ...topicPartition, offset, startOffset: optional(offset) }),
    reply: object({ endOffset: offset }),
  },

  /**
   * The reply's payload is whole, committed batches, the first of which may start before `offset`. It is empty if
   * nothing arrived within `waitMs`. `maxBytes: 0` only waits, and never brings batches. Batches of no records stand
   * in for markers and aborted ones.
   */
  fetch: {
    request: object({
      ...topicPartition,
      offset,
      maxBytes: integer(),
      waitMs: integer(0, MAX_WAIT_MS),
      /** The highest epoch the caller knows of; a leader that is behind it answers NOT_LEADER. */
      epoch: optional(epoch),
      /** The last reply failed its checks: have the broker check the stored bytes, and answer DATA_DAMAGED. */
      verify: optional(boolean),
      /** For a search: whole batches from `offset` up to `below` may come empty if their bytes spell none of these. */
      filter: optional(object({ anyOf: list(text(MAX_FILTER_LENGTH), 3), below: offset })),
    }),
    reply: object({
      startOffset: offset,
      /** How far there is to read: the last stable offset. */
      highWatermark: offset,
      /** Set where compaction may have left gaps between batches. Elsewhere, offsets must follow on. */
      sparse: optional(boolean),
      /** Set where there may be batches with no records. */
      thinned: optional(boolean),
      /** How many records the `filter` has left out. */
      filtered: optional(integer()),
    }),
  },

  /** Asks the leader where the partition starts and ends, and for the first record at or after `time` or `offset`. */
  offsets: {
    request: object({
      ...topicPartition,
      time: optional(integer()),
      offset: optional(offset),
      epoch: optional(epoch),
      /** Have a new leader answer even while it waits for its followers. `endOffset` may then be behind. */
      startOnly: optional(boolean),
    }),
    reply: object({
      startOffset: offset,
      /** How far there is to read: the last stable offset. */
      endOffset: offset,
      /** Set while an open transaction holds `endOffset` below it. */
      highWatermark: optional(offset),
      /** Of the leader's log. */
      sizeBytes: optional(integer()),
      /** Absent if no committed record is that late. */
      found: optional(object({ offset, timestamp: number })),
      /**
       * Of the record found by `offset`: the time since its append, and how much later its timestamp makes retention
       * start to count. Release 0.1.0 does not say.
       */
      age: optional(object({ waitedMs: integer(), aheadMs: integer() })),
    }),
  },

  /** The state of this one broker and its replicas, including those on its disk that no partition claims. */
  inspect: {
    request: object({
      topic: optional(topic),
      /** From the operator: if it has not asked again by then, the status of the topics is stale. */
      nextWithinMs: optional(integer(1)),
    }),
    reply: object({
      broker,
      ready: boolean,
      /** While `full`, it takes no records. `refusedTopics` also has those that are refused before that. */
      disk: object({
        totalBytes: integer(),
        freeBytes: integer(),
        full: optional(boolean),
        refusedTopics: optional(list(topic, 100_000)),
      }),
      /** `skewMs` is how far its wall clock is ahead. Unless that is `trusted`, data ages by running time. */
      clock: optional(
        object({ trusted: boolean, skewMs: number, jump: optional(object({ byMs: number, agoMs: number })) }),
      ),
      replicas: list(replicaReport, 100_000),
      unassigned: list(object({ topic, topicId, partition, created: optional(boolean) }), 100_000),
    }),
  },

  /**
   * Any broker answers. Says which replica would lead a partition that has no in-sync replica left, and with
   * `confirm` makes it the leader. RECOVERY_REFUSED if the partition needs no recovery, or the plan has changed.
   */
  recover: {
    request: object({ ...topicPartition, confirm: optional(object({ leader: broker, endOffset: offset })) }),
    reply: object({
      leader: broker,
      /** Acknowledged records from here on, if there were any, are lost. */
      endOffset: offset,
      /** The highest offset that any replica knows was committed. More may have been. */
      knownCommitted: offset,
      copies: list(object({ broker, startOffset: offset, endOffset: offset, wasInSync: boolean }), MAX_BROKERS),
      silent: list(broker, MAX_BROKERS),
    }),
  },
} as const;
