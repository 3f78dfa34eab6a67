import { deferred } from '../../../util/deferred.ts';
import type { Deferred } from '../../../util/deferred.ts';
import type { File, Volume } from '../../system/disk.ts';
import type { Uses } from '../context.ts';
import type { Syncer } from './syncer.ts';

interface Request {
  readonly file: Pick<File, 'sync'>;
  readonly done: Deferred<void>;
}

/**
 * Syncs a few files one by one, and many with one sync of their volume. That also writes whatever other programs have
 * left there, so files wait for it only so long.
 */
export class VolumeSyncer implements Syncer {
  readonly #volume: Volume;
  readonly #needs: Uses<'clock' | 'logger' | 'tunables'>;
  /** At most one for each log. */
  #waiting: Request[] = [];
  #filesUnderWay = 0;
  #volumeSync: Promise<void> | undefined;
  #awaitsVolume = false;
  /** By `Clock.elapsed`. */
  #restUntil = 0;

  constructor(volume: Volume, needs: Uses<'clock' | 'logger' | 'tunables'>) {
    this.#volume = volume;
    this.#needs = needs;
  }

  sync(file: Pick<File, 'sync'>): Promise<void> {
    const done = deferred();
    this.#waiting.push({ file, done });
    this.#start();
    return done.promise;
  }

  /** Once the logs are closed. */
  async close(): Promise<void> {
    await this.#volumeSync;
    await this.#volume.close();
  }

  #start(): void {
    const { clock, tunables } = this.#needs;
    if (this.#awaitsVolume) return;
    const many = this.#waiting.length >= tunables.volumeSyncFromFiles;
    if (many && !this.#volumeSync && clock.elapsed() >= this.#restUntil) {
      this.#volumeSync = this.#syncVolume(this.#waiting.splice(0));
      return;
    }
    while (this.#waiting.length > 0 && this.#filesUnderWay < tunables.fileSyncsAtOnce) {
      void this.#syncFile(this.#waiting.shift()!);
    }
  }

  /** Says whether it succeeded. */
  async #syncFile({ file, done }: Request): Promise<boolean> {
    this.#filesUnderWay++;
    try {
      done.resolve(await file.sync());
      return true;
    } catch (error) {
      done.reject(error);
      return false;
    } finally {
      this.#filesUnderWay--;
      this.#start();
    }
  }

  async #syncVolume(requests: Request[]): Promise<void> {
    const { clock, logger, tunables } = this.#needs;
    const syncOneByOne = (): void => {
      this.#waiting = [...requests.splice(0), ...this.#waiting];
      this.#awaitsVolume = false;
      this.#start();
    };
    this.#awaitsVolume = true;
    const patience = clock.after(tunables.volumeSyncPatienceMs, () => {
      this.#restUntil = clock.elapsed() + tunables.volumeSyncRestMs;
      syncOneByOne();
    });
    try {
      await this.#volume.sync();
      // One file's own sync flushes the device's cache, and fails if the file system has shut down.
      const last = requests.pop();
      if (last && (await this.#syncFile(last))) for (const { done } of requests.splice(0)) done.resolve();
    } catch (err) {
      // The failure is reported once, and may be that of a file that is not among these. Only its own sync can tell now.
      this.#restUntil = Infinity;
      logger.warn({ err }, 'A write to the volume has failed; each file is synced by itself until the next start');
    }
    patience.cancel();
    this.#volumeSync = undefined;
    syncOneByOne();
  }
}
