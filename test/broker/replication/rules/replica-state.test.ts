import { expect, test } from 'vitest';
import { afterAdopting, doubtAtRestart, firstState } from '../../../../broker/replication/rules/replica-state.ts';
import { statusOf } from '../../../support/partitions.ts';

test.each([
  { name: 'nothing', want: false },
  { name: 'a reboot, when it confirms only synced records', restart: { bootId: 'other' }, want: false },
  { name: 'a truncated tail, when it is alone', restart: { tail: 'cut', hasPeers: false }, want: false },
  { name: 'a crash within one boot', unsyncedInBoot: 'boot', want: false },
  { name: 'a reboot with no clean stop', unsyncedInBoot: 'boot', restart: { bootId: 'other' }, want: true },
  { name: 'an I/O error with unsynced records', unsyncedInBoot: 'boot', restart: { afterFailure: true }, want: true },
  { name: 'another claim', restart: { volumeId: 'other' }, want: true },
  { name: 'a truncated tail, when it has peers', restart: { tail: 'cut' }, want: true },
  { name: 'a damaged tail', restart: { tail: 'damaged', hasPeers: false }, want: true },
] as const)('after $name, a replica counts as new: $want', ({ want, ...row }) => {
  const state = {
    ...firstState('a', 'claim', []),
    unsyncedInBoot: 'unsyncedInBoot' in row ? row.unsyncedInBoot : undefined,
  };
  const facts = { volumeId: 'claim', bootId: 'boot', tail: 'whole', hasPeers: true, afterFailure: false } as const;
  expect(doubtAtRestart(state, { ...facts, ...('restart' in row && row.restart) }) !== undefined).toBe(want);
});

test.each([
  { name: 'a truncated tail is no known loss', restart: { tail: 'cut' }, want: { lossy: false, rolledBack: false } },
  { name: 'a damaged tail is one', restart: { tail: 'damaged' }, want: { lossy: true, rolledBack: false } },
  {
    name: 'another claim may be a snapshot',
    restart: { volumeId: 'other' },
    want: { volumeId: 'other', lossy: true, rolledBack: true },
  },
] as const)('$name', ({ restart, want }) => {
  const facts = { volumeId: 'claim', bootId: 'boot', tail: 'whole', hasPeers: true, afterFailure: false } as const;
  expect(doubtAtRestart(firstState('a', 'claim', []), { ...facts, ...restart })?.change).toMatchObject(want);
});

test('adopting a status promises its epoch, and ends the doubts about a replica only if that is in the ISR', () => {
  const status = statusOf({ epoch: 3 });
  const adopted = { status, promisedEpoch: 3 };
  expect(afterAdopting(status, { broker: 1, incarnation: 'b' })).toStrictEqual(adopted);
  expect(afterAdopting(status, { broker: 1, incarnation: 'a' })).toStrictEqual({
    ...adopted,
    blank: false,
    lossy: false,
    rolledBack: undefined,
  });
});
