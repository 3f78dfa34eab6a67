import { Queue } from './queue.ts';

/** Runs at most `width` jobs at once, in order of arrival. Its callers bound how many wait. */
export class Limiter {
  #free: number;
  readonly #waiting = new Queue<() => void>();

  constructor(width: number) {
    this.#free = Math.max(1, Math.floor(width));
  }

  /** The job never starts inside this call. Whoever awaits it resumes before the next starts, even if it failed. */
  run<T>(job: () => T | Promise<T>): Promise<T> {
    const turn = this.#free-- > 0 ? Promise.resolve() : new Promise<void>((resolve) => this.#waiting.push(resolve));
    const result = turn.then(job);
    result.then(this.#release, this.#release);
    return result;
  }

  /** Resolves when a job given now would start. With a width of one, all earlier jobs have then ended. */
  idle(): Promise<void> {
    return this.run(() => {});
  }

  readonly #release = (): void => {
    this.#free++;
    this.#waiting.shift()?.();
  };
}
