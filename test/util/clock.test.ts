import { expect, onTestFinished, test, vi } from 'vitest';
import { sleep, systemClock, within } from '../../util/clock.ts';

const DAY_MS = 86_400_000;

function fakeTimers() {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
}

test('a delay too long for setTimeout does not fire at once', async () => {
  const callback = vi.fn();
  const timer = systemClock.after(25 * DAY_MS, callback);
  // Timers fire in order, and an overflowed one counts as 1 ms.
  await sleep(systemClock, 2);
  timer.cancel();
  expect(callback).not.toHaveBeenCalled();
});

test('a delay of 60 days fires once, on time', () => {
  fakeTimers();
  const callback = vi.fn();
  systemClock.after(60 * DAY_MS, callback);
  vi.advanceTimersByTime(60 * DAY_MS - 1);
  expect(callback).not.toHaveBeenCalled();
  vi.advanceTimersByTime(1);
  expect(callback).toHaveBeenCalledOnce();
});

test('a long delay can be cancelled after its first leg', () => {
  fakeTimers();
  const timer = systemClock.after(60 * DAY_MS, () => {});
  vi.advanceTimersByTime(30 * DAY_MS);
  timer.cancel();
  expect(vi.getTimerCount()).toBe(0);
});

test('an aborted sleep, and a limit that was not reached, leave no timer behind', async () => {
  fakeTimers();
  const controller = new AbortController();
  const sleeping = sleep(systemClock, DAY_MS, controller.signal);
  controller.abort(new Error('stop'));
  await expect(sleeping).rejects.toThrow('stop');
  expect(await within(systemClock, DAY_MS, Promise.resolve(7))).toBe(7);
  expect(vi.getTimerCount()).toBe(0);
});
