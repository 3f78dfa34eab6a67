import { expect, test } from 'vitest';
import { agreedOffset, mayHaveRemovedEarly, removedEarly } from '../../../../broker/replication/rules/expiry.ts';
import { firstState } from '../../../../broker/replication/rules/replica-state.ts';
import { members, specOf, statusOf } from '../../../support/partitions.ts';

const ages = { retentionMs: 100, minCompactionLagMs: 100, tombstoneRetentionMs: 100 };
const { settings } = specOf({ settings: { cleanup: 'compact-and-delete', ...ages } });
const KINDS = ['records', 'superseded', 'tombstones'] as const;

test.each<[string, (number | [offset: number, ageMs: number] | undefined)[], number]>([
  ['the only replica decides', [7], 7],
  ['one of two is no majority', [9, 0], 0],
  ['a clock that is ahead removes nothing', [0, 900, 0], 0],
  ['a clock that is behind holds nothing up', [0, 9, 7], 7],
  ['two of four are no majority', [9, 9, 3, 0], 3],
  ['three of five are one', [9, 0, 8, 0, 7], 7],
  ['replicas that have not answered count against', [9, undefined, undefined], 0],
  ['an answer from before the setting was raised counts against', [[9, 99], [9, 99], 9], 0],
  ['an answer from before it was lowered still holds', [[9, 500], 9, 0], 9],
])('%s', (_, answers, offset) => {
  for (const kind of KINDS) {
    const votes = answers.map((answer) => {
      const [offset, ageMs = 100] = [answer].flat();
      return offset === undefined ? undefined : { [kind]: { offset, ageMs } };
    });
    expect(agreedOffset(kind, settings, votes)).toBe(offset);
  }
});

test.each([
  { cleanup: 'delete', retentionMs: undefined },
  { cleanup: 'compact', retentionMs: 100 },
] as const)('no records expire once the topic keeps them: %o', (change) => {
  expect(agreedOffset('records', { ...settings, ...change }, [{ records: { offset: 9, ageMs: 100 } }])).toBe(0);
});

test.each([
  { name: 'a record within the retention', found: { offset: 9, timestamp: 901 }, early: true },
  { name: 'a record beyond it', found: { offset: 9, timestamp: 900 }, early: false },
  { name: 'only a gap', found: { offset: 10, timestamp: 999 }, early: false },
  { name: 'what the size limit takes', found: { offset: 9, timestamp: 999 }, sizeBytes: 50, early: false },
])('a replica that lacks $name removed it early: $early', ({ early, ...leader }) => {
  const replica = { startOffset: 10, now: 1_000 };
  expect(removedEarly({ ...settings, retentionBytes: 50 }, replica, { sizeBytes: 49, ...leader })).toBe(early);
});

test.each([
  { name: 'of the first release that starts after its leader', want: true },
  { name: 'that has always waited for the majority', own: { expiresByMajority: true }, want: false },
  { name: 'that starts with its leader', theirs: { startOffset: 9 }, want: false },
  { name: 'whose leader is damaged', theirs: { damaged: true }, want: false },
  { name: 'that the ISR cannot spare', own: { status: statusOf({ inSync: members(0, 1) }) }, want: false },
])('a follower $name checks its start: $want', ({ own, theirs, want }) => {
  const state = { ...firstState('a', 'claim', []), status: statusOf(), expiresByMajority: undefined, ...own };
  const self = { id: { broker: 1, incarnation: 'a' }, state, log: { startOffset: 9 } };
  expect(mayHaveRemovedEarly(self, { open: true, damaged: false, startOffset: 0, ...theirs })).toBe(want);
});
