/** Adds to a backup what the topic has gained since the last run. */
import type { TopicView } from '../../client/cluster/topic-view.ts';
import * as batch from '../../protocol/records/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { sum } from '../../util/collections.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { usageError } from '../terminal/messages.ts';
import { Archive, SegmentWriter } from './archive.ts';
import { readGroups } from './backup-groups.ts';
import { descendsFrom } from './batches.ts';
import { countDeletedKeys, hasHoles } from './deletions.ts';
import type { BackupJob } from './jobs.ts';
import { acceptCodeOf, accepting, deletedKeysOf, describeLacks, lacksOf } from './lacks.ts';
import type { Lacks } from './lacks.ts';
import type { Loss, Manifest, SavedPartition } from './manifest.ts';
import { RemoteLog } from './remote.ts';
import { saveSpec } from './saved-spec.ts';
import { SavedLog } from './saved.ts';

const SEGMENT_BYTES = 64 * 1024 * 1024;
const DEFAULT_TOMBSTONE_RETENTION_MS = 86_400_000;
const NOTHING_SAVED: SavedPartition = { startOffset: 0, endOffset: 0, segments: [], missing: [] };

/** Its `Lacks` are those that nobody has accepted yet, whichever run found them. */
export interface BackupOutcome extends Lacks {
  readonly topic: string;
  readonly partitions: number;
  readonly groups: number;
  /** Added by this run. */
  readonly records: number;
  readonly bytes: number;
  readonly totalRecords: number;
  readonly totalBytes: number;
  /** Accepts `missing` and `hiddenGroups`. Absent if there is nothing to accept. */
  readonly acceptCode: string | undefined;
  /** Keys that the topic may have deleted, and a restore would bring back. */
  readonly deletedKeys: number;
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
    if (job.accept !== undefined) await archive.save(accepting(before, job.accept));
    const takenAt = cluster.clock.now();
    // Before the ends are read, so that no group is ahead of the records that are saved.
    const groups = await readGroups(job, view, archive.manifest);
    const logs = view.partitions.map((_, number) => new RemoteLog(cluster, view, number, wait));
    const known = archive.manifest.partitions;
    const added = logs
      .slice(known.length)
      .map(() => ({ ...NOTHING_SAVED, checked: { offset: 0, time: takenAt, deletedKeys: 0 } }));
    await archive.save({ compacted, partitions: [...known, ...added] });
    const spans = await forEachLimited(logs, (log) => survey(archive, log));

    const offsets = sum(spans, ({ from, to }) => to - from);
    const done = { bytes: 0, offsets: 0 };
    const advance = (bytes: number, count: number): void =>
      job.progress((done.bytes += bytes), Math.min(1, (done.offsets += count) / offsets));
    await forEachLimited(spans, (span) => copy(job, archive, span, advance));
    await checkDeletions(job, archive, logs, { takenAt, compacted: compacted || before.compacted });
    await saveSpec(job);
    await archive.save({ takenAt, ...groups });
    if (job.accept !== undefined) await archive.save(accepting(archive.manifest, job.accept));
    return outcomeOf(before, archive.manifest);
  } finally {
    // A run that fails says so too.
    if (archive.manifest.topicId === topicId)
      describeLacks(topic, lacksOf(archive.manifest, 'unaccepted')).forEach((line) => job.note(line));
    await archive.close();
  }
}

function requireSameTopic(manifest: Manifest, { topic, topicId }: TopicView, directory: string): void {
  if (manifest.topic !== topic) {
    const message = `${directory} is a backup of ${JSON.stringify(manifest.topic)}. Give ${topic} a directory of its own.`;
    throw usageError(message);
  }
  if (manifest.topicId === topicId) return;
  throw new LogtopicError(
    'TOPIC_REPLACED',
    `${directory} is a backup of another topic named ${topic} (id ${manifest.topicId}; this one has ${topicId}). ` +
      'It is left as it is. Back up to a new directory.',
  );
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
  { segmentBytes = SEGMENT_BYTES }: BackupJob,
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
    else saved = { ...saved, missing: [...saved.missing, loss] };
    saved = { ...saved, endOffset: (offset = loss.to) };
  };

  if (offset >= to) return;
  try {
    while (offset < to) {
      const read = await log.readOrLoss(offset);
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

/** After the copying, since a tombstone may go while that is under way. One partition at a time, to bound the memory. */
async function checkDeletions(
  { cluster, topic, wait, maxKeys }: BackupJob,
  archive: Archive,
  logs: readonly RemoteLog[],
  { takenAt, compacted }: { takenAt: number; compacted: boolean },
): Promise<void> {
  const [metadata] = (await cluster.callAny('metadata', { topics: [topic] }, wait)).reply.topics;
  const { tombstoneRetentionMs = DEFAULT_TOMBSTONE_RETENTION_MS } = metadata ?? {};
  const partitions = [...archive.manifest.partitions];
  for (const remote of logs) {
    const saved = partitions[remote.number]!;
    const { offset: from, time } = saved.checked ?? { offset: 0, time: archive.manifest.takenAt ?? 0 };
    // Transactions leave holes too, but delete no key.
    const holes = (compacted || Boolean(saved.checked?.deletedKeys)) && hasHoles(saved, from);
    const lastGap = saved.missing.findLast(({ to }) => compacted && to > from);
    const late = compacted && holes && cluster.clock.now() - time >= tombstoneRetentionMs;
    const mayBeDeleted = (offset: number): boolean => late || offset < (lastGap?.from ?? 0);
    const files = new SavedLog(archive.disk, archive.directory, remote.number, saved);
    const { endOffset } = saved;
    const check = { copy: () => files.batches(0), source: () => remote.batches(), endOffset, mayBeDeleted, maxKeys };
    const deletedKeys = holes || lastGap ? await countDeletedKeys(check) : 0;
    const checked = deletedKeys > 0 ? { offset: from, time } : { offset: endOffset, time: takenAt };
    partitions[remote.number] = { ...saved, checked: { ...checked, deletedKeys } };
  }
  await archive.save({ partitions });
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
    ...lacksOf(after, 'unaccepted'),
    acceptCode: acceptCodeOf(after),
    deletedKeys: deletedKeysOf(after),
  };
}
