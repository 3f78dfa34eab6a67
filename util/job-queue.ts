/** Runs jobs one after another, in order of arrival. A job that fails does not stop the next. */
export class JobQueue {
  #last: Promise<unknown> = Promise.resolve();

  run<T>(job: () => T | Promise<T>): Promise<T> {
    const result = this.#last.then(job);
    this.#last = result.catch(() => {});
    return result;
  }

  /** Resolves once all jobs given so far have ended. */
  async idle(): Promise<void> {
    await this.#last;
  }
}
