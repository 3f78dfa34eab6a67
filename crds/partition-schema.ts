import * as z from 'zod';
import { MAX_BROKERS, MAX_PARTITIONS } from '../protocol/messages/fields.ts';
import { partitionArchiveSchemas, partitionArchiveStatuses } from './archive/schema.ts';
import type { PartitionSpec, PartitionStatus } from './partition.ts';
import { count, rules, text } from './schema-parts.ts';

const broker = (description: string): z.ZodInt => count(description, 0, MAX_BROKERS - 1);

const settings = z.object({
  minInSync: count('Writes are refused with fewer replicas in sync.', 1),
  durability: z.enum(['fsync', 'replicated']).describe('What an acknowledgement waits for.'),
  failoverTimeoutMs: count('How long a broker may be silent before another takes over.', 1),
  cleanup: z.enum(['delete', 'compact', 'compact-and-delete']).describe('How old records go.'),
  retentionMs: count('How long records are kept. Absent: forever.').optional(),
  retentionBytes: count('The most that this partition keeps. Absent: no limit.').optional(),
  minCompactionLagMs: count('A record is not compacted away before it is this old.'),
  maxCompactionLagMs: count('Compaction starts once a record has waited this long for it.'),
  tombstoneRetentionMs: count('How long a tombstone stays.'),
  segmentBytes: count('A segment is closed at this size.', 1),
  segmentMs: count('A segment is closed at this age.', 1),
  timestamps: z.enum(['create', 'append']).describe('Whose time a record carries.'),
  maxBatchBytes: count('The largest batch.', 1),
  cacheBytes: count("How much of the log's end the page cache is sized to hold."),
  plannedBytes: count('The disk planned for one replica. Topics furthest above it are refused first.').optional(),
  sharedBytes: count('Of a created topic: the most that all of those may hold on one broker.').optional(),
  moveBytesPerSecond: count('How fast a joining replica may copy. Absent: no limit.', 1).optional(),
  ...partitionArchiveSchemas,
});

const replica = z.object({
  broker: broker("The broker's number."),
  state: z
    .enum(['joining', 'leaving', 'delete'])
    .describe('Set during a move: the replica is being created, is being replaced, or is to be removed.')
    .optional(),
});

export const partitionSpecSchema = z
  .object({
    topic: text("The topic's name.").max(253),
    topicId: text('Changes when a topic is made again, empty, under the same name.').max(64),
    partition: count("The partition's number.", 0, MAX_PARTITIONS - 1),
    partitions: count('How many partitions the topic has.', 1, MAX_PARTITIONS),
    replicas: z.array(replica).max(MAX_BROKERS).describe('Its brokers. The first that is staying should lead.'),
    settings: settings.describe("The topic's settings with every default resolved."),
    stated: z.record(z.string(), z.string()).describe('The settings that the topic states.').optional(),
    logTopic: text("The name of the topic's LogTopic, where that is not topic.").max(253).optional(),
    creation: text('Set if a program created the topic: the id of its request.').max(64).optional(),
    declared: text("On the first partition: the LogTopic's spec as JSON, for archives and backups to keep.").optional(),
  })
  .meta(
    rules({
      rule: 'self.topic == oldSelf.topic && self.partition == oldSelf.partition',
      message: 'topic and partition cannot change',
    }),
  )
  .describe('Written by the operator. Edit the LogTopic instead.') satisfies z.ZodType<PartitionSpec>;

const inSyncReplica = z.object({
  broker: broker("The broker's number."),
  incarnation: text('Changes whenever the replica may lack something that it once confirmed.'),
  since: count('The revision at which it joined.'),
});

export const partitionStatusSchema = z
  .object({
    revision: count('Raised by every write.'),
    epoch: count('Raised by every change of leader.'),
    leader: broker('The broker that takes writes.'),
    inSync: z.array(inSyncReplica).describe('The ISR: the replicas that have every committed record.'),
    minInSync: count('The minimum in force: a raised one applies once the ISR has reached it.'),
    inSyncBrokers: text('The brokers of inSync, as text.'),
    possibleLoss: z
      .object({
        epoch: count("The election's epoch."),
        offset: count('Acknowledged records from here on may be lost.'),
        cause: z.enum(['recover', 'restart']).describe('A forced recovery, or a restart of every replica.'),
      })
      .describe('The last election that could not rule out the loss of acknowledged records.')
      .optional(),
    ...partitionArchiveStatuses,
  })
  .describe('Written by the brokers, by compare-and-swap.') satisfies z.ZodType<PartitionStatus>;
