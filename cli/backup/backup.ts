/** Adds to a backup what the topic has gained since the last run. */
import type { Disk } from '../../broker/system/disk.ts';
import type { Cluster, WaitOptions } from '../../client/cluster.ts';
import { GroupAdmin } from '../../client/group-admin.ts';
import type { TopicView } from '../../client/topic-view.ts';
import * as batch from '../../protocol/batch.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { forEachLimited } from '../limited.ts';
import { Archive, SegmentWriter } from './archive.ts';
import { descendsFrom } from './batches.ts';
import { describeLoss } from './manifest.ts';
import type { Loss, Manifest, SavedGroup, SavedPartition } from './manifest.ts';
import { CHUNK_BYTES, RemoteLog } from './remote.ts';
import { SavedLog } from './saved.ts';

const SEGMENT_BYTES = 64 * 1024 * 1024;
const DEFAULT_TOMBSTONE_RETENTION_MS = 86_400_000;
const NOTHING_SAVED: SavedPartition = { startOffset: 0, endOffset: 0, segments: [], missing: [] };

export interface BackupJob {
  readonly cluster: Cluster;
  readonly disk: Disk;
  readonly topic: string;
  /** It must exist. */
  readonly directory: string;
  readonly wait: WaitOptions;
  readonly segmentBytes?: number;
  readonly note: (message: string) => void;
  /** `share` goes by offsets, from 0 to 1. */
  readonly progress: (bytes: number, share: number) => void;
}

export interface BackupOutcome {
  readonly topic: string;
  readonly partitions: number;
  readonly groups: number;
  /** Added by this run. */
  readonly records: number;
  readonly bytes: number;
  readonly totalRecords: number;
  readonly totalBytes: number;
  /** What this run came too late for. */
  readonly missing: readonly (Loss & { readonly partition: number })[];
}

export async function backUp(job: BackupJob): Promise<BackupOutcome> {
  const { cluster, disk, topic, directory, wait } = job;
  const view = await cluster.topic(topic, wait);
  const { topicId, compacted } = view;
  const blank = { topic, topicId, compacted, takenAt: null, partitions: [], groups: [] };
  const archive = await Archive.open(disk, directory, blank);
  try {
    const before = archive.manifest;
    requireSameTopic(before, view, directory);
    const takenAt = cluster.clock.now();
    // Before the ends are read, so that no group is ahead of the records that are saved.
    const groups = await readGroups(cluster, view, wait);
    const logs = view.partitions.map((_, number) => new RemoteLog(cluster, view, number, wait));
    const partitions = logs.map(({ number }) => before.partitions[number] ?? NOTHING_SAVED);
    await archive.save({ compacted, partitions: [...partitions, ...before.partitions.slice(logs.length)] });
    const spans = await forEachLimited(logs, (log) => survey(archive, log));
    if (compacted && takenAt - (before.takenAt ?? takenAt) > DEFAULT_TOMBSTONE_RETENTION_MS) {
      job.note(
        `the last backup is over a day old. If that is longer than the tombstoneRetention of ${topic}, keys that ` +
          'were deleted since would come back in a restore: then back up to a new directory.',
      );
    }

    const offsets = spans.reduce((sum, { from, to }) => sum + (to - from), 0);
    const done = { bytes: 0, offsets: 0 };
    const advance = (bytes: number, count: number): void =>
      job.progress((done.bytes += bytes), Math.min(1, (done.offsets += count) / offsets));
    await forEachLimited(spans, (span) => copy(job, archive, span, advance));
    await archive.save({ takenAt, groups });
    return outcomeOf(before, archive.manifest);
  } finally {
    await archive.close();
  }
}

function requireSameTopic(manifest: Manifest, { topic, topicId }: TopicView, directory: string): void {
  if (manifest.topic !== topic) {
    const message = `${directory} is a backup of ${JSON.stringify(manifest.topic)}. Give ${topic} a directory of its own.`;
    throw new LogtopicError('INVALID_ARGUMENT', message);
  }
  if (manifest.topicId === topicId) return;
  throw new LogtopicError(
    'TOPIC_REPLACED',
    `${directory} is a backup of another topic named ${topic} (id ${manifest.topicId}; this one has ${topicId}). ` +
      'It is left as it is. Back up to a new directory.',
  );
}

async function readGroups(cluster: Cluster, view: TopicView, wait: WaitOptions): Promise<SavedGroup[]> {
  const admin = new GroupAdmin(cluster);
  const saved = await forEachLimited(await admin.list({ topic: view.topic, ...wait }), async ({ group }) => {
    const description = await admin.describe(group, wait).catch((error: unknown) => {
      if (!hasCode(error, 'UNKNOWN_GROUP')) throw error;
    });
    const offsets = (description?.partitions ?? []).flatMap(({ topicId, partition, offset }) =>
      topicId === view.topicId && offset !== null ? [{ partition, offset }] : [],
    );
    return { group, offsets };
  });
  return saved.filter(({ offsets }) => offsets.length > 0);
}

interface Span {
  readonly log: RemoteLog;
  readonly from: number;
  readonly to: number;
}

/** Finds what there is to copy, and throws if the topic no longer continues what is saved. */
async function survey(archive: Archive, log: RemoteLog): Promise<Span> {
  await archive.prepare(log.number);
  const saved = archive.manifest.partitions[log.number]!;
  const { startOffset, endOffset } = await log.range();
  if (endOffset < saved.endOffset) throw diverged(log, `ends at offset ${endOffset}, before ${saved.endOffset}`);
  const last = (saved.segments.at(-1)?.endOffset ?? 0) - 1;
  const theirs = last >= startOffset ? await log.batchHolding(last) : undefined;
  if (theirs) {
    const ours = (await new SavedLog(archive.disk, archive.directory, log.number, saved).batchAt(last))!;
    // Each replica compacts by itself, so a new leader may have records that the last had dropped.
    if (!descendsFrom(theirs, ours) && !descendsFrom(ours, theirs)) throw diverged(log, `differs at offset ${last}`);
  }
  return { log, from: Math.max(startOffset, saved.endOffset), to: endOffset };
}

function diverged({ name }: RemoteLog, how: string): LogtopicError {
  return new LogtopicError(
    'DATA_MISMATCH',
    `${name} no longer continues this backup: it ${how}. It has lost records that the backup has, as after ` +
      '"logtopic recover". Keep this backup, and back up to a new directory.',
  );
}

async function copy(
  { note, segmentBytes = SEGMENT_BYTES }: BackupJob,
  archive: Archive,
  { log, to }: Span,
  advance: (bytes: number, offsets: number) => void,
): Promise<void> {
  const writer = new SegmentWriter(archive, log.number);
  let saved = archive.manifest.partitions[log.number]!;
  let offset = saved.endOffset;
  const commit = async (): Promise<void> => {
    const segments = await writer.finish();
    const endOffset = Math.max(saved.endOffset, segments[0]?.endOffset ?? 0);
    saved = { ...saved, endOffset, segments: [...saved.segments, ...segments] };
    await archive.savePartition(log.number, saved);
  };
  const skip = async (loss: Loss): Promise<void> => {
    await commit();
    // What had expired before the first backup began is not missing from it.
    const unstarted = archive.manifest.takenAt === null && saved.segments.length + saved.missing.length === 0;
    if (unstarted && loss.cause === 'expired') saved = { ...saved, startOffset: loss.to };
    else {
      saved = { ...saved, missing: [...saved.missing, loss] };
      note(describeLoss(log.name, loss));
    }
    saved = { ...saved, endOffset: (offset = loss.to) };
  };

  if (offset >= to) return;
  try {
    while (offset < to) {
      const read = await readOrLose(log, offset);
      if ('cause' in read) {
        await skip(read);
        continue;
      }
      if (batch.baseOffset(read.bytes) < offset) throw diverged(log, `differs at offset ${offset - 1}`);
      await writer.add(read.bytes);
      advance(read.bytes.length, read.endOffset - offset);
      offset = read.endOffset;
      if (writer.size >= segmentBytes) await commit();
    }
  } catch (error) {
    // What was read may have expired by the next run.
    await commit().catch(() => {});
    throw error;
  }
  await commit();
}

async function readOrLose(log: RemoteLog, from: number): Promise<{ bytes: Uint8Array; endOffset: number } | Loss> {
  try {
    return await log.read(from, CHUNK_BYTES);
  } catch (error) {
    if (!hasCode(error, 'OFFSET_EXPIRED', 'DATA_DAMAGED')) throw error;
    const expired = error.code === 'OFFSET_EXPIRED';
    const to = Number(expired ? error.details.startOffset : error.details.to);
    if (!(to > from)) throw error;
    return { from, to, cause: expired ? 'expired' : 'damaged' };
  }
}

function outcomeOf(before: Manifest, after: Manifest): BackupOutcome {
  const total = ({ partitions }: Manifest, field: 'records' | 'size'): number =>
    partitions.flatMap(({ segments }) => segments).reduce((sum, segment) => sum + segment[field], 0);
  return {
    topic: after.topic,
    partitions: after.partitions.length,
    groups: after.groups.length,
    records: total(after, 'records') - total(before, 'records'),
    bytes: total(after, 'size') - total(before, 'size'),
    totalRecords: total(after, 'records'),
    totalBytes: total(after, 'size'),
    missing: after.partitions.flatMap(({ missing }, partition) =>
      missing.slice(before.partitions[partition]?.missing.length).map((loss) => ({ partition, ...loss })),
    ),
  };
}
