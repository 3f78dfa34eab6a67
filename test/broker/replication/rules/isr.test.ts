import { describe, expect, test } from 'vitest';
import { caughtUp, lagging, reviseIsr } from '../../../../broker/replication/rules/isr.ts';
import { members, specOf, statusOf } from '../../../support/partitions.ts';
import { leading } from './support.ts';
import type { Situation } from './support.ts';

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
  ])('$name', ({ spec, set = members(0, 1, 2), want, ...row }) => {
    const next = reviseIsr(specOf(spec as never), statusOf({ inSync: set }), { lagging: [], caughtUp: [], ...row });
    const isr = next?.inSync.map(({ broker, incarnation }) => `${broker}${incarnation}`).join(' ');
    expect(next && `${isr}, at least ${next.minInSync}`).toBe(want);
  });
});

test.each<[string, Situation, boolean]>([
  ['once it has all that is committed', { fetches: { 3: { offset: 5 } } }, true],
  ['not below the high watermark', { view: { highWatermark: 8 }, fetches: { 3: { offset: 7 } } }, false],
  [
    "not below the epoch's start, which an earlier leader may have committed",
    { view: { highWatermark: 2 }, fetches: { 3: { offset: 4 } } },
    false,
  ],
  ['not on records that it has yet to sync', { fetches: { 3: { syncedOffset: 4 } } }, false],
  ['not before it has stored the status', { fetches: { 3: { revision: 0 } } }, false],
  ['not before it has stored the start of an open epoch', { fetches: { 3: { matched: false } } }, false],
  ['an epoch that waits for it to open', { view: { open: false }, fetches: { 3: { matched: false } } }, true],
  ['not while it is stopping, or lacks producers', { fetches: { 3: { joinable: false } } }, false],
  ['not once it has gone silent', { view: { now: 2_001 }, fetches: { 3: {} } }, false],
])('a follower may join: %s', (_, situation, want) => {
  const { view, progress } = leading(situation);
  expect(caughtUp(view, progress).map(({ broker }) => broker)).toEqual(want ? [3] : []);
});

test('only in-sync replicas count as lagging', () => {
  const { view, progress } = leading({ fetches: { 3: {} } });
  progress.leave(2);
  progress.leave(3);
  expect(lagging(view, progress)).toEqual(members(2));
});
