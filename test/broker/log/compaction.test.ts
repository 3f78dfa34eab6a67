import { expect, test } from 'vitest';
import { threadCleaner } from '../../../broker/log/compaction/cleaner-thread.ts';
import { addCleaning } from '../../../broker/log/compaction/compaction-plan.ts';
import { noMeter } from '../../support/meter.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { Random } from '../../support/random.ts';
import { tempDir } from '../../support/temp.ts';
import { bytesOf, copy, DAY, fileOf, HOUR, NO_EVENTS, numbered, offsetsIn, openReal, ORDERS } from './support.ts';
import { range, readAll, Rig, SETTINGS, simulated } from './support.ts';

const compact = { cleanup: 'compact' } as const;
/** Nothing is compacted until the clock jumps. */
const later = { ...compact, minCompactionLagMs: HOUR };
const keyed = (keys: readonly unknown[], from = 0) =>
  keys.map((key, n) => ({ key: `k${String(key)}`, ...numbered(from + n) }));
const newestOf = (keys: readonly unknown[]) =>
  [...new Map(keys.map((key, n) => [key, n])).values()].sort((a, b) => a - b);
const scratchFiles = (rig: Rig) => rig.volume.files().filter((path) => path.includes('compaction'));

function randomKeys(count: number, distinct: number) {
  const random = new Random(count);
  return range(0, count).map(() => random.int(1, distinct));
}

async function writeInBatches(rig: Rig, keys: number[], size: number, codec?: (typeof CODECS)[number]) {
  const records = keyed(keys);
  for (let at = 0; at < keys.length; at += size) rig.log.append(rig.batch(records.slice(at, at + size), { codec }), 1);
  await rig.settle();
}

test.for(CODECS)('keeps the newest record of each key at its offset, in %s batches', (codec) =>
  simulated({ settings: later }, async (rig) => {
    const keys = randomKeys(200, 40);
    await writeInBatches(rig, keys, 8, codec);
    const { sizeBytes, segmentCount } = rig.log;
    await rig.jump(HOUR);
    expect(await offsetsIn(rig.log)).toEqual(newestOf(keys));
    expect(rig.log).toMatchObject({
      startOffset: 0,
      endOffset: 200,
      cleanedOffset: 200,
      sizeBytes: sizeBytes - rig.counted.reclaimed,
    });
    expect(rig.log.segmentCount).toBeLessThan(segmentCount);
    expect(batch.codecOf(await bytesOf((await rig.log.read(199, 200, 1))!))).toBe(codec);
    expect(await offsetsIn(await rig.restart('powerCut'), { pastDamage: true })).toEqual(newestOf(keys));
  })(),
);

test(
  'tells an empty key from none, and keeps records from before the topic had keys',
  simulated({}, async (rig) => {
    await rig.write([null, '', null, ''].map((key, n) => ({ key, ...numbered(n) })));
    rig.configure(compact);
    await rig.jump(HOUR);
    expect(await offsetsIn(rig.log)).toEqual([0, 2, 3]);
  }),
);

test(
  'compacts a quiet log after maxLag, and not what is younger than minLag',
  simulated({ settings: { ...compact, minCompactionLagMs: 3 * HOUR } }, async (rig) => {
    await rig.write(keyed([1, 1, 2]));
    await rig.jump(2 * HOUR);
    await rig.write(keyed([2, 2], 3));
    expect(await offsetsIn(rig.log)).toEqual(range(0, 5));
    await rig.jump(HOUR);
    expect(await offsetsIn(rig.log)).toEqual([1, 2, 3, 4]);
    await rig.jump(2 * HOUR);
    expect(await offsetsIn(rig.log)).toEqual([1, 4]);
  }),
);

test(
  'leaves a mostly clean log alone until maxLag, and rewrites only the segments that change',
  simulated({ settings: compact }, async (rig) => {
    await rig.write(keyed(range(0, 90)));
    await rig.jump(HOUR);
    await rig.write(keyed([40, ...range(100, 111)], 90));
    await rig.jump(HOUR / 2);
    expect(await offsetsIn(rig.log)).toContain(40);
    await rig.jump(HOUR / 2);
    expect(await offsetsIn(rig.log)).toEqual([...range(0, 40), ...range(41, 102)]);
    expect(rig.volume.files().filter((path) => path.endsWith('.sparse') && path < fileOf(90))).toEqual([
      fileOf(37, 'sparse'),
    ]);
  }),
);

test(
  'keeps a tombstone for its time after the value has gone, and until it is allowed to go',
  simulated({ settings: later }, async (rig) => {
    const values = async () => (await readAll(rig.log)).map((record) => record.value);
    await rig.write([
      { key: 'a', value: 'old' },
      { key: 'b', value: 'kept' },
      { key: 'a', value: null },
    ]);
    rig.log.allowTombstoneRemoval(3);
    await rig.jump(5 * DAY);
    await rig.jump(DAY - HOUR);
    expect(await values()).toEqual(['kept', null]);
    await rig.restart('close');
    await rig.jump(2 * HOUR);
    rig.log.allowTombstoneRemoval(2);
    await rig.pass(5000);
    expect(await values()).toEqual(['kept', null]);
    rig.log.allowTombstoneRemoval(3);
    await rig.pass(5000);
    expect(await values()).toEqual(['kept']);
    expect(rig.compactions).toEqual(['done', 'done']);
  }),
);

test(
  'carries a reader or a follower in any gap on to the end',
  simulated({ settings: { ...later, tombstoneRetentionMs: 0 } }, async (rig) => {
    await rig.write([...keyed([0, ...range(1, 30).fill(1)]), { key: 'k1', value: null }]);
    rig.log.allowTombstoneRemoval(31);
    await rig.jump(HOUR);
    expect(await offsetsIn(rig.log)).toEqual([0]);
    for (const offset of range(1, 31)) {
      const read = (await rig.log.read(offset, 31, 1))!;
      const bytes = await bytesOf(read);
      expect([read.sparse, batch.recordCount(bytes), batch.endOffset(bytes)]).toEqual([true, 0, 31]);
    }
    const follower = await rig.directory.open({ ...ORDERS, topic: 'copy' }, rig.settings, NO_EVENTS);
    await copy(rig.log, follower);
    expect(follower.endOffset).toBe(31);
  }),
);

test(
  'drops nothing for a record beyond the high watermark',
  simulated({ settings: later }, async (rig) => {
    for (const record of keyed(range(0, 27).fill(1))) rig.log.append(rig.batch([record]), 1);
    await rig.log.sync();
    rig.log.commit(12);
    await rig.jump(DAY);
    expect(await offsetsIn(rig.log)).toEqual(range(9, 27));
    expect(rig.log.cleanedOffset).toBe(10);
  }),
);

test(
  'compacts and expires together',
  simulated({ settings: { cleanup: 'compact-and-delete', retentionMs: DAY } }, async (rig) => {
    await rig.write(keyed([1, 1, 2]));
    await rig.jump(DAY - HOUR / 2);
    expect(await offsetsIn(rig.log)).toEqual([1, 2]);
    await rig.write(keyed([3, 3], 3));
    await rig.jump(HOUR);
    expect(await offsetsIn(rig.log)).toEqual([4]);
  }),
);

test('gives the same result when the keys outgrow its memory, without reading the log more often', async () => {
  const keys = randomKeys(6000, 4000);
  const bytesRead = [];
  for (const compactionMemoryBytes of [1e7, 5000]) {
    const rig = new Rig({ settings: { ...later, segmentBytes: 50_000 }, tuning: { compactionMemoryBytes } });
    await rig.clock.run(rig.start().then(() => writeInBatches(rig, keys, 70)));
    let spilled = false;
    rig.volume.fault = (_, path) => void (spilled ||= path.endsWith('.keys'));
    await rig.clock.run(rig.jump(HOUR));
    bytesRead.push(rig.volume.counters.bytesRead);
    expect(spilled).toBe(compactionMemoryBytes === 5000);
    expect(await rig.clock.run(offsetsIn(rig.log, { maxBytes: 1e6 }))).toEqual(newestOf(keys));
    expect(scratchFiles(rig)).toEqual([]);
  }
  expect(bytesRead[1]).toBeLessThan(2 * bytesRead[0]!);
});

test.for([
  { name: 'its output cannot be written', call: 'write', file: /compaction.segment/, code: 'ENOSPC' },
  { name: 'its output cannot be synced', call: 'sync', file: /compaction.segment/, code: 'EIO' },
  { name: 'its spilled keys are damaged', call: 'read', file: /compaction.keys/, code: undefined },
])('counts a failure and tries again when $name', ({ call, file, code }) =>
  simulated({ settings: later, tuning: { compactionMemoryBytes: 1000 } }, async (rig) => {
    const keys = randomKeys(100, 50);
    await writeInBatches(rig, keys, 4);
    rig.volume.fault = (asked, path) => {
      if (asked !== call || !file.test(path)) return undefined;
      rig.volume.fault = undefined;
      if (!code) rig.volume.flipBit(path);
      return code;
    };
    await rig.jump(HOUR);
    expect([rig.compactions, rig.failures, scratchFiles(rig)]).toEqual([['failed'], [], []]);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 100));
    await rig.pass(30_000);
    expect(rig.compactions).toEqual(['failed', 'done']);
    expect(await offsetsIn(rig.log)).toEqual(newestOf(keys));
  })(),
);

test(
  'is throttled, and gives way to a truncation',
  simulated({ settings: later, tuning: { compactionBytesPerSecond: 200 } }, async (rig) => {
    await rig.write(keyed(range(0, 40).map((n) => n % 20)));
    await rig.jump(HOUR);
    expect(rig.compactions).toEqual([]);
    await rig.log.truncate(20);
    await rig.pass(60_000);
    expect(rig.compactions).toEqual(['done']);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 20));
  }),
);

test(
  'stops when the topic is no longer to be compacted',
  simulated({ settings: later, tuning: { compactionBytesPerSecond: 200 } }, async (rig) => {
    await rig.write(keyed(range(0, 40).fill(1)));
    await rig.jump(HOUR);
    rig.configure({ cleanup: 'delete' });
    await rig.pass(60_000);
    expect(await offsetsIn(rig.log)).toEqual(range(0, 40));
  }),
);

test('neither loses nor revives a key, wherever power fails', async () => {
  const keys = randomKeys(24, 8);
  const records = keyed(keys).map((record, n) => (n % 3 === 2 ? { ...record, value: null } : record));
  const tableOf = (all: { key: string | null; value: string | null }[]) =>
    Object.fromEntries([...new Map(all.map(({ key, value }) => [key, value]))].filter(([, value]) => value !== null));
  const options = { settings: { ...later, segmentBytes: 400, tombstoneRetentionMs: 0 } };
  const prepared = new Rig(options);
  await prepared.clock.run(prepared.start().then(() => prepared.write(records)));
  await prepared.clock.run(prepared.directory.close());
  const snapshot = prepared.volume.snapshot();
  for (let nth = 1, finished = false; !finished; nth++) {
    const rig = new Rig({ ...options, seed: nth });
    rig.volume.restore(snapshot);
    await rig.clock.advance(prepared.clock.elapsed());
    (await rig.clock.run(rig.start())).allowTombstoneRemoval(24);
    finished = await rig.clock.run(
      Promise.race([rig.volume.cutAt(nth).then(() => false), rig.jump(HOUR).then(() => true)]),
    );
    rig.volume.cancelCut();
    const log = await rig.clock.run(rig.restart('powerCut'));
    const left = await rig.clock.run(readAll(log, { pastDamage: true }));
    expect([tableOf(left), log.damaged, scratchFiles(rig)]).toEqual([tableOf(records), [], []]);
    if (finished) expect(left).toHaveLength(Object.keys(tableOf(records)).length);
  }
});

test('remembers a bounded number of cleanings, and never an earlier time for an offset', () => {
  const all = range(1, 500).map((n) => ({ offset: n, time: n * 1000 }));
  const kept = all.reduce((cleanings, added) => addCleaning(cleanings, added, DAY), [] as typeof all);
  expect(kept).toHaveLength(64);
  expect(all).toEqual(expect.arrayContaining(kept));
  expect(Math.max(...kept.slice(1).map(({ time }, n) => time - kept[n]!.time))).toBeLessThanOrEqual(16_000);
});

test('runs in a thread on real files, again after the thread has ended, and stops on closing', async () => {
  const outcomes: string[] = [];
  const meter = { ...noMeter, compacted: (_: string, outcome: string) => outcomes.push(outcome) };
  const tuning = { cleaner: threadCleaner({ idleMs: 0 }), tickMs: 10, compactionMemoryBytes: 20_000 };
  const path = tempDir();
  const settings = { ...SETTINGS, ...compact, segmentBytes: 20_000, maxCompactionLagMs: 20 };
  const directory = await openReal(path, tuning, meter);
  const log = await directory.open(ORDERS, settings, NO_EVENTS);
  const keys = randomKeys(4000, 1500);
  for (const end of [2000, 4000]) {
    for (let at = end - 2000; at < end; at += 100)
      log.append(buildBatch(keyed(keys.slice(at, at + 100), at), { codec: 'zstd' }), 1);
    await log.sync();
    log.commit(end);
    await expect.poll(() => log.cleanedOffset).toBe(end);
    expect(await offsetsIn(log, { maxBytes: 1e6 })).toEqual(newestOf(keys.slice(0, end)));
  }
  await directory.close();
  expect(new Set(outcomes)).toEqual(new Set(['done']));

  const cleaner = threadCleaner();
  let started = false;
  const watched = {
    ...cleaner,
    run: (...args: Parameters<typeof cleaner.run>) => ((started = true), cleaner.run(...args)),
  };
  const slow = await openReal(path, { cleaner: watched, tickMs: 10, compactionBytesPerSecond: 1 }, meter);
  const reopened = await slow.open(ORDERS, settings, NO_EVENTS);
  reopened.append(buildBatch(keyed([1], 4000)), 1);
  await reopened.sync();
  reopened.commit(4001);
  await expect.poll(() => started).toBe(true);
  await slow.close();
  expect(outcomes).not.toContain('failed');
});
