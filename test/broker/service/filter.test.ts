import { expect, test } from 'vitest';
import { filterBatches } from '../../../broker/service/fetch/filter.ts';
import { concat } from '../../../protocol/bytes.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import * as batch from '../../../protocol/records/batch.ts';

/** Two records each, from offset 0 on. */
function stored(values: string[], compressed = -1) {
  return values.map((value, index) => {
    const bytes = buildBatch([{ value: value.repeat(50) }, { value: '' }], {
      codec: index === compressed ? 'gzip' : 'none',
    });
    batch.stampBaseOffset(bytes, 0, 2 * index);
    return bytes;
  });
}

test.each([
  { name: 'those that spell no text', from: 0, below: 8, compressed: -1, counts: [0, 2, 0, 2] },
  { name: 'none that reaches beyond the range', from: 1, below: 5, compressed: -1, counts: [2, 2, 2, 2] },
  { name: 'none that is compressed', from: 0, below: 8, compressed: 2, counts: [0, 2, 2, 2] },
])('a filter empties $name, and keeps the offsets', ({ from, below, compressed, counts }) => {
  const all = concat(stored(['hay', 'needle', 'hay', 'pin'], compressed));
  const { bytes, records } = filterBatches(all, from, { anyOf: ['needle', 'pin'], below });
  const sent = [...batch.batchesIn(bytes)];
  expect(sent.map((one) => [batch.batchProblem(one), batch.endOffset(one), batch.recordCount(one)])).toEqual(
    counts.map((count, index) => [undefined, 2 * index + 2, count]),
  );
  expect(records).toBe(2 * counts.filter((count) => count === 0).length);
});

test('a damaged batch is sent as it is, since the damage may hide a match', () => {
  const [hay, damaged, after] = stored(['hay', 'needle', 'hay']);
  damaged!.fill(0, 70);
  const { bytes, records } = filterBatches(concat([hay!, damaged!, after!]), 0, { anyOf: ['needle'], below: 6 });
  expect([records, bytes.slice(batch.BATCH_HEADER_BYTES)]).toEqual([2, concat([damaged!, after!])]);
});
