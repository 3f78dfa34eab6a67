import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import {
  align,
  mayMissTombstones,
  mustAlignAgain,
  sharedEnd,
  wentBackInTime,
} from '../../../../broker/replication/rules/alignment.ts';
import { withEpoch } from '../../../../broker/replication/rules/epochs.ts';
import { statusOf } from '../../../support/partitions.ts';
import { historyOf } from './support.ts';

describe('a follower that meets a leader', () => {
  const ours = { history: historyOf([1, 0], [2, 10]), startOffset: 0, endOffset: 20, highWatermark: 10, damaged: [] };
  const leader = { history: historyOf([1, 0], [2, 10], [4, 20]), startOffset: 0, endOffset: 30, damaged: false };
  const truncate = (offset: number, repair = false) => ({ action: 'truncate', offset, repair });
  const diverged = { history: historyOf([1, 0], [3, 8]) };

  test.each([
    { name: 'keeps a prefix, also beyond its own high watermark', want: { action: 'keep' } },
    {
      name: 'truncates what the leader never got',
      theirs: { history: historyOf([1, 0], [2, 10], [4, 15]) },
      want: truncate(15),
    },
    {
      name: 'truncates an epoch that the leader never saw',
      theirs: { history: historyOf([1, 0], [3, 14]) },
      want: truncate(10),
    },
    { name: 'refuses to truncate committed records', theirs: diverged, want: { action: 'refuse', offset: 8 } },
    { name: 'truncates them once their loss was accepted', theirs: diverged, lossAccepted: true, want: truncate(8) },
    {
      name: 'starts afresh when behind the first offset',
      theirs: { startOffset: 25 },
      want: { action: 'restart', offset: 25, repair: false },
    },
    { name: 'copies its damage again', own: { damaged: [{ from: 4, to: 6 }] }, want: truncate(4, true) },
    {
      name: 'keeps all it has if the leader is damaged too',
      own: { damaged: [{ from: 4, to: 6 }] },
      theirs: { damaged: true },
      want: { action: 'keep' },
    },
  ])('$name', ({ own, theirs, lossAccepted = false, want }) => {
    expect(align({ ...ours, ...own }, { ...leader, ...theirs }, lossAccepted)).toEqual(want);
  });

  test('finds the same shared end as a comparison of every record, after any run of leaders', () => {
    const step = fc.record({ leader: fc.nat(2), follower: fc.nat(2), written: fc.nat(4), copied: fc.nat(8) });
    const property = fc.property(fc.array(step, { maxLength: 12 }), (steps) => {
      const logs = [0, 1, 2].map(() => ({ history: historyOf(), epochs: [] as number[] }));
      const view = (log: (typeof logs)[number]) => ({ ...log, startOffset: 0, endOffset: log.epochs.length });
      steps.forEach(({ leader: l, follower: f, written, copied }, index) => {
        const [lead, follow] = [logs[l]!, logs[f]!];
        lead.history = [...withEpoch(lead.history, index + 1, view(lead))];
        lead.epochs.push(...Array<number>(written).fill(index + 1));
        const differs = follow.epochs.findIndex((epoch, offset) => epoch !== lead.epochs[offset]);
        const shared = differs === -1 ? follow.epochs.length : differs;
        expect(sharedEnd(view(follow), view(lead))).toBe(shared);
        if (l !== f) Object.assign(follow, { history: lead.history, epochs: lead.epochs.slice(0, shared + copied) });
      });
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

test.each([
  { name: 'in the ISR, with all that is committed', want: false },
  { name: 'in the ISR, without it', own: { endOffset: 9 }, want: true },
  { name: 'outside the ISR, without it', own: { endOffset: 9, incarnation: 'b' }, want: false },
  { name: 'in the ISR only by an older status', own: { endOffset: 9 }, revision: 2, want: false },
])('a replica $name has gone back in time: $want', ({ own, revision = 1, want }) => {
  const self = { broker: 1, incarnation: 'a', status: statusOf(), endOffset: 10, ...own };
  expect(wentBackInTime(self, { status: statusOf({ revision }), highWatermark: 10 })).toBe(want);
});

const damage = [{ from: 4, to: 6 }];

test.each([
  { name: 'goes on copying once it has matched the epoch', want: 'copy' },
  { name: 'goes on copying while the epoch has yet to open', leader: { open: false }, matched: false, want: 'copy' },
  { name: 'aligns again when the epoch opens', matched: false, want: 'align' },
  { name: 'aligns again to have its damage repaired', damaged: damage, want: 'align' },
  { name: 'but not by a damaged leader', leader: { damaged: true }, damaged: damage, want: 'copy' },
])('a follower $name', ({ leader, matched = true, damaged = [], want }) => {
  expect(mustAlignAgain({ open: true, damaged: false, ...leader }, matched, damaged)).toBe(want === 'align');
});

test.each([
  { name: 'a replica from an earlier time meets a gap', rolledBack: true, leader: { sparse: true }, want: true },
  { name: 'it meets none', rolledBack: true, want: false },
  { name: 'the gap may be damage', rolledBack: true, leader: { sparse: true, damaged: true }, want: false },
  { name: 'any other replica meets a gap', leader: { sparse: true }, want: false },
])('when $name, it starts afresh: $want', ({ leader, rolledBack, want }) => {
  expect(mayMissTombstones({ open: true, damaged: false, ...leader }, rolledBack)).toBe(want);
});
