import { expect, test } from 'vitest';
import { computeLag } from '../../../../broker/coordination/groups/offsets/lag.ts';
import { MAX_LAG_ROWS } from '../../../../protocol/messages/group.ts';
import { Member, Rig } from './rig.ts';

const hour = { cleanup: 'delete', retentionMs: 3_600_000 } as const;
const waited = (waitedMs: number, aheadMs = 0) => ({ age: { waitedMs, aheadMs } });
const seen = { startOffset: 0, endOffset: 1_000, offset: 900, ...waited(60_000), settings: hour };

test.each([
  { name: 'a group that is behind', change: {}, want: [100, 60, 3_540, 0] },
  { name: 'a group that has caught up', change: { offset: 1_000, age: 'none' as const }, want: [0, 0, 3_600, 0] },
  { name: 'a group that was overtaken', change: { startOffset: 950 }, want: [50, 60, 0, 50] },
  { name: 'a record stamped ahead of the clock', change: waited(60_000, 160_000), want: [100, 60, 3_700, 0] },
  { name: 'a record whose age the leader does not give', change: { age: undefined }, want: [100, null, null, 0] },
  { name: 'an offset past the end', change: { offset: 1_001 }, want: [null, null, null, 0] },
  { name: 'a record older than retention', change: waited(8_960_000), want: [100, 8_960, 0, 0] },
  { name: 'a topic kept forever', change: { settings: { cleanup: 'delete' as const } }, want: [100, 60, null, 0] },
  {
    name: 'a compacted topic',
    change: { settings: { ...hour, cleanup: 'compact' as const } },
    want: [100, 60, null, 0],
  },
  {
    name: 'a size limit that comes first',
    change: { sizeBytes: 10_000, settings: { ...hour, retentionBytes: 11_000 } },
    want: [100, 60, 600, 0],
  },
])('lag of $name', ({ change, want }) => {
  const lag = computeLag({ ...seen, ...change });
  expect([lag.lagRecords, lag.lagSeconds, lag.secondsUntilOvertaken, lag.expiredRecords]).toEqual(want);
});

test('a leader that does not answer leaves only its own rows unknown', async () => {
  const rig = new Rig();
  const broker = await rig.takeOver();
  const member = await new Member(broker, 'a').beat();
  await member.commit(member.grants, 40);
  rig.unreachable.add(1);
  const [rows] = await Promise.all([broker.groups.lag(), rig.clock.advance(2_000)]);
  expect(rows.map(({ offset, lagRecords, lagSeconds }) => [offset, lagRecords, lagSeconds])).toEqual([
    [40, 60, 60],
    [40, null, null],
    [40, 60, 60],
    [40, 60, 60],
  ]);
});

test('the rows are bounded, and groups with members come first', async () => {
  const rig = new Rig();
  rig.topics.set('wide', { id: 'id-2', partitions: 100 });
  const broker = await rig.takeOver();
  const targets = [{ topic: 'wide', to: { kind: 'latest' } } as const];
  for (let i = 0; i < MAX_LAG_ROWS / 100; i++) await broker.call('groupReset', { group: `old-${i}`, targets });
  await new Member(broker, 'a').beat();
  const rows = await broker.groups.lag();
  expect([rows.length, rows[0]!.group]).toEqual([MAX_LAG_ROWS, 'billing']);
});
