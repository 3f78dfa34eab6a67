import { expect, test } from 'vitest';
import { BoundedMap } from '../../util/bounded-map.ts';

test('a bounded map evicts the entry that was set longest ago, whether or not it was read since', () => {
  const evicted = [];
  const map = new BoundedMap(2, (value, key) => evicted.push([key, value]));
  map.set('a', 1).set('b', 2).set('a', 3).get('b');
  map.set('c', 4);
  expect(Object.fromEntries(map)).toEqual({ a: 3, c: 4 });
  expect(evicted).toEqual([['b', 2]]);
});
