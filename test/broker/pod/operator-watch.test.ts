import { expect, test } from 'vitest';
import { OperatorWatch } from '../../../broker/pod/operator-watch.ts';
import { refusal } from '../../../kube/api.ts';
import { KubeClient } from '../../../kube/client.ts';
import { SimClock } from '../../sim/fakes/clock.ts';

function setUp() {
  const clock = new SimClock();
  const fresh = { state: 'UpToDate', observed: { inSync: '9/9' }, topicId: 'id' };
  const world = { reachable: true, writes: 0, stored: { status: fresh } as { status: object } };
  const call = (method: string, path: string, { body }: { body?: object }) => {
    if (!world.reachable) return Promise.reject(new Error('no answer'));
    if (!path.includes('/orders')) return Promise.reject(refusal(path, 404, 'not found'));
    if (method === 'PUT') Object.assign(world, { stored: JSON.parse(JSON.stringify(body)), writes: world.writes + 1 });
    return Promise.resolve(world.stored);
  };
  const watch = new OperatorWatch({ kube: new KubeClient({ call } as never, 'shop'), clock, logger: { warn() {} } });
  return { clock, world, ask: () => watch.asked(75_000, () => ['__consumer_offsets', 'orders', 'deleted']) };
}

test('a broker writes nothing while the operator keeps asking, and marks the status once when it stops', async () => {
  const { clock, world, ask } = setUp();
  await clock.advance(600_000);
  for (let pass = 0; pass < 5; pass++) await (ask(), clock.advance(74_000));
  expect(world.writes).toBe(0);
  await clock.advance(600_000);
  expect([world.writes, world.stored.status]).toEqual([
    1,
    { state: 'Stale', message: expect.stringContaining('since 2030-01-01T00:14:56Z'), topicId: 'id' },
  ]);
});

test.each([
  [true, 0],
  [false, 1],
])('a broker that was cut off gives the operator time to reach it (it does: %s)', async (reaches, writes) => {
  const { clock, world, ask } = setUp();
  ask();
  world.reachable = false;
  await clock.advance(200_000);
  world.reachable = true;
  await clock.advance(14_000);
  if (reaches) ask();
  await clock.advance(60_000);
  expect(world.writes).toBe(writes);
});
