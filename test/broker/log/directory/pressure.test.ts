import { expect, test } from 'vitest';
import type { Log } from '../../../../broker/log/log.ts';
import { hasCode } from '../../../../protocol/errors.ts';
import { Random } from '../../../support/random.ts';
import { DAY, NO_EVENTS, numbered, range, readAll, simulated, thrownBy } from '../support.ts';
import type { Rig } from '../support.ts';

const KIB = 1024;
const VOLUME = { capacityBytes: 640 * KIB, tuning: { minFreeBytes: 40 * KIB, indexIntervalBytes: 16 * KIB } };
const KEYS = 340;

/** Writes a kibibyte to each key in turn, as a producer that retries does. Gives the longest wait for room. */
async function overwrite(rig: Rig, keys: number[], newest: Map<string, string>, pauseMs: number) {
  let longestMs = 0;
  for (const [index, key] of keys.entries()) {
    const record = { key: String(key), value: String(index).padEnd(950, '.') };
    for (let waitedMs = 0; ; waitedMs += 100) {
      longestMs = Math.max(longestMs, waitedMs);
      try {
        await rig.write([record]);
        break;
      } catch (error) {
        if (!hasCode(error, 'DISK_FULL') || waitedMs > 60_000) throw error;
        await rig.pass(100);
      }
    }
    newest.set(record.key, record.value);
    await rig.pass(pauseMs);
  }
  return longestMs;
}

test.for([
  { name: 'in a burst', segmentBytes: 160 * KIB, pauseMs: 0, mostMs: 5000 },
  { name: 'in a burst, with segments larger than the volume', segmentBytes: 2 ** 30, pauseMs: 0, mostMs: 5000 },
  { name: 'steadily, with no refusal at all', segmentBytes: 160 * KIB, pauseMs: 100, mostMs: 0 },
])('live keys that take over half of the volume can be overwritten $name', ({ segmentBytes, pauseMs, mostMs }) =>
  simulated({ ...VOLUME, settings: { cleanup: 'compact', segmentBytes, maxCompactionLagMs: DAY } }, async (rig) => {
    const random = new Random(3);
    const newest = new Map<string, string>();
    const keys = [...range(0, KEYS), ...range(0, 2 * KEYS).map(() => random.int(0, KEYS - 1))];
    expect(await overwrite(rig, keys, newest, pauseMs)).toBeLessThanOrEqual(mostMs);
    const records = await readAll(rig.log, { maxBytes: 1e6 });
    expect(new Map(records.map(({ key, value }) => [key, value]))).toEqual(newest);
    expect([rig.compactions.includes('failed'), rig.failures]).toEqual([false, []]);
  })(),
);

test(
  'room is kept for the keys that a compaction spills',
  simulated(
    {
      ...VOLUME,
      tuning: { ...VOLUME.tuning, minFreeBytes: 16 * KIB, compactionMemoryBytes: 16 * KIB },
      settings: { cleanup: 'compact', segmentBytes: 8 * KIB },
    },
    async (rig) => {
      for (let round = 0; round < 150; round++) {
        for (let waited = 0; rig.log.full && waited < 20; waited++) await rig.pass(1000);
        const records = range(0, 100).map((n) => ({ key: String((100 * round + n) % 5000), value: '.'.repeat(50) }));
        rig.log.append(rig.batch(records), 1);
        await rig.settle();
        await rig.pass(300);
      }
      expect(new Set(rig.compactions)).toEqual(new Set(['done']));
    },
  ),
);

test(
  'a volume that is full of live keys is not compacted over and over',
  simulated({ ...VOLUME, settings: { cleanup: 'compact', segmentBytes: 32 * KIB } }, async (rig) => {
    await expect(overwrite(rig, range(0, 1000), new Map(), 10)).rejects.toThrow('are kept for compaction');
    const { length } = rig.compactions;
    await rig.pass(600_000);
    expect([rig.log.full, rig.compactions.length, rig.failures]).toEqual([true, length, []]);
  }),
);

test(
  'topics are refused in the order of how far they are above their planned disk, and the offsets topic last',
  simulated({ ...VOLUME, settings: { segmentBytes: 2 ** 30, plannedBytes: 100 * KIB } }, async (rig) => {
    const open = (topic: string) =>
      rig.directory.open({ topic, topicId: topic, partition: 0 }, rig.settings, NO_EVENTS);
    const append = (log: Log, bytes: number) => log.append(rig.batch([{ value: new Uint8Array(bytes) }]), 1);
    const [far, near, offsets] = [await open('far'), await open('near'), await open('__consumer_offsets')];
    append(far, 200 * KIB);
    append(near, 150 * KIB);
    append(offsets, 120 * KIB);
    const seen = new Set<string>();
    while (!offsets.full) {
      rig.volume.capacityBytes -= 2 * KIB;
      await rig.pass(1000);
      const { full, refusedTopics } = rig.directory.space;
      seen.add(`${full} ${refusedTopics.join()}`);
      if (refusedTopics.join() !== 'far') continue;
      expect(thrownBy(() => append(far, 1)).message).toContain('for far, which holds more than was planned');
      await rig.fill(1);
    }
    expect([...seen]).toEqual([
      'false ',
      'false far',
      'false far,near',
      'true far,near,orders',
      'true __consumer_offsets,far,near,orders',
    ]);
    rig.volume.capacityBytes = 2 * VOLUME.capacityBytes;
    await rig.pass(2000);
    expect(rig.directory.space.refusedTopics).toEqual([]);
  }),
);

test(
  'a topic that has the volume to itself is not refused early, however far above its plan',
  simulated({ ...VOLUME, settings: { segmentBytes: 2 ** 30, plannedBytes: KIB } }, async (rig) => {
    while (!rig.log.full) {
      await rig.write([{ ...numbered(0), value: new Uint8Array(4 * KIB) }]);
      await rig.pass(1000);
    }
    expect(rig.directory.space.full).toBe(true);
  }),
);
