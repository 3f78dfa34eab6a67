import { expect, test } from 'vitest';
import { ReadCache } from '../../../broker/archive/read/read-cache.ts';
import { DEFAULT_TUNABLES } from '../../../broker/log/tunables.ts';

function cacheOf(archiveCacheBytes: number) {
  const cache = new ReadCache({ ...DEFAULT_TUNABLES, archiveCacheBytes });
  const loads: string[] = [];
  const ahead = async (key: string, now: number) => {
    const started = cache.readAhead(key, 100, () => (loads.push(key), Promise.resolve(new Uint8Array(100))), now);
    await Promise.resolve();
    return started;
  };
  return { cache, loads, ahead };
}

test('a slow reader has each part loaded once', async () => {
  const { loads, ahead } = cacheOf(1_000);
  for (let now = 0; now < 100_000; now += 4_000) for (const key of ['a', 'b', 'c']) await ahead(key, now);
  expect(loads).toEqual(['a', 'b', 'c']);
});

test('reading ahead leaves a third to those who wait, and gets room back from a reader that has passed or gone', async () => {
  const { cache, ahead } = cacheOf(300);
  expect([await ahead('a', 0), await ahead('b', 0), await ahead('c', 0)]).toEqual([true, true, false]);
  cache.passed('a');
  expect([await ahead('c', 0), await ahead('d', 0), await ahead('d', 11_000)]).toEqual([true, false, true]);
});
