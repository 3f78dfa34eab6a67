import { expect, test } from 'vitest';
import { planTopics } from '../../../broker/local/topics.ts';
import type { PlanInput } from '../../../broker/local/topics.ts';
import { OFFSETS_TOPIC } from '../../../crds/partition.ts';
import { resolveTopic } from '../../../crds/resolve.ts';

function plan(input: Partial<PlanInput>) {
  return planTopics({ brokers: 3, declared: undefined, stored: [], found: [], newId: () => 'new', ...input });
}

test('replicas are capped at the broker count, with a note', () => {
  const { specs, notes } = plan({ brokers: 1, declared: [resolveTopic('orders', { minInSync: 2 })] });
  expect(specs).toMatchObject(
    [OFFSETS_TOPIC, 'orders'].map((topic) => ({ topic, replicas: [{ broker: 0 }], settings: { minInSync: 1 } })),
  );
  expect(notes).toEqual([expect.stringContaining('orders: replicas is capped at 1')]);
});

test('with no topics yet, offsets get as many replicas as a topic made on first use', () => {
  expect(plan({}).specs).toMatchObject([{ topic: OFFSETS_TOPIC, replicas: { length: 3 }, settings: { minInSync: 2 } }]);
});

test('a topic that is no longer declared keeps its id, replicas and settings', () => {
  const other = resolveTopic('other', { replicas: 1 });
  const stored = plan({ declared: [resolveTopic('orders', { partitions: 2, cleanup: 'compact' }), other] }).specs;
  const { specs, notes } = plan({ declared: [other], stored, newId: () => 'newer' });
  expect(specs).toHaveLength(stored.length);
  expect(specs).toEqual(expect.arrayContaining([...stored]));
  expect(notes).toEqual([expect.stringContaining('orders: is in no -f file')]);
});

test('data that the store does not know keeps its id and its brokers, and does not expire', () => {
  const found = [2, 1].map((broker, partition) => ({ topic: 'orders', topicId: 'old', partition, broker }));
  const specs = plan({ found }).specs.slice(1);
  expect(specs).toMatchObject([2, 1].map((broker) => ({ topicId: 'old', partitions: 2, replicas: [{ broker }] })));
  expect(specs[0]!.settings).not.toHaveProperty('retentionMs');
});

test('two topics under one name, and fewer partitions than exist, are refused', () => {
  const found = ['a', 'b'].map((topicId, broker) => ({ topic: 'orders', topicId, partition: 1, broker }));
  expect(() => plan({ found })).toThrow('with the ids a and b');
  expect(() => plan({ found: found.slice(1), declared: [resolveTopic('orders')] })).toThrow('cannot shrink to 1');
});
