import { expect, test } from 'vitest';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { recordFromJson, recordToJson } from '../../../protocol/records/record-json.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import { Random } from '../../support/random.ts';
import { randomRecords, thrownBy } from '../samples.ts';

const jsonOf = (record) => JSON.parse(JSON.stringify(recordToJson(decodeRecords(buildBatch([record]))[0], 2)));
const header = (key: string, value: string | null = 'v') => ({ key, value });

test('what is printed is taken back unchanged', () => {
  const random = new Random(1);
  const large = { offset: 500, timestamp: -1, key: null, value: random.bytes(100_001), headers: [] };
  const records = [...randomRecords(random, 500), large];
  const lines = records.map((record) => JSON.stringify(recordToJson(record, 0)));
  const again = buildBatch(lines.map((line) => recordFromJson(JSON.parse(line))));
  expect(Buffer.compare(again, buildBatch(records))).toBe(0);
});

test('text stays text, with its byte order mark, and other bytes become base64', () => {
  const common = { partition: 2, offset: 0, timestamp: 9, headers: {} };
  expect(jsonOf({ key: null, value: '\ufeffa', timestamp: 9 })).toEqual({ ...common, key: null, value: '\ufeffa' });
  expect(jsonOf({ key: Uint8Array.of(255), value: '', timestamp: 9 })).toEqual({
    ...common,
    keyBase64: '/w==',
    value: '',
  });
});

test.each([
  { name: 'names repeat', headers: [header('a'), header('a')] },
  { name: 'an object would reorder them', headers: [header('a'), header('1')] },
  { name: 'a value is null', headers: [header('a', null)] },
])('headers are a list when $name', ({ headers }) => {
  expect(jsonOf({ headers }).headers).toEqual(headers);
});

test('a header named __proto__ is a header like any other', () => {
  const headers = [header('__proto__'), header('b')];
  expect(JSON.stringify(jsonOf({ headers }).headers)).toBe('{"__proto__":"v","b":"v"}');
  expect(recordFromJson(jsonOf({ headers })).headers).toEqual(headers);
});

test.each([
  ['"text"', /must be an object .* not the text "text"/],
  ['[]', /not a list/],
  ['{"key":"k"}', /needs "value"/],
  ['{"vaule":"v"}', /no field "vaule"\. Did you mean "value"\?/],
  ['{"value":"v","header":{}}', /Did you mean "headers"/],
  ['{"valuebase64":""}', /Did you mean "valueBase64"/],
  ['{"customer":7}', /no field "customer".*your data goes in "value"/],
  ['{"value":{"a":1}}', /"value" must be text or null, not an object/],
  ['{"value":"v","key":7}', /"key" must be text or null, not 7/],
  ['{"value":"v","valueBase64":"dg=="}', /not both/],
  ['{"valueBase64":"d*g="}', /"valueBase64" is not base64/],
  ['{"value":"\\ud800"}', /half of a surrogate pair/],
  ['{"value":"v","timestamp":"2025-01-01"}', /"timestamp" must be whole milliseconds/],
  ['{"value":"v","partition":-1}', /"partition" must be a whole number/],
  ['{"value":"v","headers":"a"}', /"headers" must be an object or a list/],
  ['{"value":"v","headers":{"a":1}}', /"headers.a" must be text/],
  ['{"value":"v","headers":[{"value":"v"}]}', /"headers\[0\]" needs a "key"/],
  ['{"value":"v","headers":[{"key":"a","valu":"v"}]}', /"headers\[0\]" has no field "valu"/],
])('%s is refused with the reason', (line, message) => {
  const error = thrownBy(() => recordFromJson(JSON.parse(line)));
  expect(error).toMatchObject({ code: 'INVALID_RECORD', message: expect.stringMatching(message) });
});
