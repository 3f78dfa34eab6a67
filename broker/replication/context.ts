import type { Archives } from '../archive/archives.ts';
import type { LogDirectory } from '../log/log.ts';
import type { AskCoordinator } from '../partition/transactions.ts';
import type { Store } from '../store/store.ts';
import type { Meter } from '../system/meter.ts';
import type { RestartCache } from '../system/restart-cache.ts';
import type { System } from '../system/system.ts';
import type { Limiter } from '../../util/limiter.ts';
import type { Leadership, Partitions } from '../partition/leadership.ts';
import type { Peers } from './peers.ts';

/** What all the replicas of one broker share. */
export interface Context {
  readonly broker: number;
  readonly volumeId: string;
  readonly system: System;
  readonly meter: Meter;
  readonly store: Store;
  readonly restartCache: RestartCache;
  readonly directory: LogDirectory;
  readonly peers: Peers;
  readonly askCoordinator: AskCoordinator;
  readonly archives: Archives;
  readonly topic: Partitions['topic'];
  readonly offsets: Partitions['offsets'];
  /** Bounds how many logs recover at once. */
  readonly opening: Limiter;
  /** Bounds the memory of followers that are catching up. */
  readonly copying: Limiter;
  /** How many times less often than usual an idle replica is looked at. */
  readonly slowdown: () => number;
  readonly established: (topic: string, partition: number, leadership: Leadership) => void;
}
