import type { BucketSettings } from '../../crds/partition.ts';
import type { Clock } from '../../util/clock.ts';
import { Limiter } from '../../util/limiter.ts';
import type { LogIdentity } from '../log/log.ts';
import type { LogTunables } from '../log/tunables.ts';
import type { BucketAccess } from './bucket/bucket.ts';
import type { History } from './format/documents.ts';
import { partitionFolder } from './format/keys.ts';
import { PartitionArchive } from './partition-archive.ts';
import { ArchiveReader } from './read/archive-reader.ts';
import { ReadCache } from './read/read-cache.ts';

/** What all the archived partitions of one broker share, so that their memory is bounded together. */
export class Archives {
  readonly access: BucketAccess;
  readonly tunables: LogTunables;
  /** Each upload holds one part. Tails have a lane of their own, so that no long upload holds them up. */
  readonly lanes = { segments: new Limiter(2), tails: new Limiter(4), listings: new Limiter(4) };
  readonly #clock: Clock;
  readonly #cache: ReadCache;

  constructor(access: BucketAccess, clock: Clock, tunables: LogTunables) {
    this.access = access;
    this.tunables = tunables;
    this.#clock = clock;
    this.#cache = new ReadCache(tunables);
  }

  open(settings: BucketSettings, log: LogIdentity, signal: AbortSignal, history?: History): ArchiveReader {
    const place = { bucket: this.access.open(settings), url: settings.url, folder: partitionFolder(log) };
    return new ArchiveReader(new PartitionArchive({ ...place, clock: this.#clock, signal }, history), this.#cache);
  }
}
