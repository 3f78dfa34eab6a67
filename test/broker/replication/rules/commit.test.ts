import { expect, test } from 'vitest';
import { committedOffset, mayOpen } from '../../../../broker/replication/rules/commit.ts';
import { members, statusOf } from '../../../support/partitions.ts';
import { leading } from './support.ts';
import type { Situation } from './support.ts';

type Row<Want> = [string, Situation, Want];

const pair = statusOf({ inSync: members(0, 1) });
const resumed = { voters: [0, 1, 2], followers: [1, 2, 3] };

test.each<Row<number | undefined>>([
  ['all that the whole ISR has', {}, 10],
  ['no more than the slowest in-sync replica has', { fetches: { 2: { offset: 7 } } }, 7],
  ['no more than the leader has synced', { view: { confirmedOffset: 8 } }, 8],
  ['only what followers have synced, under fsync', { fetches: { 1: { syncedOffset: 6 } } }, 6],
  ['what they have written, otherwise', { view: { sync: false }, fetches: { 1: { syncedOffset: 6 } } }, 10],
  ['without a follower outside the ISR', { view: { status: pair }, fetches: { 2: { offset: 0 } } }, 10],
  [
    'with one that is proposed for it',
    { view: { status: pair, proposed: statusOf() }, fetches: { 2: { offset: 7 } } },
    7,
  ],
  ['with one whose removal is only proposed', { view: { proposed: pair }, fetches: { 2: { offset: 7 } } }, 7],
  [
    'with one that an earlier process proposed, in any incarnation',
    { view: { status: pair, resumed }, fetches: { 2: { offset: 7, incarnation: 'b' } } },
    7,
  ],
  ['nothing before the epoch is open', { view: { open: false } }, undefined],
  ['nothing while the ISR is below its minimum', { view: { status: statusOf({ inSync: members(0) }) } }, undefined],
  ['nothing until every in-sync replica has fetched', { fetches: { 2: null } }, undefined],
  ['nothing on the word of another incarnation', { fetches: { 2: { incarnation: 'b' } } }, undefined],
  ['nothing until each has stored the start of the epoch', { fetches: { 2: { matched: false } } }, undefined],
  ['nothing until each has stored the status', { fetches: { 2: { revision: 0 } } }, undefined],
  ['nothing of earlier epochs until all have reached this one', { fetches: { 2: { offset: 4 } } }, undefined],
  ['earlier epochs with no record of its own', { fetches: { 2: { offset: 5 } } }, 5],
])('a leader commits %s', (_, situation, want) => {
  const { view, progress } = leading(situation);
  expect(committedOffset(view, progress)).toBe(want);
});

test('commits wait a moment for a follower that keeps up, so that it can join under steady writes', () => {
  const { view, progress, ask } = leading({ view: { status: pair }, fetches: { 2: { offset: 0 } } });
  progress.answered(2, 8, 0);
  ask(2, 100, { offset: 8 });
  expect([299, 300].map((now) => committedOffset({ ...view, now }, progress))).toEqual([8, 10]);
});

test.each<Row<boolean>>([
  ['opens once the whole ISR has fetched in it', {}, true],
  ['waits for every in-sync replica', { fetches: { 2: null } }, false],
  ['waits for the very incarnation that the ISR names', { fetches: { 2: { incarnation: 'b' } } }, false],
  ['waits for the ISR to reach its minimum', { view: { status: statusOf({ inSync: members(0) }) } }, false],
  ['that is resumed waits for all who ever fetched in it', { view: { resumed } }, false],
  ['that is resumed opens once they are aligned', { view: { resumed }, fetches: { 3: {} } }, true],
])('an epoch %s', (_, situation, want) => {
  const { view, progress } = leading(situation);
  expect(mayOpen({ ...view, open: false }, progress)).toBe(want);
});
