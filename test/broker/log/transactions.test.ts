import { expect, test } from 'vitest';
import type { Log } from '../../../broker/log/log.ts';
import { committedOnly } from '../../../broker/log/transactions/committed.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { bytesOf, DAY, fileOf, HOUR, LOG_PATH, range, readAll, recordsIn, simulated, thrownBy } from './support.ts';
import type { Rig } from './support.ts';

const idOf = (producer: number) => batch.joinProducerId(0, producer);

async function send(rig: Rig, producer: number, value: string, key = 'key') {
  await rig.log.raiseFormat();
  const from = { idHigh: 0, idLow: producer, epoch: 0, sequence: 0, transactional: true };
  rig.log.append(rig.batch([{ key, value }], { producer: from }), 1);
  await rig.settle();
}

async function end(rig: Rig, producer: number, commit: boolean) {
  rig.log.appendMarker({ producerId: idOf(producer), epoch: 1, commit, coordinatorEpoch: 1 }, 1);
  await rig.settle();
}

/** Those of even producers commit. */
async function alternate(rig: Rig, count: number, key?: string) {
  for (const producer of range(1, count + 1)) {
    await send(rig, producer, `${producer}`, key);
    await end(rig, producer, producer % 2 === 0);
  }
}

async function committed(log: Log, from = log.startOffset) {
  const values = [];
  for (let offset = from, read; (read = await log.readStable(offset, 700));) {
    const bytes = committedOnly(await bytesOf(read), read.aborted ?? []);
    values.push(...recordsIn(bytes).map(({ value }) => value));
    offset = batch.endOffset([...batch.batchesIn(bytes)].at(-1)!);
  }
  return values;
}

test(
  'a log keeps format 1 until its first transaction',
  simulated({}, async (rig) => {
    const stored = () => JSON.parse(Buffer.from(rig.volume.peek(`${LOG_PATH}/partition.json`)!).toString()).format;
    await rig.fill(30);
    expect([(await rig.restart('close')).format, stored()]).toEqual([1, 1]);
    await send(rig, 1, 'open');
    expect([(await rig.restart('powerCut')).format, stored()]).toEqual([2, 2]);
  }),
);

test(
  'retention waits for an open transaction, however old',
  simulated({ settings: { retentionMs: HOUR } }, async (rig) => {
    await rig.fill(15);
    await send(rig, 1, 'open');
    await rig.fill(30);
    await rig.jump(2 * DAY);
    expect(rig.log.stableOffset).toBe(15);
    expect(rig.log.startOffset).toBeLessThanOrEqual(15);
    await end(rig, 1, true);
    await rig.jump(2 * DAY);
    expect(rig.log.startOffset).toBe(47);
  }),
);

test(
  'a volume that refuses records, even those that are owed, still takes the marker of an open transaction',
  simulated({ capacityBytes: 200_000 }, async (rig) => {
    await send(rig, 1, 'open');
    while (!rig.log.full) await rig.fill(1);
    const marker = { producerId: idOf(2), epoch: 1, commit: true, coordinatorEpoch: 1 };
    const unwanted = () => range(0, 1000).forEach(() => rig.log.appendMarker(marker, 1));
    expect(thrownBy(unwanted)).toMatchObject({ code: 'DISK_FULL' });
    await end(rig, 1, true);
    expect(rig.log.stableOffset).toBe(rig.log.endOffset);
  }),
);

test.for(['lost', 'damaged'])('an index of aborted transactions that is %s is built again', (how) =>
  simulated({ tuning: { abortedPerFile: 2 } }, async (rig) => {
    await alternate(rig, 12);
    await rig.pass(10_000);
    await rig.restart('close', async () => {
      const [file] = rig.volume.files().filter((path) => path.endsWith('.txnindex'));
      if (how === 'lost') await rig.remove(file!);
      else rig.edit(file!, (bytes) => bytes.with(17, 9));
    });
    await rig.settle();
    expect(await committed(rig.log)).toEqual(['2', '4', '6', '8', '10', '12']);
  })(),
);

test(
  'records whose marker may be among damaged bytes are reported, and shown neither as committed nor as absent',
  simulated({}, async (rig) => {
    await send(rig, 1, 'in doubt');
    const position = rig.log.sizeBytes;
    await end(rig, 1, false);
    await rig.fill(20);
    await rig.restart('close', async () => {
      rig.edit(fileOf(0), (bytes) => bytes.with(position + 65, 0x55));
      await rig.remove(`${LOG_PATH}/checkpoint.0`, `${LOG_PATH}/checkpoint.1`);
    });
    await rig.settle();
    await expect(committed(rig.log)).rejects.toMatchObject({ code: 'DATA_DAMAGED', details: { from: 0, to: 2 } });
    expect(await committed(rig.log, 2)).toHaveLength(20);
  }),
);

test(
  "compaction keeps a key's last committed value, not a later aborted one, and in the end only that one's marker",
  simulated({ settings: { cleanup: 'compact', minCompactionLagMs: HOUR } }, async (rig) => {
    await alternate(rig, 7);
    rig.log.allowTombstoneRemoval(Infinity);
    for (const day of range(0, 4)) {
      await rig.write([{ key: 'other', value: `day ${day}` }]);
      await rig.jump(2 * DAY);
      expect((await committed(rig.log))[0]).toBe('6');
    }
    expect((await readAll(rig.log)).map(({ offset }) => offset)).toEqual([10, 11, 17]);
  }),
);

test(
  'a repair that truncates a committed marker opens its transaction again',
  simulated({}, async (rig) => {
    await alternate(rig, 2);
    expect(rig.log.openTransaction(idOf(2))).toBeUndefined();
    await rig.log.truncate(3);
    expect(rig.log.openTransaction(idOf(2))).toMatchObject({ firstOffset: 2 });
    expect(rig.log.stableOffset).toBe(2);
  }),
);
