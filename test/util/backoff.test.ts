import { expect, test } from 'vitest';
import { backoffMs } from '../../util/backoff.ts';

test('a backoff doubles up to its longest wait', () => {
  expect([0, 1, 2, 3, 5000].map((retries) => backoffMs(retries, 100, 500))).toEqual([100, 200, 400, 500, 500]);
  expect(backoffMs(5000, 0, 500)).toBe(0);
});

test('chance shortens a backoff by up to half', () => {
  expect([0, 0.5, 1].map((chance) => backoffMs(1, 100, 500, () => chance))).toEqual([200, 150, 100]);
});
