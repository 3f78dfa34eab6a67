import { expect, test } from 'vitest';
import { excerpt } from '../../console/rows.ts';
import { axisTop, Throughput } from '../../console/throughput.ts';

test.each([
  { name: 'sums the partitions', at: 2_000, ends: [30, 110], rate: 15 },
  { name: 'leaves out a partition that is down', at: 2_000, ends: [30, null], rate: 10 },
  { name: 'is unknown for a topic that was replaced', at: 2_000, ends: [0, 0], rate: null },
  { name: 'is unknown after a long pause', at: 60_000, ends: [30, 110], rate: null },
])('the rate $name', ({ at, ends, rate }) => {
  const throughput = new Throughput();
  throughput.add(0, [10, 100]);
  throughput.add(at, ends);
  expect(throughput.samples.at(-1)).toEqual({ at, rate });
});

test('an axis ends at a round number', () => {
  expect([0, 1, 7, 241, 1000, 8001].map(axisTop)).toEqual([1, 1, 8, 300, 1000, 10_000]);
});

test('a cut leaves no half character, and bytes that are not text become hexadecimal', () => {
  expect(excerpt(Buffer.from('aü'), 2)).toEqual({ text: 'a', binary: false, sizeBytes: 3, clipped: true });
  expect(excerpt(Uint8Array.of(0xff, 1), 9)).toEqual({ text: 'ff 01', binary: true, sizeBytes: 2, clipped: false });
});
