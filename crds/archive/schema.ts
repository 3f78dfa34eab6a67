import { z } from 'zod';
import { matching } from '../access-schema.ts';
import { count, DNS_NAME, duration, text } from '../schema-parts.ts';
import { MAX_TOPIC_NAME_LENGTH, S3_URL_PATTERN, TOPIC_NAME_PATTERN } from '../names.ts';

const bucket = {
  url: matching(S3_URL_PATTERN, 'expected s3://bucket or s3://bucket/prefix', 512).describe(
    'The bucket and any prefix, like s3://bucket/prefix. The bucket must exist.',
  ),
  endpoint: matching('^https?://[^/@?# ]+/?$', 'expected a URL like https://s3.example.com:9000', 300)
    .describe("The store's address. Default: AWS_ENDPOINT_URL, or Amazon's.")
    .optional(),
  region: matching('^[A-Za-z0-9-]+$', 'expected a region, like eu-west-1', 63)
    .describe('Default: AWS_REGION, or us-east-1.')
    .optional(),
  pathStyle: z
    .boolean()
    .describe("Whether the bucket's name goes in the path, and not in the host name. Default: true with an endpoint.")
    .optional(),
  ca: text("The PEM certificate of the store's CA. Default: the public CAs.").max(16_384).optional(),
  secretName: matching(`^${DNS_NAME}$`, "expected a Secret's name")
    .describe(
      "A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_SESSION_TOKEN. Default: the pod's own identity.",
    )
    .optional(),
};

const takeOverFrom = text(
  'The owner that the ArchiveReady condition names, if cloned volumes are to write its archive.',
)
  .max(64)
  .optional();
const topic = matching(TOPIC_NAME_PATTERN, "expected a topic's name", MAX_TOPIC_NAME_LENGTH).describe(
  "The archived topic's name. Default: this topic's.",
);
const topicId = text('Its id, if the archive has several topics of that name.').max(64).optional();

export const archiveSchema = z.object({
  ...bucket,
  keepLocal: duration(
    'How long the volumes keep records. Not for a compacted topic. Default: all of the retention.',
  ).optional(),
  every: duration(
    'How often new records and offsets are uploaded: about what a lost cluster loses. Default: 1m.',
  ).optional(),
  takeOverFrom,
});

export const restoreSchema = z.object({ ...bucket, topic: topic.optional(), topicId });

export const partitionArchiveSchemas = {
  archive: z
    .object({
      ...bucket,
      keepLocalMs: count('How long the volumes keep records. Absent: all of the retention.', 1).optional(),
      everyMs: count('How often new records are uploaded.', 1),
      takeOverFrom,
    })
    .describe("Where the partition's history is kept.")
    .optional(),
  restoreFrom: z
    .object({ ...bucket, topic, topicId })
    .describe('The archive that fills a new topic.')
    .optional(),
};

const generation = text('The generation of a compacted log.').optional();

export const partitionArchiveStatuses = {
  archive: z
    .object({
      url: text('The archive that this is about.'),
      floor: count('All below this offset is given up, and may be deleted.'),
      tiered: z.boolean().describe('Whether the archive may hold records that the volumes do not.').optional(),
      generation,
    })
    .describe('What the leader may delete from the archive.')
    .optional(),
  restore: z
    .object({
      topicId: text("The source's id.").optional(),
      partitions: count('How many partitions are restored. None, if the topic had records.'),
      floor: count('Where the restored records start.').optional(),
      generation,
      done: z.boolean().describe('Whether this partition is whole.'),
    })
    .describe('How far restoreFrom has come.')
    .optional(),
};
