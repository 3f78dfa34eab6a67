import { expect, test } from 'vitest';
import {
  allPromised,
  best,
  elect,
  judgeElection,
  judgeSurvey,
  nextEpoch,
  planRecovery,
} from '../../../../../broker/replication/rules/election/all-replicas.ts';
import { members, specOf, statusOf } from '../../../../support/partitions.ts';
import { answerOf } from '../support.ts';

const ALL = [0, 1, 2];
const answersOf = (rows: object[]) => rows.map((fields, broker) => answerOf(broker, fields));

test.each([
  { name: 'a later matched epoch beats a longer log', logs: [{ endOffset: 99 }, { matchedEpoch: 3 }], want: 1 },
  { name: 'then the longer log wins', logs: [{}, { endOffset: 11, damaged: true }], want: 1 },
  { name: 'then the whole one', logs: [{ damaged: true }, {}], want: 1 },
  { name: 'then the preferred broker', logs: [{}, {}], want: 0 },
])('$name', ({ logs, want }) => {
  const answers = logs.map((fields, broker) => answerOf(broker, fields));
  expect(best(specOf(), answers.toReversed()).broker).toBe(want);
});

test('reports a possible loss only if every replica of the last ISR may have lost something', () => {
  const outcome = (...lossy: boolean[]) =>
    elect(
      specOf(),
      statusOf(),
      lossy.map((one, broker) => answerOf(broker, { lossy: one })),
      { epoch: 5, forced: false },
    );
  expect(outcome(true, true, true).possibleLoss).toEqual({ epoch: 5, offset: 10, cause: 'restart' });
  expect(outcome(true, false, true)).toEqual(
    statusOf({ revision: 2, epoch: 5, inSync: [{ broker: 0, incarnation: 'b', since: 2 }] }),
  );
});

test.each([
  { name: 'the winner holds the election', want: 'hold' },
  { name: 'so it does with no status at all', stored: {}, want: 'hold' },
  { name: 'another leaves it to the winner', broker: 1, waitedMs: 3_999, want: 'wait' },
  { name: 'but not for ever', broker: 1, waitedMs: 4_000, want: 'hold' },
  { name: 'nobody is elected while one is silent', rows: [{}, {}], want: 'someAreSilent' },
  { name: 'an in-sync replica is left to fail over', rows: [{}, { incarnation: 'a' }], want: 'wait' },
  {
    name: 'unless the store is behind what one has promised',
    rows: [{}, { incarnation: 'a' }, { promisedEpoch: 2 }],
    want: 'hold',
  },
])(
  'after a survey, $name',
  ({ stored = { status: statusOf() }, rows = [{}, {}, {}], broker = 0, waitedMs = 0, want }) => {
    expect(judgeSurvey({ spec: specOf(), ...stored }, ALL, answersOf(rows), { broker, waitedMs })).toBe(want);
  },
);

const blank = { blank: true };
const pair = statusOf({ revision: 2, inSync: members(0, 1) });

test.each([
  { name: 'a new topic elects', rows: [blank, blank, blank], want: 'elect' },
  { name: 'one in-sync broker that kept its log is enough', status: pair, rows: [blank, {}, blank], want: 'elect' },
  { name: 'a log from outside the ISR is not', status: pair, rows: [blank, blank, {}], want: 'dataLost' },
  { name: 'a status that only a replica remembers counts', rows: [blank, blank, { status: pair }], want: 'dataLost' },
  { name: 'a replica that was assigned since must be asked', asked: [0, 1], rows: [{}, {}], want: 'wait' },
  {
    name: 'a status that now allows a failover ends it',
    status: pair,
    rows: [{ incarnation: 'a' }, {}, {}],
    want: 'wait',
  },
])('before promises are asked for, $name', ({ status, asked = ALL, rows, want }) => {
  expect(judgeElection({ spec: specOf(), status }, asked, answersOf(rows))).toBe(want);
});

test.each([
  { name: 'all have promised', promised: [{}, {}], want: true },
  { name: 'one has not', promised: [{}], want: false },
  { name: 'one has restarted as another incarnation', promised: [{}, { incarnation: 'c' }], want: false },
])('when $name, the election counts: $want', ({ promised, want }) => {
  expect(allPromised(answersOf([{}, {}]), answersOf(promised))).toBe(want);
});

test('the next epoch is above every promise, and a recovery outruns replicas that are silent', () => {
  const answers = answersOf([{}, { promisedEpoch: 7 }]);
  expect([false, true].map((jump) => nextEpoch(statusOf(), answers, jump))).toEqual([8, 1_007]);
  expect(elect(specOf(), statusOf(), answers, { epoch: 1_007, forced: true })).toMatchObject({
    revision: 1_001,
    possibleLoss: { epoch: 1_007, offset: 10, cause: 'recover' },
  });
});

test('a plan of recovery names the best log, and what is known to have been committed', () => {
  const answers = [answerOf(1, { blank: true, endOffset: 0 }), answerOf(2, { highWatermark: 8 })];
  expect(planRecovery(specOf(), pair, answers)).toEqual({
    leader: 2,
    endOffset: 10,
    knownCommitted: 8,
    copies: [
      { broker: 1, startOffset: 0, endOffset: 0, wasInSync: false },
      { broker: 2, startOffset: 0, endOffset: 10, wasInSync: false },
    ],
  });
});
