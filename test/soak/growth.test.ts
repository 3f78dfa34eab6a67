import { expect, test } from 'vitest';
import { growthOf } from './growth.ts';

test.each([
  { name: 'a steady leak is growth', at: (i: number) => 100 + i, grew: true },
  { name: 'warming up is not', at: (i: number) => Math.min(100, 5 * i), grew: false },
  { name: 'nor are spikes', at: (i: number) => (i > 75 && i % 4 === 0 ? 900 : 100), grew: false },
])('$name', ({ at, grew }) => {
  const samples = Array.from({ length: 100 }, (_, i) => at(i));
  expect(growthOf(samples, 0.1).grew).toBe(grew);
});
