import { expect, test } from 'vitest';
import { Catalogue } from '../../../broker/replication/catalogue.ts';
import { specOf } from '../../support/partitions.ts';

test('a topic never shows a partition count that it was not given', () => {
  const catalogue = new Catalogue();
  const counts = [
    [0, 2],
    [1, 2],
    [0, 4],
    [1, 4],
    [2, 4],
    [3, 4],
  ].map(([partition, partitions]) => {
    catalogue.set({ spec: specOf({ partition, partitions }), version: '1' });
    return catalogue.topic('orders')?.length;
  });
  expect(counts).toEqual([undefined, 2, 2, 2, 2, 4]);
});
