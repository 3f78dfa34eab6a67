import { describe, expect, test } from 'vitest';
import {
  latestReceipt,
  nextAgeTime,
  resumeAgeTime,
  skewAmong,
  skewAtStart,
} from '../../../../broker/log/retention/age-time.ts';
import type { AgeTime } from '../../../../broker/log/retention/age-time.ts';
import { agesOf } from '../../../../broker/log/retention/retention.ts';
import { DEFAULT_TUNABLES as LIMITS } from '../../../../broker/log/tunables.ts';
import { DAY, HOUR, SETTINGS } from '../support.ts';

const START = Date.UTC(2030, 0, 1);
const MINUTE = 60_000;
const WEEK = 7 * DAY;
/** At this much running time, the wall clock is this far ahead of the truth, and of each peer's. */
type Reading = [elapsed: number, errorMs: number, ...skews: number[]];

function after(readings: Reading[], state: AgeTime = { base: START, leaps: [] }) {
  for (const [elapsed, errorMs, ...skews] of readings) {
    state = nextAgeTime(state, { wall: START + elapsed + errorMs, elapsed, skews }, LIMITS);
  }
  return state;
}

/** To the second. */
const errorOf = ({ base }: AgeTime) => Math.round((base - START) / 1000) * 1000 + 0;

describe('the age time', () => {
  // prettier-ignore
  test.each<[string, Reading[], number, boolean]>([
    ['follows a small step', [[1, 3_000]], 3_000, true],
    ['ignores a jump forward', [[1, WEEK]], 0, false],
    ['ignores a jump back', [[1, -WEEK]], 0, false],
    ['trusts a clock that has come back', [[1, WEEK], [8_000, 0]], 0, true],
    ['ignores a jump for an hour when alone', [[1, WEEK], [HOUR, WEEK]], 0, false],
    ['follows it after that hour', [[1, WEEK], [HOUR + 1, WEEK]], WEEK, true],
    ['starts the hour again at another jump', [[1, DAY], [HOUR - 1, WEEK], [HOUR + 1, WEEK]], 0, false],
    ['follows a jump that one peer confirms', [[1, WEEK, WEEK, 2_000]], WEEK, true],
    ['never follows one that its peers deny', [[1, WEEK, WEEK], [DAY, WEEK, WEEK]], 0, false],
    ['doubts a steady clock that every peer denies', [[1, 0, DAY, DAY]], 0, false],
    ['is not shaken by one wrong peer of two', [[1, 0, 0, -WEEK]], 0, true],
  ])('%s', (_, readings, errorMs, trusted) => {
    const state = after(readings);
    expect([errorOf(state), !state.doubt]).toEqual([errorMs, trusted]);
  });

  test.each([
    { name: 'nothing was stored', stored: undefined, gapMs: WEEK, trusted: true },
    { name: 'little time has passed', stored: {}, gapMs: 9 * MINUTE, trusted: true },
    { name: 'much time has passed', stored: {}, gapMs: 11 * MINUTE, trusted: false },
    { name: 'time has gone back', stored: {}, gapMs: -MINUTE, trusted: false },
    { name: 'it was in doubt', stored: { doubtedFrom: START - 5 }, gapMs: MINUTE, trusted: false },
  ])('at a start when $name, trusts the wall clock: $trusted', ({ stored, gapMs, trusted }) => {
    const reading = { wall: START + gapMs, elapsed: 0, skews: [] };
    const state = resumeAgeTime(stored && { time: START, leaps: [], ...stored }, reading, LIMITS);
    expect([errorOf(state), !state.doubt]).toEqual([trusted ? gapMs : 0, trusted]);
  });

  // prettier-ignore
  test.each<[string, Reading[], number, number]>([
    ['before a jump ages by it', [[10, WEEK], [HOUR + 10, WEEK]], 10, 10],
    ['while a jump was doubted does not', [[10, WEEK], [HOUR + 10, WEEK]], MINUTE, WEEK + HOUR + 10],
    ['by a clock that was wrongly set back does not age when that is undone',
      [[0, -WEEK], [HOUR, -WEEK], [DAY, 0, 0]], 2 * HOUR - WEEK, DAY],
  ])('what was stamped %s', (_, readings, stamp, receipt) => {
    expect(latestReceipt(after(readings).leaps, START + stamp)).toBe(START + receipt);
  });

  test('remembers few leaps, and forgets none in a way that makes data older', () => {
    const days = Array.from({ length: 200 }, (_, day) => day + 1);
    const { leaps } = after(days.map((day): Reading => [day * HOUR, day * DAY, 0]));
    expect(leaps).toHaveLength(32);
    for (const day of days) {
      const waitMs = latestReceipt(leaps, START + day * HOUR + (day - 1) * DAY + 1) - (START + day * (HOUR + DAY));
      expect(waitMs >= 0 && waitMs < 15 * DAY, `day ${day}`).toBe(true);
    }
  });
});

test.each([
  { name: 'a gap that may be downtime is no skew', leadMs: WEEK, storedMs: 0, skewMs: 0 },
  { name: 'a step back is', leadMs: -DAY, storedMs: 0, skewMs: -DAY },
  { name: 'a jump from before still is', leadMs: WEEK + MINUTE, storedMs: WEEK, skewMs: WEEK },
  { name: 'one that was undone meanwhile is not', leadMs: MINUTE, storedMs: WEEK, skewMs: 0 },
])('at a start, $name', ({ leadMs, storedMs, skewMs }) => {
  expect(skewAtStart(leadMs, storedMs)).toBe(skewMs);
});

test.each([
  { skews: [], skew: undefined },
  { skews: [-9], skew: -9 },
  { skews: [-900, 1], skew: 1 },
  { skews: [900, 901], skew: 900 },
  { skews: [900, 0, 901], skew: 900 },
])('a clock that differs from its peers by $skews is off by $skew', ({ skews, skew }) => {
  expect(skewAmong(skews)).toBe(skew);
});

test.each([
  { name: 'its last append', stamps: { appendTime: HOUR }, dueAt: DAY + HOUR },
  { name: "its own receipt, not its leader's earlier one", stamps: { firstAppendTime: HOUR }, dueAt: DAY + HOUR },
  { name: 'a later timestamp', stamps: { maxTimestamp: MINUTE }, dueAt: DAY + MINUTE },
  { name: 'an hour after a timestamp from a wrong clock came', stamps: { maxTimestamp: 400 * DAY }, dueAt: DAY + HOUR },
])('a segment ages from $name', ({ stamps, dueAt }) => {
  const summary = { baseOffset: 0, endOffset: 5, firstAppendTime: 0, appendTime: 0, maxTimestamp: -1, ...stamps };
  const facts = { settings: { ...SETTINGS, retentionMs: DAY }, cleanings: [], receipt: Number, maxFutureMs: HOUR };
  const aged = (now: number, stableOffset = 5) => agesOf([{ summary }], { ...facts, now, stableOffset }).records;
  expect([aged(dueAt - 1), aged(dueAt, 4), aged(dueAt)]).toEqual([0, 0, 5].map((offset) => ({ offset, ageMs: DAY })));
});
