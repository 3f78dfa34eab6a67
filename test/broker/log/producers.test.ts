import { expect, test } from 'vitest';
import * as batch from '../../../protocol/batch.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../../protocol/messages.ts';
import { copy, DAY, LOG_PATH, NO_EVENTS, ORDERS, range, simulated, thrownBy } from './support.ts';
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
  "gives a repeat its original's place and time",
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

test(
  'forgets the producer that appended least recently',
  simulated({ tuning: { maxProducers: 2 } }, async (rig) => {
    for (const [id, sequence] of [
      [1, 0],
      [2, 0],
      [1, 2],
    ] as const)
      send(rig, sequence, { id });
    await rig.restart('close');
    send(rig, 0, { id: 3 });
    expect([send(rig, 2, { id: 2 }), send(rig, 0, { id: 1 })]).toEqual(['UNKNOWN_PRODUCER', 0]);
  }),
);

test.for([
  { name: 'retention', settings: { retentionMs: DAY } },
  { name: 'compaction', settings: { cleanup: 'compact' as const } },
])('remembers a batch that $name removed, and passes it to a new copy', ({ settings }) =>
  simulated({ settings }, async (rig) => {
    for (const sequence of [0, 2]) send(rig, sequence);
    await rig.write([{ key: 'k', value: 'newer' }]);
    await rig.jump(DAY);
    await rig.restart('powerCut');
    expect(rig.log.sizeBytes).toBeLessThan(100);
    expect(send(rig, 2)).toBe(2);

    const openCopy = () => rig.directory.open({ ...ORDERS, topic: 'copy' }, rig.settings, NO_EVENTS);
    let follower = await openCopy();
    await follower.restartAt(rig.log.startOffset);
    send(rig, 0, { id: 2 });
    await rig.settle();
    await copy(rig.log, follower);
    expect(send(rig, 2, {}, follower)).toBe('UNKNOWN_PRODUCER');
    send(rig, 4);
    await follower.importProducers(rig.log.exportProducers(follower.endOffset));
    await rig.restart('powerCut');
    follower = await openCopy();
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
