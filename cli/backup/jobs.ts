import type { Disk } from '../../broker/system/disk.ts';
import type { Cluster, WaitOptions } from '../../client/cluster/cluster.ts';
import type { Manifest } from './manifest.ts';
import type { SavedBatches } from './saved.ts';

interface Job {
  readonly cluster: Cluster;
  readonly disk: Disk;
  readonly topic: string;
  /** It must exist. */
  readonly directory: string;
  readonly wait: WaitOptions;
  readonly note: (message: string) => void;
}

export interface BackupJob extends Job {
  /** From an earlier outcome. */
  readonly accept?: string | undefined;
  readonly segmentBytes?: number;
  readonly maxKeys?: number;
  /** `share` goes by offsets, from 0 to 1. */
  readonly progress: (bytes: number, share: number) => void;
}

export interface RestoreChoices {
  readonly dryRun?: boolean | undefined;
  readonly skipDamaged?: boolean | undefined;
  readonly allowDeletedKeys?: boolean | undefined;
  /** What to do with groups that read other topics. Absent, they are left alone. */
  readonly sharedGroups?: 'move' | 'skip' | undefined;
}

export interface RestoreJob extends Job, RestoreChoices {
  readonly manifest: Manifest;
  /** By partition, where the records are not in `directory`. */
  readonly logs?: readonly SavedBatches[] | undefined;
  readonly chunkBytes?: number;
  readonly progress: (phase: 'checking' | 'restoring', bytes: number, totalBytes: number) => void;
}
