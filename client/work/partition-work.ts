import type { Timer } from '../../util/clock.ts';
import type { LogtopicError } from '../../protocol/errors.ts';
import type { Reading } from '../consumer/fetcher.ts';
import type { PartitionReader } from '../consumer/partition-reader.ts';
import { deferred } from '../../util/deferred.ts';
import type { Backlog, Task } from './backlog.ts';
import type { WorkContext } from './options.ts';
import type { Outbox } from './outbox.ts';

/** The handlers of one partition that share a signal. Once that aborts, nothing that they do counts. */
export class Run {
  readonly partition: PartitionWork;
  readonly backlog: Backlog;
  readonly firstAttempt: WorkContext;
  readonly retries = new Map<Task, Timer>();
  /** Tasks that are running, due, or waiting for a retry. All others wait for one of these. */
  active = 0;
  running = 0;
  abandoned = false;
  readonly #controller = new AbortController();

  constructor(partition: PartitionWork, backlog: Backlog, checkSession: () => void, send: WorkContext['send']) {
    this.partition = partition;
    this.backlog = backlog;
    this.firstAttempt = Object.freeze({
      signal: checkedOnUse(this.#controller.signal, checkSession),
      attempt: 1,
      send,
    });
  }

  abandon(reason: unknown): void {
    this.abandoned = true;
    for (const timer of this.retries.values()) timer.cancel();
    this.retries.clear();
    this.#controller.abort(reason);
  }
}

/** After a freeze, a handler's own timer or socket may wake it before anything of ours has run. */
function checkedOnUse(signal: AbortSignal, check: () => void): AbortSignal {
  const aborted = (): boolean => (check(), Reflect.get(AbortSignal.prototype, 'aborted', signal));
  return Object.defineProperties(signal, {
    aborted: { get: aborted },
    throwIfAborted: { value: () => (check(), AbortSignal.prototype.throwIfAborted.call(signal)) },
  });
}

/** One partition of a worker, as its group sees it. */
export class PartitionWork implements Reading {
  readonly key: string;
  readonly reader: PartitionReader;
  /** Set for a worker with `exactlyOnce`. */
  readonly outbox: Outbox | undefined;
  run: Run;
  /** It is being handed on or was lost, and reads no more. */
  closing = false;
  /** Resolves once it is closing, and no handler that counts is left. */
  readonly drained = deferred();
  readonly #newRun: (partition: PartitionWork) => Run;

  constructor(key: string, reader: PartitionReader, newRun: (partition: PartitionWork) => Run, outbox?: Outbox) {
    this.key = key;
    this.reader = reader;
    this.outbox = outbox;
    this.#newRun = newRun;
    this.run = newRun(this);
  }

  /** What the group commits: never more than the oldest record that is not done. */
  get position(): number | undefined {
    return this.run.backlog.unfinished ?? this.reader.position;
  }

  get located(): boolean {
    return this.reader.located;
  }

  get error(): LogtopicError | undefined {
    return this.reader.error;
  }

  get finished(): boolean {
    return this.run.backlog.unfinished === undefined && this.reader.finished;
  }

  /** Keeps only what waits. One that is stuck also stops fetching, until one of its records is done. */
  shed(stuck: boolean): void {
    const { backlog } = this.run;
    backlog.copyWaiting();
    if (!stuck || this.closing) return;
    this.reader.setPaused(true);
    this.reader.seek(backlog.dropUntaken());
  }

  checkDrained(): void {
    if (this.closing && (this.run.active === 0 || this.run.abandoned)) this.drained.resolve();
  }

  /** Gives up the handlers. Unless it is closing, it starts again from the oldest record that is not done. */
  abandon(reason: unknown): void {
    const { run, position } = this;
    this.outbox?.keep((offset) => offset < (position ?? 0));
    if (!this.closing) {
      if (position !== undefined) this.reader.seek(position);
      this.reader.setPaused(false);
      this.run = this.#newRun(this);
    }
    run.abandon(reason);
    this.checkDrained();
  }
}
