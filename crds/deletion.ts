/** Which changes of a topic's settings delete records, and how to put them off. */
import type { PartitionSettings } from './partition.ts';
import { formatDuration, formatSize } from './units.ts';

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
    ...(ms < Infinity && { retentionMs: ms }),
    ...(bytes < Infinity && { retentionBytes: bytes }),
  };
}

export function withoutRetention({ retentionMs, retentionBytes, ...rest }: PartitionSettings): PartitionSettings {
  return rest;
}
