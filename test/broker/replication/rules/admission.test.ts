import { expect, test } from 'vitest';
import { admit, needsIsrChange } from '../../../../broker/replication/rules/admission.ts';
import { members, statusOf } from '../../../support/partitions.ts';
import { leading } from './support.ts';
import type { Situation } from './support.ts';

test.each([
  { name: 'takes writes while all is well' },
  { name: 'takes them while a lagging replica can be dropped', behind: [2] },
  { name: 'stalls below the minimum', behind: [1, 2], stall: 'NOT_ENOUGH_REPLICAS' },
  {
    name: 'stalls when the store keeps it from dropping one',
    behind: [2],
    waitsForStore: true,
    stall: 'STORE_UNAVAILABLE',
  },
  {
    name: 'names too few replicas before the store',
    behind: [1, 2],
    waitsForStore: true,
    stall: 'NOT_ENOUGH_REPLICAS',
  },
  { name: 'takes writes while enough replicas have room', full: [2] },
  { name: 'refuses them when too few have', full: [1, 2], noRoom: 'DISK_FULL' },
  { name: 'does not count on the room of one that lags', behind: [1], full: [2], noRoom: 'DISK_FULL' },
])('a leader $name', ({ behind = [], full = [], waitsForStore = false, stall, noRoom }) => {
  const status = statusOf();
  const lagging = behind.map((broker) => status.inSync[broker]!);
  const admission = admit('orders-0', status, { lagging, full, waitsForStore });
  expect([admission.stall?.code, admission.noRoom?.code]).toEqual([stall, noRoom]);
});

const proposed = statusOf({ inSync: members(0, 1, 2, 3) });

test.each<[string, Situation & { lagging?: number[] }, boolean]>([
  ['all keep up', {}, false],
  ['an in-sync replica lags', { lagging: [2] }, true],
  ['the ISR is below its minimum', { view: { status: statusOf({ inSync: members(0) }) } }, true],
  ['a proposed replica keeps up', { view: { proposed }, fetches: { 3: {} } }, false],
  ['a proposed replica is gone', { view: { proposed }, peer: { refusedAt: 0 } }, true],
])('whether commits wait for a change of the ISR when %s', (_, { lagging = [], ...situation }, want) => {
  const { view, progress } = leading(situation);
  expect(needsIsrChange(view, progress, members(...lagging))).toBe(want);
});
