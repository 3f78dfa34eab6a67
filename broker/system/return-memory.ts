import { trimHeap } from './libc.ts';

const LOOK_MS = 30_000;
const GROWTH_BYTES = 4 * 1024 * 1024;

/**
 * glibc keeps what a thread frees in that thread's arena, and threads come and go, so that over hours a broker would
 * hold several times what it uses. This hands the free pages back whenever the process has grown. Gives a way to stop.
 */
export function keepReturningMemory(): () => void {
  let level = process.memoryUsage.rss();
  const timer = setInterval(() => {
    const now = process.memoryUsage.rss();
    level = Math.min(level, now);
    if (now < level + GROWTH_BYTES) return;
    trimHeap().then(() => (level = process.memoryUsage.rss()), stop);
  }, LOOK_MS).unref();
  const stop = (): void => clearInterval(timer);
  return stop;
}
