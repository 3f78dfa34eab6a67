import { expect, test } from 'vitest';
import { decodeRequest, encodeResponse } from '../../../../broker/listeners/kafka/codec/apis.ts';
import { MAX_ITEMS } from '../../../../broker/listeners/kafka/codec/bytes.ts';
import { FrameReader } from '../../../../broker/listeners/kafka/codec/frames.ts';
import { tokenIn } from '../../../../broker/listeners/kafka/handlers/sasl.ts';
import { hasCode } from '../../../../protocol/errors.ts';
import { decodeResponse, encodeRequest } from '../../../support/kafka-wire.ts';
import { Random } from '../../../support/random.ts';
import { API_NAMES, invent } from './samples.ts';

const bytesOf = (hex: string) => Buffer.from(hex.replaceAll(' ', ''), 'hex');
const plain = (value: unknown) =>
  JSON.stringify(value, function (this: Record<string, unknown>, key, each: unknown) {
    return this[key] instanceof Uint8Array ? [...this[key]] : each;
  });

test.each([
  ['fixed lengths', '000c 0003 00000007 0001 63   0001 67 00000005 0001 6d ffff', 3],
  ['varints and unknown tags', '000c 0004 00000007 0001 63 01 09 02 abcd   02 67 00000005 02 6d 00 01 05 00', 4],
])('reads a request with %s', (_, hex, version) => {
  expect(decodeRequest(bytesOf(hex))).toEqual({
    header: { name: 'heartbeat', version, correlationId: 7, clientId: 'c' },
    request: { group: 'g', generation: 5, member: 'm', instance: null },
  });
});

test.each([
  ['heartbeat', 0, '00000006 00000007 001b'],
  ['heartbeat', 4, '0000000c 00000007 00 00000000 001b 00'],
  ['apiVersions', 3, '0000000c 00000007 001b 01 00000000 00'],
  ['apiVersions', 99, '0000000a 00000007 001b 00000000'],
] as const)('writes an answer to %s %i', (name, version, hex) => {
  const parts = encodeResponse({ name, version, correlationId: 7, clientId: '' }, { error: 27 });
  expect(Buffer.concat(parts as Uint8Array[])).toEqual(bytesOf(hex));
});

test.each([
  ['a list longer than the request', '0003 0001 00000001 ffff 7fffffff', /a length is 2147483647/],
  ['a negative length', '0003 0001 00000001 ffff fffffffe', /a length is -2/],
  ['an endless varint', '0003 0009 00000001 ffff 00 ffffffffffff', /more than five bytes/],
  ['a null where none may be', '000c 0000 00000001 ffff ffff', /is null/],
  ['a name that is not UTF-8', '000c 0000 00000001 ffff 0001 ff', /not UTF-8/],
  ['an API that is not offered', '0004 0000 00000001 ffff', /API 4 is not offered/],
  ['a version that is not offered', '0001 0003 00000001 ffff', /Version 3 of Kafka's API 1/],
])('refuses %s', (_, hex, message) => {
  expect(() => decodeRequest(bytesOf(hex))).toThrow(message);
});

test('refuses a request that would make too many objects', () => {
  const frame = encodeRequest('describeGroups', 5, { groups: Array<string>(MAX_ITEMS + 1).fill('') });
  expect(() => decodeRequest(frame.subarray(4))).toThrow(/list items/);
});

test('every message reads back as it was written, in every version', () => {
  const random = new Random(1);
  for (let round = 0; round < 2000; round++) {
    const name = random.pick(API_NAMES);
    const asked = invent(random, name, 'request');
    const { request } = decodeRequest(encodeRequest(name, asked.version, asked.body).subarray(4));
    expect(plain(request)).toBe(plain(asked.body));
    const { version, body } = invent(random, name, 'response');
    const [frame] = encodeResponse({ name, version, correlationId: round, clientId: '' }, body);
    expect(plain(decodeResponse(name, version, (frame as Uint8Array).subarray(4)))).toBe(plain({ id: round, body }));
  }
});

test('a damaged request is read or refused, and nothing else happens', () => {
  const random = new Random(2);
  const outcomes = { read: 0, refused: 0 };
  for (let round = 0; round < 15_000; round++) {
    const name = random.pick(API_NAMES);
    const { version, body } = invent(random, name, 'request');
    let frame = encodeRequest(name, version, body).slice(4);
    for (let flips = random.int(0, 3); flips > 0; flips--) {
      frame[random.int(0, frame.length - 1)] = random.pick([0, 1, 0x7f, 0x80, 0xff, random.int(0, 255)]);
    }
    if (random.chance(0.2)) frame = frame.subarray(0, random.int(0, frame.length));
    try {
      decodeRequest(frame);
      outcomes.read++;
    } catch (error) {
      if (!hasCode(error, 'BAD_REQUEST', 'UNSUPPORTED')) throw error;
      outcomes.refused++;
    }
  }
  expect(Math.min(outcomes.read, outcomes.refused)).toBeGreaterThan(3000);
});

test('frames come out whole however the stream is cut', () => {
  const random = new Random(3);
  const frames = Array.from({ length: 100 }, () => Buffer.from(random.bytes(random.pick([0, 1, 30, 3000, 90_000]))));
  const sized = (frame: Buffer) => [bytesOf(frame.length.toString(16).padStart(8, '0')), frame];
  const stream = Buffer.concat(frames.flatMap(sized));
  const reader = new FrameReader(90_000, { mayReserve: () => random.chance(0.5), whole: () => {} });
  const read: string[] = [];
  const take = (chance: number) => {
    for (let frame; random.chance(chance) && (frame = reader.next());) read.push(Buffer.from(frame).toString('hex'));
  };
  for (let at = 0; at < stream.length; take(0.7)) {
    const room = reader.room();
    const chunk = stream.subarray(at, at + Math.min(random.pick([1, 2, 100, 50_000]), room?.length ?? Infinity));
    at += chunk.length;
    room?.set(chunk);
    if (room) reader.filled(chunk.length);
    else reader.received(chunk);
  }
  take(1);
  expect(read).toEqual(frames.map((frame) => frame.toString('hex')));
  expect(reader.heldBytes).toBe(0);
});

test.each(['7fffffff', 'ffffffff', '00001001'])('a size of %s is refused before any more arrives', (hex) => {
  const reader = new FrameReader(1 << 20, { mayReserve: () => true, whole: () => {} });
  reader.received(bytesOf(`00000001 2a ${hex}`));
  expect([...reader.next(4096)!]).toEqual([42]);
  expect(() => reader.next(4096)).toThrow(/the limit is 4096/);
});

test.each([
  ['PLAIN', '\0anyone\0secret', 'secret'],
  ['PLAIN', 'secret', undefined],
  ['OAUTHBEARER', 'n,a=me,\x01host=h\x01auth=Bearer a.b.c\x01\x01', 'a.b.c'],
  ['OAUTHBEARER', 'n,,\x01auth=Basic abc\x01\x01', undefined],
])('%s takes from %j the token %s', (mechanism, message, token) => {
  const take = () => tokenIn(mechanism, Buffer.from(message));
  if (token) expect(take()).toBe(token);
  else expect(take).toThrow(/no SASL/);
});
