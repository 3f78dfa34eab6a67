import portable from 'crc-32/crc32c.js';
import { expect, test } from 'vitest';
import { native } from '../../../protocol/native/node.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import { Random } from '../../support/random.ts';

const random = new Random(1);
const bytes = Uint8Array.from({ length: 1 << 20 }, () => random.int(0, 255));

test('the binary for bulk work loads, and agrees at every alignment', () => {
  const bulk = native.loadBulkCrc32c()!;
  for (let start = 0; start < 300; start++) {
    const part = bytes.subarray(start, start + random.int(0, 70_000));
    expect(bulk(part)).toBe(portable.buf(part) >>> 0);
  }
});

test('checksums stay the same when a busy process turns to it', () => {
  const sums = new Set(Array.from({ length: 300 }, () => crc32c(bytes)));
  expect([...sums]).toEqual([portable.buf(bytes) >>> 0]);
});
