import type { Disk } from '../system/disk.ts';
import type { Meter } from '../system/meter.ts';
import type { System } from '../system/system.ts';
import type { Space } from './directory/space.ts';
import type { LogIdentity } from './log.ts';
import type { ProducerBudget } from './producers/producer-budget.ts';
import type { AgeClock } from './retention/age-clock.ts';
import type { ScanScheduler } from './scan/scan-scheduler.ts';
import type { FilePool } from './segment/file-pool.ts';
import type { IndexCache } from './segment/index-cache.ts';
import type { LogTunables } from './tunables.ts';
import type { Syncer } from './write/syncer.ts';

/** What the logs of one directory share. */
export interface DirectoryContext extends System {
  readonly clock: AgeClock;
  /** Where `disk` waits for a descriptor, this one soon gives up. */
  readonly hastyDisk: Disk;
  readonly syncer: Syncer;
  readonly meter: Meter;
  readonly tunables: LogTunables;
  readonly files: FilePool;
  readonly indexes: IndexCache;
  readonly space: Readonly<Space>;
  readonly producerBudget: ProducerBudget;
  readonly scans: ScanScheduler;
}

export interface LogContext extends DirectoryContext {
  readonly identity: LogIdentity;
  /** Such as `orders-0`. */
  readonly name: string;
  /** The log's own directory. */
  readonly path: string;
}

export type Uses<Key extends keyof LogContext> = Pick<LogContext, Key>;
