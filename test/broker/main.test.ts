import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../broker/main.ts';
import type { BrokerOptions } from '../../broker/main.ts';
import { openRoute, post } from '../support/routes.ts';
import { tempDir } from '../support/temp.ts';

async function start(options?: BrokerOptions) {
  const broker = await startBroker(options);
  onTestFinished(broker.stop);
  return broker;
}

test('with no options it makes topics on first use, and leaves nothing behind', async () => {
  const { url, dataDir, stop } = await start();
  expect(await post(url, 'orders', { value: 'a' })).toMatchObject({ offsets: [{ offset: 0 }] });
  expect(await post(url, '..%2Fescape', { value: 'a' })).toMatchObject({ status: 400 });
  const reader = await openRoute(url, 'orders/consume');
  await stop();
  expect([await reader.closed, existsSync(dataDir)]).toEqual([1001, false]);
});

test('a misspelt setting is refused with the right spelling', async () => {
  await expect(startBroker({ topics: [{ name: 'a', partitons: 2 } as never] })).rejects.toThrow('spec.partitions?');
});

test('a port in use is refused, and the data directory is free again afterwards', async () => {
  const dataDir = tempDir();
  const port = Number(new URL((await start()).url).port);
  await expect(startBroker({ dataDir, port })).rejects.toThrow(`127.0.0.1:${port}: it is in use`);
  await start({ dataDir });
});

test.each([
  { name: 'declared', topics: [{ name: 'orders', partitions: 2 }] },
  { name: 'undeclared', topics: undefined },
])('records and group offsets of a $name topic outlive the loss of the partition store', async ({ topics }) => {
  const dataDir = tempDir();
  const before = await start({ dataDir, topics: [{ name: 'orders', partitions: 2 }] });
  await post(before.url, 'orders', [{ value: 'a' }, { value: 'b' }], '?partition=1');
  const member = await openRoute(before.url, 'orders/consume?group=g');
  await expect.poll(() => member.messages.length).toBe(2);
  member.send({ commit: [{ partition: 1, offset: 1 }] });
  await expect.poll(() => member.messages.at(-1)).toHaveProperty('committed');
  await before.stop();
  rmSync(join(dataDir, '.partitions'), { recursive: true });

  const { url } = await start({ dataDir, topics });
  await post(url, 'orders', { value: 'c', partition: 1 });
  const { messages } = await openRoute(url, 'orders/consume?group=g');
  await expect
    .poll(() => messages)
    .toMatchObject([
      { offset: 1, value: 'b' },
      { offset: 2, value: 'c' },
    ]);
});
