import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';

export interface IdleWorker {
  /** One job at a time. */
  readonly use: <T>(job: (worker: Worker, ended: AbortSignal) => Promise<T>) => Promise<T>;
  readonly close: () => Promise<void>;
}

/** A worker thread that starts with the first job. After `idleMs` of none it ends, and frees its memory. */
export function idleWorker(script: string, { idleMs, youngMb }: { idleMs: number; youngMb: number }): IdleWorker {
  let running: { worker: Worker; ended: AbortController } | undefined;
  let idle: NodeJS.Timeout | undefined;

  function start(): NonNullable<typeof running> {
    // The parent's options, such as loaders, are not for this script; and its garbage is all short-lived.
    const options = { execArgv: [], resourceLimits: { maxYoungGenerationSizeMb: youngMb } };
    const worker = new Worker(createRequire(import.meta.url).resolve(script), options);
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

  const use: IdleWorker['use'] = async (job) => {
    clearTimeout(idle);
    try {
      const { worker, ended } = (running ??= start());
      return await job(worker, ended.signal);
    } finally {
      idle = setTimeout(() => void close(), idleMs).unref();
    }
  };

  return { use, close };
}
