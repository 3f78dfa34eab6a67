import { backoffMs } from '../../../util/backoff.ts';
import { sleep } from '../../../util/clock.ts';
import { isOutOfDescriptors } from '../../system/descriptors.ts';
import type { Disk } from '../../system/disk.ts';
import type { System } from '../../system/system.ts';

const FIRST_WAIT_MS = 5;
const LONGEST_WAIT_MS = 200;
const WARN_EVERY_MS = 60_000;

export interface Patience {
  /** Closes the files that are only cached. */
  readonly shed: () => Promise<void>;
  /** Once it aborts, a call waits no longer. */
  readonly giveUp: AbortSignal;
}

/**
 * A disk whose calls wait while there is no descriptor to be had. Such a call has changed nothing, so unlike a failed
 * write it is safe to repeat, and no cause to fail a log.
 */
export function patientDisk({ disk, clock, logger }: System, { shed, giveUp }: Patience): Disk {
  let warnedAt = -Infinity;
  async function patiently<T>(call: () => Promise<T>): Promise<T> {
    for (let retries = 0; ; retries++) {
      try {
        return await call();
      } catch (err) {
        if (!isOutOfDescriptors(err) || (giveUp.aborted && retries > 0)) throw err;
        if (clock.elapsed() - warnedAt >= WARN_EVERY_MS) {
          warnedAt = clock.elapsed();
          logger.warn({ err }, 'Out of file descriptors; waiting for some. Raise the limit on open files');
        }
      }
      await shed();
      if (retries > 0)
        await sleep(clock, backoffMs(retries, FIRST_WAIT_MS, LONGEST_WAIT_MS + FIRST_WAIT_MS) - FIRST_WAIT_MS);
    }
  }
  return {
    ...disk,
    open: (path, mode) => patiently(() => disk.open(path, mode)),
    readFile: (path) => patiently(() => disk.readFile(path)),
    list: (path) => patiently(() => disk.list(path)),
    syncDirectory: (path) => patiently(() => disk.syncDirectory(path)),
  };
}
