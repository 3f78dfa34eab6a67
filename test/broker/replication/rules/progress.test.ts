import { expect, test } from 'vitest';
import { leading } from './support.ts';
import type { Situation } from './support.ts';

const follower = { broker: 1, incarnation: 'a' };

test.each<[string, Situation & { answeredAt?: number }, boolean]>([
  ['has not fetched yet, within the timeout', { fetches: { 1: null }, view: { now: 2_000 } }, false],
  ['has not fetched for longer', { fetches: { 1: null }, view: { now: 2_001 } }, true],
  ['has not fetched, and refuses connections', { fetches: { 1: null }, peer: { refusedAt: 0 } }, true],
  ['has come back as another incarnation', { fetches: { 1: { incarnation: 'b' } } }, true],
  ['was answered within the timeout', { answeredAt: 1_000, view: { now: 3_000 } }, false],
  [
    'did not ask again, though its broker is heard',
    { answeredAt: 0, view: { now: 2_001 }, peer: { heardAt: 2_000 } },
    true,
  ],
  ['was answered, and refuses connections', { answeredAt: 0, peer: { refusedAt: 0 } }, true],
  ['waits here, and refuses connections', { peer: { refusedAt: 0 } }, false],
  ['waits here for long, while its broker is heard', { view: { now: 9_000 }, peer: { heardAt: 8_000 } }, false],
  ['waits here for long, while its broker is silent', { view: { now: 9_000 } }, true],
])('whether a follower lags that %s', (_, situation, want) => {
  const { view, progress } = leading(situation);
  if (situation.answeredAt !== undefined) progress.answered(1, 10, situation.answeredAt);
  expect(progress.lags(follower, view)).toBe(want);
});

test.each([
  { name: 'a record', stuck: { offset: 9 } },
  { name: 'a sync', stuck: { syncedOffset: 9 } },
  { name: 'the status', stuck: { revision: 0 } },
  { name: 'the start of the epoch', stuck: { matched: false } },
])('a follower that keeps asking, but leaves $name unconfirmed, lags until it confirms', ({ stuck }) => {
  const { view, progress, ask } = leading({ fetches: { 1: stuck } });
  const lagsAt = (now: number) => progress.lags(follower, { ...view, now });
  progress.tick({ ...view, now: 100 });
  ask(1, 2_000, stuck);
  progress.tick({ ...view, now: 2_000 });
  expect([lagsAt(2_100), lagsAt(2_101)]).toEqual([false, true]);
  ask(1, 2_101);
  expect(lagsAt(2_101)).toBe(false);
});

test('a follower that is always a little behind steady writes never lags', () => {
  const { view, progress, ask } = leading();
  for (let second = 1; second <= 10; second++) {
    const later = { ...view, now: second * 1_000, writtenOffset: 10 + second };
    ask(1, later.now, { offset: 9 + second });
    progress.tick(later);
    expect(progress.lags(follower, later)).toBe(false);
  }
});

test('a follower that has left lags until it asks to join again', () => {
  const { view, progress, ask } = leading();
  progress.leave(1);
  ask(1, 0, { joinable: false });
  expect(progress.lags(follower, view)).toBe(true);
  ask(1, 0);
  expect(progress.lags(follower, view)).toBe(false);
});

test("a new incarnation takes the old one's place, but not what it owed", () => {
  const { view, progress, ask } = leading({ fetches: { 1: { offset: 0 } } });
  const renewed = { broker: 1, incarnation: 'b' };
  progress.tick(view);
  ask(1, 3_000, { incarnation: 'b', offset: 0 });
  expect(progress.of(follower)).toBeUndefined();
  // The old incarnation's fetch is still to be answered.
  expect(progress.of(renewed)).toMatchObject({ polls: 2 });
  expect(progress.lags(renewed, { ...view, now: 3_000 })).toBe(false);
});

test('the leader never lags', () => {
  const { view, progress } = leading({ view: { now: 9_000 }, peer: { refusedAt: 0 } });
  expect(progress.lags({ broker: 0, incarnation: 'a' }, view)).toBe(false);
});
