import { describe, expect, test } from 'vitest';
import { planChanges } from '../../../cli/plan/changes.ts';
import type { TopicSpec } from '../../../crds/resolve.ts';
import { World } from '../../operator/plan/world.ts';

const SPEC: TopicSpec = { partitions: 2, retention: { time: '7d' } };
const NOTHING = { refused: [], creates: [], grows: [], shrinks: [], restarts: [], deletes: [], notes: [] };

function live(spec = SPEC, annotations = {}) {
  const world = new World().apply('orders', spec);
  world.settle();
  world.apply('orders', spec, annotations);
  const plan = (edit: TopicSpec, annotations = {}, name = 'orders') =>
    planChanges(world.snapshot(), [{ name, spec: edit, annotations }]);
  return { world, plan };
}

describe('a plan against a live topic', () => {
  test('of the same spec changes nothing', () => {
    expect(live().plan(SPEC)).toEqual({ ...NOTHING, edits: [] });
  });

  test.each<[string, TopicSpec]>([
    ['records older than 1h', { retention: { time: '1h' } }],
    ['all but the newest 512Mi of each partition', { retention: { time: '7d', size: '1Gi' } }],
    ['all but the latest record of each key', { cleanup: 'compact-and-delete' }],
  ])('says that it deletes %s, and when the operator would', (what, edit) => {
    const { world, plan } = live();
    const { deletes } = plan({ ...SPEC, ...edit });
    world.apply('orders', { ...SPEC, ...edit }).pass();
    expect(deletes).toMatchObject([{ topic: 'orders', what, after: world.status().pendingDeletion!.after }]);
  });

  test('says when an annotation in the file skips the wait', () => {
    const { deletes } = live().plan(
      { ...SPEC, retention: { time: '1h' } },
      { 'logtopic.dev/skip-deletion-delay': 'true' },
    );
    expect(deletes).toMatchObject([{ after: null }]);
  });

  test('names what a paused topic would lose once it is resumed', () => {
    const { deletes, notes } = live(SPEC, { 'logtopic.dev/paused': 'true' }).plan({
      ...SPEC,
      retention: { time: '1h' },
    });
    expect(deletes).toMatchObject([{ what: 'records older than 1h', after: expect.any(String) }]);
    expect(notes).toEqual([expect.stringContaining('logtopic.dev/paused')]);
  });

  test.each<[string, TopicSpec, boolean]>([
    ['more traffic', { traffic: { writeRate: '5Mi' } }, true],
    ['a longer retention', { retention: { time: '90d' } }, false],
    ['another image', { brokers: { image: 'logtopic:2' } }, true],
    ['another durability', { durability: 'replicated' }, false],
  ])('of %s foretells the growth and restarts that follow', (_, edit, restarting) => {
    const { world, plan } = live();
    const { grows, restarts, deletes } = plan({ ...SPEC, ...edit });
    const sizes = () => world.claims().map(({ spec }) => spec!.resources!.requests!.storage);
    const [pods, before] = [world.podUids(), sizes()];
    world.apply('orders', { ...SPEC, ...edit }).settle().now += 600_000;
    expect(
      world
        .settle()
        .podUids()
        .filter((uid) => !pods.includes(uid)),
    ).toHaveLength(restarting ? 3 : 0);
    expect(restarts).toEqual(
      restarting ? [expect.stringMatching(/^3 of 3 pods, one at a time: (memory|image) from/)] : [],
    );
    const grown = sizes().filter((size, index) => size !== before[index]);
    expect(grows).toEqual(grown.map((size) => expect.stringMatching(`^volume .* to ${size}$`)));
    expect(deletes).toEqual([]);
  });

  test('warns that writes pause where no replica can be spared', () => {
    const { restarts } = live({ replicas: 1 }).plan({ replicas: 1, brokers: { image: 'logtopic:2' } });
    expect(restarts.at(-1)).toContain('writes pause');
  });

  test('lists more brokers and partitions, and a new guest', () => {
    const { plan } = live();
    expect(plan({ ...SPEC, partitions: 4, brokers: { count: 5 } }).grows.slice(0, 2)).toEqual([
      expect.stringContaining('brokers from 3 to 5'),
      expect.stringContaining('partitions of orders from 2 to 4'),
    ]);
    expect(plan({ hostedBy: 'orders' }, {}, 'audit').creates).toEqual(['topic audit: 1 partition × 3 replicas']);
  });

  test.each<[string, TopicSpec]>([
    ['partitions can only grow', { partitions: 1 }],
    ['hostedBy cannot change', { ...SPEC, hostedBy: 'other' }],
  ])('is refused where %s', (why, edit) => {
    expect(live().plan(edit).refused[0]).toContain(why);
  });
});
