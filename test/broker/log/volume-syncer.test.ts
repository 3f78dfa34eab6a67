import { expect, test } from 'vitest';
import type { Log } from '../../../broker/log/log.ts';
import { Random } from '../../support/random.ts';
import { NO_EVENTS, numbered, offsetsIn, ORDERS, range, Rig, DAY } from './support.ts';

const LOGS = 12;

/** Twelve logs on a volume that is synced as a whole once three of them wait. */
function withLogs(seed: number, body: (rig: Rig, logs: Log[], reopen: () => Promise<Log[]>) => Promise<unknown>) {
  const tuning = { fileSyncsAtOnce: 2, volumeSyncFromFiles: 3, checkpointMs: 60_000 };
  const rig = new Rig({ seed, tuning, settings: { segmentBytes: 2000 } });
  rig.volume.volumeSyncLatencyMs = [1, 10];
  const open = async () => {
    await rig.mount();
    const each = (partition: number) => rig.directory.open({ ...ORDERS, partition }, rig.settings, NO_EVENTS);
    return Promise.all(range(0, LOGS).map(each));
  };
  const reopen = () => (rig.volume.powerCut(), rig.process.kill(), open());
  return rig.clock.run(
    open().then((logs) => body(rig, logs, reopen)),
    DAY,
  );
}

async function writeAll(rig: Rig, logs: Log[]) {
  for (const log of logs) log.append(rig.batch([numbered(log.endOffset)]), 1);
  await Promise.all(logs.map((log) => log.flush()));
}

test('many logs that wait together share a sync, and all outlive a power cut', () =>
  withLogs(1, async (rig, logs, reopen) => {
    await writeAll(rig, logs);
    rig.volume.counters.syncs = 0;
    await Promise.all(logs.map((log) => log.sync()));
    expect(rig.volume.counters.syncs).toBeLessThan(LOGS / 2);
    expect((await reopen()).map((log) => log.endOffset)).toEqual(logs.map(() => 1));
  }));

test('logs do not wait for a volume that other programs have filled with dirty pages', () =>
  withLogs(1, async (rig, logs) => {
    rig.volume.volumeSyncLatencyMs = [20_000, 20_000];
    const timeSyncs = async () => {
      await writeAll(rig, logs);
      const start = rig.process.elapsed();
      await Promise.all(logs.map((log) => log.sync()));
      return rig.process.elapsed() - start;
    };
    expect(await timeSyncs()).toBeLessThan(600);
    await rig.pass(21_000);
    expect(await timeSyncs()).toBeLessThan(100);
  }));

test.each(range(1, 41))(
  'whatever fails, nothing that was reported as synced is lost to a power cut (seed %i)',
  (seed) =>
    withLogs(seed, async (rig, logs, reopen) => {
      const random = new Random(seed);
      const synced = logs.map(() => 0);
      const keepWriting = async (log: Log, index: number) => {
        for (;;) {
          const { endOffset } = log.append(rig.batch([numbered(log.endOffset)]), 1);
          // Meanwhile, its pages may fail in a sync that others asked for.
          await rig.pass(random.int(0, 20));
          await log.sync();
          synced[index] = endOffset;
        }
      };
      logs.forEach((log, index) => void keepWriting(log, index).catch(() => {}));
      await rig.pass(random.int(50, 200));
      const fault = random.pick(['syncVolume', 'syncVolume', 'sync', 'slow'] as const);
      if (fault === 'slow') rig.volume.volumeSyncLatencyMs = [400, 600];
      else rig.volume.failNext(fault);
      await rig.pass(random.int(50, 700));
      rig.volume.fault = undefined;
      for (const [index, log] of (await reopen()).entries()) {
        expect(synced[index]).toBeGreaterThan(0);
        expect((await offsetsIn(log)).slice(0, synced[index])).toEqual(range(0, synced[index]!));
      }
    }),
);
