import { expect, test } from 'vitest';
import type { BrokerReport } from '../../../operator/snapshot.ts';
import { Cache } from '../../../operator/run/cache.ts';
import { WorkQueue } from '../../../operator/run/queue.ts';
import { WriteRates } from '../../../operator/run/write-rates.ts';
import { sleep } from '../../../util/clock.ts';
import { SimClock } from '../../sim/fakes/clock.ts';

test('a key that fails is retried ever more slowly, and holds no other up', async () => {
  const clock = new SimClock();
  const runs: string[] = [];
  const work = (key: string) => {
    runs.push(`${key}@${clock.elapsed()}`);
    return key === 'bad' ? Promise.reject(new Error('no')) : Promise.resolve(undefined);
  };
  const queue = new WorkQueue({ clock, workers: 1, work, failed() {} });
  for (const key of ['bad', 'good', 'good']) queue.add(key);
  await clock.advance(2000);
  expect(runs).toEqual(['bad@0', 'good@0', 'bad@250', 'bad@750', 'bad@1750']);
});

test('a key that changes while it is worked on gets one more pass, afterwards', async () => {
  const clock = new SimClock();
  const starts: number[] = [];
  const work = async () => void (starts.push(clock.elapsed()), await sleep(clock, 100));
  const queue = new WorkQueue({ clock, workers: 4, work, failed() {} });
  for (const at of [0, 10, 20]) clock.after(at, () => queue.add('set'));
  await clock.advance(1000);
  expect(starts).toEqual([0, 100]);
});

test('the cache keeps our own write over an older event, and does not bring a removed object back', () => {
  const cache = new Cache(
    () => 'set',
    () => {},
  );
  const at = (version: number) => ({ metadata: { namespace: 'shop', name: 'a', resourceVersion: String(version) } });
  cache.wrote(at(10));
  cache.changed(at(9));
  expect(cache.get('shop', 'a')).toEqual(at(10));
  cache.removed(at(12));
  cache.wrote(at(11));
  expect(cache.group('set').size).toBe(0);
  cache.changed(at(20));
  cache.listed([at(3)], '3');
  expect(cache.get('shop', 'a')).toEqual(at(3));
});

test('the write rate counts a partition once, and not what a restarted or recopied replica appends', () => {
  const report = (...copies: [role: string, inSync: boolean, appendedBytes: number][]) =>
    new Map(
      copies.map(([role, inSync, appendedBytes], broker) => [
        broker,
        {
          replicas: [{ topic: 'orders', topicId: 'id', partition: 0, role, inSync, appendedBytes }],
        } as unknown as BrokerReport,
      ]),
    );
  const rates = new WriteRates();
  expect(rates.update(report(['leader', true, 5000], ['follower', true, 5000]), 0).size).toBe(0);
  expect(rates.update(report(['leader', true, 25_000], ['follower', false, 0]), 20_000).get('orders')).toBe(1000);
  expect(rates.update(report(['follower', true, 0], ['leader', true, 900_000]), 40_000).get('orders')).toBe(500);
});

test('the write rate counts what a replica takes from the moment it is first seen in sync', () => {
  const report = (inSync: boolean, appendedBytes: number) => {
    const replicas = [{ topic: 'orders', topicId: 'id', partition: 0, role: 'leader', inSync, appendedBytes }];
    return new Map([[0, { replicas } as unknown as BrokerReport]]);
  };
  const rates = new WriteRates();
  rates.update(report(false, 0), 0);
  rates.update(report(true, 0), 1_000);
  expect(rates.update(report(true, 20_000), 20_000).get('orders')).toBe(1000);
});
