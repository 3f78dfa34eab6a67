/**
 * How long to wait before trying again something that has been failing for `failingMs`. It stays short for as long
 * as a failover may take, because every millisecond of it adds to the pause that applications see.
 */
export function failoverRetryMs(failingMs: number, random: () => number): number {
  const ceiling = failingMs < 5_000 ? 100 : failingMs < 30_000 ? 250 : 1_000;
  return Math.min(ceiling, 10 + failingMs / 2) * (0.7 + 0.3 * random());
}
