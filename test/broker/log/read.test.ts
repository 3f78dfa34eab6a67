import { expect, test } from 'vitest';
import { parseOffsetIndex, parseTimeIndex } from '../../../broker/log/directory/offline.ts';
import { readSlice } from '../../../broker/system/slice.ts';
import { Random } from '../../support/random.ts';
import { bytesOf, DAY, fileOf, numbered, range, recordsIn, simulated } from './support.ts';
import type { Rig } from './support.ts';

async function offsetsOf(rig: Rig, offset: number, limit: number, maxBytes: number) {
  const read = await rig.log.read(offset, limit, maxBytes);
  return read && recordsIn(await bytesOf(read)).map((record) => record.offset);
}

test.for(['from memory', 'after a restart'])('ends reads at batches, the limit and the segment, %s', (when) =>
  simulated({}, async (rig) => {
    await rig.fill(16);
    if (when === 'after a restart') await rig.restart('close');
    expect(await offsetsOf(rig, 3, 16, 1e6)).toEqual(range(3, 10));
    expect(await offsetsOf(rig, 3, 7, 1e6)).toEqual(range(3, 7));
    expect(await offsetsOf(rig, 12, 16, 250)).toEqual([12, 13]);
    expect(await offsetsOf(rig, 7, 7, 1e6)).toBeUndefined();
    expect(await offsetsOf(rig, 16, 99, 1e6)).toBeUndefined();
  })(),
);

async function across(rig: Rig, offset: number, limit: number, maxBytes: number) {
  const read = await rig.log.read(offset, limit, maxBytes, true);
  return recordsIn(await readSlice(read!.slice)).map((record) => record.offset);
}

test(
  'a read across segments takes the closed ones that fit whole, and holds no file afterwards',
  simulated({ tuning: { maxOpenFiles: 16 } }, async (rig) => {
    await rig.fill(305);
    await rig.restart('close');
    expect(await across(rig, 3, 45, 1e6)).toEqual(range(3, 40));
    expect(await across(rig, 3, 305, 2800)).toEqual(range(3, 30));
    expect(await across(rig, 3, 305, 300)).toEqual(await offsetsOf(rig, 3, 305, 300));
    expect(await across(rig, 283, 305, 1e6)).toEqual(range(283, 300));
    // Half of the files that may stay open.
    expect(await across(rig, 0, 305, 1e6)).toEqual(range(0, 80));
    await rig.directory.close();
    expect(rig.volume.counters.openFiles).toBe(0);
  }),
);

test.for(['missing', 'short', 'unreadable'])('a read across segments stops before one that is %s', (fault) =>
  simulated({}, async (rig) => {
    await rig.fill(55);
    await rig.restart('close');
    if (fault === 'missing') await rig.remove(fileOf(20));
    if (fault === 'short') rig.edit(fileOf(20), (bytes) => bytes.subarray(0, 450));
    if (fault === 'unreadable') rig.volume.failNext('open', { path: /0020\.log$/ });
    expect(await across(rig, 0, 55, 1e6)).toEqual(range(0, 20));
    expect(await across(rig, 30, 55, 1e6)).toEqual(range(30, 50));
    await rig.directory.close();
    expect(rig.volume.counters.openFiles).toBe(0);
  })(),
);

test(
  'delivers a batch that is larger than the fetch limit',
  simulated({}, async (rig) => {
    for (const from of [0, 50]) rig.log.append(rig.batch(range(from, from + 50).map(numbered)), 1);
    await rig.settle();
    expect(await offsetsOf(rig, 20, 100, 1)).toEqual(range(0, 50));
    await rig.restart('close');
    expect(await offsetsOf(rig, 70, 100, 1)).toEqual(range(50, 100));
    expect(await offsetsOf(rig, 70, 99, 1)).toBeUndefined();
  }),
);

test(
  'finds a slice for a reader at the tail without the disk',
  simulated({}, async (rig) => {
    for (const offset of range(0, 25)) {
      await rig.fill(1);
      rig.volume.fault = () => 'EIO';
      const { slice } = (await rig.log.read(offset, offset + 1, 1e6))!;
      rig.volume.fault = undefined;
      expect(slice).toMatchObject({ position: (offset % 10) * 100, size: 100 });
      slice.release();
    }
  }),
);

test(
  'reads only a header to find each slice of a replay',
  simulated({ settings: { segmentBytes: 1e6 } }, async (rig) => {
    await rig.fill(400);
    await rig.restart('close');
    rig.volume.counters.bytesRead = 0;
    for (let offset = 0; offset < 400; offset += 40) {
      const { slice } = (await rig.log.read(offset, 400, 4000))!;
      expect(slice).toMatchObject({ position: offset * 100, size: 4000 });
      slice.release();
    }
    expect(rig.volume.counters.bytesRead).toBe(9 * 61);
  }),
);

test(
  'marks slices behind what the cache is sized for as old',
  simulated({ settings: { cacheBytes: 1500 } }, async (rig) => {
    await rig.fill(40);
    const isOld = async (offset: number) => (await rig.log.read(offset, 40, 1))!.slice.old;
    expect([await isOld(0), await isOld(23), await isOld(24), await isOld(39)]).toEqual([true, true, false, false]);
  }),
);

test(
  'finds the first record at or after any time, and the one with the largest, however the timestamps jump',
  simulated({ settings: { segmentBytes: 3000 } }, async (rig) => {
    const random = new Random(3);
    const times = range(0, 300).map((n) => (n > 100 && n < 180 ? 5 : 10 * n + random.int(0, 200)));
    for (let at = 0; at < 300; at += 3)
      rig.log.append(rig.batch(times.slice(at, at + 3).map((timestamp) => ({ timestamp }))), 1);
    await rig.settle();
    const check = async (from: number, limit: number) => {
      for (let time = 0; time < 3300; time += 23) {
        const offset = times.findIndex((timestamp, n) => n >= from && n < limit && timestamp >= time);
        expect(await rig.log.findTime(time, limit)).toEqual(
          offset < 0 ? undefined : { offset, timestamp: times[offset] },
        );
      }
      const timestamp = Math.max(...times.slice(from, limit));
      expect(await rig.log.findLargestTime(limit)).toEqual({ offset: times.indexOf(timestamp, from), timestamp });
    };
    await check(0, 300);
    await check(0, 170);
    await rig.restart('close');
    rig.log.advanceStart(42);
    await check(42, 270);
    await rig.log.truncate(231);
    await check(42, 231);
  }),
);

test(
  "writes Kafka's indexes",
  simulated({}, async (rig) => {
    await rig.write(range(0, 21).map((n) => ({ ...numbered(n), timestamp: n === 14 ? 1000 : n === 19 ? 2000 : n })));
    await rig.directory.close();
    expect(parseOffsetIndex(rig.volume.peek(fileOf(10, 'index'))!, 10)).toEqual(
      [12, 14, 16, 18].map((offset) => ({ offset, position: (offset - 10) * 100 })),
    );
    expect(parseTimeIndex(rig.volume.peek(fileOf(10, 'timeindex'))!, 10)).toEqual([
      { timestamp: 12, offset: 12 },
      { timestamp: 1000, offset: 14 },
      { timestamp: 2000, offset: 19 },
    ]);
  }),
);

test(
  'a slice keeps its bytes while retention removes its segment',
  simulated({ settings: { retentionMs: DAY } }, async (rig) => {
    await rig.fill(10);
    const read = (await rig.log.read(0, 10, 1e6))!;
    await rig.jump(DAY);
    expect(rig.segmentFiles()).toEqual([fileOf(10)]);
    expect(recordsIn(await bytesOf(read)).map((record) => record.offset)).toEqual(range(0, 10));
  }),
);

test(
  'a slice keeps its bytes while compaction replaces its segment',
  simulated({ settings: { cleanup: 'compact' } }, async (rig) => {
    await rig.write(range(0, 5).map((n) => ({ key: 'k', value: `v${n}` })));
    const before = rig.volume.peek(fileOf(0));
    const read = (await rig.log.read(0, 5, 1e6))!;
    await rig.jump(DAY);
    expect(await offsetsOf(rig, 0, 5, 1e6)).toEqual([4]);
    expect(await bytesOf(read)).toEqual(before);
  }),
);

test.for([0, 4])('a slice never shows what was appended after a truncation at %d', (offset) =>
  simulated({}, async (rig) => {
    await rig.fill(8);
    const before = rig.volume.peek(fileOf(0))!;
    const read = (await rig.log.read(0, 8, 1e6))!;
    await rig.log.truncate(offset);
    await rig.fill(8, 2);
    expect(await bytesOf(read)).toEqual(offset === 0 ? before : before.subarray(0, 400));
  })(),
);

test(
  'reads that race with compactions give the right bytes',
  simulated(
    { settings: { cleanup: 'compact', segmentBytes: 300 }, tuning: { tickMs: 20, maxOpenFiles: 0 } },
    async (rig) => {
      const random = new Random(5);
      let writing = true;
      let checked = 0;
      const reader = async () => {
        while (writing) {
          const read = await rig.log.read(random.int(0, rig.log.endOffset), Infinity, 200);
          for (const { offset, value } of read ? recordsIn(await bytesOf(read)) : []) {
            if (value !== numbered(offset).value) throw new Error(`Offset ${offset} holds ${value}.`);
            checked++;
          }
          await rig.pass(2);
        }
      };
      const readers = Promise.all([reader(), reader()]);
      for (const offset of range(0, 150)) await rig.write([{ key: `k${random.int(0, 5)}`, ...numbered(offset) }]);
      writing = false;
      await readers;
      expect(rig.compactions.length).toBeGreaterThan(3);
      expect(checked).toBeGreaterThan(100);
      expect(rig.log.damaged).toEqual([]);
    },
  ),
);
