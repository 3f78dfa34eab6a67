import { createCipheriv } from 'node:crypto';
import { expect, test } from 'vitest';
import { compress as zstd } from 'zstd-napi';
import * as batch from '../../../protocol/records/batch.ts';
import { concat, writeInt16, writeInt32 } from '../../../protocol/bytes.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { MAX_BATCH_BYTES } from '../../../protocol/frame.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import { Random } from '../../support/random.ts';
import { bytesOf, DAY, HOUR, simulated } from '../../broker/log/support.ts';
import type { Rig } from '../../broker/log/support.ts';

const MIB = 1024 * 1024;
const BIG = { settings: { cleanup: 'compact', maxBatchBytes: MAX_BATCH_BYTES, segmentBytes: MIB } } as const;

const noise = (bytes: number) =>
  createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(bytes));

/** As a producer with its own settings for zstd would send it. */
function packed(plain: Uint8Array, pack: (records: Uint8Array) => Uint8Array) {
  const bytes = concat([plain.subarray(0, batch.BATCH_HEADER_BYTES), pack(plain.subarray(batch.BATCH_HEADER_BYTES))]);
  writeInt16(bytes, batch.Field.attributes, CODECS.indexOf('zstd'));
  writeInt32(bytes, batch.Field.length, bytes.length - batch.BATCH_PREFIX_BYTES);
  batch.stampCrc(bytes);
  return bytes;
}

async function stored({ log }: Rig) {
  const records = [];
  for (let offset = 0, read; (read = await log.read(offset, log.endOffset, 1));) {
    const bytes = await bytesOf(read);
    expect(bytes.length).toBeLessThanOrEqual(MAX_BATCH_BYTES);
    records.push(...decodeRecords(bytes));
    offset = batch.endOffset(bytes);
  }
  return records;
}

test(
  'compacts a batch that only a long window keeps under the limit',
  simulated(BIG, async (rig) => {
    const value = noise(9 * MIB);
    const plain = rig.batch([{ key: 'old', value: 'x' }, ...['a', 'b'].map((key) => ({ key, value }))]);
    const long = { windowLog: 25, enableLongDistanceMatching: true };
    rig.log.append(
      packed(plain, (records) => zstd(records, long)),
      1,
    );
    await rig.write([{ key: 'old', value: 'y' }]);
    await rig.jump(HOUR);
    const records = await stored(rig);
    expect([records.map(({ offset }) => offset), new Set(rig.compactions)]).toEqual([[1, 2, 3], new Set(['done'])]);
    expect(value.equals(records[1]!.value)).toBe(true);
  }),
);

test(
  'leaves a batch whole that it cannot compress as well, and keeps the tombstones after it until it can',
  simulated(BIG, async (rig) => {
    const random = new Random(1);
    const text = Array.from({ length: 40_000 }, () => `word${random.int(0, 3000)}`).join(' ');
    const build = (noiseBytes: number) =>
      packed(
        rig.batch([
          { key: 'deleted', value: 'x' },
          { key: 'text', value: text },
          { key: 'noise', value: noise(noiseBytes) },
        ]),
        (records) =>
          concat([
            zstd(records.subarray(0, text.length), { compressionLevel: 19 }),
            zstd(records.subarray(text.length)),
          ]),
      );
    const nearly = build(15 * MIB + MAX_BATCH_BYTES - build(15 * MIB).length - 100);
    expect(MAX_BATCH_BYTES - nearly.length).toBeLessThan(200);
    rig.log.append(nearly, 1);
    await rig.write([null, 'old', 'new'].map((value) => ({ key: value ? 'other' : 'deleted', value })));
    const offsetsLater = async () => {
      for (const wait of [HOUR, DAY]) {
        rig.log.allowTombstoneRemoval(Infinity);
        await rig.jump(wait);
      }
      return (await stored(rig)).map(({ offset }) => offset);
    };
    expect([await offsetsLater(), rig.log.cleanedOffset]).toEqual([[0, 1, 2, 3, 5], 0]);
    await rig.write([{ key: 'noise', value: 'small' }]);
    expect([await offsetsLater(), new Set(rig.compactions)]).toEqual([[1, 5, 6], new Set(['done'])]);
  }),
);
