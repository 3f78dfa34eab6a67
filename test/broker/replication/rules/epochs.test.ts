import { expect, test } from 'vitest';
import { matchedEpoch, withEpoch } from '../../../../broker/replication/rules/epochs.ts';
import { historyOf } from './support.ts';

test('the history forgets only expired epochs, and only once it is long', () => {
  let kept = historyOf();
  for (let epoch = 1; epoch <= 200; epoch++) kept = [...withEpoch(kept, epoch, { startOffset: 50, endOffset: epoch })];
  expect([kept[0], kept.length]).toEqual([{ epoch: 49, startOffset: 49 }, 152]);
  expect(matchedEpoch(kept, 120)).toBe(120);
});
