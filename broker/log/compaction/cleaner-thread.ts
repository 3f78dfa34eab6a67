import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import type { Cleaned, Cleaner, CleanHooks, CleanJob, CleanOutcome } from './cleaner.ts';

export type ToWorker = { kind: 'run'; job: CleanJob } | { kind: 'swapped' } | { kind: 'abort' };
export type FromWorker =
  { kind: 'swap'; cleaned: Cleaned } | { kind: 'ended'; outcome: CleanOutcome } | { kind: 'failed'; message: string };

/** Compacts in a worker thread, on the real disk. The thread starts with the first job, and ends after `idleMs` of none. */
export function threadCleaner({ idleMs = 10_000 } = {}): Cleaner {
  let worker: Worker | undefined;
  let idle: NodeJS.Timeout | undefined;

  function start(): Worker {
    const script = createRequire(import.meta.url).resolve('#built/broker/log/compaction/cleaner-worker.js');
    // The parent's options, such as loaders, are not for this script; and its garbage is all short-lived.
    const started = new Worker(script, { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: 8 } });
    const forget = (): void => void (worker === started && (worker = undefined));
    return started.on('error', forget).on('exit', forget);
  }

  async function close(): Promise<void> {
    clearTimeout(idle);
    const ending = worker;
    worker = undefined;
    await ending?.terminate();
  }

  async function run(job: CleanJob, hooks: CleanHooks): Promise<CleanOutcome> {
    hooks.signal.throwIfAborted();
    clearTimeout(idle);
    try {
      return await runIn((worker ??= start()), job, hooks);
    } finally {
      idle = setTimeout(() => void close(), idleMs).unref();
    }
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
