import type { Request } from '../../protocol/messages/operations.ts';
import type { Clock, Timer } from '../../util/clock.ts';
import type { Reading } from '../consumer/fetcher.ts';
import type { GroupSession } from './session.ts';
import type { OwnedPartition } from './owned-partition.ts';
import { deferred } from '../../util/deferred.ts';
import type { Deferred } from '../../util/deferred.ts';

/** One request, for a member that has more to store with it. */
export interface Commit {
  readonly request: Request<'groupCommit'>;
  /** Of each of its partitions. */
  readonly readers: readonly (Reading | undefined)[];
  readonly signal: AbortSignal;
  /** Stores only offsets, and gives the indexes of those that were fenced. */
  readonly plainly: (request: Request<'groupCommit'>) => Promise<readonly number[]>;
}

export interface CommitterOptions {
  readonly clock: Clock;
  readonly session: GroupSession;
  readonly intervalMs: number;
  readonly signal: AbortSignal;
  /** By default, plainly. */
  readonly commit?: ((commit: Commit) => Promise<readonly number[]>) | undefined;
  /** Queues whatever is to be committed without being asked. */
  readonly collect: () => void;
  readonly onFenced: (partitions: OwnedPartition[]) => void;
  readonly onError: (error: unknown) => void;
}

/** Sends commits one request at a time. All that gathers meanwhile shares the next, so the loop never waits. */
export class Committer {
  readonly #options: CommitterOptions;
  #queue = new Map<OwnedPartition, { offset?: number; release?: boolean }>();
  #waiting: Deferred<Set<OwnedPartition>> | undefined;
  #timer: Timer | undefined;
  #sending = false;
  #due = false;
  #sentAt = -Infinity;

  constructor(options: CommitterOptions) {
    this.#options = options;
    options.signal.addEventListener('abort', () => this.#timer?.cancel(), { once: true });
  }

  queue(owned: OwnedPartition, offset: number): void {
    owned.collected = owned.finished;
    this.#queue.set(owned, { ...this.#queue.get(owned), offset });
  }

  queueRelease(owned: OwnedPartition): void {
    this.#queue.set(owned, { ...this.#queue.get(owned), release: true });
  }

  /** Something may be worth committing: look soon, but no more often than the interval. */
  nudge(): void {
    const { clock, intervalMs, signal } = this.#options;
    if (this.#timer || this.#due || signal.aborted) return;
    this.#timer = clock.after(Math.max(0, this.#sentAt + intervalMs - clock.elapsed()), () => {
      this.#timer = undefined;
      this.#send();
    });
  }

  /** Resolves once all that is queued is stored, with the partitions that were fenced instead. */
  flush(): Promise<Set<OwnedPartition>> {
    const { promise } = (this.#waiting ??= deferred());
    this.#send();
    return promise;
  }

  #send(): void {
    this.#due = true;
    if (this.#sending) return;
    this.#sending = true;
    // Not at once, so that partitions that start or end together share a request.
    queueMicrotask(() => void this.#run());
  }

  async #run(): Promise<void> {
    while (this.#due) {
      const waiting = this.#waiting;
      this.#waiting = undefined;
      this.#due = false;
      try {
        const fenced = await this.#request();
        waiting?.resolve(fenced);
      } catch (error) {
        waiting?.reject(error);
        this.#options.onError(error);
      }
    }
    this.#sending = false;
  }

  async #request(): Promise<Set<OwnedPartition>> {
    const { clock, session, signal, collect, commit, onFenced } = this.#options;
    collect();
    this.#sentAt = clock.elapsed();
    const entries = [...this.#queue];
    this.#queue = new Map();
    if (entries.length === 0) return new Set();
    const offsets = entries.map(([{ grant }, change]) => {
      const { topic, topicId, partition, generation } = grant;
      return { topic, topicId, partition, generation, ...change };
    });
    const request = session.commitOf(offsets);
    const plainly: Commit['plainly'] = (some) => session.commit(some, signal);
    const readers = entries.map(([{ reader }]) => reader);
    const fenced = (await (commit ? commit({ request, readers, signal, plainly }) : plainly(request))).flatMap(
      (index) => entries[index]?.[0] ?? [],
    );
    onFenced(fenced);
    return new Set(fenced);
  }
}
