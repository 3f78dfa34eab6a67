/** Keeps a restore from bringing deleted keys back. */
import { LogtopicError } from '../../protocol/errors.ts';
import { formatCount } from '../terminal/format.ts';
import { countDeletedKeys, hasHoles } from './deletions.ts';
import type { Batches } from './deletions.ts';
import type { RestoreJob } from './jobs.ts';
import { deletedKeysOf } from './lacks.ts';
import type { SavedPartition } from './manifest.ts';
import type { PartitionRestore } from './restore-partition.ts';

const mayHideTombstones = (saved: SavedPartition, from: number): boolean =>
  hasHoles(saved, from) || saved.missing.some(({ to }) => to > from);

/** `ends` are where the topic's partitions end now. */
export async function checkDeletedKeys(
  { manifest, topic, allowDeletedKeys, note }: RestoreJob,
  partitions: readonly PartitionRestore[],
  { ends, skipsDamage }: { ends: readonly number[]; skipsDamage: boolean },
): Promise<void> {
  const object = (risk: string, remedy: string): void => {
    if (allowDeletedKeys) return note(`this may ${risk}.`);
    const message = `Nothing was restored, since that would ${risk}. ${remedy}, or add --allow-deleted-keys.`;
    throw new LogtopicError('DATA_MISMATCH', message);
  };
  const missed = deletedKeysOf(manifest);
  if (missed > 0) {
    return object(`bring back ${formatCount(missed, 'key')} whose deletion the backup missed`, 'Use another backup');
  }
  if (!manifest.compacted) return;
  if (skipsDamage) return object('bring back any key whose deletion was in the damaged part', 'Use another backup');
  if (manifest.partitions.some((saved) => mayHideTombstones(saved, saved.checked?.offset ?? 0))) {
    note('the last run, interrupted or of release 0.1.0, did not check for missed deletions. Keys may come back.');
  }
  let kept = 0;
  for (const partition of partitions) kept += await countStaleKeys(partition, ends[partition.remote.number]!);
  if (kept === 0) return;
  object(`leave ${formatCount(kept, 'key')} in ${topic} whose deletion it has missed`, 'Restore into a new topic');
}

/** A topic that was filled from an earlier backup of the same log has values whose tombstones this one never had. */
async function countStaleKeys({ remote, files, saved }: PartitionRestore, endOffset: number): Promise<number> {
  if (endOffset <= saved.startOffset || !mayHideTombstones(saved, endOffset)) return 0;
  // What the backup never had, it cannot vouch for: so its gaps count as holes.
  const source: Batches = () => files.batches(0);
  return countDeletedKeys({ copy: () => remote.batches(endOffset), endOffset, source, mayBeDeleted: () => true });
}
