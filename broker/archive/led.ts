import type { PartitionSpec, PartitionStatus } from '../../crds/partition.ts';
import type { Log } from '../log/log.ts';
import type { System } from '../system/system.ts';
import type { Archives } from './archives.ts';
import type { History, SavedTopic } from './format/documents.ts';

/** A partition as its leader shows it to the archive's code, for one epoch. Each getter gives what holds now. */
export interface Led {
  readonly name: string;
  readonly epoch: number;
  readonly ended: AbortSignal;
  readonly system: System;
  readonly archives: Archives;
  readonly log: Log;
  readonly spec: PartitionSpec;
  readonly status: PartitionStatus;
  /** Absent until the epoch is open, and its high watermark is known. */
  readonly history: History | undefined;
  readonly trimmedOffset: number;
  /** Below it, the replicas' own retention has removed the records. */
  readonly expiredOffset: number;
  /** Whether the topic is still being filled from `restoreFrom`. */
  readonly restoring: boolean;
  /** Whether another replica may have what is damaged here. */
  mayBeRepaired(): boolean;
  /** Whether every replica runs a release that knows of archives. */
  allUpgraded(): boolean;
  /** Whether any replica's volume is short of room. */
  wantsRoom(): boolean;
  /** Has the status swapped to what is wanted, and the log told what it may remove. It does not wait. */
  review(): void;
  groupOffsets(): Promise<SavedTopic['offsets']>;
}
