/** Puts a backup into a topic. It only ever adds to the ends of partitions, and keeps no state of its own. */
import type { Disk } from '../../broker/system/disk.ts';
import type { TopicView } from '../../client/cluster/topic-view.ts';
import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { usageError } from '../terminal/messages.ts';
import type { RestoreJob } from './jobs.ts';
import { describeLacks, lacksOf } from './lacks.ts';
import { MANIFEST_FILE, readManifest } from './manifest.ts';
import type { Manifest } from './manifest.ts';
import { RemoteLog } from './remote.ts';
import { checkDeletedKeys } from './restore-deletions.ts';
import { restoreGroups } from './restore-groups.ts';
import type { GroupsOutcome } from './restore-groups.ts';
import { PartitionRestore } from './restore-partition.ts';
import { SavedLog } from './saved.ts';

export interface RestoreOutcome extends GroupsOutcome {
  readonly topic: string;
  readonly partitions: number;
  /** Acknowledged in this run. */
  readonly records: number;
  readonly bytes: number;
  /** How much of the backup was read and checked. */
  readonly checkedBytes: number;
}

export async function openBackup(disk: Disk, directory: string, allowUnfinished = false): Promise<Manifest> {
  const manifest = await readManifest(disk, directory);
  if (!manifest) {
    const message = `${directory} holds no backup: there is no ${MANIFEST_FILE}. Give the directory that "logtopic backup" wrote.`;
    throw usageError(message);
  }
  if (manifest.takenAt !== null || allowUnfinished) return manifest;
  const message = `The first backup to ${directory} never finished. Run it again, or add --unfinished to restore the part that is there.`;
  throw usageError(message);
}

export async function restore(job: RestoreJob): Promise<RestoreOutcome> {
  const { cluster, disk, directory, manifest, topic, wait, note, dryRun } = job;
  const view = await findTarget(job);
  const partitions = manifest.partitions.map((saved, number) => {
    const remote = new RemoteLog(cluster, view, number, wait);
    return new PartitionRestore(
      remote,
      job.logs?.[number] ?? new SavedLog(disk, directory, number, saved),
      saved,
      job.chunkBytes,
    );
  });

  // Nothing that is appended can be taken back, so all checks come first.
  const ends = await forEachLimited(partitions, async ({ remote }) => (await remote.range()).endOffset);
  const starts = ends.map((end, number) => (dryRun ? 0 : Math.min(end, manifest.partitions[number]!.endOffset) - 1));
  const totalBytes = partitions.reduce((sum, { files }, number) => sum + files.sizeFrom(starts[number]!), 0);
  let checkedBytes = 0;
  const faults = await forEachLimited(partitions, ({ files, remote }) =>
    files.check(starts[remote.number]!, (bytes) => {
      wait.signal?.throwIfAborted();
      job.progress('checking', (checkedBytes += bytes), totalBytes);
    }),
  );
  for (const fault of faults.flat()) note(`${fault}.`);
  if (faults.flat().length > 0 && !job.skipDamaged) {
    const message = 'The backup is damaged, and nothing was restored. Put back good copies, or add --skip-damaged.';
    throw new LogtopicError('DATA_DAMAGED', message);
  }
  await forEachLimited(partitions, (partition) => partition.position());
  await checkDeletedKeys(job, partitions, { ends, skipsDamage: faults.flat().length > 0 });
  for (const line of describeLacks(topic, lacksOf(manifest, 'all'))) note(line);

  const done = { records: 0, bytes: 0 };
  await forEachLimited(dryRun ? [] : partitions, (partition) =>
    partition.send((records, bytes) => {
      done.records += records;
      job.progress('restoring', (done.bytes += bytes), totalBytes);
    }),
  );
  const groups = await restoreGroups(job, view);
  if (!dryRun) await reportExpired(job, partitions, view.topicId === manifest.topicId && done.bytes === 0);
  return { topic, partitions: partitions.length, ...done, ...groups, checkedBytes };
}

async function findTarget({ cluster, manifest, topic, wait, note, dryRun }: RestoreJob): Promise<TopicView> {
  const wanted = manifest.partitions.length;
  const settings = `partitions: ${wanted}${manifest.compacted ? ' and cleanup: compact' : ''}`;
  // A topic that is made on first use has one partition, and is not compacted.
  const create = wanted === 1 && !manifest.compacted && !dryRun;
  const view = await cluster.topic(topic, { ...wait, create }).catch((error: unknown) => {
    if (!hasCode(error, 'UNKNOWN_TOPIC')) throw error;
    const message = `There is no topic ${JSON.stringify(topic)} to restore into. Declare a LogTopic with ${settings}.`;
    throw new LogtopicError('UNKNOWN_TOPIC', message, { details: { topic } });
  });
  const has = view.partitions.length;
  if (has < wanted) {
    const message = `The backup has ${wanted} partitions, and ${topic} has ${has}. Set partitions: ${wanted}, and run this again.`;
    throw new LogtopicError('UNKNOWN_PARTITION', message, { details: { topic, partitions: has } });
  }
  const segments = manifest.partitions.flatMap((partition) => partition.segments);
  const size = segments.reduce((most, { largestBatch }) => Math.max(most, largestBatch), 0);
  if (size > view.maxBatchBytes) {
    const message = `The backup has a batch of ${size} bytes, and ${topic} takes ${view.maxBatchBytes}. Raise its maxBatchSize.`;
    throw new LogtopicError('TOO_LARGE', message, { details: { size, limit: view.maxBatchBytes } });
  }
  if (has > wanted) note(`${topic} has ${has} partitions and the backup ${wanted}, so keys may now go to other ones.`);
  if (view.compacted && !manifest.compacted) {
    note(`${topic} is compacted and the backup's topic was not, so only the latest record of each key will stay.`);
  }
  return view;
}

/** `futile`: the topic is the backup's own, and got nothing. Whoever asked was then hoping for its deleted records. */
async function reportExpired(
  { topic, note }: RestoreJob,
  partitions: readonly PartitionRestore[],
  futile: boolean,
): Promise<void> {
  const short = await forEachLimited(partitions, async ({ remote, saved }) => {
    const { startOffset } = await remote.range();
    const first = saved.segments[0]?.baseOffset ?? Infinity;
    if (startOffset > first) note(`retention has deleted offsets ${first} to ${startOffset - 1} from ${remote.name}.`);
    return startOffset > first;
  });
  if (!futile || !short.includes(true)) return;
  const message = `A restore only adds to the end, so it cannot put deleted records back into ${topic}. Restore into a new topic.`;
  throw new LogtopicError('OFFSET_EXPIRED', message);
}
