import type { Worker } from 'node:worker_threads';
import { idleWorker } from '../../system/idle-worker.ts';
import type { Cleaned, Cleaner, CleanHooks, CleanJob, CleanOutcome } from './cleaner.ts';

export type ToWorker = { kind: 'run'; job: CleanJob } | { kind: 'swapped' } | { kind: 'abort' };
export type FromWorker =
  { kind: 'swap'; cleaned: Cleaned } | { kind: 'ended'; outcome: CleanOutcome } | { kind: 'failed'; message: string };

/** Compacts in a worker thread, on the real disk. */
export function threadCleaner({ idleMs = 10_000 } = {}): Cleaner {
  const { use, close } = idleWorker('#built/broker/log/compaction/cleaner-worker.js', { idleMs, youngMb: 8 });
  async function run(job: CleanJob, hooks: CleanHooks): Promise<CleanOutcome> {
    hooks.signal.throwIfAborted();
    return use((worker) => runIn(worker, job, hooks));
  }
  return { run, close };
}

async function runIn(worker: Worker, job: CleanJob, { signal, swap }: CleanHooks): Promise<CleanOutcome> {
  const send = (message: ToWorker): void => worker.postMessage(message);
  const abort = (): void => send({ kind: 'abort' });
  let swapping: Promise<void> | undefined;
  let stopListening!: () => void;
  try {
    return await new Promise<CleanOutcome>((resolve, reject) => {
      const onExit = (code: number): void => reject(new Error(`The compaction thread ended with code ${code}.`));
      const onMessage = (message: FromWorker): void => {
        if (message.kind === 'ended') return resolve(message.outcome);
        if (message.kind === 'failed') return reject(new Error(message.message));
        swapping = swap(message.cleaned);
        swapping.then(() => send({ kind: 'swapped' }), abort);
      };
      worker.on('message', onMessage).on('error', reject).on('exit', onExit);
      stopListening = () => worker.off('message', onMessage).off('error', reject).off('exit', onExit);
      signal.addEventListener('abort', abort);
      send({ kind: 'run', job });
    });
  } finally {
    signal.removeEventListener('abort', abort);
    stopListening();
    // The cleaned file must stay until a swap is over, and a swap's own failure is the one to report.
    await swapping;
  }
}
