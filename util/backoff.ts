/** A wait that starts at `firstMs` and doubles with each retry. With `random`, it is shortened by up to half. */
export function backoffMs(retries: number, firstMs: number, longestMs: number, random?: () => number): number {
  const waitMs = Math.min(firstMs * 2 ** Math.min(retries, 60), longestMs);
  return random ? waitMs * (1 - random() / 2) : waitMs;
}
