/** Which changes of a topic's settings delete records, and how to put them off. */
import type { PartitionSettings, PartitionSpec, PartitionStatus } from './partition.ts';
import { formatDuration, formatSize } from './units.ts';

const losesArchive = ({ archive }: PartitionSettings, wanted: PartitionSettings): boolean =>
  archive !== undefined && archive.url !== wanted.archive?.url;

/** A partition's settings as far as they keep records. An archive keeps none of its own until it is `tiered`. */
export function keeping({
  spec,
  status,
}: {
  spec: PartitionSpec;
  status?: PartitionStatus | undefined;
}): PartitionSettings {
  const { archive, ...rest } = spec.settings;
  return status?.archive?.tiered || archive?.keepLocalMs !== undefined ? spec.settings : rest;
}

/** What `wanted` deletes that `current` keeps, a phrase for each cause. Empty if nothing. */
export function deletedBy(current: PartitionSettings, wanted: PartitionSettings): string[] {
  const phrases: string[] = [];
  const { retentionMs: ms, retentionBytes: bytes } = wanted;
  if (ms !== undefined && ms < (current.retentionMs ?? Infinity)) {
    phrases.push(`records older than ${formatDuration(ms)}`);
  }
  if (bytes !== undefined && bytes < (current.retentionBytes ?? Infinity)) {
    phrases.push(`all but the newest ${formatSize(bytes)} of each partition`);
  }
  if (current.cleanup === 'delete' && wanted.cleanup !== 'delete') {
    phrases.push('all but the latest record of each key');
  }
  if (losesArchive(current, wanted)) phrases.push(`the records that only ${current.archive!.url} holds`);
  return phrases;
}

/** `wanted`, except that it deletes nothing that `current` keeps. */
export function withoutDeletion(current: PartitionSettings, wanted: PartitionSettings): PartitionSettings {
  if (deletedBy(current, wanted).length === 0) return wanted;
  const ms = Math.max(current.retentionMs ?? Infinity, wanted.retentionMs ?? Infinity);
  const bytes = Math.max(current.retentionBytes ?? Infinity, wanted.retentionBytes ?? Infinity);
  return {
    ...withoutRetention(wanted),
    cleanup: current.cleanup,
    ...(losesArchive(current, wanted) && { archive: current.archive }),
    ...(ms < Infinity && { retentionMs: ms }),
    ...(bytes < Infinity && { retentionBytes: bytes }),
  };
}

export function withoutRetention({ retentionMs, retentionBytes, ...rest }: PartitionSettings): PartitionSettings {
  return rest;
}
