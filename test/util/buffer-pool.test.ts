import { beforeEach, expect, test, vi } from 'vitest';
import type * as Pool from '../../util/buffer-pool.ts';
import { Random } from '../support/random.ts';

const KiB = 1024;
let pool: typeof Pool;

beforeEach(async () => {
  vi.resetModules();
  pool = await import('../../util/buffer-pool.ts');
});

function spare(length: number) {
  const bytes = pool.takeBuffer(length);
  pool.giveBack(bytes);
  return bytes.buffer;
}

test('a larger spare is lent only to a caller that has room for it', () => {
  const large = spare(64 * KiB);
  expect(pool.takeBuffer(40 * KiB).buffer).not.toBe(large);
  expect(pool.takeBuffer(20 * KiB, 40 * KiB).buffer).not.toBe(large);
  const bytes = pool.takeBuffer(40 * KiB, 80 * KiB);
  expect(bytes.buffer).toBe(large);
  expect(bytes.length).toBe(40 * KiB);
});

test('the smallest spare that fits goes first, and each goes once', () => {
  const [tooSmall, small, large] = [32, 48, 64].map((size) => spare(size * KiB));
  const taken = [0, 1, 2].map(() => pool.takeBuffer(40 * KiB, 80 * KiB).buffer);
  expect(taken[0]).toBe(small);
  expect(taken[1]).toBe(large);
  expect(new Set([tooSmall, ...taken]).size).toBe(4);
});

test('replies of varying length need few buffers, none of them far too large', () => {
  const random = new Random(1);
  const buffers = new Set<ArrayBufferLike>();
  for (let reply = 0; reply < 1000; reply++) {
    const length = Math.ceil((1 + 3 * random.next()) * 1024 * KiB);
    const bytes = pool.takeBuffer(length, 2 * length);
    expect(bytes.buffer.byteLength).toBeLessThanOrEqual(2.5 * length);
    buffers.add(bytes.buffer);
    pool.giveBack(bytes);
  }
  // With a buffer for each size, it would be 19 MiB.
  expect([...buffers].reduce((sum, { byteLength }) => sum + byteLength, 0)).toBeLessThan(14 * 1024 * KiB);
});

test('a full pool gives up spares of its commonest size, and keeps the others', () => {
  const rare = spare(8 * KiB);
  const common = Array.from({ length: 100 }, () => pool.takeBuffer(1024 * KiB));
  for (const bytes of common) pool.giveBack(bytes);
  expect(pool.takeBuffer(8 * KiB).buffer).toBe(rare);
  const given = new Set(common.map(({ buffer }) => buffer));
  const kept = common.filter(() => given.has(pool.takeBuffer(1024 * KiB).buffer));
  expect(kept.length).toBeGreaterThanOrEqual(23);
  expect(kept.length).toBeLessThanOrEqual(48);
});
