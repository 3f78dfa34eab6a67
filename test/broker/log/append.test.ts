import { expect, test } from 'vitest';
import * as batch from '../../../protocol/records/batch.ts';
import { concat } from '../../../protocol/bytes.ts';
import { bytesOf, copy, DAY, fileOf, HOUR, NO_EVENTS, numbered, offsetsIn, ORDERS, range } from './support.ts';
import { readAll, simulated, thrownBy } from './support.ts';
import type { Rig } from './support.ts';

function copied(rig: Rig, offset: number, epoch = 1) {
  const bytes = rig.batch([numbered(offset)]);
  batch.stampBaseOffset(bytes, 0, offset);
  batch.stampLeaderEpoch(bytes, 0, epoch);
  return bytes;
}

test(
  'stores a batch byte for byte, stamped with its offset and epoch',
  simulated({}, async (rig) => {
    await rig.fill(2);
    const bytes = rig.batch([{ value: 'a' }, { value: 'b' }]);
    expect(rig.log.append(bytes, 7)).toEqual({ baseOffset: 2, endOffset: 4, appendTime: undefined });
    expect(rig.log).toMatchObject({ endOffset: 4, writtenOffset: 2, syncedOffset: 2 });
    await rig.log.flush();
    expect(rig.log).toMatchObject({ writtenOffset: 4, syncedOffset: 2 });
    expect(rig.volume.peek(fileOf(0))!.subarray(200)).toEqual(bytes);
    expect([batch.baseOffset(bytes), batch.leaderEpoch(bytes)]).toEqual([2, 7]);
  }),
);

test(
  'gathers many appends into one write and one sync',
  simulated({ settings: { segmentBytes: 1e6 } }, async (rig) => {
    rig.volume.counters.changes = 0;
    await Promise.all(range(0, 100).map((n) => (rig.log.append(rig.batch([numbered(n)]), 1), rig.log.sync())));
    expect(rig.log.syncedOffset).toBe(100);
    expect(rig.volume.counters.changes).toBe(2);
  }),
);

test(
  'goes on writing beside a sync, which vouches only for what came before it',
  simulated({}, async (rig) => {
    rig.volume.syncLatencyMs = [100, 100];
    rig.log.append(rig.batch([numbered(0)]), 1);
    const synced = rig.log.sync();
    await rig.pass(10);
    rig.log.append(rig.batch([numbered(1)]), 1);
    await rig.log.flush();
    expect(rig.log).toMatchObject({ writtenOffset: 2, syncedOffset: 0 });
    await synced;
    expect(rig.log.syncedOffset).toBe(1);
  }),
);

test(
  'rolls by size, and by time',
  simulated({}, async (rig) => {
    await rig.fill(25);
    expect(rig.segmentFiles()).toEqual([fileOf(0), fileOf(10), fileOf(20)]);
    await rig.jump(DAY);
    await rig.fill(1);
    await rig.jump(HOUR);
    expect(rig.segmentFiles().slice(3)).toEqual([fileOf(25)]);
    expect(rig.log).toMatchObject({ segmentCount: 4, sizeBytes: 2600 });
  }),
);

test(
  'stamps the time of the append, when the topic says so',
  simulated({ settings: { timestamps: 'append' } }, async (rig) => {
    const now = rig.process.now();
    expect(rig.log.append(rig.batch([{ value: 'a', timestamp: now + DAY }]), 1).appendTime).toBe(now);
    await rig.settle();
    expect(await readAll(rig.log)).toMatchObject([{ timestamp: now }]);
  }),
);

test.for([
  { code: 'INVALID_TIMESTAMP', make: (rig: Rig) => rig.batch([{ key: 'k', timestamp: rig.process.now() + 2 * HOUR }]) },
  { code: 'KEY_REQUIRED', make: (rig: Rig) => rig.batch([{ key: 'k' }, { value: 'no key' }]) },
  { code: 'TOO_LARGE', make: (rig: Rig) => rig.batch([{ key: 'k', value: 'v'.repeat(500) }]) },
  { code: 'CORRUPT_BATCH', make: (rig: Rig) => rig.batch([{ key: 'k', value: 'value' }]).fill(0, -3) },
])('refuses a batch with $code, and changes nothing', ({ code, make }) =>
  simulated({ settings: { cleanup: 'compact', maxBatchBytes: 500 } }, async (rig) => {
    const bytes = make(rig);
    const before = bytes.slice();
    expect(thrownBy(() => rig.log.append(bytes, 3)).code).toBe(code);
    await rig.log.sync();
    expect(bytes).toEqual(before);
    expect(rig.log).toMatchObject({ endOffset: 0, sizeBytes: 0 });
  })(),
);

test(
  'refuses appends while the disk is far behind',
  simulated({ tuning: { maxQueuedBytes: 250 } }, async (rig) => {
    for (const offset of range(0, 3)) rig.log.append(rig.batch([numbered(offset)]), 1);
    expect(thrownBy(() => rig.log.append(rig.batch([numbered(3)]), 1))).toMatchObject({
      code: 'OVERLOADED',
      retriable: true,
    });
    await rig.log.flush();
    await rig.fill(1);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 4));
  }),
);

test(
  'refuses offsets beyond 2^53',
  simulated({}, async (rig) => {
    await rig.log.restartAt(Number.MAX_SAFE_INTEGER - 2);
    await rig.fill(2);
    expect(thrownBy(() => rig.log.append(rig.batch([numbered(0)]), 1)).message).toMatch(/2\^53/);
    expect(await offsetsIn(await rig.restart('powerCut'))).toEqual([2 ** 53 - 3, 2 ** 53 - 2]);
  }),
);

test.for([
  { name: 'leave a gap', make: (rig: Rig) => copied(rig, 3) },
  { name: 'overlap', make: (rig: Rig) => copied(rig, 1) },
  { name: 'have a later epoch than their leader', make: (rig: Rig) => copied(rig, 2, 6) },
  { name: 'fail their CRC', make: (rig: Rig) => copied(rig, 2).fill(0, -3) },
  { name: 'are cut off', make: (rig: Rig) => copied(rig, 2).subarray(0, 80) },
])('takes none of some copied batches that $name', ({ make }) =>
  simulated({}, async (rig) => {
    await rig.fill(1);
    const source = { epoch: 5, sparse: false };
    expect(thrownBy(() => rig.log.appendCopied(concat([copied(rig, 1), make(rig)]), source)).code).toBe(
      'CORRUPT_BATCH',
    );
    expect(rig.log.endOffset).toBe(1);
  })(),
);

test(
  'keeps copied gaps, and says that they are meant, across a power cut',
  simulated({}, async (rig) => {
    const offsets = [0, 5, 6, 2 ** 33, 2 ** 33 + 9];
    rig.log.appendCopied(concat(offsets.map((n) => copied(rig, n))), { epoch: 1, sparse: true });
    await rig.settle();
    expect(await offsetsIn(rig.log)).toEqual(offsets);
    for (const how of ['powerCut', 'close'] as const) {
      const log = await rig.restart(how);
      expect(log).toMatchObject({ tail: 'whole', damaged: [] });
      expect(await offsetsIn(log)).toEqual(offsets);
      const read = (await log.read(2, Infinity, 1))!;
      expect([read.sparse, batch.baseOffset(await bytesOf(read))]).toEqual([true, 5]);
    }
  }),
);

test(
  "a follower has its leader's bytes and epochs",
  simulated({}, async (rig) => {
    await rig.fill(12, 1);
    await rig.fill(3, 4);
    await rig.fill(9, 5);
    const follower = await rig.directory.open({ ...ORDERS, topic: 'copy' }, rig.settings, NO_EVENTS);
    await copy(rig.log, follower);
    for (const path of rig.segmentFiles().filter((each) => each.includes('orders'))) {
      expect(rig.volume.peek(path.replace('orders', 'copy'))).toEqual(rig.volume.peek(path));
    }
    expect(await follower.scanEpochs()).toEqual([
      { epoch: 1, startOffset: 0 },
      { epoch: 4, startOffset: 12 },
      { epoch: 5, startOffset: 15 },
    ]);
  }),
);

test(
  'truncation takes a whole batch, lowers every offset, and never appends to the truncated file',
  simulated({}, async (rig) => {
    await rig.fill(13);
    rig.log.append(rig.batch(range(13, 18).map(numbered)), 2);
    await rig.fill(10, 2);
    await rig.log.truncate(15);
    expect(rig.log).toMatchObject({ endOffset: 13, writtenOffset: 13, syncedOffset: 13, highWatermark: 13 });
    expect(await rig.log.scanEpochs()).toEqual([{ epoch: 1, startOffset: 0 }]);
    await rig.fill(1);
    expect(rig.segmentFiles().map((path) => [path, rig.volume.peek(path)!.length])).toEqual([
      [fileOf(0), 1000],
      [fileOf(10), 300],
      [fileOf(13), 100],
    ]);
    expect(await offsetsIn(await rig.restart('powerCut'))).toEqual(range(0, 14));
  }),
);

test(
  'starts afresh at a lower or a higher offset',
  simulated({}, async (rig) => {
    for (const offset of [500, 20]) {
      await rig.fill(25);
      await rig.log.restartAt(offset);
      await rig.restart('powerCut');
      expect(rig.log).toMatchObject({ startOffset: offset, endOffset: offset, highWatermark: offset, sizeBytes: 0 });
      expect(rig.segmentFiles()).toEqual([fileOf(offset)]);
    }
  }),
);
