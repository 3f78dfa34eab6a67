import { expect, test } from 'vitest';
import { forEachLimited } from '../../util/for-each-limited.ts';
import { Limiter } from '../../util/limiter.ts';

test('a limiter runs no more jobs at once than its width, and a failed job frees its place', async () => {
  const limiter = new Limiter(2);
  let [running, most] = [0, 0];
  const job = async () => {
    most = Math.max(most, ++running);
    await new Promise(setImmediate);
    running--;
    throw new Error('failed');
  };
  await Promise.allSettled(Array.from({ length: 10 }, () => limiter.run(job)));
  expect(most).toBe(2);
});

test('a job starts after its call has returned, and after the caller of the one before has resumed', async () => {
  const limiter = new Limiter(1);
  const order = [];
  const call = async (name) => {
    const done = limiter.run(() => order.push(`${name} runs`));
    order.push(`${name} given`);
    await done;
    order.push(`${name} resumes`);
  };
  void call('a');
  void call('b');
  await limiter.idle();
  expect(order).toEqual(['a given', 'b given', 'a runs', 'a resumes', 'b runs', 'b resumes']);
});

test('forEachLimited starts nothing after a failure, and rejects once the rest have ended', async () => {
  const ended = [];
  const work = async (item) => {
    if (item === 'b') throw new Error('failed');
    await new Promise(setImmediate);
    ended.push(item);
  };
  await expect(forEachLimited(['a', 'b', 'c', 'd'], work, 2)).rejects.toThrow('failed');
  expect(ended).toEqual(['a']);
});
