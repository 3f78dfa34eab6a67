import { expect, test } from 'vitest';
import { Rota } from '../../../../broker/log/directory/rota.ts';
import { range } from '../../../../util/collections.ts';

function rounds(count: number, { urgent = false, every = 1 } = {}) {
  const logs = range(count).map(() => ({ log: { endOffset: 0 }, visits: 0 }));
  const rota = new Rota<(typeof logs)[0]>();
  for (let tick = -20; tick < 10 * every; tick++) {
    logs[0]!.log.endOffset++;
    rota.tick(logs, urgent);
    if (tick >= 0 && tick % every === 0) for (const each of rota.take('upkeep')) each.visits++;
  }
  return { busy: logs[0]!.visits, idle: [...new Set(logs.slice(1).map(({ visits }) => visits))] };
}

test.each([
  ['a few logs are all looked after at every tick', rounds(100), 10],
  ['of many, the idle ones take turns', rounds(5000), 1],
  ['a job that runs as long as a round passes nobody over', rounds(1000, { every: 10 }), 1],
  ['nobody waits while the volume fills', rounds(1000, { urgent: true }), 10],
])('%s', (_, visits, idle) => {
  expect(visits).toEqual({ busy: 10, idle: [idle] });
});
