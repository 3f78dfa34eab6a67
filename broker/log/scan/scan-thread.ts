import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { LogtopicError, messageOf } from '../../../protocol/errors.ts';
import type { Scan, Scanned } from './batch-scan.ts';
import type { ScanThread } from './scan-scheduler.ts';

/** Scans in a worker thread, which starts with the first job. After `idleMs` of none it ends, and frees its buffers. */
export function workerScanThread({ idleMs = 5_000 } = {}): ScanThread {
  let running: { worker: Worker; ended: AbortController } | undefined;
  let idle: NodeJS.Timeout | undefined;

  function start(): NonNullable<typeof running> {
    const script = createRequire(import.meta.url).resolve('#built/broker/log/scan/scan-worker.js');
    const worker = new Worker(script, { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 4 } });
    const ended = new AbortController();
    const forget = (): void => {
      if (running?.worker === worker) running = undefined;
      ended.abort();
    };
    return { worker: worker.on('error', forget).on('exit', forget), ended };
  }

  async function close(): Promise<void> {
    clearTimeout(idle);
    const ending = running?.worker;
    running = undefined;
    await ending?.terminate();
  }

  async function run(scan: Scan): Promise<Scanned> {
    clearTimeout(idle);
    try {
      const { worker, ended } = (running ??= start());
      // A copy, since the batch is a view of a buffer that holds other things too.
      const bytes = new Uint8Array(scan.bytes);
      worker.postMessage({ ...scan, bytes }, [bytes.buffer]);
      return (await once(worker, 'message', { signal: ended.signal }))[0] as Scanned;
    } catch (cause) {
      const message = `The thread that inflates large batches failed: ${messageOf(cause)}. Try again.`;
      throw new LogtopicError('OVERLOADED', message, { cause });
    } finally {
      idle = setTimeout(() => void close(), idleMs).unref();
    }
  }

  return { run, close };
}
