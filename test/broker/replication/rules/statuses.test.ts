import { describe, expect, test } from 'vitest';
import { isUsable, mayDelete } from '../../../../broker/replication/rules/statuses.ts';
import { members, specOf, statusOf } from '../../../support/partitions.ts';

describe('a replica that acted on revision 5 of epoch 3', () => {
  const last = statusOf({ revision: 5, epoch: 3, inSync: members(0, 1) });
  const rejoined = [...members(0, 1), { broker: 2, incarnation: 'a', since: 6 }];
  test.each([
    { name: 'takes the same status', change: {}, want: true },
    { name: 'takes a later one', change: { revision: 7, epoch: 4, leader: 2, inSync: rejoined }, want: true },
    { name: 'ignores an older revision', change: { revision: 4 }, want: false },
    { name: 'ignores an older epoch', change: { revision: 9, epoch: 2 }, want: false },
    { name: 'ignores another leader of its epoch', change: { revision: 6, leader: 1 }, want: false },
    {
      name: 'ignores one built on an older ISR',
      change: { revision: 9, epoch: 8, inSync: members(0, 2) },
      want: false,
    },
  ])('$name', ({ change, want }) => {
    expect(isUsable({ ...last, ...change }, { promisedEpoch: 3, status: last })).toBe(want);
  });
});

test.each([
  { name: 'it is told to, and is out of the ISR', told: [2], inSync: [0, 1], want: true },
  { name: 'it is told to, but is still in the ISR', told: [2], inSync: [0, 1, 2], want: false },
  { name: 'the whole partition is to go', told: [0, 1, 2], inSync: [0, 1, 2], want: true },
  { name: 'only another is told to', told: [1], inSync: [0], want: false },
  { name: 'it is merely not assigned', assigned: [0, 1], told: [0, 1], inSync: [0, 1], want: false },
])('a broker deletes its replica when $name: $want', ({ assigned = [0, 1, 2], told, inSync, want }) => {
  const replicas = assigned.map((broker) =>
    told.includes(broker) ? { broker, state: 'delete' as const } : { broker },
  );
  expect(mayDelete(specOf({ replicas }), statusOf({ inSync: members(...inSync) }), 2)).toBe(want);
});
