/**
 * Node runs all file I/O on one pool, whose size is fixed from UV_THREADPOOL_SIZE before any ES module runs. So
 * whoever starts a broker process sets that, and calls that wait long for the disk get only a share of the threads.
 */
export const BROKER_THREADS = 16;

const threads = Math.min(Number.parseInt(process.env.UV_THREADPOOL_SIZE ?? '', 10) || 4, 128);

/** Runs at most `width` jobs at once, in order of arrival. Each caller has one job waiting, which bounds the line. */
export class Limiter {
  #free: number;
  readonly #waiting: (() => void)[] = [];

  constructor(width: number) {
    this.#free = Math.max(1, Math.floor(width));
  }

  async run<T>(job: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      return await job();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free++;
    }
  }
}

export const syncLane = new Limiter(threads * 0.625);
/** Reads that miss the cache, and dropping their pages afterwards. */
export const coldLane = new Limiter(threads / 4);
