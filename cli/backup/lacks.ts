/** What a backup is known to lack, and what of that someone has accepted. */
import { partitionName } from '../../crds/partition.ts';
import { crc32c } from '../../protocol/records/crc32c.ts';
import { sum } from '../../util/collections.ts';
import { formatCount } from '../terminal/format.ts';
import type { Loss, Manifest } from './manifest.ts';

export interface Lacks {
  readonly missing: readonly (Omit<Loss, 'accepted'> & { readonly partition: number })[];
  /** Groups that read the topic, and that the token could not see. */
  readonly hiddenGroups: number;
}

export function lacksOf({ partitions, hiddenGroups }: Manifest, which: 'all' | 'unaccepted'): Lacks {
  const { count = 0, accepted = 0 } = hiddenGroups ?? {};
  return {
    missing: partitions.flatMap(({ missing }, partition) =>
      missing.flatMap(({ from, to, cause, accepted }) =>
        which === 'all' || !accepted ? [{ partition, from, to, cause }] : [],
      ),
    ),
    hiddenGroups: which === 'all' || count > accepted ? count : 0,
  };
}

/** Stands for just what is still to be accepted, so a code that is left in a scheduled job accepts nothing new. */
export function acceptCodeOf(manifest: Manifest): string | undefined {
  const lacks = lacksOf(manifest, 'unaccepted');
  if (lacks.missing.length === 0 && lacks.hiddenGroups === 0) return undefined;
  return (crc32c(Buffer.from(JSON.stringify(lacks))) >>> 0).toString(16).padStart(8, '0');
}

/** The change that accepts all that the backup lacks, or no change if the code stands for something else. */
export function accepting(manifest: Manifest, code: string): Partial<Manifest> {
  if (code !== acceptCodeOf(manifest)) return {};
  const { partitions, hiddenGroups } = manifest;
  return {
    partitions: partitions.map((saved) => ({
      ...saved,
      missing: saved.missing.map((loss) => ({ ...loss, accepted: true })),
    })),
    hiddenGroups: hiddenGroups && { count: hiddenGroups.count, accepted: hiddenGroups.count },
  };
}

export function describeLacks(topic: string, { missing, hiddenGroups }: Lacks): string[] {
  const lines = missing.map(({ partition, from, to, cause }) => {
    const why = cause === 'expired' ? 'retention deleted them first' : "they were damaged on the broker's disk";
    return `the backup lacks offsets ${from} to ${to - 1} of ${partitionName(topic, partition)}: ${why}.`;
  });
  if (hiddenGroups === 0) return lines;
  return [
    ...lines,
    `the backup lacks the positions of ${formatCount(hiddenGroups, 'group')} that its token may not see.`,
  ];
}

/** How many keys a restore would bring back. */
export function deletedKeysOf({ partitions }: Manifest): number {
  return sum(partitions, ({ checked }) => checked?.deletedKeys ?? 0);
}
