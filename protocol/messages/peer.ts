import {
  broker,
  empty,
  epoch,
  MAX_BROKERS,
  MAX_PARTITIONS,
  offset,
  partition,
  producerEpoch,
  producerId,
  topic,
  topicId,
  transactionalId,
} from './fields.ts';
import { boolean, integer, list, number, object, oneOf, optional, text } from './shape.ts';
import type { Infer } from './shape.ts';
import { transactional } from './transactions.ts';

const incarnation = text(64);
const revision = integer();
/** `from` is the broker that asks. */
const asked = { topic, topicId, partition, from: broker };

export const statusShape = object({
  revision,
  epoch,
  leader: broker,
  inSync: list(object({ broker, incarnation, since: revision }), MAX_BROKERS),
  minInSync: integer(1),
  inSyncBrokers: text(5_000),
  possibleLoss: optional(object({ epoch, offset, cause: oneOf('recover', 'restart') })),
  archive: optional(
    object({ url: text(2_000), floor: offset, tiered: optional(boolean), generation: optional(text(64)) }),
  ),
  restore: optional(
    object({
      topicId: optional(topicId),
      partitions: integer(),
      floor: optional(offset),
      generation: optional(text(64)),
      done: boolean,
    }),
  ),
});

/** Where each epoch's records start, oldest first. */
export const historyShape = list(object({ epoch, startOffset: offset }), 100_000);

const aged = optional(object({ offset, ageMs: number }));

/** The newest storage format that a broker knows. Releases that know only the first do not say. */
const format = optional(integer(1));
const inPartition = { topic, topicId, partition };

const surveyAnswer = object({
  broker,
  incarnation,
  /** The highest epoch it has acted on or promised. */
  promisedEpoch: epoch,
  status: optional(statusShape),
  /** The last epoch whose leader it followed up to that epoch's start. */
  matchedEpoch: epoch,
  startOffset: offset,
  endOffset: offset,
  highWatermark: offset,
  /** It started empty, or dropped records to repair itself, and has not been in sync since. */
  blank: boolean,
  /** It may have lost records that it confirmed without syncing, or that were synced and then damaged. */
  lossy: boolean,
  damaged: boolean,
  /** It is a working leader, or has lately heard from one. */
  seesLeader: boolean,
});

export type SurveyAnswer = Infer<typeof surveyAnswer>;

/** What the brokers of one set ask of each other. */
export const peerMessages = {
  /** One for all partitions. `leading` is left out while it is still the list that `seen` names. */
  heartbeat: {
    request: object({ from: broker, seen: optional(text(64)) }),
    reply: object({
      listId: text(64),
      leading: optional(list(object({ name: text(300), epoch }), 100_000)),
      /** The brokers whose heartbeats have lately reached this one. */
      calledBy: optional(list(broker, MAX_BROKERS)),
      /** By its wall clock. Release 0.1.0 does not say. */
      time: optional(number),
      format,
    }),
  },

  /** What a follower needs to find where its log leaves the leader's. */
  follow: {
    request: object({ ...asked, epoch, format }),
    reply: object({
      status: statusShape,
      history: historyShape,
      startOffset: offset,
      endOffset: offset,
      highWatermark: offset,
      damaged: boolean,
      /** How long ago the leader's records were appended. Release 0.1.0 neither sends nor reads it. */
      appendAges: optional(list(object({ from: offset, to: offset, oldestMs: number, newestMs: number }), 1_000)),
    }),
  },

  /** Confirms all below `offset`, and waits for batches from there on, which come as the payload. */
  replicate: {
    request: object({
      ...asked,
      epoch,
      format,
      incarnation,
      /** Of the status that the follower has stored. */
      revision,
      /** Whether it has stored the start of this epoch. */
      matched: boolean,
      /** Whether it knows every producer that the leader knows, and so may join the ISR. */
      joinable: boolean,
      damaged: boolean,
      /** Whether its volume refuses the partition's records. */
      full: optional(boolean),
      offset,
      syncedOffset: offset,
      cleanedOffset: offset,
      highWatermark: offset,
      maxBytes: integer(1),
      verify: optional(boolean),
      /** The first visible offset that it has stored. Release 0.1.0 does not say. */
      trimmedOffset: optional(offset),
      /** Below which offsets it has held everything for how long. Release 0.1.0 does not say. */
      ages: optional(object({ records: aged, superseded: aged, tombstones: aged })),
    }),
    reply: object({
      startOffset: offset,
      highWatermark: offset,
      /** Every assigned replica has compacted up to here, a majority long enough ago: tombstones below it may go. */
      cleanedEverywhere: offset,
      /** All below it may go. Release 0.1.0 leaves it out, and its other offsets rest on its own clock alone. */
      expiredOffset: optional(offset),
      /** Set once records have been trimmed: readers see none below it. */
      trimmedOffset: optional(offset),
      /** A majority finds all below it past the least lag of compaction. */
      compactableOffset: optional(offset),
      /** Where the topic has an archive: the follower may delete and compact only below it. */
      removableOffset: optional(offset),
      /** Whether the epoch is open, and so is part of the leader's history. */
      open: boolean,
      /** Whether records count only once they are synced. */
      sync: boolean,
      /** Whether the leader knows of damage in its own log, and so cannot repair another. */
      damaged: boolean,
      /** Sent when the follower's is older. */
      status: optional(statusShape),
      sparse: optional(boolean),
      /** Of the leader's log, once it is past the first. The follower stores it before any batch. */
      format,
      /** What a follower of release 0.1.0 counts the batches' age from. */
      appendTime: optional(integer()),
    }),
  },

  /** The payload is what the leader remembers of idempotent producers' batches below `offset`. */
  producers: {
    /** Without `all`, it has only the latest thousand producers: a follower of release 0.1.0 keeps no more. */
    request: object({ ...asked, epoch, offset, all: optional(boolean) }),
    /** At least this long has passed since any producer wrote that the leader has forgotten. */
    reply: object({ forgottenAgoMs: optional(integer()) }),
  },

  /** For a follower that is about to skip what the leader has lost: the transactions that the skipped offsets bear on. */
  transactions: {
    request: object({ ...asked, epoch, offset, to: offset }),
    reply: object({
      format: integer(1),
      /** Those that began before `to`, and were not ended by then. */
      open: list(object({ producerId, epoch: producerEpoch, firstOffset: offset }), Infinity),
      /** Those whose markers are skipped. */
      aborted: list(object({ producerId, firstOffset: offset, lastOffset: offset, stableOffset: offset }), Infinity),
      /** Where the leader itself cannot tell which records were committed. */
      doubtful: list(object({ from: offset, to: offset }), Infinity),
    }),
  },
  /** The coordinator ends a transaction in a partition. Answered once the marker is committed. */
  marker: {
    request: object({
      ...inPartition,
      producerId,
      epoch: producerEpoch,
      commit: boolean,
      coordinatorEpoch: epoch,
      /** Names the decision, where the next transaction may have the same epoch. Otherwise `epoch` was raised by it. */
      decision: optional(text(64)),
    }),
    reply: empty,
  },
  /** A leader asks the coordinator before a transaction's first batch. With `adds`, the partition need not be in it yet. */
  transactionJoin: {
    request: object({
      ...transactional,
      ...inPartition,
      adds: boolean,
      /** The producer's last marker here ended its previous epoch's transaction, and nothing has joined since. */
      follows: optional(boolean),
      /** The topics on which the producer is known to have a right to the id. Without it, it has that on all. */
      allowed: optional(list(text(250), 10_000)),
    }),
    /** The id's other topics. Nothing was joined: the leader checks the right on these, and asks again. */
    reply: object({ unchecked: optional(list(text(250), 10_000)) }),
  },
  /** A leader asks the coordinator for every committed offset of its topic, to archive them. */
  groupOffsets: {
    request: object({ topicId }),
    reply: object({ offsets: list(object({ group: text(1_000), partition, offset }), 100_000) }),
  },
  /** A leader gives the coordinator its partition's offsets from an archive. A group that has one keeps it. */
  groupRestore: {
    request: object({ ...inPartition, offsets: list(object({ group: text(1_000), offset }), 100_000) }),
    reply: empty,
  },
  /** Where the replica's log would end if it led after a loss of records, having caught up with the archive. */
  recoveredEnd: { request: object(asked), reply: object({ endOffset: offset }) },
  /** A leader asks the coordinator whether a marker is still wanted. */
  transactionDecided: {
    request: object({ ...inPartition, decision: text(64) }),
    reply: object({ delivering: boolean }),
  },
  /** A leader asks the coordinator about a transaction that is open in its log. With `abort`, an open one is ended. */
  transactionHeld: {
    request: object({ ...inPartition, producerId, epoch: producerEpoch, abort: boolean }),
    reply: object({
      state: oneOf('open', 'decided', 'unknown'),
      id: optional(transactionalId),
      coordinatorEpoch: epoch,
    }),
  },
  /** A follower that is stopping asks to be dropped from the ISR. */
  leave: { request: object({ ...asked, epoch }), reply: empty },

  /** A leader asks an in-sync replica to swap itself in. */
  takeOver: {
    request: object({ ...asked, epoch, dropLeader: boolean }),
    reply: object({ status: optional(statusShape) }),
  },

  /** How far a change of a topic has come on this broker. Release 0.1.0 does not have it. */
  topicState: {
    request: object({ topic }),
    reply: object({
      /** Absent while it knows no such topic. */
      known: optional(
        object({
          topicId,
          partitions: integer(),
          /** What all of its partitions state, as JSON, if they agree. */
          stated: optional(text(2_000)),
          /** Those that have no leader, or whose leader is here and still waits for its followers. */
          unserved: list(partition, MAX_PARTITIONS),
        }),
      ),
    }),
  },

  /** With `promise`, the replica first stores that it will accept nothing from an epoch below that one. */
  survey: { request: object({ ...asked, promise: optional(epoch) }), reply: surveyAnswer },
} as const;
