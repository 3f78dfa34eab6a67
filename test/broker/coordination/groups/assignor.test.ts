import fc from 'fast-check';
import { expect, test } from 'vitest';
import { assign } from '../../../../broker/coordination/groups/native/assignor.ts';

const members = (count: number, topics = ['a']) =>
  Array.from({ length: count }, (_, i) => ({ member: `m${i}`, topics }));
const held = (topics: string[], holders: (string | undefined)[] = []) =>
  topics.map((topic, i) => ({ topic, holder: holders[i], settled: holders[i] !== undefined }));
const counts = (result: (string | undefined)[], among: { member: string }[]) =>
  among.map(({ member }) => result.filter((owner) => owner === member).length);
const moved = (before: (string | undefined)[], after: (string | undefined)[]) =>
  before.flatMap((owner, i) => (owner === after[i] ? [] : [{ from: owner, to: after[i] }]));
const sixty = Array<string>(60).fill('a');

test('a join moves only the share of the newcomer', () => {
  const before = assign(members(10), held(sixty));
  const after = assign(members(11), held(sixty, before));
  expect(moved(before, after).map(({ to }) => to)).toEqual(Array(5).fill('m10'));
});

test('a leave moves only the partitions of the member that left', () => {
  const before = assign(members(10), held(sixty));
  const after = assign(members(9), held(sixty, before));
  expect(moved(before, after).map(({ from }) => from)).toEqual(Array(6).fill('m9'));
});

test('each topic is spread, not just the total', () => {
  const topics = ['a', 'a', 'a', 'a', 'b', 'b', 'b', 'b'];
  const group = members(2, ['a', 'b']);
  for (const holders of [[], Array<string>(8).fill('m0')]) {
    const result = assign(group, held(topics, holders));
    expect([counts(result.slice(0, 4), group), counts(result.slice(4), group)]).toEqual([
      [2, 2],
      [2, 2],
    ]);
  }
});

test('a partition that is already in transit moves before one that is being read', () => {
  const partitions = [
    { topic: 'a', holder: 'm0', settled: false },
    { topic: 'a', holder: 'm0', settled: true },
  ];
  expect(assign(members(2), partitions)).toEqual(['m1', 'm0']);
});

test('load is passed along a chain of different subscriptions', () => {
  const group = [
    { member: 'm0', topics: ['a'] },
    { member: 'm1', topics: ['a', 'b'] },
    { member: 'm2', topics: ['b'] },
  ];
  const result = assign(group, held(['a', 'a', 'a', 'b', 'b', 'b'], ['m0', 'm0', 'm0', 'm1', 'm1', 'm2']));
  expect(counts(result, group)).toEqual([2, 2, 2]);
});

test('any group gets a valid assignment, as even as the best there is, which then stays put', () => {
  const topic = fc.constantFrom('a', 'b', 'c');
  const subscriptions = fc.array(fc.uniqueArray(topic), { maxLength: 4 });
  const holder = fc.constantFrom(undefined, 'm0', 'm1', 'm2', 'gone');
  const partitions = fc.array(fc.record({ topic, holder, settled: fc.boolean() }), { maxLength: 7 });
  const property = fc.property(subscriptions, partitions, (subscriptions, partitions) => {
    const group = subscriptions.map((topics, i) => ({ member: `m${i}`, topics }));
    const choices = partitions.map(({ topic }) => {
      const readers = group.filter(({ topics }) => topics.includes(topic)).map(({ member }) => member);
      return readers.length > 0 ? readers : [undefined];
    });
    const unevenness = (result: (string | undefined)[]) => counts(result, group).reduce((sum, n) => sum + n * n, 0);
    const best = (chosen: (string | undefined)[]): number =>
      chosen.length === choices.length
        ? unevenness(chosen)
        : Math.min(...choices[chosen.length]!.map((choice) => best([...chosen, choice])));

    const result = assign(group, partitions);
    result.forEach((owner, i) => expect(choices[i]).toContain(owner));
    expect(unevenness(result)).toBe(best([]));
    const topics = partitions.map(({ topic }) => topic);
    expect(assign(group, held(topics, result))).toEqual(result);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
