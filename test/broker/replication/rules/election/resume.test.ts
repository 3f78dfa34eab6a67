import { expect, test } from 'vitest';
import { mayResume } from '../../../../../broker/replication/rules/election/resume.ts';
import { firstState } from '../../../../../broker/replication/rules/replica-state.ts';
import { statusOf } from '../../../../support/partitions.ts';
import { answerOf, historyOf } from '../support.ts';

test.each([
  { name: 'nothing has changed', want: true },
  { name: 'a follower has just as much', answer: { endOffset: 10 }, want: true },
  { name: 'a follower has more of an earlier epoch', answer: { matchedEpoch: 1, endOffset: 11 }, want: true },
  { name: 'a follower has more of this epoch', answer: { endOffset: 11 }, want: false },
  { name: 'a peer has promised a later epoch', answer: { promisedEpoch: 3 }, want: false },
  { name: 'it has promised one itself', own: { promisedEpoch: 3 }, want: false },
  { name: 'the host has rebooted', left: { bootId: 'other' }, want: false },
  { name: 'it is another incarnation', left: { incarnation: 'b' }, want: false },
  { name: 'it has stored a later epoch', own: { status: statusOf({ epoch: 3 }) }, want: false },
  { name: 'another broker led', own: { status: statusOf({ epoch: 2, leader: 1 }) }, want: false },
  { name: 'the epoch never opened', own: { history: historyOf([1, 0]) }, want: false },
])('when $name, a restarted leader may resume its epoch: $want', ({ left, own, answer, want }) => {
  const note = { epoch: 2, incarnation: 'a', bootId: 'boot', voters: [0, 1, 2], followers: [1, 2], ...left };
  const state = { ...firstState('a', 'claim', historyOf([1, 0], [2, 5])), status: statusOf({ epoch: 2 }), ...own };
  const answers = answer ? [answerOf(1, { promisedEpoch: 2, matchedEpoch: 2, ...answer })] : [];
  expect(mayResume(note, { broker: 0, bootId: 'boot', state, endOffset: 10 }, answers)).toBe(want);
});
