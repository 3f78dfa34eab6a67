import { expect, test } from 'vitest';
import { checkSeed, simulate } from './simulate.ts';

test('the first 50 seeds keep every promise', async () => {
  for (let seed = 1; seed <= 50; seed++) {
    await expect(checkSeed(seed)).resolves.toHaveProperty('events');
  }
});

test('a seed replays exactly', async () => {
  const traceOf = async (seed: number) => {
    const lines: string[] = [];
    return { ...(await simulate(seed, (line) => lines.push(line))), lines };
  };
  for (const seed of [1, 2, 3, 4, 5]) expect(await traceOf(seed)).toEqual(await traceOf(seed));
  expect(await traceOf(1)).not.toEqual(await traceOf(2));
});
