import { constants, getPriority, setPriority } from 'node:os';
import { parentPort } from 'node:worker_threads';
import { systemClock } from '../../../util/clock.ts';
import { messageOf } from '../../../protocol/errors.ts';
import { nodeDisk } from '../../system/node-disk.ts';
import { clean } from './clean.ts';
import type { FromWorker, ToWorker } from './cleaner-thread.ts';
import type { Cleaned, CleanJob } from './cleaner.ts';

// Requests come first when cores are few. Only on Linux is a priority the thread's own rather than the process's.
if (process.platform === 'linux') setPriority(Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));

const port = parentPort!;
const send = (message: FromWorker): void => port.postMessage(message);
let stop = new AbortController();
let waiting: { resolve(): void; reject(reason: unknown): void } | undefined;

function swap(cleaned: Cleaned): Promise<void> {
  return new Promise((resolve, reject) => {
    stop.signal.throwIfAborted();
    waiting = { resolve, reject };
    send({ kind: 'swap', cleaned });
  });
}

function run(job: CleanJob): void {
  stop = new AbortController();
  clean({ disk: nodeDisk, clock: systemClock }, job, { signal: stop.signal, swap }).then(
    (outcome) => send({ kind: 'ended', outcome }),
    (error: unknown) => send({ kind: 'failed', message: messageOf(error) }),
  );
}

port.on('message', (message: ToWorker) => {
  if (message.kind === 'run') return run(message.job);
  if (message.kind === 'swapped') return waiting?.resolve();
  stop.abort();
  waiting?.reject(stop.signal.reason);
});
