import { describe, expect, test } from 'vitest';
import * as batch from '../../../protocol/records/batch.ts';
import { BatchBuilder, buildBatch } from '../../../protocol/records/batch-builder.ts';
import { checkBatch } from '../../../protocol/records/batch-check.ts';
import { concat } from '../../../protocol/bytes.ts';
import { CODECS, MAX_INFLATED_BYTES } from '../../../protocol/codecs/codecs.ts';
import { decodeRecords, filterBatch } from '../../../protocol/records/records.ts';
import { Random } from '../../support/random.ts';
import { TIME, randomRecords, randomText, thrownBy, utf8 } from '../samples.ts';

const producer = { idHigh: 0x7fffffff, idLow: 0xfffffffe, epoch: 3, sequence: batch.MAX_SEQUENCE - 1 };

describe('a header', () => {
  test('gives back what was stamped, wherever the batch lies', () => {
    const bytes = concat([new Uint8Array(7), buildBatch(randomRecords(new Random(1), 4), { codec: 'lz4' })]);
    expect(batch.hasProducer(bytes, 7)).toBe(false);
    batch.stampProducer(bytes, 7, producer);
    batch.stampBaseOffset(bytes, 7, 2 ** 53 - 5);
    batch.stampLeaderEpoch(bytes, 7, 2 ** 31 - 1);
    const { baseOffset, endOffset, leaderEpoch, producerIdHigh, producerIdLow, producerEpoch } = batch;
    const readers = [baseOffset, endOffset, leaderEpoch, producerIdHigh, producerIdLow, producerEpoch];
    expect(readers.map((read) => read(bytes, 7))).toEqual([
      2 ** 53 - 5,
      2 ** 53 - 1,
      2 ** 31 - 1,
      0x7fffffff,
      0xfffffffe,
      3,
    ]);
    const lastSequence = batch.addToSequence(batch.baseSequence(bytes, 7), batch.lastOffsetDelta(bytes, 7));
    expect([batch.baseSequence(bytes, 7), lastSequence]).toEqual([producer.sequence, 1]);
    expect([batch.hasProducer(bytes, 7), batch.codecOf(bytes, 7), batch.batchProblem(bytes, 7)]).toEqual([
      true,
      'lz4',
      undefined,
    ]);
  });

  test('refuses offsets that a number cannot hold exactly', () => {
    const bytes = buildBatch([{}, {}]);
    for (const offset of [2 ** 53 - 2, 2 ** 53, -1, 0.5]) {
      expect(thrownBy(() => batch.stampBaseOffset(bytes, 0, offset))).toMatchObject({ code: 'INVALID_BATCH' });
    }
    new DataView(bytes.buffer, bytes.byteOffset).setBigInt64(0, 2n ** 53n + 1n);
    expect(thrownBy(() => batch.baseOffset(bytes))).toMatchObject({ code: 'INVALID_BATCH' });
    expect(batch.headerProblem(bytes)).toMatch(/offsets from/);
  });

  test('with an append time gives it to every record', () => {
    const bytes = buildBatch(randomRecords(new Random(2), 3), { codec: 'zstd' });
    batch.stampAppendTime(bytes, 0, TIME + 5);
    expect(batch.hasValidCrc(bytes)).toBe(true);
    expect(decodeRecords(bytes).map((record) => record.timestamp)).toEqual([TIME + 5, TIME + 5, TIME + 5]);
  });
});

test('iterating gives whole batches, and stops with an error at one that is cut off or changed', () => {
  const parts = [buildBatch([{ value: 'a' }]), buildBatch([{ value: 'bb' }])];
  const bytes = concat(parts);
  expect([...batch.batchesIn(bytes)]).toEqual(parts);
  const error = { code: 'CORRUPT_BATCH', details: { position: parts[0].length } };
  expect(thrownBy(() => [...batch.batchesIn(bytes.subarray(0, -1))])).toMatchObject(error);
  bytes[bytes.length - 2] ^= 1;
  expect(thrownBy(() => [...batch.batchesIn(bytes)])).toMatchObject(error);
});

describe('the builder', () => {
  test.each(CODECS)('makes %s batches that pass the check and decode to the same records', (codec) => {
    const random = new Random(3);
    for (const count of [1, 2, 70, 900]) {
      const records = randomRecords(random, count);
      const bytes = buildBatch(records, { codec });
      expect(checkBatch(bytes)).toEqual({
        recordCount: count,
        hasNullKey: records.some((record) => record.key === null),
        maxTimestamp: Math.max(...records.map((record) => record.timestamp)),
      });
      expect(decodeRecords(bytes)).toEqual(records);
    }
  });

  test('stores text as its UTF-8', () => {
    const random = new Random(4);
    const texts = ['', 'a'.repeat(24), 'a'.repeat(25), 'ÿ', '\ud800', `${'x'.repeat(30)}\udc00`];
    texts.push(...Array.from({ length: 200 }, () => randomText(random, 12)));
    const recordOf = (data) => ({ key: data, value: data, headers: [{ key: 'é', value: data }] });
    expect(buildBatch(texts.map(recordOf))).toEqual(buildBatch(texts.map(utf8).map(recordOf)));
  });

  test('keeps timestamps exact at every width of their deltas', () => {
    const edges = Array.from({ length: 53 }, (_, bit) => [2 ** bit - 1, 2 ** bit, 2 ** bit + 1]).flat();
    const last = Number.MAX_SAFE_INTEGER;
    for (const times of [
      [0, ...edges, last, -1],
      [last, ...edges.map((edge) => last - edge), -1],
      [-1, last - 1],
    ]) {
      const bytes = buildBatch(times.map((timestamp) => ({ timestamp })));
      expect(decodeRecords(bytes).map((record) => record.timestamp)).toEqual(times);
    }
  });

  test('keeps keys, values and headers apart at every width of their lengths', () => {
    const sizes = [0, 6, 13, 20].flatMap((bit) => [2 ** bit - 1, 2 ** bit]);
    const records = sizes.flatMap((size) => [
      { key: 'k'.repeat(size), value: 'v', headers: [] },
      { key: 'k', value: 'v'.repeat(size), headers: [{ key: 'h', value: null }] },
    ]);
    const text = (bytes: Uint8Array | null) => Buffer.from(bytes!).toString();
    const decoded = decodeRecords(buildBatch(records));
    expect(decoded.map(({ key, value, headers }) => ({ key: text(key), value: text(value), headers }))).toEqual(
      records,
    );
  });

  test('fills a batch to exactly its limit, and always takes a first record', () => {
    const maxBytes = buildBatch([{ value: 'é' }, { value: 'é' }]).length;
    const counts = [0, maxBytes - 1, maxBytes].map((limit) => {
      const builder = new BatchBuilder({ maxBytes: limit });
      while (builder.append(null, 'é', undefined, 0));
      expect(builder.finish().length).toBe(builder.sizeBytes);
      return builder.count;
    });
    expect(counts).toEqual([1, 1, 2]);
  });

  test('stops at as many records as a reader accepts', () => {
    const builder = new BatchBuilder();
    while (builder.append(null, null, undefined, 0));
    expect(checkBatch(builder.finish()).recordCount).toBe(batch.MAX_BATCH_ENTRIES);
  });

  test.each([
    { name: 'an object as the value', record: [null, { a: 1 }, undefined, 0], code: 'INVALID_RECORD' },
    { name: 'a number as the key', record: [7, 'v', undefined, 0], code: 'INVALID_RECORD' },
    { name: 'a header with no name', record: ['k', 'v', [{ key: null, value: 'v' }], 0], code: 'INVALID_RECORD' },
    { name: 'a fractional time', record: ['k', 'v', undefined, 1.5], code: 'INVALID_TIMESTAMP' },
    { name: 'a time before 1970', record: ['k', 'v', undefined, -2], code: 'INVALID_TIMESTAMP' },
    {
      name: 'more than a batch holds',
      record: [null, new Uint8Array(MAX_INFLATED_BYTES), undefined, 0],
      code: 'TOO_LARGE',
    },
  ])('refuses $name and stays usable', ({ record, code }) => {
    const builder = new BatchBuilder();
    expect(thrownBy(() => builder.append(...(record as Parameters<BatchBuilder['append']>)))).toMatchObject({ code });
    builder.append('k', 'v', undefined, TIME);
    expect(builder.finish()).toEqual(buildBatch([{ key: 'k', value: 'v', timestamp: TIME }]));
  });
});

test('decoded records stay intact when later batches are decoded', () => {
  const first = decodeRecords(buildBatch([{ value: 'first' }], { codec: 'zstd' }));
  decodeRecords(buildBatch([{ value: 'other' }], { codec: 'zstd' }));
  expect(first[0].value).toEqual(utf8('first'));
});

describe.each(CODECS)('thinning a %s batch', (codec) => {
  const records = randomRecords(new Random(5), 40).map((record) => ({ ...record, offset: record.offset + 1000 }));
  const original = () => {
    const bytes = buildBatch(records, { codec, producer });
    batch.stampBaseOffset(bytes, 0, 1000);
    batch.stampLeaderEpoch(bytes, 0, 9);
    return bytes;
  };
  const { baseOffset, endOffset, leaderEpoch, producerIdLow, baseSequence, lastOffsetDelta, batchProblem } = batch;
  const identity = (bytes) =>
    [baseOffset, endOffset, leaderEpoch, producerIdLow, baseSequence, lastOffsetDelta, batchProblem].map((read) =>
      read(bytes),
    );

  test('keeps the chosen records, the offsets it spans and its producer', () => {
    let bytes = original();
    let left = records;
    for (const keep of [({ offset }) => offset % 3 !== 1, ({ offset }) => offset < 1020]) {
      bytes = filterBatch(concat([new Uint8Array(3), bytes]), 3, keep);
      left = left.filter(keep);
      expect(decodeRecords(bytes)).toEqual(left);
      expect(identity(bytes)).toEqual(identity(original()));
      expect(batch.codecOf(bytes)).toBe(codec);
      expect(batch.maxTimestamp(bytes)).toBe(Math.max(...left.map((record) => record.timestamp)));
    }
  });

  test('keeps an append time', () => {
    const bytes = original();
    batch.stampAppendTime(bytes, 0, 77);
    expect(decodeRecords(filterBatch(bytes, 0, ({ offset }) => offset === 1007))).toEqual([
      { ...records[7], timestamp: 77 },
    ]);
  });

  test('to nothing leaves a bare header', () => {
    const bytes = filterBatch(original(), 0, () => false);
    expect([bytes.length, batch.codecOf(bytes), decodeRecords(bytes)]).toEqual([batch.BATCH_HEADER_BYTES, 'none', []]);
    expect(identity(bytes)).toEqual(identity(original()));
    expect(batch.maxTimestamp(bytes)).toBe(batch.maxTimestamp(original()));
  });

  test('changes no byte if every record stays', () => {
    expect(filterBatch(original(), 0, () => true)).toEqual(original());
  });
});
