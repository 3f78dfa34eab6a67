import { describe, expect, test } from 'vitest';
import { readSlice } from '../../../broker/system/slice.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { MAX_RESTORE_GAP } from '../../../protocol/messages/client.ts';
import { batchAt, site } from '../../cli/backup/support.ts';
import { PARTITION, thrice } from '../../sim/scenario.ts';

const altered = (bytes: Uint8Array, change: (bytes: Uint8Array) => unknown) => (change(bytes), bytes);

describe('the restore operation', () => {
  test('puts batches at their offsets on every replica, and producers go on after them', async () => {
    const { plant, write, held, log } = await site();
    expect(await plant([batchAt(100, 'a', 'b'), batchAt(200, 'c')], 100)).toEqual({ endOffset: 201 });
    await write('d');
    expect(await held()).toEqual(thrice('100:a 101:b 200:c 201:d'));
    expect([0, 1, 2].map((broker) => log(broker).startOffset)).toEqual([100, 100, 100]);
  });

  test('stamps the epoch, keeps an append time, and forgets the producer', async () => {
    const { cluster, plant, log, status, call } = await site({ timestamps: 'append' });
    const producer = { idHigh: 1, idLow: 2, epoch: 0, sequence: 0 };
    const old = batchAt(5, 'a');
    batch.stampProducer(old, 0, producer);
    batch.stampAppendTime(old, 0, 777);
    batch.stampLeaderEpoch(old, 0, 99);
    await plant([old]);
    const stored = await cluster.run(
      log(1)
        .read(0, 6, 1_000)
        .then((read) => readSlice(read!.slice)),
    );
    expect([batch.leaderEpoch(stored), batch.maxTimestamp(stored)]).toEqual([status().epoch, 777]);

    const live = buildBatch([{ value: 'b' }], { timestamp: 1_000, producer });
    const { reply } = await cluster.run(call(0, 'produce', { ...PARTITION, acks: 'all' }, live));
    expect(reply.baseOffset).toBe(6);
  });

  test('is not acknowledged before every in-sync replica has it', async () => {
    const { cluster, brokers, call, log } = await site();
    brokers[2]!.clock!.pause();
    let answered = false;
    const answer = call(0, 'restore', { ...PARTITION, offset: 0 }, batchAt(7, 'a')).then(() => (answered = true));
    await cluster.until('two replicas have it', () => log(1).syncedOffset === 8);
    expect(answered).toBe(false);
    brokers[2]!.clock!.resume();
    await cluster.run(answer);
    expect(log(2).syncedOffset).toBe(8);
  });

  test('refuses a bad request whole', async () => {
    const { cluster, plant, call, held } = await site({ cleanup: 'compact', maxBatchBytes: 200 });
    await plant([batchAt(0, 'a')]);
    const at = (offset: number, bytes: Uint8Array) => altered(bytes, () => batch.stampBaseOffset(bytes, 0, offset));
    const lying = altered(batchAt(5, 'x', 'y'), (bytes) => {
      bytes[batch.Field.recordCount + 3] = 1;
      batch.stampCrc(bytes);
    });
    const cases: [string, Uint8Array][] = [
      ['INVALID_BATCH', batchAt(1, 'overlaps')],
      ['INVALID_BATCH', batchAt(3 + MAX_RESTORE_GAP, 'too far')],
      ['INVALID_BATCH', lying],
      ['CORRUPT_BATCH', altered(batchAt(5, 'x'), (bytes) => (bytes[bytes.length - 2]! ^= 1))],
      ['TOO_LARGE', batchAt(5, 'x'.repeat(200))],
      ['KEY_REQUIRED', at(5, buildBatch([{ value: 'x' }], { timestamp: 1 }))],
      ['INVALID_TIMESTAMP', at(5, buildBatch([{ key: 'x' }], { timestamp: cluster.clock.now() + 7_200_000 }))],
    ];
    for (const [code, bad] of cases) await expect(plant([batchAt(1, 'good'), bad])).rejects.toMatchObject({ code });
    const repeat = call(0, 'restore', { ...PARTITION, offset: 0 }, batchAt(0, 'a'));
    await expect(cluster.run(repeat)).rejects.toMatchObject({ code: 'OUT_OF_SEQUENCE', details: { endOffset: 1 } });
    const offsets = call(0, 'restore', { topic: '__consumer_offsets', partition: 0, offset: 0 }, batchAt(0, 'a'));
    await expect(cluster.run(offsets)).rejects.toMatchObject({ code: 'FORBIDDEN' });
    expect(await held()).toEqual(thrice('0:a'));
  });

  test('never moves the start past a record', async () => {
    const { plant, log } = await site();
    await plant([batchAt(10, 'a', 'b'), batchAt(20, 'c')]);
    for (const start of [11, 20, 21, 500]) await plant([], start);
    expect(log(0).startOffset).toBe(0);
  });
});
