import { expect, test } from 'vitest';
import { chooseSuccessor, handOverAt } from '../../../../../broker/replication/rules/election/hand-over.ts';

test.each([
  { name: 'the preferred leader stays', self: { broker: 0 }, others: [1, 2], want: undefined },
  { name: 'another returns the leadership', self: { broker: 2 }, others: [1, 0], want: 0 },
  { name: 'but not to a second choice', self: { broker: 2 }, others: [1], want: undefined },
  { name: 'nor to a damaged replica', self: { broker: 2 }, others: [0], damaged: 0, want: undefined },
  {
    name: 'a stopping leader picks a whole replica',
    self: { broker: 0, failing: true },
    others: [1, 2],
    damaged: 1,
    want: 2,
  },
  { name: 'nor before every follower can reach it', self: { broker: 2 }, others: [0, 1], missed: 0, want: undefined },
  {
    name: 'a stopping leader picks one that all can reach',
    self: { broker: 0, failing: true },
    others: [1, 2],
    missed: 1,
    want: 2,
  },
  { name: 'or else any', self: { broker: 0, failing: true }, others: [1], missed: 1, want: 1 },
  { name: 'a damaged leader gives way', self: { broker: 0, damaged: true }, others: [1], want: 1 },
  { name: 'so does one that is moving away', self: { broker: 5 }, others: [2], want: 2 },
])('hand-over: $name', ({ self, others, damaged, missed, want }) => {
  const successors = others.map((broker) => ({ broker, intact: broker !== damaged, reached: broker !== missed }));
  expect(chooseSuccessor({ failing: false, damaged: false, ...self }, successors, [0, 1, 2])?.to).toBe(want);
});

test('a full leader does not hand over to a broker of the first release, which cannot say that it has room', () => {
  const self = { broker: 0, failing: false, damaged: false, full: true };
  const silent = { broker: 1, intact: true, reached: true };
  expect(chooseSuccessor(self, [silent, { ...silent, broker: 2 }], [0, 1, 2], 2)).toBeUndefined();
  expect(chooseSuccessor(self, [silent, { ...silent, broker: 2, full: false }], [0, 1, 2], 2)?.to).toBe(2);
});

test.each([
  { name: 'hands over to one with room', full: [false, false], want: { to: 1, drop: false, urgent: true } },
  { name: 'stays if too few others have room', full: [true, false], want: undefined },
  { name: 'stays if all are full', full: [true, true], want: undefined },
])('a full leader $name', ({ full, want }) => {
  const successors = full.map((one, i) => ({ broker: i + 1, intact: true, reached: true, full: one }));
  const self = { broker: 0, failing: false, damaged: false, full: true };
  expect(chooseSuccessor(self, successors, [0, 1, 2], 2)).toEqual(want);
});

test.each([
  { name: 'to the preferred broker waits until that has kept up', want: 2_000 },
  { name: 'to the preferred broker is not repeated soon', triedAt: 0, want: 15_000 },
  { name: 'that is urgent is due at once', urgent: true, want: -Infinity },
  { name: 'that is urgent is repeated after a timeout', urgent: true, triedAt: 0, want: 1_000 },
  { name: 'by a failing leader is repeated sooner', urgent: true, failing: true, triedAt: 0, want: 125 },
  { name: 'by a full leader lets followers say that they are full too', urgent: true, full: true, want: 375 },
])('a hand-over $name', ({ urgent = false, failing = false, full = false, triedAt = -Infinity, want }) => {
  const times = { wantedAt: 0, triedAt, timeoutMs: 1_000 };
  expect(handOverAt({ to: 1, urgent, drop: failing }, { failing, full }, times)).toBe(want);
});
