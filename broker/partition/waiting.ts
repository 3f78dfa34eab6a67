import type { Clock } from '../../util/clock.ts';
import type { Appended, StableRead } from '../log/log.ts';
import type { Cancellation } from './leadership.ts';

// What waits here is bounded by each connection's limit on open requests.

/** Appended batches that wait, in order, for an offset to pass them. */
export class Acknowledgements {
  readonly #queue: { appended: Appended; resolve: (appended: Appended) => void; reject: (error: Error) => void }[] = [];

  wait(appended: Appended): Promise<Appended> {
    return new Promise((resolve, reject) => this.#queue.push({ appended, resolve, reject }));
  }

  releaseBelow(offset: number): void {
    let count = 0;
    for (const { appended, resolve } of this.#queue) {
      if (appended.endOffset > offset) break;
      resolve(appended);
      count++;
    }
    if (count > 0) this.#queue.splice(0, count);
  }

  rejectAll(error: Error): void {
    for (const { reject } of this.#queue.splice(0)) reject(error);
  }
}

/** Something that a long poll waits for. */
interface Watched {
  /** Whose `check` follows each change. It may be absent while there is news. */
  readonly polls: Polls | undefined;
  hasNews(): boolean;
}

/** One partition of a fetch, by a consumer or by a follower. */
export interface PartitionFetch extends Watched {
  /** With 0, it only waits. */
  readonly maxBytes: number;
  /** Never waits for records. It fails this partition alone by setting `failed`, and the whole fetch by rejecting. */
  read(maxBytes: number): Promise<StableRead | undefined> | undefined;
  readonly failed?: boolean;
  /** Its part of the reply. Whoever takes it releases the slice. */
  found?: StableRead | undefined;
}

/** One partition's long polls, by how to wake each. */
export class Polls extends Map<() => void, Watched> {
  check(): void {
    for (const [wake, watched] of this) if (watched.hasNews()) wake();
  }

  wakeAll(): void {
    for (const wake of this.keys()) wake();
  }
}

/** Resolves when any has news, when the time is up, or when the caller has gone. Gives no promise if that is now. */
export function waitForNews(
  clock: Clock,
  all: readonly Watched[],
  waitMs: number,
  cancellation?: Cancellation,
): Promise<void> | undefined {
  if (waitMs <= 0 || cancellation?.cancelled || all.some((watched) => watched.hasNews())) return undefined;
  return new Promise((resolve) => {
    const wake = (): void => {
      for (const { polls } of all) polls?.delete(wake);
      timer.cancel();
      if (cancellation) cancellation.onCancel = undefined;
      resolve();
    };
    const timer = clock.after(waitMs, wake);
    if (cancellation) cancellation.onCancel = wake;
    for (const watched of all) watched.polls?.set(wake, watched);
  });
}
