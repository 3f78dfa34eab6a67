import * as z from 'zod';
import { MAX_BROKERS, MAX_PARTITIONS, MAX_TOPICS } from '../protocol/messages/fields.ts';
import { accessSchema, createdGrant, matching, topicPatterns } from './access-schema.ts';
import { archiveSchema, restoreSchema } from './archive/schema.ts';
import { MAX_TOPIC_NAME_LENGTH, TOPIC_NAME_PATTERN } from './names.ts';
import { count, cpu, DNS_NAME, duration, freeForm, rules, size, text } from './schema-parts.ts';

const traffic = z.object({
  writeRate: size('Bytes written a second to the whole topic, as stored (after compression). Assumed: 10Ki.'),
  readers: count('How many consumers or groups each read everything. Assumed: 1.', 0, 100_000),
  cacheWindow: duration('Readers up to this far behind are served from memory. Assumed: 5m.', { zero: true }),
});

const retention = z.object({
  time: duration('How long records are kept, or forever. Default: 7d.', { forever: true }),
  size: size('The most that one replica of the topic keeps, split evenly over its partitions. Default: no limit.'),
});

const compaction = z.object({
  minLag: duration('A record is not compacted away before it is this old. Default: 0s.', { zero: true }),
  maxLag: duration('Compaction starts once a record has waited this long for it. Default: 1h.'),
  tombstoneRetention: duration('How long readers can still see that a key was deleted. Default: 1d.', { zero: true }),
});

const segment = z.object({
  size: size('A segment file is closed at this size. Default: about a sixteenth of a partition.', '1Ki', '1Gi'),
  time: duration('A segment file is closed at this age. Default: a quarter of retention.time, at most 1d.'),
});

const storage = z.object({
  className: text("The volumes' StorageClass. Default: the cluster's. Volumes that exist keep theirs.").max(253),
  size: size("Each broker's volume. It can grow, but not shrink. Default: from traffic and retention.", '1Mi'),
  growUpTo: size('Volumes that are 80% full grow by half, up to this size. Default: they do not.', '1Mi'),
  guestLimit: size(
    'The most that guests together may add to each volume. A guest that asks for more is refused. Default: no limit.',
    '1Mi',
  ),
  onDelete: z
    .enum(['retain', 'delete'])
    .describe('Whether the records outlive the LogTopic, so that applying it again brings them back. Default: retain.'),
});

const amounts = z
  .object({ cpu: cpu('Cores, like 2 or 500m.'), memory: size('Memory, page cache included.', '128Mi') })
  .partial();

const podTemplate = z.object({
  metadata: z
    .object({
      labels: z.record(z.string(), z.string()).describe('Labels for the pods.'),
      annotations: z.record(z.string(), z.string()).describe('Annotations for the pods.'),
    })
    .partial()
    .describe("Added to the pods' metadata."),
  spec: freeForm(
    'Fields of a pod spec: affinity, dnsConfig, imagePullSecrets, nodeSelector, priorityClassName, runtimeClassName, ' +
      'schedulerName, securityContext, terminationGracePeriodSeconds, tolerations and topologySpreadConstraints. ' +
      "Each replaces the operator's own.",
  ),
});

const external = z
  .object({
    type: z.enum(['LoadBalancer', 'NodePort']).describe('The kind of Service. Default: LoadBalancer.'),
    host: matching(`^${DNS_NAME}$`, 'expected a host name or an IPv4 address').describe(
      "The name or IPv4 address that clients dial. Default: the load balancer's own.",
    ),
    annotations: z.record(z.string(), z.string()).describe('Annotations for the Service.'),
    sourceRanges: z
      .array(z.string().max(50))
      .max(100)
      .describe('The networks that the load balancer lets in, like 10.0.0.0/8. Default: all.'),
  })
  .partial()
  .meta(
    rules({
      rule: "!has(self.type) || self.type != 'NodePort' || has(self.host) && !has(self.sourceRanges)",
      message: 'a NodePort needs host, a name or address of the nodes, and cannot have sourceRanges',
    }),
  );

const createdTopics = z.object({
  names: topicPatterns.describe('The names that programs may use; a last * stands for any ending.'),
  maxTopics: count('How many topics there may be. Default: 100.', 1, MAX_TOPICS / 2).optional(),
  maxPartitions: count('How many partitions they may have together. Default: 500.', 1, MAX_PARTITIONS).optional(),
  size: size('One replica of them all. Past it, their writes are refused. Default: 20Gi.', '1Mi').optional(),
  writeRate: size('Bytes written a second to them all, for the sizing. Default: 1Mi.').optional(),
  grants: z
    .array(createdGrant)
    .max(200)
    .describe('Who may use and manage them. These reach no declared topic.')
    .optional(),
});

const brokers = z.object({
  count: count('How many brokers. Default: replicas, or more if the traffic needs them.', 1, MAX_BROKERS),
  failoverTimeout: duration('How long a broker may be silent before another takes over, from 100ms. Default: 2s.'),
  moveRate: size(
    'Bytes a second at which a replica is copied when it moves. Four partitions move at a time. Default: 50Mi.',
    '1Ki',
  ),
  replaceAfter: duration(
    'A broker whose node has been down for this long is replaced, and its volume deleted, if that is safe. Default: never.',
  ),
  kafka: z.boolean().describe("Whether the brokers also speak Kafka's protocol, on port 9092. Default: false."),
  external: external.describe('One Service through which other networks reach every broker. It needs access.tls.'),
  image: text("Pins the brokers' image. Default: the operator's own, so that upgrading it rolls them.").min(1),
  resources: z
    .object({
      requests: amounts.describe('What each broker is sure to get.'),
      limits: amounts.describe('The most that each broker may use. Default: its memory request, and any CPU.'),
    })
    .partial()
    .describe('Overrides the CPU and memory that follow from the traffic.'),
  podTemplate: podTemplate.partial().describe("Labels, scheduling and the like for the brokers' pods."),
});

const storageRules = rules({
  rule: '!has(self.size) || !has(self.growUpTo) || !quantity(string(self.growUpTo)).isLessThan(quantity(string(self.size)))',
  message: 'growUpTo must be at least size',
});

const sharedAccess = Object.keys(accessSchema.shape).filter((field) => field !== 'grants');

const specRules = rules(
  {
    rule: '!has(self.minInSync) || self.minInSync <= self.replicas',
    message: 'minInSync cannot be more than replicas: no write could succeed',
  },
  {
    rule: '!has(self.brokers) || !has(self.brokers.count) || self.brokers.count >= self.replicas',
    message: 'brokers.count must be at least replicas: each replica needs its own broker',
  },
  {
    rule: '!has(self.hostedBy) || !has(self.brokers)',
    message: "a topic with hostedBy runs on its host's brokers: set brokers on the host",
  },
  {
    rule: '!has(self.hostedBy) || !has(self.storage) || !(has(self.storage.className) || has(self.storage.size) || has(self.storage.growUpTo) || has(self.storage.guestLimit))',
    message: "a topic with hostedBy lies on its host's volumes: of storage, it can only set onDelete",
  },
  {
    rule: `!has(self.hostedBy) || !has(self.access) || !(${sharedAccess.map((field) => `has(self.access.${field})`).join(' || ')})`,
    message: "a topic with hostedBy runs on its host's brokers: of access, it can only set grants",
  },
  {
    rule: 'has(self.hostedBy) == has(oldSelf.hostedBy) && (!has(self.hostedBy) || self.hostedBy == oldSelf.hostedBy)',
    message: 'hostedBy cannot change, since records do not move between broker sets: make a new topic',
  },
  {
    rule: 'has(self.topicName) == has(oldSelf.topicName) && (!has(self.topicName) || self.topicName == oldSelf.topicName)',
    message: 'topicName cannot change: make a new topic',
  },
  {
    rule: "!has(self.archive) || !has(self.archive.keepLocal) || self.cleanup == 'delete'",
    message: 'a compacted topic stays whole on its volumes: remove archive.keepLocal',
  },
  {
    rule: '!has(self.hostedBy) || !has(self.createdTopics)',
    message: "a topic with hostedBy runs on its host's brokers: set createdTopics on the host",
  },
  {
    rule: '!has(self.brokers) || !has(self.brokers.external) || has(self.access) && has(self.access.tls) && self.access.tls.enabled',
    message: 'brokers.external needs access.tls.enabled, or tokens and records would cross other networks in the clear',
  },
);

const partitionRules = rules({
  rule: 'self >= oldSelf',
  message: 'partitions can only grow: removing one would delete its records',
});

/** Values that are derived or assumed have no default here: `resolveTopic` gives them. */
export const topicSpecSchema = z
  .object({
    topicName: matching(TOPIC_NAME_PATTERN, 'expected letters, digits, ".", "_" and "-"', MAX_TOPIC_NAME_LENGTH)
      .describe('What clients call the topic: any name that Kafka allows. It cannot change. Default: metadata.name.')
      .optional(),
    partitions: count('How many ordered logs the topic is split into. It can only grow.', 1, MAX_PARTITIONS)
      .meta(partitionRules)
      .default(1),
    replicas: count('The replication factor: how many brokers keep each partition.', 1, 9).default(3),
    minInSync: count('Writes are refused with fewer replicas in sync. Default: a majority.', 1, 9).optional(),
    durability: z
      .enum(['fsync', 'replicated'])
      .describe('A write is acknowledged once every in-sync replica has it on disk (fsync) or in memory (replicated).')
      .default('fsync'),
    traffic: traffic.partial().describe('The load to size the brokers for.').optional(),
    retention: retention.partial().describe('When old records are deleted: at whichever limit comes first.').optional(),
    cleanup: z
      .enum(['delete', 'compact', 'compact-and-delete'])
      .describe('Whether to delete by retention, to keep only the latest record of each key, or both.')
      .default('delete'),
    compaction: compaction.partial().describe('Timing of compaction, where cleanup asks for it.').optional(),
    segment: segment.partial().describe("A partition's files. Retention deletes whole ones.").optional(),
    timestamps: z
      .enum(['create', 'append'])
      .describe("Whether a record carries the producer's time (create) or the broker's (append).")
      .default('create'),
    maxBatchSize: size('The largest batch, and so the largest record. Default: 1Mi.', '1Ki', '16Mi').optional(),
    archive: archiveSchema
      .describe("Keeps the topic's history in an S3-compatible store. Default: the host's, or none.")
      .optional(),
    restoreFrom: restoreSchema
      .describe('Fills a new, empty topic from an archive. Once done, it has no effect.')
      .optional(),
    storage: storage.partial().meta(storageRules).describe("The brokers' volumes.").optional(),
    brokers: brokers.partial().describe("The topic's own brokers.").optional(),
    access: accessSchema
      .describe('Who may use the topic, and how. A topic with hostedBy can only set grants.')
      .optional(),
    createdTopics: createdTopics
      .describe('Lets programs create topics on these brokers. Default: they cannot.')
      .optional(),
    hostedBy: text('Another LogTopic of this namespace, whose brokers serve this one too. It cannot change.')
      .min(1)
      .max(253)
      .optional(),
  })
  .meta(specRules)
  .describe('What the topic should be. Every field has a default.');

export type TopicSpec = z.input<typeof topicSpecSchema>;

const condition = z.object({
  type: text(
    'Ready, Progressing, Degraded, Spread, StorageReady, AccessReady, ArchiveReady, WithinSpec, DeletionPending, ' +
      'GrowthPending, RecordsRetained or RecordsElsewhere.',
  ),
  status: z.enum(['True', 'False', 'Unknown']).describe('Whether it holds.'),
  reason: text('The cause, as one word for programs.'),
  message: text('The cause, and what to do, for people.'),
  lastTransitionTime: text('When status last changed.').meta({ format: 'date-time' }),
  observedGeneration: count('The generation of the spec that this is about.').optional(),
});

const sizing = z.object({
  disk: text("Each broker's volume."),
  pageCache: text('The part of memory meant for recent records.'),
  memory: text("Each broker's memory request."),
  cpu: text("Each broker's CPU request."),
  sums: z.array(z.string()).describe('The working.'),
  assumed: z.array(z.string()).describe('Inputs that the spec does not state, with the values taken.'),
  notes: z.array(z.string()).describe('Stated values that are too small, or have no effect.'),
});

const observed = z.object({
  inSync: text('Replicas in sync, out of those assigned.'),
  writeRate: text('Bytes written a second, averaged over the last minutes.'),
  size: text('The size of one replica of the topic.'),
  archiveSize: text('What the topic has in its archive.'),
  diskUsedPercent: count('How full the fullest volume is.', 0, 100),
  worstLag: count('Records that the group furthest behind has yet to commit.'),
  worstLagGroup: text('That group.'),
});

const pendingDeletion = z.object({
  after: text('When the change takes effect.').meta({ format: 'date-time' }),
  change: text('What it deletes.'),
});

const retained = z.object({
  topic: text('Its name.'),
  since: text('When it was found deleted.').meta({ format: 'date-time' }),
  size: text('The size of one replica of it, if that is known.').optional(),
  expires: text('When its records are removed. Absent: only when someone asks.')
    .meta({ format: 'date-time' })
    .optional(),
});

export const topicStatusSchema = z
  .object({
    observedGeneration: count('The generation of the spec that this status is about.'),
    state: text('The worst thing that is true, as one word, or UpToDate. Stale once no operator looks at the topic.'),
    message: text('What that means, and what to do.'),
    conditions: z
      .array(condition)
      .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['type'] })
      .describe('What holds, and what the operator is waiting for.'),
    endpoint: text('The URL for clients in the cluster.'),
    kafkaBootstrap: text("The bootstrap.servers for Kafka's clients in the cluster. Present with brokers.kafka."),
    externalEndpoint: text('The URL for clients on other networks. Present once brokers.external has an address.'),
    externalKafkaBootstrap: text("The bootstrap.servers for Kafka's clients on other networks."),
    audience: text('What a projected ServiceAccount token must have as its audience.'),
    topicId: text('Changes only when the topic is made again, empty.'),
    brokerSet: text('The name of the StatefulSet and the Service that serve the topic.'),
    brokers: count('How many brokers the set has now.'),
    readyBrokers: count('How many of them are running and caught up.'),
    selector: text("Selects the brokers' pods."),
    sizing: sizing.partial().describe('What each broker gets, and why.'),
    observed: observed.partial().describe('What the brokers report. Figures are rewritten only when they move far.'),
    moves: z
      .object({
        partitions: count('Partitions whose replicas are not yet where they belong.'),
        copiedPercent: count('The progress of the moves now under way.', 0, 100),
      })
      .describe('Present while replicas move.'),
    retained: z.array(retained).describe('On a host: the deleted topics whose records its volumes still hold.'),
    pendingDeletion: pendingDeletion.describe('Present while a change that deletes records is held back.'),
    pendingGrowth: z
      .object({
        after: text('When the volumes grow.').meta({ format: 'date-time' }),
        size: text('To what size.'),
      })
      .describe('Present while a large growth of the volumes is held back.'),
  })
  .partial()
  .describe('Written by the operator.');

export type TopicStatus = z.infer<typeof topicStatusSchema>;
export type Condition = z.infer<typeof condition>;
