import { expect, test } from 'vitest';
import { diagnose } from '../../console/status/health.ts';
import { groupsOf } from '../../console/status/lag.ts';
import type { ReplicaReport } from '../../console/status/observation.ts';
import { rateBetween } from '../../console/status/rates.ts';
import { MAX_LAG_ROWS } from '../../protocol/messages/group.ts';
import { range } from '../../util/collections.ts';

const offsetsAt = (askedAt: number, end: number) => ({
  askedAt,
  startOffset: 0,
  endOffset: end,
  highWatermark: end,
  sizeBytes: 0,
});

test.each([
  { name: 'follows from the offsets', now: offsetsAt(2_000, 130), rate: 15 },
  { name: 'is unknown for a partition that is down', now: undefined, rate: null },
  { name: 'is unknown for one whose end went back', now: offsetsAt(2_000, 0), rate: null },
  { name: 'is unknown after a long pause', now: offsetsAt(60_000, 130), rate: null },
])('the rate $name', ({ now, rate }) => {
  expect(rateBetween(offsetsAt(0, 100), now)).toBe(rate);
});

const openFor = (ageMs: number) => ({ openTransaction: { firstOffset: 0, ageMs } });

test.each([
  { health: 'Healthy', says: undefined, report: openFor(1_000) },
  { health: 'Held up', says: 'open for 5 min', report: openFor(300_000) },
  { health: 'Degraded', says: 'broker 1 is behind', inSync: [0] },
  { health: 'Damaged', says: 'from offset 7', report: { damaged: [{ from: 7, to: 9 }] }, inSync: [0] },
  {
    health: 'Refusing writes',
    says: 'The volume is full',
    report: { writable: false, problem: 'The volume is full.' },
  },
  { health: 'Unavailable', says: 'no leader', offsets: 'It has no leader.', report: { writable: false } },
])('a partition is $health', ({ health, says, report, inSync = [0, 1], offsets = offsetsAt(0, 0) }) => {
  const { health: found, problems } = diagnose({
    metadata: { partition: 0, leader: 0, epoch: 1, replicas: [0, 1], inSync },
    brokers: new Map(range(2).map((broker) => [broker, { broker, url: '', state: 'up' }])),
    offsets,
    reports: [{ broker: 0, report: { role: 'leader', writable: true, damaged: [], ...report } as ReplicaReport }],
  });
  expect([found, problems[0]]).toEqual([health, says && expect.stringContaining(says)]);
});

function lagsOf(names: string[], rows: [group: string, lagRecords: number | null, expiredRecords?: number][]) {
  const list = names.map((group) => ({ group, kind: 'logtopic', members: 0, topics: ['orders', 'deleted'] }));
  const lag = rows.map(([group, lagRecords, expiredRecords = 0], partition) => ({
    ...{ group, topic: 'orders', topicId: 'id', partition, offset: 0, endOffset: 0 },
    ...{ lagRecords, expiredRecords, lagSeconds: 0, secondsUntilOvertaken: null },
  }));
  return groupsOf({ list, lag }, new Set(['orders'])).map(({ group, lag }) => [
    group,
    lag.records.known,
    lag.records.complete,
  ]);
}

test('groups that lost records come first, and an unknown lag before none', () => {
  const rows: Parameters<typeof lagsOf>[1] = [
    ['a', 0],
    ['b', null],
    ['c', 5],
    ['c', null],
    ['d', 9],
    ['e', 1, 3],
  ];
  expect(lagsOf(['a', 'b', 'c', 'd', 'e'], rows)).toEqual([
    ['e', 1, true],
    ['d', 9, true],
    ['c', 5, false],
    ['b', 0, false],
    ['a', 0, true],
  ]);
});

test("the lag is unknown for groups at and past the coordinator's limit on rows", () => {
  const rows = range(MAX_LAG_ROWS).map((index): [string, number] => [index < 10 ? 'a' : 'b', 1]);
  expect(lagsOf(['a', 'b', 'c'], rows)).toEqual([
    ['b', MAX_LAG_ROWS - 10, false],
    ['a', 10, true],
    ['c', 0, false],
  ]);
});
