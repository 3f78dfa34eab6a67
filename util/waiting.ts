import type { Clock } from './clock.ts';

/**
 * How long to wait before trying again something that has been failing for `failingMs`. It stays short for as long
 * as a failover may take, because every millisecond of it adds to the pause that applications see.
 */
export function backoffMs(failingMs: number, random: () => number): number {
  const ceiling = failingMs < 5_000 ? 100 : failingMs < 30_000 ? 250 : 1_000;
  return Math.min(ceiling, 10 + failingMs / 2) * (0.7 + 0.3 * random());
}

/** The promise's outcome, or the signal's reason if it aborts first. The work itself goes on. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const forget = onAbort(signal, () => reject(signal.reason as Error));
    promise.finally(forget).then(resolve, reject);
  });
}

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls back when the signal aborts, or at once if it has, and returns how to cancel that. All callers share one
 * listener, since Node warns of a leak at the eleventh and one signal may cover a thousand partitions.
 */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal?.aborted) callback();
  if (!signal || signal.aborted) return () => {};
  const callbacks = listeners.get(signal) ?? listenTo(signal);
  callbacks.add(callback);
  return () => callbacks.delete(callback);
}

/** Apart from `onAbort`, or the listener would keep its first caller's callback alive. */
function listenTo(signal: AbortSignal): Set<() => void> {
  const callbacks = new Set<() => void>();
  listeners.set(signal, callbacks);
  signal.addEventListener('abort', () => callbacks.forEach((call) => call()), { once: true });
  return callbacks;
}

export interface Deferred<T> {
  readonly promise: Promise<T>;
  readonly resolve: (value: T) => void;
  readonly reject: (error: unknown) => void;
}

export function deferred<T = void>(): Deferred<T> {
  let resolve!: Deferred<T>['resolve'];
  let reject!: Deferred<T>['reject'];
  const promise = new Promise<T>((...settle) => ([resolve, reject] = settle));
  return { promise, resolve, reject };
}

/** First in, first out. An array's own `shift` takes time in proportion to its length once that is large. */
export class Queue<T> {
  #items: (T | undefined)[] = [];
  #head = 0;

  get length(): number {
    return this.#items.length - this.#head;
  }

  get first(): T | undefined {
    return this.#items[this.#head];
  }

  push(item: T): void {
    this.#items.push(item);
  }

  shift(): T | undefined {
    if (this.length === 0) return undefined;
    const item = this.#items[this.#head];
    this.#items[this.#head++] = undefined;
    if (this.#head * 2 >= this.#items.length) {
      this.#items = this.#items.slice(this.#head);
      this.#head = 0;
    }
    return item;
  }
}

/** Lets one task sleep until another has news for it. News that comes while nobody waits is lost, so check before waiting. */
export class Notifier {
  #wake: (() => void) | undefined;

  readonly notify = (): void => this.#wake?.();

  /** Resolves at the next `notify`, or after the limit. Rejects with the signal's reason. */
  wait(signal?: AbortSignal, limit?: { clock: Clock; ms: number }): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const wake = (): void => {
        if (this.#wake === wake) this.#wake = undefined;
        timer?.cancel();
        forget();
        if (signal?.aborted) reject(signal.reason as Error);
        else resolve();
      };
      const timer = limit?.clock.after(limit.ms, wake);
      const forget = onAbort(signal, wake);
      this.#wake = wake;
    });
  }
}
