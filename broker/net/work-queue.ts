import { LogtopicError } from '../../protocol/errors.ts';
import { deferred } from '../../util/deferred.ts';

/** As fractions of the budget. */
const SMALL_JOB = 1 / 32;
const SMALL_JOBS = 1 / 8;
const SMALL_JOBS_OF_CALLER = 1 / 16;
/** No job asks for more, so the largest that the limits allow still runs on a broker that has little else to do. */
const LARGEST_JOB = 3 / 4;

const WITHDRAWN = new LogtopicError('CONNECTION_LOST', 'The connection has ended.');

export interface WorkOptions {
  readonly limit: number;
  /** For large jobs that run together. */
  room(): number;
  /** For one that runs alone. */
  roomAlone(): number;
  refuse(): LogtopicError;
  /** A large job has let go of this much, and the next has yet to start. */
  finished(bytes: number): void;
}

/** Memory that is set aside for one job, once `granted` resolves. Release it in any case. */
export class Reservation {
  readonly verdict = deferred();
  readonly granted = this.verdict.promise;
  readonly caller: string;
  readonly large: boolean;
  bytes: number;
  state: 'waiting' | 'held' | 'released' = 'waiting';
  readonly #queue: WorkQueue;

  constructor(queue: WorkQueue, caller: string, bytes: number, large: boolean) {
    this.#queue = queue;
    this.caller = caller;
    this.bytes = bytes;
    this.large = large;
  }

  /** For a job that has found out what it really holds. */
  resize(bytes: number): void {
    this.#queue.resize(this, bytes);
  }

  /** If it is still waiting, `granted` rejects. */
  release(): void {
    this.#queue.release(this);
  }
}

/** A caller that holds nothing has no entry. */
export function tally(byCaller: Map<string, number>, caller: string, bytes: number): void {
  const total = (byCaller.get(caller) ?? 0) + bytes;
  if (total === 0) byCaller.delete(caller);
  else byCaller.set(caller, total);
}

/** Jobs of one size class: those that wait, by caller, and what the running ones hold. */
class Jobs {
  /** The caller that was served last is at the end. */
  readonly waiting = new Map<string, Set<Reservation>>();
  readonly held = new Map<string, number>();
  bytes = 0;

  count(caller: string, bytes: number): void {
    tally(this.held, caller, bytes);
    this.bytes += bytes;
  }

  leave(job: Reservation): void {
    const queue = this.waiting.get(job.caller)!;
    queue.delete(job);
    this.waiting.delete(job.caller);
    if (queue.size > 0) this.waiting.set(job.caller, queue);
  }
}

/**
 * Work that needs far more memory than its request, but only briefly: parsing JSON, or turning a batch into it. Callers
 * take turns, and small jobs never wait for large ones.
 */
export class WorkQueue {
  readonly #options: WorkOptions;
  readonly #small = new Jobs();
  readonly #large = new Jobs();

  constructor(options: WorkOptions) {
    this.#options = options;
  }

  get bytes(): number {
    return this.#small.bytes + this.#large.bytes;
  }

  /** Whether a large job waits for another. */
  get contended(): boolean {
    return this.#large.waiting.size > 0;
  }

  /** `granted` rejects with OVERLOADED if the job would not fit even alone. */
  reserve(caller: string, bytes: number): Reservation {
    const { limit } = this.#options;
    const large = bytes > SMALL_JOB * limit;
    const job = new Reservation(this, caller, Math.ceil(Math.min(bytes, LARGEST_JOB * limit)), large);
    const { waiting } = this.#jobsOf(job);
    waiting.set(caller, (waiting.get(caller) ?? new Set<Reservation>()).add(job));
    this.#grant(large);
    return job;
  }

  resize(job: Reservation, bytes: number): void {
    if (job.state !== 'held') return;
    this.#jobsOf(job).count(job.caller, bytes - job.bytes);
    job.bytes = bytes;
    this.#grant(job.large);
  }

  release(job: Reservation, why = WITHDRAWN): void {
    if (job.state === 'waiting') {
      this.#jobsOf(job).leave(job);
      job.verdict.reject(why);
    } else {
      if (job.large) this.#options.finished(job.bytes);
      this.resize(job, 0);
    }
    job.state = 'released';
  }

  #jobsOf({ large }: Reservation): Jobs {
    return large ? this.#large : this.#small;
  }

  #grant(large: boolean): void {
    const { limit } = this.#options;
    const jobs = large ? this.#large : this.#small;
    // A caller that is served moves to the end, where this loop meets it again.
    for (const [caller, [job]] of jobs.waiting) {
      const { bytes } = job!;
      const alone = jobs.bytes === 0;
      if (!alone && jobs.bytes + bytes > (large ? this.#options.room() : SMALL_JOBS * limit)) return;
      if (large && alone && bytes > this.#options.roomAlone()) this.release(job!, this.#options.refuse());
      else if (large || (jobs.held.get(caller) ?? 0) + bytes <= SMALL_JOBS_OF_CALLER * limit) {
        jobs.leave(job!);
        jobs.count(caller, bytes);
        job!.state = 'held';
        job!.verdict.resolve();
      }
    }
  }
}
