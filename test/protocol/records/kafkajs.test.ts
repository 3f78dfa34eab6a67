import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import * as batch from '../../../protocol/records/batch.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { checkBatch } from '../../../protocol/records/batch-check.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import { murmur2, partitionForKey } from '../../../protocol/records/murmur2.ts';
import { decodeRecords, filterBatch } from '../../../protocol/records/records.ts';
import { Random } from '../../support/random.ts';
import { TIME, randomRecords, randomText, utf8 } from '../samples.ts';

const internal = (path: string) => createRequire(import.meta.url)(`kafkajs/src/${path}`);
const { RecordBatch } = internal('protocol/recordBatch/v0');
const Record = internal('protocol/recordBatch/record/v0');
const decodeBatch = internal('protocol/recordBatch/v0/decoder');
const Decoder = internal('protocol/decoder');

const buffer = (bytes: Uint8Array | null) => bytes && Buffer.from(bytes);
const plain = (bytes: Buffer | null) => bytes && Uint8Array.from(bytes);

// kafkajs holds headers in an object and cannot write a null one.
const records = randomRecords(new Random(1), 200).map((record) => ({
  ...record,
  headers: record.headers.map(({ key, value }, i) => ({ key: `h${i}${key}`, value: value ?? utf8('') })),
}));

async function theirDecoding(bytes: Uint8Array) {
  const decoded = await decodeBatch(new Decoder(Buffer.from(bytes)));
  const read = decoded.records.map((record) => ({
    offset: Number(record.offset),
    timestamp: Number(record.timestamp),
    key: plain(record.key),
    value: plain(record.value),
    headers: Object.entries<Buffer>(record.headers).map(([key, value]) => ({ key, value: plain(value) })),
  }));
  return { ...decoded, records: read };
}

// These are the codecs that kafkajs has built in. Kafka's own code checks all five, in test/interop.
describe.each(['none', 'gzip'] as const)('with codec %s', (codec) => {
  const producer = { idHigh: 0x12345678, idLow: 0x9abcdef0, epoch: 7, sequence: 41 };
  const producerId = String(0x123456789abcdef0n);

  test('a batch that kafkajs encodes passes the check and decodes', async () => {
    const firstTimestamp = records[0].timestamp;
    const encoded = await RecordBatch({
      compression: CODECS.indexOf(codec),
      firstTimestamp,
      maxTimestamp: Math.max(...records.map((record) => record.timestamp)),
      lastOffsetDelta: records.length - 1,
      partitionLeaderEpoch: -1,
      producerId,
      producerEpoch: 7,
      firstSequence: 41,
      records: records.map(({ offset, timestamp, key, value, headers }) =>
        Record({
          offsetDelta: offset,
          timestampDelta: timestamp - firstTimestamp,
          key: buffer(key),
          value: buffer(value),
          headers: Object.fromEntries(headers.map((header) => [header.key, buffer(header.value)])),
        }),
      ),
    });
    expect(checkBatch(encoded.buffer).recordCount).toBe(records.length);
    expect(decodeRecords(encoded.buffer)).toEqual(records);
    if (codec === 'none') expect(buildBatch(records, { producer })).toEqual(plain(encoded.buffer));
  });

  test('kafkajs decodes ours: whole, thinned, and with an append time', async () => {
    const bytes = buildBatch(records, { codec, producer });
    batch.stampBaseOffset(bytes, 0, 2 ** 40);
    batch.stampLeaderEpoch(bytes, 0, 5);
    const stored = records.map((record) => ({ ...record, offset: record.offset + 2 ** 40 }));
    const header = { producerId, producerEpoch: 7, firstSequence: 41, partitionLeaderEpoch: 5 };
    expect(await theirDecoding(bytes)).toMatchObject({ ...header, records: stored });

    const odd = ({ offset }) => offset % 2 === 1;
    expect(await theirDecoding(filterBatch(bytes, 0, odd))).toMatchObject({ ...header, records: stored.filter(odd) });

    batch.stampAppendTime(bytes, 0, TIME);
    expect((await theirDecoding(bytes)).records).toEqual(stored.map((record) => ({ ...record, timestamp: TIME })));
  });
});

test('CRC-32C agrees with kafkajs on both sides of the switch to hardware', () => {
  expect(crc32c(utf8('123456789'))).toBe(0xe3069283);
  const bytes = new Random(2).bytes(5000);
  for (const length of [0, 1, 15, 16, 17, 255, 256, 257, 4990]) {
    const theirs = internal('protocol/recordBatch/crc32C')(Buffer.from(bytes.subarray(3, 3 + length)));
    expect(crc32c(bytes, 3, 3 + length)).toBe(theirs);
  }
});

test("keys go to the partitions that kafkajs's Java-compatible partitioner picks", () => {
  const random = new Random(3);
  const theirHash = internal('producer/partitioners/default/murmur2');
  for (const key of ['k'.repeat(2000), ...Array.from({ length: 300 }, () => randomText(random, 4))]) {
    expect(murmur2(utf8(key))).toBe(theirHash(Buffer.from(key)));
    const partition = (theirHash(Buffer.from(key)) & 0x7fffffff) % 12;
    expect([partitionForKey(key, 12), partitionForKey(utf8(key), 12)]).toEqual([partition, partition]);
  }
});
