import { expect, test } from 'vitest';
import { MirroredFile } from '../../../broker/log/state/mirrored-file.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../../protocol/messages/client.ts';
import { Random } from '../../support/random.ts';
import { copy, DAY, HOUR, LOG_PATH, NO_EVENTS, ORDERS, range, simulated, thrownBy } from './support.ts';
import type { Rig } from './support.ts';

function batchOf(rig: Rig, sequence: number, { id = 1, epoch = 0, count = 2 } = {}) {
  const records = range(0, count).map(() => ({ key: 'k', value: 'v' }));
  return rig.batch(records, { producer: { idHigh: 2 ** 31 - 1, idLow: 2 ** 32 - id, epoch, sequence } });
}

/** The batch's base offset, or the code it was refused with. */
function send(rig: Rig, sequence: number, options?: Parameters<typeof batchOf>[2], log = rig.log) {
  try {
    return log.append(batchOf(rig, sequence, options), 1).baseOffset;
  } catch (error) {
    return (error as { code: string }).code;
  }
}

test(
  "gives a repeat its original's offsets and time",
  simulated({ settings: { timestamps: 'append' } }, async (rig) => {
    send(rig, 0);
    const original = rig.log.append(batchOf(rig, 2), 1);
    await rig.jump(DAY);
    await rig.restart('close');
    expect(rig.log.append(batchOf(rig, 2), 1)).toEqual(original);
    expect(rig.log.endOffset).toBe(4);
  }),
);

test(
  'refuses what is out of order',
  simulated({}, async (rig) => {
    expect([send(rig, 2), send(rig, 0), send(rig, 3), send(rig, 1), send(rig, 0, { count: 1 })]).toEqual([
      'UNKNOWN_PRODUCER',
      0,
      'OUT_OF_SEQUENCE',
      'OUT_OF_SEQUENCE',
      'OUT_OF_SEQUENCE',
    ]);
    expect([send(rig, 2, { epoch: 1 }), send(rig, 0, { epoch: 1 }), send(rig, 2), send(rig, 0)]).toEqual([
      'OUT_OF_SEQUENCE',
      2,
      'PRODUCER_FENCED',
      'PRODUCER_FENCED',
    ]);
    await rig.log.truncate(2);
    expect(send(rig, 2)).toBe(2);
  }),
);

test(
  'can take back every batch that may be in flight',
  simulated({}, async (rig) => {
    for (const n of range(0, 40)) send(rig, 2 * n);
    const first = 2 * (40 - MAX_BATCHES_IN_FLIGHT);
    expect([send(rig, first - 4), send(rig, first - 2)]).toEqual(['OUT_OF_SEQUENCE', first - 2]);
    await rig.log.truncate(first);
    await rig.restart('powerCut');
    await rig.fill(1);
    expect([send(rig, first + 2), send(rig, first)]).toEqual(['OUT_OF_SEQUENCE', first + 1]);
  }),
);

test(
  'wraps sequences at 2^31',
  simulated({}, async (rig) => {
    const bytes = batchOf(rig, 2 ** 31 - 3);
    batch.stampLeaderEpoch(bytes, 0, 1);
    rig.log.appendCopied(bytes, { epoch: 1, sparse: false });
    expect([send(rig, 2 ** 31 - 1), send(rig, 0), send(rig, 1)]).toEqual([2, 'OUT_OF_SEQUENCE', 4]);
    await rig.restart('close');
    expect(send(rig, 2 ** 31 - 1)).toBe(2);
  }),
);

const MINUTE = 60_000;
/** Ticks are rare, so that a day passes quickly. */
const SLOW = { tickMs: MINUTE };

test(
  'at the bound, refuses newcomers until the producer that appended least recently has been silent for 15 minutes',
  simulated({ tuning: { ...SLOW, maxProducers: 2 } }, async (rig) => {
    expect([send(rig, 0, { id: 1 }), send(rig, 0, { id: 2 })]).toEqual([0, 2]);
    await rig.pass(14 * MINUTE);
    expect(send(rig, 2, { id: 1 })).toBe(4);
    await rig.restart('close');
    expect(thrownBy(() => rig.log.append(batchOf(rig, 0, { id: 3 }), 1))).toMatchObject({
      code: 'OVERLOADED',
      retriable: true,
    });
    await rig.pass(2 * MINUTE);
    expect([send(rig, 0, { id: 3 }), send(rig, 0, { id: 4 })]).toEqual([6, 'OVERLOADED']);
    expect([send(rig, 2, { id: 2 }), send(rig, 0, { id: 1 })]).toEqual(['UNKNOWN_PRODUCER', 0]);
  }),
);

test(
  'keeps a silent producer for 24 hours, across restarts, whatever the wall clock says',
  simulated({ tuning: { ...SLOW, maxProducers: 2 } }, async (rig) => {
    send(rig, 0);
    await rig.pass(12 * HOUR);
    send(rig, 0, { id: 2 });
    await rig.jump(30 * DAY);
    await rig.restart('close');
    await rig.pass(11.9 * HOUR);
    expect(send(rig, 0)).toBe(0);
    await rig.pass(0.2 * HOUR);
    expect([send(rig, 2), send(rig, 0, { id: 2 })]).toEqual(['UNKNOWN_PRODUCER', 2]);
  }),
);

test(
  'all logs share a bound, in which each has some room of its own',
  simulated({ tuning: { ...SLOW, sharedProducers: 2, reservedProducers: 1 } }, async (rig) => {
    const other = await rig.directory.open({ ...ORDERS, partition: 1 }, rig.settings, NO_EVENTS);
    expect(range(1, 6).map((id) => send(rig, 0, { id }))).toEqual([0, 2, 4, 6, 'OVERLOADED']);
    expect([1, 2].map((id) => send(rig, 0, { id }, other))).toEqual([0, 'OVERLOADED']);
    await rig.pass(10 * MINUTE);
    send(rig, 2, { id: 1 }, other);
    await rig.pass(6 * MINUTE);
    expect(send(rig, 0, { id: 2 }, other)).toBe(4);
    expect([1, 2].map((id) => send(rig, 2, { id }))).toEqual(['UNKNOWN_PRODUCER', 8]);
  }),
);

test(
  'refuses a repeat that is older than a producer it has forgotten, as does a replica that learned from it',
  simulated({ tuning: { ...SLOW, maxProducers: 1 } }, async (rig) => {
    const repeat = (id: number, sentAgoMs: number, log = rig.log) =>
      log.append(batchOf(rig, 0, { id }), 1, { sentAgoMs });
    expect(repeat(1, DAY).baseOffset).toBe(0);
    await rig.pass(20 * MINUTE);
    expect(repeat(2, 5 * MINUTE).baseOffset).toBe(2);
    await rig.pass(20 * MINUTE);
    await rig.restart('close');
    const follower = await rig.directory.open({ ...ORDERS, partition: 1 }, rig.settings, NO_EVENTS);
    await follower.restartAt(4);
    await follower.importProducers(rig.log.exportProducers(4), rig.log.producersForgottenAgoMs);
    for (const log of [rig.log, follower]) {
      expect(thrownBy(() => repeat(1, 40 * MINUTE, log)).code).toBe('UNKNOWN_PRODUCER');
      expect(repeat(2, 40 * MINUTE, log).baseOffset).toBe(2);
    }
  }),
);

test(
  "the first release's entries count as just seen",
  simulated({ tuning: { ...SLOW, maxProducers: 2 } }, async (rig) => {
    for (const id of [1, 2]) send(rig, 0, { id });
    await rig.pass(23 * HOUR);
    await rig.restart('close', async () => {
      const [file, text] = await MirroredFile.open(rig.volume.attach(), LOG_PATH, 'checkpoint');
      await file.save(JSON.stringify({ ...JSON.parse(text!), producerAges: undefined }));
    });
    expect(send(rig, 0, { id: 3 })).toBe('OVERLOADED');
    await rig.pass(23 * HOUR);
    expect(send(rig, 0, { id: 1 })).toBe(0);
  }),
);

test(
  'holds a crowd of 100,000 with a small checkpoint, and gives an older follower only the latest',
  simulated({ settings: { segmentBytes: 2 ** 30 }, tuning: { indexIntervalBytes: 1 << 16 } }, async (rig) => {
    const crowd = 100_000;
    const one = batchOf(rig, 0, { count: 1 });
    const bytes = new Uint8Array(crowd * one.length);
    for (let id = 1, at = 0; id <= crowd; id++, at += one.length) {
      bytes.set(one, at);
      batch.stampBaseOffset(bytes, at, id - 1);
      batch.stampLeaderEpoch(bytes, at, 1);
      batch.stampProducer(bytes, at, { idHigh: 2 ** 31 - 1, idLow: 2 ** 32 - id, epoch: 0, sequence: 0 });
    }
    rig.log.appendCopied(bytes, { epoch: 1, sparse: false, appendTime: 1 });
    await rig.restart('close');
    expect([1, crowd, crowd + 1].map((id) => send(rig, 0, { id, count: 1 }))).toEqual([0, crowd - 1, crowd]);
    expect(rig.volume.peek(`${LOG_PATH}/checkpoint.0`)!.length).toBeLessThan(4096);
    const all = rig.log.exportProducers(crowd);
    expect(all.length).toBe(crowd * 34);
    expect(Buffer.compare(rig.log.exportProducers(crowd, 1000), all.subarray(-1000 * 34))).toBe(0);
  }),
);

test(
  "under pressure, drops the batches that were superseded first, and never a producer's latest",
  simulated(
    { settings: { segmentBytes: 2 ** 30 }, tuning: { sharedProducers: 500, reservedProducers: 0 } },
    async (rig) => {
      for (const round of range(0, 12)) for (const id of range(1, 401)) send(rig, 2 * round, { id });
      expect(rig.log.exportProducers(Infinity).length / 34).toBeLessThanOrEqual(4096);
      expect([send(rig, 0), send(rig, 20), send(rig, 24)]).toEqual(['OUT_OF_SEQUENCE', 8000, 9600]);
      await rig.settle();
    },
  ),
);

test.for(range(1, 9))('the file of producers follows appends, truncations and power cuts (seed %i)', (seed) =>
  simulated({ seed, tuning: { checkpointProducerEntries: 4 } }, async (rig) => {
    const random = new Random(seed);
    let stored: { id: number; sequence: number }[] = [];
    for (let step = 0; step < 25; step++) {
      for (const id of range(0, random.int(1, 8)).map(() => random.int(1, 30))) {
        const sequence = 2 * stored.filter((each) => each.id === id).length;
        expect(send(rig, sequence, { id })).toBe(2 * stored.length);
        stored.push({ id, sequence });
      }
      await rig.log.sync();
      if (random.chance(0.2))
        await rig.log.truncate(2 * (stored = stored.slice(0, random.int(0, stored.length))).length);
      await rig.pass(random.int(0, 4000));
      if (random.chance(0.4)) await rig.restart(random.pick(['close', 'powerCut'] as const));
      expect(stored.map(({ id, sequence }) => send(rig, sequence, { id }))).toEqual(
        stored.map((_, index) => 2 * index),
      );
    }
    await rig.restart('close');
    expect(rig.volume.files().filter((path) => path.includes('producers.')).length).toBeLessThan(2);
    expect(rig.lines.filter(({ message }) => message.includes('producers'))).toEqual([]);
  })(),
);

test.for(['damaged', 'missing'])('learns its producers from the batches when their file is %s', (fault) =>
  simulated({ tuning: { checkpointProducerEntries: 4 } }, async (rig) => {
    for (const id of range(1, 31)) send(rig, 0, { id });
    const path = `${LOG_PATH}/producers.1`;
    await rig.restart('close', () =>
      fault === 'missing' ? rig.remove(path) : rig.edit(path, (bytes) => bytes.fill(7, 50, 60)),
    );
    await rig.restart('close');
    expect([send(rig, 0, { id: 2 }), rig.log.endOffset]).toEqual([2, 60]);
    await rig.log.close();
    await rig.directory.remove(ORDERS);
    expect(rig.volume.files().filter((each) => each.startsWith(LOG_PATH))).toEqual([]);
  })(),
);

test(
  'a checkpoint holds the producers itself when there is no room for their file',
  simulated(
    {
      tuning: { checkpointProducerEntries: 4 },
      wrapDisk: (disk) => ({
        ...disk,
        open: (path, mode) =>
          path.includes('producers.')
            ? Promise.reject(Object.assign(new Error('full'), { code: 'ENOSPC' }))
            : disk.open(path, mode),
      }),
    },
    async (rig) => {
      for (const id of range(1, 31)) send(rig, 0, { id });
      await rig.restart('close');
      expect([send(rig, 0, { id: 2 }), rig.failures, rig.lines]).toEqual([2, [], []]);
    },
  ),
);

test.for([
  { name: 'retention', settings: { retentionMs: DAY } },
  { name: 'compaction', settings: { cleanup: 'compact' as const } },
])('remembers a batch that $name removed, and passes it to a new replica', ({ settings }) =>
  simulated({ settings }, async (rig) => {
    for (const sequence of [0, 2]) send(rig, sequence);
    await rig.write([{ key: 'k', value: 'newer' }]);
    await rig.jump(DAY);
    await rig.restart('powerCut');
    expect(rig.log.sizeBytes).toBeLessThan(100);
    expect(send(rig, 2)).toBe(2);

    const openFollower = () => rig.directory.open({ ...ORDERS, topic: 'copy' }, rig.settings, NO_EVENTS);
    let follower = await openFollower();
    await follower.restartAt(rig.log.startOffset);
    send(rig, 0, { id: 2 });
    await rig.settle();
    await copy(rig.log, follower);
    expect(send(rig, 2, {}, follower)).toBe('UNKNOWN_PRODUCER');
    send(rig, 4);
    await follower.importProducers(rig.log.exportProducers(follower.endOffset));
    await rig.restart('powerCut');
    follower = await openFollower();
    expect([send(rig, 2, {}, follower), send(rig, 0, { id: 2 }, follower), follower.endOffset]).toEqual([2, 5, 7]);
    expect([send(rig, 4, {}, follower), follower.endOffset]).toEqual([7, 9]);
  })(),
);

test(
  'learns its producers from the batches when the checkpoint is lost',
  simulated({}, async (rig) => {
    for (const n of range(0, 30)) send(rig, 2 * n);
    await rig.restart('close', () => rig.remove(`${LOG_PATH}/checkpoint.0`, `${LOG_PATH}/checkpoint.1`));
    expect([send(rig, 40), rig.log.endOffset]).toEqual([40, 60]);
  }),
);

test(
  'refuses an import that is not an export, and forgets all on starting afresh',
  simulated({}, async (rig) => {
    send(rig, 0);
    await expect(rig.log.importProducers(new Uint8Array(7))).rejects.toMatchObject({ code: 'BAD_REQUEST' });
    expect(send(rig, 0)).toBe(0);
    await rig.log.restartAt(50);
    expect(thrownBy(() => rig.log.append(batchOf(rig, 2), 1)).code).toBe('UNKNOWN_PRODUCER');
  }),
);
