import { expect, test } from 'vitest';
import { verifyLog } from '../../../../broker/log/directory/offline.ts';
import * as batch from '../../../../protocol/records/batch.ts';
import { concat } from '../../../../protocol/bytes.ts';
import { Random } from '../../../support/random.ts';
import { bytesOf, DAY, fileOf, LOG_PATH, numbered, offsetsIn, range, readAll, simulated } from '../support.ts';

const allBut = (from: number, to: number, end: number) => [...range(0, from), ...range(to, end)];

test(
  'keeps a damaged file, serves the rest, and names the range, across restarts',
  simulated({}, async (rig) => {
    await rig.fill(25);
    rig.volume.flipBit(fileOf(10), 380);
    const damagedFile = rig.volume.peek(fileOf(10));
    await rig.log.verify(10, 1e6);
    for (const log of [() => Promise.resolve(rig.log), () => rig.restart('powerCut'), () => rig.restart('close')]) {
      expect(await log()).toMatchObject({ damaged: [{ from: 13, to: 14 }], endOffset: 25, tail: 'whole' });
      expect(await bytesOf((await rig.log.read(10, 25, 1e6))!)).toHaveLength(300);
      await expect(rig.log.read(13, 25, 1e6)).rejects.toMatchObject({
        code: 'DATA_DAMAGED',
        details: { from: 13, to: 14 },
      });
      expect(await offsetsIn(rig.log, { pastDamage: true })).toEqual(allBut(13, 14, 25));
    }
    expect(rig.volume.peek(fileOf(10))).toEqual(damagedFile);
  }),
);

test.for([
  { name: 'a closed segment', offset: 14 },
  { name: 'the start of a segment', offset: 10 },
  { name: 'the end of the log', offset: 24 },
])('a flipped bit anywhere in a batch at $name loses that batch alone', async ({ offset }) => {
  for (const at of [...range(0, 28), 40, 58, 61, 99]) {
    await simulated({ seed: at }, async (rig) => {
      await rig.fill(25);
      const flip = () => rig.volume.flipBit(fileOf(offset - (offset % 10)), (offset % 10) * 100 + at);
      const log = await rig.restart('close', flip);
      expect((await verifyLog(rig.disk, LOG_PATH)).damage).toMatchObject([{ from: offset, to: offset + 1 }]);
      await rig.fill(1);
      expect(await offsetsIn(log, { pastDamage: true })).toEqual(allBut(offset, offset + 1, 26));
      expect(log.damaged).toEqual([{ from: offset, to: offset + 1 }]);
    })();
  }
});

test(
  'finds its way past a wiped stretch',
  simulated({}, async (rig) => {
    await rig.fill(15);
    const log = await rig.restart('close', () => rig.edit(fileOf(0), (bytes) => bytes.fill(0, 200, 530)));
    expect(await offsetsIn(log, { pastDamage: true })).toEqual(allBut(2, 6, 15));
  }),
);

test(
  'does not take a value that looks like a batch for one',
  simulated({}, async (rig) => {
    const lookalike = rig.batch([{ value: 'forged' }]);
    batch.stampBaseOffset(lookalike, 0, 1);
    await rig.write([numbered(0), { value: lookalike }, numbered(2)]);
    const log = await rig.restart('close', () => rig.volume.flipBit(fileOf(0), 100 + batch.Field.length));
    expect(await offsetsIn(log, { pastDamage: true })).toEqual([0, 2]);
  }),
);

test(
  'a seek that meets damage records it',
  simulated({}, async (rig) => {
    await rig.fill(15);
    const log = await rig.restart('close', () => rig.volume.flipBit(fileOf(0), 410));
    expect(await offsetsIn(log, { from: 5 })).toEqual(range(5, 15));
    expect(log.damaged).toEqual([{ from: 4, to: 5 }]);
  }),
);

test(
  'does not truncate in the middle even when the checkpoint is lost too',
  simulated({}, async (rig) => {
    await rig.fill(18);
    const log = await rig.restart('close', async () => {
      await rig.remove(`${LOG_PATH}/checkpoint.0`, `${LOG_PATH}/checkpoint.1`);
      for (const base of [0, 10]) rig.volume.flipBit(fileOf(base), 380);
    });
    expect(log).toMatchObject({ endOffset: 18, damaged: [3, 13].map((from) => ({ from, to: from + 1 })) });
  }),
);

test.for([
  { name: 'cut short', from: 13, spoil: (bytes: Uint8Array) => bytes.subarray(0, 350) },
  { name: 'gone', from: 10, spoil: undefined },
])('when the last segment is $name, the synced offsets are damage and are not used again', ({ from, spoil }) =>
  simulated({}, async (rig) => {
    await rig.fill(16);
    await rig.restart('close', () => (spoil ? rig.edit(fileOf(10), spoil) : rig.remove(fileOf(10))));
    expect(rig.log).toMatchObject({ tail: 'damaged', endOffset: 16, damaged: [{ from, to: 16 }] });
    await rig.fill(2);
    await rig.log.saveReplicaState('seen');
    const log = await rig.restart('powerCut');
    expect(log).toMatchObject({ tail: 'whole', damaged: [{ from, to: 16 }] });
    expect(await offsetsIn(log, { pastDamage: true })).toEqual(allBut(from, 16, 18));
  })(),
);

test.for([
  { name: 'first', base: 0, running: false },
  { name: 'middle', base: 10, running: false },
  { name: 'middle', base: 10, running: true },
])('a missing $name segment is damage (removed while running: $running)', ({ base, running }) =>
  simulated({}, async (rig) => {
    await rig.fill(25);
    const log = await rig.restart('close', () => running || rig.remove(fileOf(base)));
    if (running) await rig.remove(fileOf(base));
    expect(await offsetsIn(log, { pastDamage: true })).toEqual(allBut(base, base + 10, 25));
    expect(log.damaged).toEqual([{ from: base, to: base + 10 }]);
  })(),
);

test(
  'a closed segment that was cut short is found out before any of it is served',
  simulated({}, async (rig) => {
    await rig.fill(25);
    const log = await rig.restart('close', () => rig.edit(fileOf(0), (bytes) => bytes.subarray(0, 600)));
    expect(await bytesOf((await log.read(0, 25, 1e6))!)).toHaveLength(600);
    expect(log.damaged).toEqual([{ from: 6, to: 10 }]);
  }),
);

test(
  'the scrub finds damage before any reader, at its rate',
  simulated({ tuning: { scrubDelayMs: 1000, scrubBytesPerSecond: 5000 } }, async (rig) => {
    await rig.fill(195);
    for (const base of [50, 190]) rig.volume.flipBit(fileOf(base), 280);
    await rig.pass(3000);
    expect(rig.counted.scrubbed).toBeLessThan(10_000);
    await rig.pass(60_000);
    expect(rig.counted.scrubbed).toBeGreaterThanOrEqual(19_500);
    expect((await rig.restart('powerCut')).damaged).toEqual([52, 192].map((from) => ({ from, to: from + 1 })));
  }),
);

test(
  'a batch whose offset has moved within a gap is damage',
  simulated({}, async (rig) => {
    const batches = [0, 16, 32].map((offset) => {
      const bytes = rig.batch([numbered(offset)]);
      batch.stampBaseOffset(bytes, 0, offset);
      batch.stampLeaderEpoch(bytes, 0, 1);
      return bytes;
    });
    rig.log.appendCopied(concat(batches), { epoch: 1, sparse: true });
    const log = await rig.restart('close', () => rig.edit(fileOf(0), (bytes) => bytes.fill(17, 107, 108)));
    await log.verify(0, 1);
    expect(log.damaged).toEqual([{ from: 0, to: 33 }]);
  }),
);

test.for([13, 14])('truncating at %d removes the damage there, and the records can be copied again', (offset) =>
  simulated({}, async (rig) => {
    await rig.fill(25);
    rig.edit(fileOf(10), (bytes) => bytes.fill(1, 380, 430));
    const log = await rig.restart('close');
    await log.verify(10, 1e6);
    await log.truncate(offset);
    expect(log).toMatchObject({ damaged: [], endOffset: 13 });
    await rig.fill(12);
    expect(await offsetsIn(await rig.restart('powerCut'), { pastDamage: true })).toEqual(range(0, 25));
  })(),
);

test(
  'skips what a leader has lost, and forgets it once it has expired',
  simulated({ settings: { retentionMs: DAY } }, async (rig) => {
    await rig.fill(3);
    await rig.log.skipDamaged(7);
    await rig.log.skipDamaged(9);
    const log = await rig.restart('powerCut');
    expect(log).toMatchObject({ endOffset: 9, syncedOffset: 9, tail: 'whole', damaged: [{ from: 3, to: 9 }] });
    await rig.fill(2);
    expect(await offsetsIn(log, { pastDamage: true })).toEqual(allBut(3, 9, 11));
    await rig.jump(DAY);
    expect(log.damaged).toEqual([]);
  }),
);

test(
  'compaction goes round damage, without hiding it or bringing a deleted key back',
  simulated({ settings: { cleanup: 'compact', segmentBytes: 160, minCompactionLagMs: 60_000 } }, async (rig) => {
    const entries = [
      ['a', 'old'],
      ['b', 'damaged'],
      ['c', '1'],
      ['c', '2'],
      ['a', null],
      ['c', '3'],
    ];
    await rig.write(entries.map(([key, value]) => ({ key, value })));
    rig.log.allowTombstoneRemoval(6);
    rig.volume.flipBit(fileOf(0), 140);
    const damagedFile = rig.volume.peek(fileOf(0));
    for (let round = 0; round < 8; round++) await rig.jump(DAY);
    expect(rig.compactions).toEqual(['failed', 'done']);
    expect(rig.volume.peek(fileOf(0))).toEqual(damagedFile);
    expect(rig.log).toMatchObject({ damaged: [{ from: 1, to: 2 }], cleanedOffset: 0 });
    const left = await readAll(rig.log, { pastDamage: true });
    expect(left.map(({ key, value }) => [key, value])).toEqual([entries[0], entries[4], entries[5]]);
  }),
);

test('under any mix of damage, every record is right, superseded or named as lost, and a truncation mends it', async () => {
  for (const seed of range(0, Number(process.env.LOG_SEEDS ?? 40))) {
    const random = new Random(seed);
    const cleanup = random.pick(['delete', 'compact'] as const);
    const settings = { cleanup, segmentBytes: random.pick([300, 1500]), maxCompactionLagMs: 500 };
    const tuning = { tickMs: 200, indexIntervalBytes: random.pick([1, 300, 5000]), compactionRetryMs: 200 };
    await simulated({ seed, settings, tuning }, async (rig) => {
      const keys: number[] = [];
      for (const epoch of range(1, 5)) {
        for (let count = random.int(1, 15); count > 0; count--) {
          const records = range(0, random.int(1, 3)).map(() => {
            const offset = keys.push(random.int(0, 12)) - 1;
            return { key: `k${keys[offset]}`, ...numbered(offset) };
          });
          rig.log.append(rig.batch(records), epoch);
        }
        await rig.settle();
        await rig.pass(random.pick([0, 2000]));
        await rig.restart('close', async () => {
          const path = random.pick(rig.segmentFiles());
          const at = random.int(0, rig.volume.peek(path)!.length - 1);
          const how = random.pick(['flip', 'flip', 'wipe', 'shorten', 'remove']);
          if (how === 'flip') rig.volume.flipBit(path, at);
          else if (how === 'remove') await rig.remove(path);
          else rig.edit(path, (bytes) => (how === 'wipe' ? bytes.fill(0, at, at + 150) : bytes.subarray(0, at)));
          if (random.chance(0.2)) await rig.remove(path.replace('.log', '.index'));
        });
        const { log } = rig;
        const found = await offsetsIn(log, { pastDamage: true, maxBytes: random.pick([1, 700]) });
        const unexplained = range(0, keys.length).filter(
          (offset) =>
            !found.includes(offset) &&
            !log.damaged.some(({ from, to }) => from <= offset && offset < to) &&
            !(cleanup === 'compact' && keys.includes(keys[offset]!, offset + 1)),
        );
        expect({ seed, unexplained, end: log.endOffset }).toEqual({ seed, unexplained: [], end: keys.length });
      }
      await rig.log.truncate(rig.log.damaged[0]?.from ?? Infinity);
      await rig.directory.close();
      const { damage } = await verifyLog(rig.disk, LOG_PATH);
      expect({ seed, damage, known: rig.log.damaged }).toEqual({ seed, damage: [], known: [] });
    })();
  }
});
