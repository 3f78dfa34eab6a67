import { expect, test } from 'vitest';
import {
  answersNeeded,
  judgeFailover,
  mayLead,
  remedyFor,
  suspects,
  takeOver,
  turnMs,
  vetoes,
} from '../../../../../broker/replication/rules/election/failover.ts';
import { members, specOf, statusOf } from '../../../../support/partitions.ts';
import { answerOf } from '../support.ts';

test.each([
  { name: 'an in-sync replica', want: true },
  { name: 'a replica outside the ISR', self: { broker: 3 }, want: false },
  { name: 'a new incarnation on an in-sync broker', self: { incarnation: 'b' }, want: false },
  { name: 'one that has promised a later epoch', known: { promisedEpoch: 2 }, want: false },
  { name: 'one that has acted on a later status', known: { status: statusOf({ revision: 2 }) }, want: false },
  { name: 'one whose status the store has replaced', stored: statusOf({ revision: 2 }), want: false },
])('$name may become leader: $want', ({ self, known, stored = statusOf(), want }) => {
  expect(mayLead({ broker: 1, incarnation: 'a', ...self }, { promisedEpoch: 1, ...known }, statusOf(), stored)).toBe(
    want,
  );
});

test('the ISR loses its old leader in a failover only if the minimum allows', () => {
  expect(takeOver(specOf(), statusOf(), 1, true)).toEqual(
    statusOf({ revision: 2, epoch: 2, leader: 1, inSync: members(1, 2) }),
  );
  expect(takeOver(specOf(), statusOf({ inSync: members(0, 1) }), 1, true).inSyncBrokers).toBe('0,1');
});

test.each([
  { name: 'a hand-over may keep the old leader', broker: 1, dropLeader: false, want: ['0,1,2', 2] },
  { name: 'a restarted leader does not drop itself', broker: 0, want: ['0,1,2', 2] },
  { name: 'a lowered minimum applies at once', broker: 1, minInSync: 1, want: ['1,2', 1] },
  { name: 'a raised one is left to the new leader', broker: 1, minInSync: 3, want: ['1,2', 2] },
])('$name', ({ broker, dropLeader = true, minInSync = 2, want }) => {
  const next = takeOver(specOf({ settings: { minInSync } }), statusOf(), broker, dropLeader);
  expect([next.inSyncBrokers, next.minInSync]).toEqual(want);
});

test.each([
  { silentMs: 1_499, want: { suspects: false, vetoes: true } },
  { silentMs: 1_500, want: { suspects: false, vetoes: false } },
  { silentMs: 2_000, want: { suspects: false, vetoes: false } },
  { silentMs: 2_001, want: { suspects: true, vetoes: false } },
])('a follower whose leader was silent for $silentMs of 2000 ms: $want', ({ silentMs, want }) => {
  expect({ suspects: suspects(silentMs, false, 2_000), vetoes: vetoes(silentMs, 2_000) }).toEqual(want);
});

test('a leader that refuses connections is suspected at once', () => {
  expect(suspects(0, true, 2_000)).toBe(true);
});

test.each([
  ['a follower that misses its leader waits for its turn', 'suspicious', false, 199, undefined],
  ['and then fails over', 'suspicious', false, 200, 'failOver'],
  ['so does a replica with no role', 'none', false, 200, 'failOver'],
  ['with no role, a doubted status is checked at once', 'none', true, 0, 'checkStore'],
  ['with a role, the watch gets time to catch up', 'working', true, 1_000, undefined],
  ['but only half a timeout', 'working', true, 1_001, 'checkStore'],
  ['a lasting doubt comes before a failover', 'suspicious', true, 1_001, 'checkStore'],
  ['a resumed leader seeks a new epoch at once', 'resumed', false, 0, 'leaveResumedEpoch'],
  ['a stalled leader waits', 'stalled', false, 1_000, undefined],
  ['and then asks whether it was replaced', 'stalled', false, 1_001, 'askForNews'],
] as const)('%s', (_, role, doubted, forMs, want) => {
  expect(remedyFor({ role, doubted }, { forMs, turnMs: 200, timeoutMs: 2_000 })).toBe(want);
});

test.each([
  { name: 'the preferred follower tries first', self: 1, want: 0 },
  { name: 'the next tries a tenth of a timeout later', self: 2, want: 200 },
  { name: 'nobody waits for a broker outside the ISR', self: 2, inSync: members(0, 2), want: 0 },
  { name: 'one that another candidate cannot reach goes last', self: 1, unheard: [2], want: 400 },
  { name: "the old leader's silence costs no turn", self: 1, unheard: [0], want: 0 },
  { name: 'a restarted leader tries at once', self: 0, unheard: [2], want: 0 },
])('$name', ({ self, inSync = members(0, 1, 2), unheard = [], want }) => {
  expect(turnMs(specOf(), statusOf({ inSync }), self, unheard)).toBe(want);
});

const possibleLoss = { epoch: 2, offset: 10, cause: 'recover' } as const;

test.each([
  { name: 'takes over when another agrees', answers: [{}], want: 'takeOver' },
  { name: 'gives way to one that still hears the leader', answers: [{ seesLeader: true }], want: 'vetoed' },
  { name: 'unless that leader was its own last process', broker: 0, answers: [{ seesLeader: true }], want: 'takeOver' },
  { name: 'unseats nobody when it may be the one cut off', answers: [], want: 'tooFewAnswers' },
  { name: 'needs no answer if the leader is surely gone', answers: [], gone: true, want: 'takeOver' },
  { name: 'nor if it could commit alone', answers: [], minInSync: 1, want: 'takeOver' },
  { name: 'may lead with all that is committed', answers: [{ highWatermark: 10, endOffset: 99 }], want: 'takeOver' },
  { name: 'never leads without it', answers: [{ highWatermark: 11 }], want: 'lacksRecords' },
  {
    name: 'does not count records whose loss was accepted',
    status: statusOf({ epoch: 2, possibleLoss }),
    answers: [{ highWatermark: 11 }],
    want: 'takeOver',
  },
])('a candidate $name', ({ broker = 1, status = statusOf(), answers, gone = false, minInSync = 2, want }) => {
  const needed = answersNeeded(specOf({ settings: { minInSync } }), status, gone);
  const others = answers.map((fields) => answerOf(2, fields));
  expect(judgeFailover(status, { broker, endOffset: 10 }, others, needed)).toBe(want);
});
