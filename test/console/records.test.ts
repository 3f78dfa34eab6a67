import fc from 'fast-check';
import { expect, test } from 'vitest';
import { cluesOf, matcherOf } from '../../console/records/matcher.ts';
import type { Criteria } from '../../console/records/matcher.ts';
import { formatCursor, parseCursor, parsePlace, parsePosition } from '../../console/records/positions.ts';
import { excerptOf } from '../../console/records/row.ts';
import { indentJson, textOf, visible } from '../../console/records/text.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import type { RecordInput } from '../../protocol/records/batch-builder.ts';
import { RecordCursor } from '../../protocol/records/records.ts';

function matches(criteria: Criteria, record: RecordInput) {
  const bytes = Buffer.from(buildBatch([record]));
  const cursor = new RecordCursor().open(bytes);
  cursor.next();
  // The brokers send only what has a clue.
  return (cluesOf(criteria)?.some((clue) => bytes.includes(clue)) ?? true) && matcherOf(criteria)(cursor);
}

test('text is found just where a string search finds it', () => {
  const word = (minLength: number, maxLength: number) =>
    fc.string({ unit: fc.constantFrom('a', 'b', 'ü', '\0'), minLength, maxLength });
  fc.assert(
    fc.property(word(1, 4), word(0, 6), word(0, 30), (text, key, value) => {
      expect(matches({ text }, { key, value })).toBe(key.includes(text) || value.includes(text));
    }),
    { numRuns: 2_000 },
  );
});

const traced = { headers: [{ key: 'trace', value: 'a=b' }] };

test.each<[string, Criteria, RecordInput, boolean]>([
  ['a whole key', { key: 'k1' }, { key: 'k1' }, true],
  ['a part of a key', { key: 'k1' }, { key: 'k12' }, false],
  ['text in a null value', { text: 'null' }, {}, false],
  ['a header by name', { header: 'trace' }, traced, true],
  ['a header with its value', { header: 'trace=a=b' }, traced, true],
  ['a header with another value', { header: 'trace=a' }, traced, false],
  ['one of two criteria', { key: 'k', text: 'x' }, { key: 'k', value: 'y' }, false],
  ['a nested number', { field: 'a.b=42' }, { value: '{"a":{"b":42}}' }, true],
  ['a number in a string', { field: 'a=42' }, { value: '{"a":"42"}' }, true],
  ['a quoted string', { field: 'a = "x y"' }, { value: '{"a":"x y"}' }, true],
  ['the value in another field', { field: 'a=42' }, { value: '{"a":1,"b":42}' }, false],
  ['any item of a list', { field: 'items.sku=B' }, { value: '{"items":[{"sku":"A"},{"sku":"B"}]}' }, true],
  ['another item than the one named', { field: 'tags.0=b' }, { value: '{"tags":["a","b"]}' }, false],
  ['a name with a dot', { field: 'http.status=500' }, { value: '{"http.status":500}' }, true],
  ['an escaped string', { field: 'a=ü' }, { value: '{"a":"\\u00fc"}' }, true],
  ['an escaped slash', { field: 'a=x/y' }, { value: '{"a":"x\\/y"}' }, true],
  ['a long text', { text: '😀'.repeat(300) }, { value: '😀'.repeat(301) }, true],
  ['a long number', { field: 'a=9007199254740993' }, { value: '{"a":9007199254740993}' }, true],
  ['one that rounds to it', { field: 'a=9007199254740993' }, { value: '{"a":9007199254740992,"b":"\\n"}' }, false],
  ['a value that is not JSON', { field: 'a=1' }, { value: 'a=1' }, false],
])('matching %s', (_, criteria, record, expected) => {
  expect(matches(criteria, record)).toBe(expected);
});

test('JSON is indented as the language would, and other text is left alone', () => {
  fc.assert(
    fc.property(fc.array(fc.jsonValue({ maxDepth: 5 })), (json) => {
      expect(indentJson(JSON.stringify(json))).toBe(JSON.stringify(json, null, 2));
    }),
  );
  expect(['{"a":', '12', 'text'].map(indentJson)).toEqual([undefined, undefined, undefined]);
  expect(indentJson('['.repeat(2_000) + ']'.repeat(2_000))!.length).toBeLessThan(250_000);
});

test('an excerpt has no half character, and bytes that are not text become hexadecimal', () => {
  expect(textOf(excerptOf(Buffer.from('aü'), 2)!)).toEqual({ text: 'a', binary: false });
  expect(textOf(excerptOf(Uint8Array.of(0xff, 1), 9)!)).toEqual({ text: 'ff 01', binary: true });
});

test('characters without a shape get one', () => {
  expect(visible('a\0\n\u202e\ufeff👩‍💻')).toBe('a‹NUL›‹LF›‹U+202E›‹U+FEFF›👩‍💻');
  expect(visible('a\r\n', '\n')).toBe('a‹CR›\n');
});

test('places, offsets and cursors are taken back as they are printed', () => {
  const place = { partition: 3, offset: 4321 };
  expect(['3 / 4321', '3/4,321', '3 /', '4321'].map(parsePlace)).toEqual([place, place, undefined, undefined]);
  expect(parsePosition(' 4,321 ', 0)).toBe(4321);
  const cursor = new Map([
    [0, 12],
    [10, 2 ** 53 - 1],
  ]);
  expect(parseCursor(formatCursor(cursor))).toEqual(cursor);
  expect(() => parseCursor('0.12_1')).toThrow('damaged');
});
