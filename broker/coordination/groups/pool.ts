/** Requests to partition leaders that one operation may have open at a time. */
const WIDTH = 32;

/** Runs `work` on the items, a few at a time, and starts no more once one fails or `wanted` turns false. */
export async function forEachLimited<T>(
  items: readonly T[],
  work: (item: T, index: number) => Promise<void>,
  wanted: () => boolean,
): Promise<void> {
  let next = 0;
  const worker = async (): Promise<void> => {
    try {
      while (next < items.length && wanted()) await work(items[next]!, next++);
    } catch (error) {
      next = items.length;
      throw error;
    }
  };
  await Promise.all(Array.from({ length: Math.min(WIDTH, items.length) }, worker));
}
