import { expect, test } from 'vitest';
import { Field, MAX_BATCH_ENTRIES, stampCrc } from '../../../protocol/records/batch.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { checkBatch } from '../../../protocol/records/batch-check.ts';
import { concat, writeInt16, writeInt32, writeInt64 } from '../../../protocol/bytes.ts';
import { MAX_INFLATED_BYTES, compress } from '../../../protocol/codecs/codecs.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import { TIME, batchAround, thrownBy } from '../samples.ts';

/** Length 7, no attributes, both deltas 0, a null key, the value "a", no headers. Varints are doubled. */
const RECORD = [14, 0, 0, 0, 1, 2, 97, 0];
const HUGE = [0xfe, 0xff, 0xff, 0xff, 0x0f];
const record = (...fields: number[]) => [2 * fields.length, ...fields];
const refusal = (code: string, message: RegExp) => ({ code, message: expect.stringMatching(message) });

test('accepts a record written by hand', () => {
  expect(checkBatch(batchAround(RECORD))).toEqual({ recordCount: 1, hasNullKey: true, maxTimestamp: 0 });
});

test.each([
  { name: 'fewer records than it counts', body: RECORD, count: 2, want: /claims 2 records, but has 1/ },
  { name: 'more records than it counts', body: [...RECORD, ...RECORD], want: /8 bytes follow/ },
  { name: 'no bytes for its record', body: [], want: /but has 0/ },
  { name: 'a record longer than the batch', body: [...HUGE, ...RECORD.slice(1)], want: /claims 2147483647 bytes/ },
  { name: 'a record of negative length', body: [13, ...RECORD.slice(1)], want: /claims -7 bytes/ },
  { name: 'a record with bytes to spare', body: record(0, 0, 0, 1, 1, 0, 0), want: /do not add up/ },
  { name: 'a record that ends early', body: record(0, 0, 0, 1, 1), want: /do not add up/ },
  { name: 'a key longer than its record', body: record(0, 0, 0, ...HUGE, 1, 0), want: /field that claims/ },
  { name: 'a value of length -2', body: record(0, 0, 0, 1, 3, 0), want: /claims -2 bytes/ },
  { name: 'two billion headers', body: record(0, 0, 0, 1, 1, ...HUGE), want: /claims 2147483647 headers/ },
  { name: 'a negative header count', body: record(0, 0, 0, 1, 1, 1), want: /claims -1 headers/ },
  { name: 'a null header name', body: record(0, 0, 0, 1, 1, 2, 1, 1), want: /name is not UTF-8/ },
  { name: 'a header name that is not text', body: record(0, 0, 0, 1, 1, 2, 2, 0xff, 1), want: /name is not UTF-8/ },
  { name: 'a repeated offset', body: [...RECORD, ...RECORD], count: 2, want: /record 2 of 2 has offset delta 0/ },
  { name: 'an offset past its last', body: record(0, 0, 2, 1, 1, 0), want: /offset delta 1/ },
  { name: 'an endless length', body: Array(20).fill(0x80), want: /longer than 32 bits/ },
  { name: 'an endless timestamp', body: record(0, ...Array(20).fill(0x80)), want: /beyond 2\^53/ },
])('broker and reader refuse a batch with $name', ({ body, count, want }) => {
  const plain = batchAround(body, { count });
  const packed = batchAround(compress('zstd', Uint8Array.from(body)), { count, codec: 'zstd' });
  for (const bytes of [plain, packed]) {
    expect(thrownBy(() => checkBatch(bytes))).toMatchObject(refusal('INVALID_BATCH', want));
    expect(thrownBy(() => decodeRecords(bytes))).toMatchObject(refusal('INVALID_BATCH', want));
  }
});

test.each<[string, (bytes: Uint8Array) => unknown, string, RegExp]>([
  ['an older format', (b) => (b[Field.magic] = 1), 'INVALID_BATCH', /magic/],
  ['a transaction but no producer', (b) => writeInt16(b, Field.attributes, 0x10), 'INVALID_BATCH', /no producer id/],
  ['a control marker', (b) => writeInt16(b, Field.attributes, 0x20), 'INVALID_BATCH', /control batch/],
  ['an unknown codec', (b) => writeInt16(b, Field.attributes, 5), 'UNSUPPORTED_CODEC', /number 5/],
  ['spare offsets', (b) => writeInt32(b, Field.lastOffsetDelta, 9), 'INVALID_BATCH', /2 records in 10 offsets/],
  ['no records', (b) => writeInt32(b, Field.recordCount, 0), 'INVALID_BATCH', /0 records/],
  ['a producer id but no sequence', (b) => writeInt64(b, Field.producerId, 1), 'INVALID_BATCH', /no sequence/],
])('the broker refuses a batch with %s', (_name, change, code, message) => {
  const bytes = buildBatch([{ timestamp: TIME }, { timestamp: TIME + 1 }]);
  change(bytes);
  stampCrc(bytes);
  expect(thrownBy(() => checkBatch(bytes))).toMatchObject(refusal(code, message));
});

test.each<[string, (bytes: Uint8Array) => unknown]>([
  ['an append time of its own', (b) => writeInt16(b, Field.attributes, 0x08)],
  ['a delete horizon', (b) => writeInt16(b, Field.attributes, 0x40)],
  ['attributes that mean nothing', (b) => writeInt16(b, Field.attributes, 0x8100)],
  ['no largest time', (b) => writeInt64(b, Field.maxTimestamp, -1)],
  ['too low a largest time', (b) => writeInt64(b, Field.maxTimestamp, TIME)],
  ['too high a largest time', (b) => writeInt64(b, Field.maxTimestamp, 2 * TIME)],
])("the broker corrects a producer's header with %s", (_name, change) => {
  const build = () => buildBatch([{ timestamp: TIME }, { timestamp: TIME + 1 }]);
  const bytes = build();
  change(bytes);
  stampCrc(bytes);
  expect(checkBatch(bytes).maxTimestamp).toBe(TIME + 1);
  expect(bytes).toEqual(build());
});

test.each<[string, (bytes: Uint8Array) => unknown, RegExp]>([
  ['a delete horizon', (b) => writeInt16(b, Field.attributes, 0x40), /attributes 0x40/],
  ['too low a largest time', (b) => writeInt64(b, Field.maxTimestamp, TIME), /largest timestamp/],
  ['too high a largest time', (b) => writeInt64(b, Field.maxTimestamp, 2 * TIME), /largest timestamp/],
])('a stored batch with %s is refused, not changed', (_name, change, message) => {
  const bytes = buildBatch([{ timestamp: TIME }, { timestamp: TIME + 1 }]);
  change(bytes);
  stampCrc(bytes);
  expect(thrownBy(() => checkBatch(bytes, 'stored'))).toMatchObject(refusal('INVALID_BATCH', message));
});

test('times before 1970 are kept, and count as no time', () => {
  const bytes = buildBatch([{ timestamp: TIME }, { timestamp: TIME + 1 }]);
  writeInt64(bytes, Field.baseTimestamp, -9);
  stampCrc(bytes);
  expect([checkBatch(bytes).maxTimestamp, checkBatch(bytes, 'stored').maxTimestamp]).toEqual([-1, -1]);
  expect(decodeRecords(bytes).map(({ timestamp }) => timestamp)).toEqual([-9, -8]);
});

test('the broker refuses anything but exactly one batch', () => {
  const bytes = batchAround(RECORD);
  const cuts = Array.from(bytes, (_, length) => bytes.subarray(0, length));
  for (const wrong of [...cuts, concat([bytes, bytes])]) {
    expect(thrownBy(() => checkBatch(wrong))).toMatchObject({ code: 'INVALID_BATCH' });
  }
});

test('a changed byte is a retriable error', () => {
  const bytes = batchAround(RECORD);
  bytes[bytes.length - 2] ^= 1;
  expect(thrownBy(() => checkBatch(bytes))).toMatchObject({ code: 'CORRUPT_BATCH', retriable: true });
});

test('broker and reader refuse a small batch that would become too many bytes or objects', () => {
  const inflating = batchAround(compress('zstd', new Uint8Array(MAX_INFLATED_BYTES + 1)), { codec: 'zstd' });
  const headers = Array(MAX_BATCH_ENTRIES / 2).fill({ key: '', value: null });
  const half = buildBatch([{ headers }]).subarray(Field.recordCount + 4);
  const twice = concat([half, half]);
  twice[half.length + half.indexOf(0) + 2] = 2;
  const manyHeaders = batchAround(compress('zstd', twice), { count: 2, codec: 'zstd' });
  for (const bytes of [inflating, manyHeaders, batchAround(RECORD, { count: 2 ** 31 - 1 })]) {
    expect(bytes.length).toBeLessThan(4096);
    expect(thrownBy(() => checkBatch(bytes))).toMatchObject({ code: 'TOO_LARGE' });
    expect(thrownBy(() => decodeRecords(bytes))).toMatchObject({ code: 'TOO_LARGE' });
  }
});
