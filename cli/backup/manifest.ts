/**
 * A backup is a directory:
 *
 *     backup.json                            what follows here; replaced in one step
 *     partition-0/00000000000000000000.log   batches as the broker stored them; written once, never changed
 *
 * A file is a part of the backup only once `backup.json` lists it.
 */
import { segmentPath, withFile } from '../../broker/log/directory/layout.ts';
import type { Disk } from '../../broker/system/disk.ts';
import { crc32c } from '../../protocol/records/crc32c.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_PARTITIONS, offset, partition, topic, topicId } from '../../protocol/messages/fields.ts';
import { MAX_NAME_LENGTH } from '../../protocol/messages/group.ts';
import {
  boolean,
  integer,
  list,
  matches,
  nullable,
  object,
  oneOf,
  optional,
  text,
} from '../../protocol/messages/shape.ts';
import type { Infer } from '../../protocol/messages/shape.ts';
import { jsonOf } from '../../util/json.ts';

export const MANIFEST_FILE = 'backup.json';
export const NEW_MANIFEST_FILE = 'backup.json.new';
const FORMAT = 1;

const segmentShape = object({
  baseOffset: offset,
  endOffset: offset,
  size: integer(),
  records: integer(),
  largestBatch: integer(),
  /** Of its batches' base offsets, which their CRCs do not cover. */
  digest: integer(-(2 ** 31)),
});

/** Offsets that the topic lost before a backup had them. */
const lossShape = object({ from: offset, to: offset, cause: oneOf('expired', 'damaged'), accepted: optional(boolean) });

const partitionShape = object({
  startOffset: offset,
  /** Where the next run goes on. */
  endOffset: offset,
  segments: list(segmentShape, Infinity),
  missing: list(lossShape, Infinity),
  /**
   * Below `offset`, the run that began at `time` found no deletion missed. `deletedKeys` is how many the last run found
   * missed beyond that. Release 0.1.0 does not check.
   */
  checked: optional(object({ offset, time: integer(), deletedKeys: integer() })),
});

const groupShape = object({
  group: text(MAX_NAME_LENGTH),
  offsets: list(object({ partition, offset }), MAX_PARTITIONS),
});

const manifestShape = object({
  topic,
  topicId,
  compacted: boolean,
  /** When the last run that finished began, in milliseconds since 1970. Null until one has. */
  takenAt: nullable(integer()),
  partitions: list(partitionShape, MAX_PARTITIONS),
  // Groups that are out of sight are kept, even if they have since been deleted and others made.
  groups: list(groupShape, Infinity),
  /** Groups of the topic that the last run could not see, and how many of them someone has accepted. */
  hiddenGroups: optional(object({ count: integer(), accepted: integer() })),
});

export type SavedSegment = Infer<typeof segmentShape>;
export type Loss = Infer<typeof lossShape>;
export type SavedPartition = Infer<typeof partitionShape>;
export type SavedGroup = Infer<typeof groupShape>;
export type Manifest = Infer<typeof manifestShape>;

export function partitionPath(directory: string, number: number): string {
  return `${directory}/partition-${number}`;
}

export function savedSegmentPath(directory: string, number: number, baseOffset: number): string {
  return segmentPath(partitionPath(directory, number), baseOffset, 'log');
}

const checksumOf = (body: object): number => crc32c(Buffer.from(JSON.stringify(body)));

/** Gives `undefined` if there is none. */
export async function readManifest(disk: Disk, directory: string): Promise<Manifest | undefined> {
  const path = `${directory}/${MANIFEST_FILE}`;
  const bytes = await disk.readFile(path);
  if (!bytes) return undefined;
  const { format, checksum, ...body }: Record<string, unknown> = {
    ...(jsonOf(Buffer.from(bytes).toString()) as object),
  };
  if (typeof format === 'number' && format > FORMAT) {
    const message = `${path} has format ${format}, and this release reads up to ${FORMAT}. Use a newer logtopic.`;
    throw new LogtopicError('DATA_MISMATCH', message);
  }
  if (format === FORMAT && checksum === checksumOf(body) && matches(manifestShape, body)) return body;
  throw new LogtopicError(
    'DATA_DAMAGED',
    `${path} is damaged, or was edited. Put back a good copy. The records can still be read with: logtopic dump`,
  );
}

/** Durable when it resolves. A power cut leaves the old one or the new. */
export async function writeManifest(disk: Disk, directory: string, manifest: Manifest): Promise<void> {
  const json = JSON.stringify({ format: FORMAT, checksum: checksumOf(manifest), ...manifest }, null, 1);
  await withFile(disk.open(`${directory}/${NEW_MANIFEST_FILE}`, 'create'), async (file) => {
    await file.write([Buffer.from(`${json}\n`)], 0);
    await file.sync();
  });
  await disk.rename(`${directory}/${NEW_MANIFEST_FILE}`, `${directory}/${MANIFEST_FILE}`);
  await disk.syncDirectory(directory);
}
