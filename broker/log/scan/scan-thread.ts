import { once } from 'node:events';
import { LogtopicError, messageOf } from '../../../protocol/errors.ts';
import { idleWorker } from '../../system/idle-worker.ts';
import type { Scan, Scanned } from './batch-scan.ts';
import type { ScanThread } from './scan-scheduler.ts';

export function workerScanThread({ idleMs = 5_000 } = {}): ScanThread {
  const { use, close } = idleWorker('#built/broker/log/scan/scan-worker.js', { idleMs, youngMb: 4 });
  const run = (scan: Scan): Promise<Scanned> =>
    use(async (worker, signal) => {
      // A copy, since the batch is a view of a buffer that holds other things too.
      const bytes = new Uint8Array(scan.bytes);
      worker.postMessage({ ...scan, bytes }, [bytes.buffer]);
      return (await once(worker, 'message', { signal }))[0] as Scanned;
    }).catch((cause: unknown) => {
      const message = `The thread that inflates large batches failed: ${messageOf(cause)}. Try again.`;
      throw new LogtopicError('OVERLOADED', message, { cause });
    });
  return { run, close };
}
