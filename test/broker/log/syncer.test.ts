import { expect, test } from 'vitest';
import type { Syncer } from '../../../broker/log/write/syncer.ts';
import { deferred } from '../../../util/deferred.ts';
import { NO_EVENTS, numbered, offsetsIn, ORDERS, simulated } from './support.ts';

test("the logs of a directory count nothing as synced until their shared syncer's word", () => {
  const round = deferred();
  let asked = 0;
  const syncer: Syncer = { sync: (file) => (asked++, round.promise.then(() => file.sync())) };
  return simulated({ tuning: { syncer } }, async (rig) => {
    const logs = [rig.log, await rig.directory.open({ ...ORDERS, partition: 1 }, rig.settings, NO_EVENTS)];
    for (const log of logs) log.append(rig.batch([numbered(0)]), 1);
    const synced = Promise.all(logs.map((log) => log.sync()));
    await rig.pass(500);
    expect(asked).toBe(2);
    expect(logs.map((log) => [log.writtenOffset, log.syncedOffset])).toEqual([
      [1, 0],
      [1, 0],
    ]);
    round.resolve();
    await synced;
    expect(logs.map((log) => log.syncedOffset)).toEqual([1, 1]);
    expect(await offsetsIn(await rig.restart('powerCut'))).toEqual([0]);
  })();
});

test(
  'a syncer that fails fails the log',
  simulated({ tuning: { syncer: { sync: () => Promise.reject(new Error('no journal')) } } }, async (rig) => {
    await expect(rig.fill(1)).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
    expect(rig.log.syncedOffset).toBe(0);
    expect(rig.failures).toHaveLength(1);
  }),
);
