import { expect, test } from 'vitest';
import { partitionSpecs, place } from '../../crds/placement.ts';
import { resolveTopic } from '../../crds/resolve.ts';
import { Random } from '../support/random.ts';

function spreadOf(holders: number[], brokers: number) {
  const counts = Array.from({ length: brokers }, (_, broker) => holders.filter((one) => one === broker).length);
  return Math.max(...counts) - Math.min(...counts);
}

test('copies and leaders are even, from nothing and after any change, and placing again changes nothing', () => {
  const random = new Random(1);
  let current: number[][] = [];
  for (let round = 0; round < 400; round++) {
    if (round % 4 === 0) current = [];
    const brokers = random.int(1, 9);
    const shape = {
      brokers,
      replicas: random.int(1, Math.min(brokers, 5)),
      partitions: current.length + random.int(1, 12),
    };
    const rows = place({ ...shape, current, first: random.int(0, brokers - 1) });
    const context = JSON.stringify({ shape, current, rows });
    expect(
      rows.every((row) => new Set(row).size === shape.replicas && Math.max(...row) < brokers),
      context,
    ).toBe(true);
    expect(spreadOf(rows.flat(), brokers), context).toBeLessThanOrEqual(1);
    expect(
      spreadOf(
        rows.map(([leader]) => leader!),
        brokers,
      ),
      context,
    ).toBeLessThanOrEqual(1);
    expect(place({ ...shape, current: rows }), context).toEqual(rows);
    current = rows;
  }
});

test('new brokers cause only the moves that fill them', () => {
  const current = place({ partitions: 10, replicas: 3, brokers: 3 });
  const moved = place({ partitions: 10, replicas: 3, brokers: 5, current }).flatMap((row, p) =>
    row.filter((one) => !current[p]!.includes(one)),
  );
  expect(moved).toHaveLength(12);
});

test('copies go to different zones even where that is uneven', () => {
  const sites = ['a', 'a', 'b', 'b', 'c'].map((zone, node) => ({ zone, node: String(node) }));
  const rows = place({ partitions: 8, replicas: 3, brokers: 5, sites });
  expect(
    rows.map((row) =>
      row
        .map((broker) => sites[broker]!.zone)
        .sort()
        .join(''),
    ),
  ).toEqual(Array(8).fill('abc'));
});

test('stored partitions keep every replica, and a topic never loses partitions', () => {
  const existing = partitionSpecs(resolveTopic('orders', { partitions: 4 }), { brokers: 3, topicId: 'id' });
  const next = partitionSpecs(resolveTopic('orders', { partitions: 2, replicas: 1 }), {
    brokers: 5,
    topicId: 'id',
    existing,
  });
  expect(next.map(({ replicas }) => replicas)).toEqual(existing.map(({ replicas }) => replicas));
});
