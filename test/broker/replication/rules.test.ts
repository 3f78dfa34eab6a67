import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Catalogue } from '../../../broker/replication/catalogue.ts';
import { align, sharedEnd } from '../../../broker/replication/rules/alignment.ts';
import { matchedEpoch, withEpoch } from '../../../broker/replication/rules/epochs.ts';
import { chooseSuccessor } from '../../../broker/replication/rules/election/hand-over.ts';
import { best, elect } from '../../../broker/replication/rules/election/all-replicas.ts';
import { doubtAtRestart, firstState } from '../../../broker/replication/rules/replica-state.ts';
import { takeOver } from '../../../broker/replication/rules/election/failover.ts';
import { reviseIsr } from '../../../broker/replication/rules/isr.ts';
import { isUsable } from '../../../broker/replication/rules/statuses.ts';
import { members, specOf, statusOf } from '../../support/partitions.ts';

const history = (...pairs: [number, number][]) => pairs.map(([epoch, startOffset]) => ({ epoch, startOffset }));

describe('a follower that meets a leader', () => {
  const ours = { history: history([1, 0], [2, 10]), startOffset: 0, endOffset: 20, highWatermark: 10, damaged: [] };
  const leader = { history: history([1, 0], [2, 10], [4, 20]), startOffset: 0, endOffset: 30, damaged: false };
  const cut = (offset: number, repair = false) => ({ action: 'truncate', offset, repair });
  const diverged = { history: history([1, 0], [3, 8]) };

  test.each([
    { name: 'keeps a prefix, also beyond its own high watermark', want: { action: 'keep' } },
    { name: 'cuts what the leader never got', theirs: { history: history([1, 0], [2, 10], [4, 15]) }, want: cut(15) },
    { name: 'cuts an epoch that the leader never saw', theirs: { history: history([1, 0], [3, 14]) }, want: cut(10) },
    { name: 'refuses to cut committed records', theirs: diverged, want: { action: 'refuse', offset: 8 } },
    { name: 'cuts them once their loss was accepted', theirs: diverged, lossAccepted: true, want: cut(8) },
    {
      name: 'starts afresh when behind the first offset',
      theirs: { startOffset: 25 },
      want: { action: 'restart', offset: 25, repair: false },
    },
    { name: 'copies its damage again', own: { damaged: [{ from: 4, to: 6 }] }, want: cut(4, true) },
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
      const logs = [0, 1, 2].map(() => ({ history: history(), epochs: [] as number[] }));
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

test('the history forgets only expired epochs, and only once it is long', () => {
  let kept = history();
  for (let epoch = 1; epoch <= 200; epoch++) kept = [...withEpoch(kept, epoch, { startOffset: 50, endOffset: epoch })];
  expect([kept[0], kept.length]).toEqual([{ epoch: 49, startOffset: 49 }, 152]);
  expect(matchedEpoch(kept, 120)).toBe(120);
});

describe('the ISR', () => {
  const fresh = (broker: number) => ({ broker, incarnation: 'b' });
  const moving = {
    replicas: [{ broker: 0 }, { broker: 1 }, { broker: 3, state: 'joining' }, { broker: 2, state: 'leaving' }],
  };

  test.each([
    { name: 'is left alone when all keep up', want: undefined },
    { name: 'drops a replica that lags', lagging: members(2), want: '0a 1a, at least 2' },
    { name: 'never shrinks below the minimum', lagging: members(1, 2), want: '0a 2a, at least 2' },
    { name: 'keeps a dead member at the minimum', set: members(0, 1), lagging: members(1), want: undefined },
    {
      name: 'swaps a dead member for one that caught up',
      set: members(0, 1),
      lagging: members(1),
      caughtUp: [fresh(2)],
      want: '0a 2b, at least 2',
    },
    { name: 'replaces an old incarnation', lagging: members(1), caughtUp: [fresh(1)], want: '0a 1b 2a, at least 2' },
    { name: 'takes nobody who is not assigned', caughtUp: [fresh(7)], want: undefined },
    { name: 'waits with a raised minimum', set: members(0, 1), spec: { settings: { minInSync: 3 } }, want: undefined },
    { name: 'raises the minimum once reached', spec: { settings: { minInSync: 3 } }, want: '0a 1a 2a, at least 3' },
    { name: 'keeps a leaving member until its replacement is in', spec: moving, want: undefined },
    { name: 'then drops it in the same write', spec: moving, caughtUp: [fresh(3)], want: '0a 1a 3b, at least 2' },
  ])('$name', ({ spec, set = members(0, 1, 2), lagging = [], caughtUp = [], want }) => {
    const next = reviseIsr(specOf(spec as never), statusOf({ inSync: set }), { lagging, caughtUp });
    const copies = next?.inSync.map(({ broker, incarnation }) => `${broker}${incarnation}`).join(' ');
    expect(next && `${copies}, at least ${next.minInSync}`).toBe(want);
  });

  test('loses its old leader in a failover only if the minimum allows', () => {
    expect(takeOver(specOf(), statusOf(), 1, true)).toEqual(
      statusOf({ revision: 2, epoch: 2, leader: 1, inSync: members(1, 2) }),
    );
    expect(takeOver(specOf(), statusOf({ inSync: members(0, 1) }), 1, true).inSyncBrokers).toBe('0,1');
  });
});

describe('a replica that acted on revision 5 of epoch 3', () => {
  const last = statusOf({ revision: 5, epoch: 3, inSync: members(0, 1) });
  const rejoined = [...members(0, 1), { broker: 2, incarnation: 'a', since: 6 }];
  test.each([
    { name: 'takes the same status', change: {}, want: true },
    { name: 'takes a later one', change: { revision: 7, epoch: 4, leader: 2, inSync: rejoined }, want: true },
    { name: 'ignores an older revision', change: { revision: 4 }, want: false },
    { name: 'ignores an older epoch', change: { revision: 9, epoch: 2 }, want: false },
    { name: 'ignores another leader of its epoch', change: { revision: 6, leader: 1 }, want: false },
    {
      name: 'ignores one built on an older set',
      change: { revision: 9, epoch: 8, inSync: members(0, 2) },
      want: false,
    },
  ])('$name', ({ change, want }) => {
    expect(isUsable({ ...last, ...change }, { promisedEpoch: 3, status: last })).toBe(want);
  });
});

describe('an election among all replicas', () => {
  const standing = (broker: number, fields: object) => ({
    ...{ broker, incarnation: 'b', promisedEpoch: 4, matchedEpoch: 1, startOffset: 0, endOffset: 10, highWatermark: 0 },
    ...{ blank: false, lossy: false, damaged: false, seesLeader: false, ...fields },
  });

  test.each([
    { name: 'a later matched epoch beats a longer log', copies: [{ endOffset: 99 }, { matchedEpoch: 3 }], want: 1 },
    { name: 'then the longer log wins', copies: [{}, { endOffset: 11, damaged: true }], want: 1 },
    { name: 'then the whole one', copies: [{ damaged: true }, {}], want: 1 },
    { name: 'then the preferred broker', copies: [{}, {}], want: 0 },
  ])('$name', ({ copies, want }) => {
    const answers = copies.map((fields, broker) => standing(broker, fields));
    expect(best(specOf(), answers.toReversed()).broker).toBe(want);
  });

  test('reports a possible loss only if every former member may have lost something', () => {
    const outcome = (...lossy: boolean[]) =>
      elect(
        specOf(),
        statusOf(),
        lossy.map((one, broker) => standing(broker, { lossy: one })),
        { epoch: 5, forced: false },
      );
    expect(outcome(true, true, true).possibleLoss).toEqual({ epoch: 5, offset: 10, cause: 'restart' });
    expect(outcome(true, false, true)).toEqual(
      statusOf({ revision: 2, epoch: 5, inSync: [{ broker: 0, incarnation: 'b', since: 2 }] }),
    );
  });
});

test.each([
  { name: 'nothing', want: false },
  { name: 'a reboot, when it confirms only synced records', restart: { bootId: 'other' }, want: false },
  { name: 'a cut tail, when it is alone', restart: { tail: 'cut', hasPeers: false }, want: false },
  { name: 'a crash within one boot', unsyncedInBoot: 'boot', want: false },
  { name: 'a reboot with no clean stop', unsyncedInBoot: 'boot', restart: { bootId: 'other' }, want: true },
  { name: 'an I/O error with unsynced records', unsyncedInBoot: 'boot', restart: { afterFailure: true }, want: true },
  { name: 'another claim', restart: { volumeId: 'other' }, want: true },
  { name: 'a cut tail, when it has peers', restart: { tail: 'cut' }, want: true },
  { name: 'a damaged tail', restart: { tail: 'damaged', hasPeers: false }, want: true },
] as const)('after $name, a replica counts as new: $want', ({ want, ...row }) => {
  const state = {
    ...firstState('a', 'claim', []),
    unsyncedInBoot: 'unsyncedInBoot' in row ? row.unsyncedInBoot : undefined,
  };
  const facts = { volumeId: 'claim', bootId: 'boot', tail: 'whole', hasPeers: true, afterFailure: false } as const;
  expect(doubtAtRestart(state, { ...facts, ...('restart' in row && row.restart) }) !== undefined).toBe(want);
});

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

test('a topic never shows a partition count that it was not given', () => {
  const catalogue = new Catalogue();
  const counts = [
    [0, 2],
    [1, 2],
    [0, 4],
    [1, 4],
    [2, 4],
    [3, 4],
  ].map(([partition, partitions]) => {
    catalogue.set({ spec: specOf({ partition, partitions }), version: '1' });
    return catalogue.topic('orders')?.length;
  });
  expect(counts).toEqual([undefined, 2, 2, 2, 2, 4]);
});
