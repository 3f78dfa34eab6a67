import { expect, test } from 'vitest';
import { parseKnownFields } from '../../../../broker/listeners/wire/known-fields.ts';
import { WireSession } from '../../../../broker/listeners/wire/session.ts';
import { MemoryBudget } from '../../../../broker/net/memory-budget.ts';
import type { Session } from '../../../../broker/service/session.ts';
import { decodeFrame, Kind, MAX_BATCH_BYTES, MAX_HEADER_BYTES } from '../../../../protocol/frame.ts';
import { integer, list, nullable, object, optional, text } from '../../../../protocol/messages/shape.ts';
import { Random } from '../../../support/random.ts';

const MIB = 1024 * 1024;
const shape = object({ name: text(9), rows: optional(list(nullable(object({ id: integer() })), 2)) });

test.each([
  {
    name: 'keeps known fields',
    json: ' {"n\\u0061me" : "é\\n", "rows": [ {"id": 1e2}, null ] } ',
    want: { name: 'é\n', rows: [{ id: 100 }, null] },
  },
  {
    name: 'drops unknown ones at any depth',
    json: '{"x":[{"name":1}],"rows":[{"y":{},"id":1}]}',
    want: { rows: [{ id: 1 }] },
  },
  { name: 'drops inherited names', json: '{"__proto__":{"name":"a"},"constructor":1}', want: {} },
  { name: 'takes the last of two alike', json: '{"name":[1],"name":"b"}', want: { name: 'b' } },
  { name: 'keeps one item too many', json: '{"rows":[null,null,null,null,null]}', want: { rows: [null, null, null] } },
  {
    name: 'empties a value of the wrong type',
    json: '{"name":{"a":1},"rows":[[1,2]]}',
    want: { name: {}, rows: [[]] },
  },
  { name: 'skips deep nesting', json: `{"x":${'['.repeat(100_000)}${']'.repeat(100_000)}}`, want: {} },
])('parsing by a shape $name', ({ json, want }) => {
  expect(parseKnownFields(json, shape)).toEqual(want);
});

test('it refuses the texts that JSON.parse refuses, and the shape finds the same faults in the rest', () => {
  const random = new Random(1);
  const sample = '{"x":[-0.5e+1,true,{"a":"\\u00e9\\"","b":[]},{}],"name":"a\\\\","rows":[{"id":10,"y":[null]},null]}';
  const verdict = (parse: () => unknown) => {
    try {
      return shape.fault(parse()) ?? 'good';
    } catch (error) {
      return (error as Error).name;
    }
  };
  const verdicts = new Set<string>();
  for (let round = 0; round < 5000; round++) {
    const at = Math.floor(random.next() * sample.length);
    const json =
      sample.slice(0, at) +
      random.pick(['', ...'{}[]",:\\ \n\x01\xa00-.eu']) +
      sample.slice(at + random.pick([0, 1, 2]));
    const want = verdict(() => JSON.parse(json));
    expect(
      verdict(() => parseKnownFields(json, shape)),
      json,
    ).toBe(want);
    verdicts.add(want);
  }
  expect([...verdicts]).toEqual(
    expect.arrayContaining(['good', 'SyntaxError', '.name must be text of at most 9 characters']),
  );
});

async function sendLargestWrite(heldBytes: number) {
  const memory = new MemoryBudget(128 * MIB, () => {});
  const request = { op: 'produce', topic: 't', partition: 0, acks: 'all' };
  const header = `{"pad":[${'{},'.repeat(MAX_HEADER_BYTES / 3 - 30)}{}],${JSON.stringify(request).slice(1)}`;
  const message = Buffer.alloc(9 + header.length + MAX_BATCH_BYTES);
  message[0] = Kind.request;
  message.write(header, message.writeUInt32BE(header.length, 5));
  const account = memory.open('caller');
  account.add('arriving', message.length);
  memory.open('others').add('connections', heldBytes);
  const session = { call: (_op: string, asked: object) => Promise.resolve({ reply: asked }), close: () => {} };
  const answer = await new Promise((resolve) => {
    const outlet = { send: (head: Uint8Array) => resolve(decodeFrame(head).header), fail: resolve };
    new WireSession(session as unknown as Session, account, outlet).receive(message);
  });
  expect(memory.usage.requests).toBe(0);
  return { request, answer };
}

test('the smallest broker takes the largest message, even with a header that is all objects', async () => {
  const { request, answer } = await sendLargestWrite(30 * MIB);
  expect(answer).toEqual(request);
});

test('it is refused retryably while there is no room for its text', async () => {
  expect((await sendLargestWrite(40 * MIB)).answer).toMatchObject({ code: 'OVERLOADED', retriable: true });
});
