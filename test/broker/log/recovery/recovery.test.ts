import { expect, test } from 'vitest';
import { concat } from '../../../../protocol/bytes.ts';
import { Random } from '../../../support/random.ts';
import { fileOf, LOG_PATH, numbered, offsetsIn, range, readAll, Rig, simulated, thrownBy } from '../support.ts';

const CHECKPOINTS = [`${LOG_PATH}/checkpoint.0`, `${LOG_PATH}/checkpoint.1`];
const garbage = (bytes: Uint8Array) => new Random(9).bytes(bytes.length);

test('keeps all that was acknowledged, wherever power fails in appending, rolling, truncating and deleting', async () => {
  for (let nth = 1, finished = false; !finished; nth++) {
    const rig = new Rig({ seed: nth, settings: { segmentBytes: 300 }, tuning: { tickMs: 50 } });
    let acknowledged = 0;
    const work = async () => {
      await rig.start();
      for (const count of [2, 5, 1]) acknowledged = await rig.fill(count).then(() => rig.log.endOffset);
      await rig.log.truncate((acknowledged = 4));
      acknowledged = await rig.fill(4).then(() => 8);
      rig.log.advanceStart(4);
      await rig.pass(200);
      finished = true;
    };
    await rig.clock.run(Promise.race([rig.volume.cutAt(nth), work()]));
    rig.volume.cancelCut();
    const log = await rig.clock.run(rig.restart('powerCut'));
    expect(log.endOffset).toBeGreaterThanOrEqual(acknowledged);
    expect([0, 4]).toContain(log.startOffset);
    expect(await rig.clock.run(offsetsIn(log))).toEqual(range(log.startOffset, log.endOffset));
  }
});

test.for([
  { name: 'half a batch', tail: (rig: Rig) => rig.batch([numbered(13)]).subarray(0, 70) },
  { name: 'a few bytes', tail: () => Uint8Array.of(0, 0, 7) },
  { name: 'zeros', tail: () => new Uint8Array(4096) },
])('truncates $name at the end, says so, and goes on in a new file', ({ tail }) =>
  simulated({}, async (rig) => {
    await rig.fill(13);
    const torn = tail(rig);
    const log = await rig.restart('powerCut', () => rig.edit(fileOf(10), (bytes) => concat([bytes, torn])));
    expect(log).toMatchObject({ tail: 'cut', endOffset: 13, damaged: [] });
    expect(rig.lines).toMatchObject([{ level: 'warn', fields: { offset: 13, bytes: torn.length } }]);
    await rig.fill(2);
    expect(rig.volume.peek(fileOf(10))).toHaveLength(300);
    expect(await offsetsIn(log)).toEqual(range(0, 15));
  })(),
);

test(
  'reports a truncated tail at every start, until the replica has stored its state',
  simulated({}, async (rig) => {
    await rig.fill(3);
    await rig.restart('powerCut', () => rig.edit(fileOf(0), (bytes) => concat([bytes, new Uint8Array(9)])));
    expect((await rig.restart('powerCut')).tail).toBe('cut');
    expect((await rig.restart('close')).tail).toBe('cut');
    await rig.log.saveReplicaState('new incarnation');
    expect((await rig.restart('powerCut')).tail).toBe('whole');
  }),
);

test('what a crash left unsynced is durable once it is reported', async () => {
  for (const seed of range(0, 10)) {
    await simulated({ seed }, async (rig) => {
      rig.log.append(rig.batch([numbered(0)]), 1);
      await rig.log.flush();
      expect((await rig.restart('crash')).syncedOffset).toBe(1);
      expect(await offsetsIn(await rig.restart('powerCut'))).toEqual([0]);
    })();
  }
});

test(
  'after a power cut it scans only what came after the checkpoint',
  simulated({ settings: { segmentBytes: 1e6 }, tuning: { indexIntervalBytes: 1e6 } }, async (rig) => {
    await rig.fill(2000);
    await rig.pass(5000);
    await rig.fill(5);
    const log = await rig.restart('powerCut', () => (rig.volume.counters.bytesRead = 0));
    expect(log).toMatchObject({ endOffset: 2005, highWatermark: 2000 });
    expect(rig.volume.counters.bytesRead).toBeLessThan(10_000);
  }),
);

test.for([
  { name: 'missing', spoil: (rig: Rig, path: string): unknown => rig.remove(path) },
  { name: 'short', spoil: (rig: Rig, path: string): unknown => rig.edit(path, (bytes) => bytes.subarray(0, 5)) },
  { name: 'garbage', spoil: (rig: Rig, path: string): unknown => rig.edit(path, garbage) },
  { name: 'wrong by a bit', spoil: (rig: Rig, path: string): unknown => rig.volume.flipBit(path) },
])('rebuilds indexes that are $name', ({ spoil }) =>
  simulated({}, async (rig) => {
    await rig.write(range(0, 28).map((n) => ({ ...numbered(n), timestamp: 100 + n })));
    await rig.restart('close');
    const paths = rig.volume.files().filter((path) => path.endsWith('index'));
    const before = paths.map((path) => rig.volume.peek(path));
    const log = await rig.restart('close', () => Promise.all(paths.map((path) => Promise.resolve(spoil(rig, path)))));
    for (const offset of [7, 15, 27]) {
      expect(await offsetsIn(log, { from: offset })).toEqual(range(offset, 28));
      expect(await log.findTime(100 + offset, 28)).toEqual({ offset, timestamp: 100 + offset });
    }
    await rig.directory.close();
    expect(paths.map((path) => rig.volume.peek(path))).toEqual(before);
  })(),
);

test.for([
  { name: 'missing', spoil: (rig: Rig, path: string): unknown => rig.remove(path) },
  { name: 'short', spoil: (rig: Rig, path: string): unknown => rig.edit(path, (bytes) => bytes.subarray(0, 40)) },
  { name: 'garbage', spoil: (rig: Rig, path: string): unknown => rig.edit(path, garbage) },
])('with a checkpoint that is $name, it keeps all records and restarts the high watermark at the first', ({ spoil }) =>
  simulated({}, async (rig) => {
    await rig.fill(35);
    rig.log.advanceStart(10);
    await rig.pass(3000);
    const log = await rig.restart('close', () =>
      Promise.all(CHECKPOINTS.map((path) => Promise.resolve(spoil(rig, path)))),
    );
    expect(log).toMatchObject({ startOffset: 10, highWatermark: 10, endOffset: 35, tail: 'whole', damaged: [] });
    expect(await offsetsIn(log)).toEqual(range(10, 35));
  })(),
);

test(
  'one good copy of the checkpoint is enough',
  simulated({}, async (rig) => {
    await rig.fill(15);
    for (const path of CHECKPOINTS) {
      expect((await rig.restart('close', () => rig.edit(path, garbage))).highWatermark).toBe(15);
    }
  }),
);

test(
  'with neither a checkpoint nor a segment left, it opens empty and says that records are missing',
  simulated({}, async (rig) => {
    await rig.fill(3);
    const log = await rig.restart('powerCut', () => rig.remove(...CHECKPOINTS, fileOf(0)));
    expect(log).toMatchObject({ tail: 'damaged', endOffset: 0 });
  }),
);

test.for([1, 3, 30])('with a checkpoint from before a compaction of %d keys, it goes by the segments', (keys) =>
  simulated({ settings: { cleanup: 'compact', minCompactionLagMs: 60_000 } }, async (rig) => {
    await rig.write(range(0, 40).map((n) => ({ key: `k${n % keys}`, ...numbered(n) })));
    await rig.restart('close');
    const stale = CHECKPOINTS.map((path) => rig.volume.peek(path)!);
    await rig.write(range(40, 50).map((n) => ({ key: `k${n % keys}`, ...numbered(n) })));
    await rig.jump(2 * 3_600_000);
    const before = await readAll(rig.log);
    expect(before).toHaveLength(keys);
    const log = await rig.restart('close', () => CHECKPOINTS.forEach((path, n) => rig.volume.put(path, stale[n]!)));
    expect(await readAll(log)).toEqual(before);
    expect(log).toMatchObject({ endOffset: 50, damaged: [] });
  })(),
);

test.for(['write', 'sync'] as const)('after a failed %s it acknowledges nothing, and reopens from the device', (call) =>
  simulated({}, async (rig) => {
    await rig.fill(3);
    rig.volume.failNext(call, { path: /\.log$/ });
    await expect(rig.fill(2)).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
    await expect(rig.log.sync()).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
    await expect(rig.log.read(0, 3, 1)).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
    expect(thrownBy(() => rig.log.append(rig.batch([numbered(5)]), 1)).code).toBe('STORAGE_FAILED');
    expect([rig.log.syncedOffset, rig.failures.length, rig.counted.storageFailed]).toEqual([3, 1, 1]);
    await rig.log.close();
    const { endOffset } = await rig.open();
    expect(endOffset).toBeLessThan(5);
    await rig.fill(1);
    expect(await offsetsIn(await rig.restart('powerCut'))).toEqual(range(0, endOffset + 1));
  })(),
);

test(
  'closing rejects if its last sync fails',
  simulated({}, async (rig) => {
    rig.log.append(rig.batch([numbered(0)]), 1);
    rig.volume.failNext('sync');
    await expect(rig.log.close()).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
    expect(rig.volume.counters.openFiles).toBe(0);
  }),
);

test(
  'damage to the replica state never brings back an older one',
  simulated({}, async (rig) => {
    expect(rig.log.replicaState).toBeUndefined();
    for (const copies of [[0], [1], [0, 1]]) {
      await rig.log.saveReplicaState('old');
      await rig.log.saveReplicaState('new');
      const log = await rig.restart('powerCut', () =>
        copies.map((n) => rig.volume.flipBit(`${LOG_PATH}/replica.${n}`, 18)),
      );
      expect(log.replicaState).toBe(copies.length === 1 ? 'new' : undefined);
    }
  }),
);

test(
  'takes over segments that were copied in bare',
  simulated({ settings: { cleanup: 'compact' } }, async (rig) => {
    await rig.write(range(0, 30).map((n) => ({ key: `k${n % 2 ? n : 0}`, ...numbered(n) })));
    await rig.jump(2 * 3_600_000);
    const before = await readAll(rig.log);
    await rig.restart('close', () => rig.remove(...rig.volume.files().filter((path) => !path.endsWith('.log'))));
    expect(await readAll(await rig.restart('powerCut'))).toEqual(before);
  }),
);
