import { Limiter } from '../../util/limiter.ts';

/**
 * Node runs all file I/O on one pool, whose size is fixed from UV_THREADPOOL_SIZE before any ES module runs. So
 * whoever starts a broker process sets that, and calls that wait long for the disk get only a share of the threads.
 */
export const BROKER_THREADS = 16;

const threads = Math.min(Number.parseInt(process.env.UV_THREADPOOL_SIZE ?? '', 10) || 4, 128);

export const syncLimiter = new Limiter(threads * 0.625);
/** Reads that miss the cache, and dropping their pages afterwards. */
export const coldLimiter = new Limiter(threads / 4);
