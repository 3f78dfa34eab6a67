import { expect, onTestFinished, test, vi } from 'vitest';
import { LIMITS } from '../../../../broker/net/limits.ts';
import { SlowReaders } from '../../../../broker/listeners/json/slow-readers.ts';
import { startBroker } from '../../../../broker/main.ts';
import { openRoute, post } from '../../../support/routes.ts';

test('past the limit, the reader that has waited longest lets go', async () => {
  const slow = new SlowReaders(2);
  let makeRoom = () => {};
  const room = new Promise<void>((resolve) => (makeRoom = resolve));
  const kept = [slow.keepUntil(room), slow.keepUntil(room), slow.keepUntil(room)];
  makeRoom();
  expect(await Promise.all(kept)).toEqual([false, true, true]);
});

test.each([
  ['alone', ''],
  ['in a group', '?group=slow'],
])('a JSON reader that has to let go of its records misses and repeats none, %s', async (_, query) => {
  const { slowJsonReaders } = LIMITS;
  LIMITS.slowJsonReaders = 0;
  const broker = await startBroker({ topics: [{ name: 'orders', partitions: 2 }] }).finally(
    () => (LIMITS.slowJsonReaders = slowJsonReaders),
  );
  onTestFinished(broker.stop);
  const keepUntil = vi.spyOn(SlowReaders.prototype, 'keepUntil');
  onTestFinished(() => keepUntil.mockRestore());
  const offsets = [...Array(600).keys()];
  for (const partition of [0, 1]) {
    const records = offsets.map((offset) => ({ partition, value: String(offset).padEnd(5000) }));
    await post(broker.url, 'orders', records);
  }

  const { socket, messages, send } = await openRoute(broker.url, `orders/consume${query}`);
  socket.pause();
  await expect.poll(() => keepUntil.mock.settledResults.map(({ value }) => value)).toContain(false);
  socket.resume();
  await expect.poll(() => messages.length).toBeGreaterThanOrEqual(1200);
  for (const partition of [0, 1]) {
    expect(messages.filter((one) => one.partition === partition).map(({ value }) => Number(value))).toEqual(offsets);
  }
  if (!query) return;
  const commit = [0, 1].map((partition) => ({ partition, offset: 600 }));
  send({ commit });
  await expect.poll(() => messages.slice(1200)).toEqual([{ committed: commit }]);
});
