import { LogtopicError } from '../../../protocol/errors.ts';
import { Limiter } from '../../../util/limiter.ts';
import type { Uses } from '../context.ts';
import { storageError } from '../directory/layout.ts';
import type { LogEvents } from '../log.ts';

interface Needs extends Uses<'identity' | 'logger' | 'meter' | 'name' | 'path'> {
  /** Ends the work under way. */
  onStop(error: LogtopicError): void;
}

/** Whether a log may still be used, and whose turn it is to change its files. */
export class Lifecycle {
  readonly #needs: Needs;
  readonly #changes = new Limiter(1);
  #events: LogEvents | undefined;
  #stopped: LogtopicError | undefined;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  /** Why the log refuses everything. */
  get stopped(): LogtopicError | undefined {
    return this.#stopped;
  }

  assertUsable(): void {
    if (this.#stopped) throw this.#stopped;
  }

  /** The log's owner hears nothing before this, or after `close`. */
  reportTo(events: LogEvents): void {
    this.#events = events;
  }

  progressed(): void {
    this.#events?.progressed();
  }

  /** Runs a job that touches the checkpoint or replaces segments, with no other beside it. */
  exclusively<T>(job: () => Promise<T>): Promise<T> {
    return this.#changes.run(() => {
      this.assertUsable();
      return job();
    });
  }

  idle(): Promise<void> {
    return this.#changes.idle();
  }

  /** Gives the error that the log now refuses with. */
  fail(cause: unknown): LogtopicError {
    if (this.#stopped) return this.#stopped;
    const { identity, logger, meter, name, path } = this.#needs;
    const error = storageError(path, cause);
    this.#needs.onStop((this.#stopped = error));
    meter.storageFailed(identity.topic);
    logger.error({ log: name, err: error }, 'A write or sync failed; the log takes nothing until it is opened again');
    this.#events?.failed(error);
    return error;
  }

  close(): void {
    this.#events = undefined;
    this.#needs.onStop((this.#stopped ??= closedError(this.#needs.name)));
  }
}

export function closedError(name: string): LogtopicError {
  return new LogtopicError('SHUTTING_DOWN', `The log of ${name} is closed. Try again, perhaps on another broker.`);
}
