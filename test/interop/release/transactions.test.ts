import { expect, onTestFinished, test } from 'vitest';
import { mixedSet } from './mixed-set.ts';
import { firstRelease, recordsOf, today } from './release.ts';

test('transactions start once the roll is over, and only their partitions shut the first release out', async () => {
  const first = await firstRelease();
  const topics = ['ledger', 'plain'].map((name) => ({ name, brokers: { failoverTimeout: '1s' } }));
  const set = await mixedSet([first, today, today], topics);
  const url = set.brokers.map((broker) => broker.url);
  const [old, client] = [first.connect({ url }), today.connect({ url })];
  onTestFinished(async () => {
    await Promise.allSettled([old, client].map((each) => each.close({ signal: AbortSignal.abort() })));
  });
  const inSync = async (topic: string) => (await client.describe(topic)).partitions[0]!.inSync.toSorted();
  const valuesOf = async (topic: string) => (await recordsOf(old, topic)).map(({ value }) => value);
  const write = (value: string, signal?: AbortSignal) =>
    client.transaction({ id: 'billing', signal }, async ({ send }) => {
      await send('ledger', value);
      if (value === 'aborted') throw new Error('no');
    });
  await client.send('plain', 'before');
  await expect.poll(() => inSync('ledger')).toEqual([0, 1, 2]);
  await expect(write('too early', AbortSignal.timeout(3_000))).rejects.toThrow();
  expect(await valuesOf('ledger')).toEqual([]);

  await set.restart(0, 'SIGTERM', today);
  await write('first');
  await expect(write('aborted')).rejects.toThrow('no');
  await write('second');
  expect(await valuesOf('ledger')).toEqual(['first', 'second']);
  const read = [];
  const member = old.consumeGroup({ group: 'audit', topic: 'ledger', untilEnd: true });
  for await (const { records } of member) read.push(...records.map((record) => record.text()));
  expect(read).toEqual(['first', 'second']);

  await expect.poll(() => inSync('ledger')).toEqual([0, 1, 2]);
  await set.restart(0, 'SIGTERM', first);
  await client.send('ledger', 'third');
  await client.send('plain', 'after');
  await expect.poll(() => inSync('plain')).toEqual([0, 1, 2]);
  await expect.poll(() => inSync('ledger')).toEqual([1, 2]);
  for (const broker of [1, 2]) {
    await set.restart(broker, 'SIGTERM', first);
    await expect.poll(() => inSync('plain')).toEqual([0, 1, 2]);
  }
  expect(await valuesOf('plain')).toEqual(['before', 'after']);

  // The first release has left alone what it could not read.
  for (const broker of [0, 1, 2]) await set.restart(broker, 'SIGTERM', today);
  await write('fourth');
  expect(await valuesOf('ledger')).toEqual(['first', 'second', 'third', 'fourth']);
});
