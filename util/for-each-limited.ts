/** Runs the work on `width` items at a time. After a failure it starts no more, and rejects once the rest have ended. */
export async function forEachLimited<T, R>(
  items: readonly T[],
  work: (item: T, index: number) => Promise<R>,
  width = 4,
): Promise<R[]> {
  const results: R[] = [];
  const failures: unknown[] = [];
  let next = 0;
  const worker = async (): Promise<void> => {
    try {
      for (let index; failures.length === 0 && (index = next++) < items.length;)
        results[index] = await work(items[index]!, index);
    } catch (error) {
      failures.push(error);
    }
  };
  await Promise.all(Array.from({ length: Math.min(width, items.length) }, worker));
  if (failures.length > 0) throw failures[0];
  return results;
}
