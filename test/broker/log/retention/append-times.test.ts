import { expect, test } from 'vitest';
import { AppendTimes, MAX_APPEND_RUNS } from '../../../../broker/log/retention/append-times.ts';
import { Random } from '../../../support/random.ts';
import { DAY, HOUR, simulated } from '../support.ts';

test.each([1, 2, 3])('after a week of bursts and pauses, every age is known to within a fifth (seed %i)', (seed) => {
  const random = new Random(seed);
  const times = new AppendTimes();
  const appends: { offset: number; time: number }[] = [];
  let [now, offset] = [0, 0];
  while (now < 7 * DAY) {
    now += Math.floor(random.next() ** 12 * HOUR);
    appends.push({ offset, time: now });
    times.note(offset, (offset += 1 + Math.floor(random.next() ** 8 * 100_000)), now);
  }
  expect(times.runs).toHaveLength(MAX_APPEND_RUNS);
  const wrong = appends.filter(
    ({ offset, time }) => Math.abs(times.timeOf(offset, -1)! - time) > (now - time) / 5 + 1_000,
  );
  expect(wrong).toEqual([]);
  // A true timestamp makes it exact.
  expect(appends.filter(({ offset, time }) => times.timeOf(offset, time) !== time)).toEqual([]);
});

test('records that no run covers are placed within the times of their segments', () => {
  const times = new AppendTimes();
  const segments = [
    { baseOffset: 0, endOffset: 11, firstAppendTime: 1_000, appendTime: 2_000 },
    // A follower of release 0.1.0 that copied it late.
    { baseOffset: 11, endOffset: 20, firstAppendTime: 9_000, appendTime: 3_000 },
    { baseOffset: 20, endOffset: 20, firstAppendTime: 9_000, appendTime: 0 },
  ];
  times.fitTo(segments, 10_000);
  expect([0, 5, 10, 11].map((offset) => times.timeOf(offset, -1))).toEqual([1_000, 1_500, 2_000, 3_000]);
  expect(times.timeOf(5, 1_900)).toBe(1_900);
});

test.each(['close', 'powerCut'] as const)('ages within one segment outlast a %s', (how) =>
  simulated({ settings: { segmentBytes: 1 << 20 } }, async (rig) => {
    for (const pauseMs of [600_000, 10_000, 10_000]) {
      await rig.write([{ value: 'a', timestamp: -1 }]);
      await rig.pass(pauseMs);
    }
    await rig.restart(how);
    const waited = [0, 1, 2].map((offset) => Math.round(rig.log.ageOf({ offset, timestamp: -1 }).waitedMs / 10_000));
    expect(waited).toEqual([62, 2, 1]);
  })(),
);
