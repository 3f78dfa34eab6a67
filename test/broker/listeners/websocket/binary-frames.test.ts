import { expect, test } from 'vitest';
import { BinaryFrames } from '../../../../broker/listeners/websocket/binary-frames.ts';
import { giveBack, takeBuffer } from '../../../../util/buffer-pool.ts';
import { MAX_MESSAGE_BYTES } from '../../../../protocol/frame.ts';
import { Random } from '../../../support/random.ts';

const KEY = [0x11, 0x22, 0x33, 0x44];

function header(first: number, length: number, masked = 0x80) {
  const size = Buffer.alloc(length < 126 ? 0 : length < 65_536 ? 2 : 8);
  if (size.length === 2) size.writeUInt16BE(length);
  if (size.length === 8) size.writeBigUInt64BE(BigInt(length));
  const short = size.length === 0 ? length : size.length === 2 ? 126 : 127;
  return Buffer.from([first, masked | short, ...size, ...(masked ? KEY : [])]);
}

const frame = (first: number, payload: Uint8Array) =>
  Buffer.concat([header(first, payload.length), payload.map((byte, index) => byte ^ KEY[index & 3]!)]);

function reader(mayReserve = () => true) {
  const [messages, others]: Buffer[][] = [[], []];
  const frames = new BinaryFrames({
    mayReserve,
    message(bytes) {
      messages!.push(Buffer.from(bytes));
      giveBack(bytes.fill(0xee));
    },
    other: (bytes) => others!.push(bytes),
  });
  return { frames, messages: messages!, others: others! };
}

test.each([1, 2, 3, 4, 5, 6])('frames come out whole however the reads fall (seed %i)', (seed) => {
  const random = new Random(seed);
  const sizes = [0, 1, 125, 126, 4095, 4096, 32_768, 32_769, 65_535, 65_536, 300_001];
  const payloads = Array.from({ length: 25 }, (_, at) => Buffer.alloc(random.pick(sizes), `${seed}-${at} `));
  const ping = frame(0x89, Buffer.from('are you there'));
  const stream = Buffer.concat(payloads.flatMap((payload) => [frame(0x82, payload), ping]));
  const { frames, messages, others } = reader(() => random.next() < 0.5);
  const scratch = Buffer.alloc(65_536);
  for (let at = 0; at < stream.length;) {
    const room = frames.room();
    const count = stream.copy(room ?? scratch, 0, at, at + random.pick([1, 3, 1000, 1_000_000]));
    at += count;
    if (room) frames.filled(count);
    else frames.received(scratch.subarray(0, count));
    scratch.fill(0, 0, Math.min(count, scratch.length));
  }
  expect(messages.map((message, at) => message.equals(payloads[at]!))).toEqual(payloads.map(() => true));
  expect(Buffer.concat(others)).toEqual(Buffer.concat(payloads.map(() => ping)));
  expect(frames.heldBytes).toBe(0);
});

test.each([
  { name: 'a fragment', start: frame(0x02, Buffer.from('half')) },
  { name: 'text', start: frame(0x81, Buffer.from('text')) },
  { name: 'a close frame', start: frame(0x88, Buffer.alloc(0)) },
  { name: 'a reserved bit', start: frame(0xc2, Buffer.from('zip')) },
  { name: 'a frame without a mask', start: header(0x82, 0, 0) },
  { name: 'a long ping', start: header(0x89, 126) },
  { name: 'a length over the limit', start: header(0x82, MAX_MESSAGE_BYTES + 1) },
  { name: 'a length over 32 bits', start: header(0x82, 2 ** 32 + 1) },
])('from $name on, everything is left to ws', ({ start }) => {
  const { frames, messages, others } = reader();
  const rest = Buffer.concat([start, frame(0x82, Buffer.from('later'))]);
  frames.received(Buffer.concat([frame(0x82, Buffer.from('first')), rest]));
  expect(messages.map(String)).toEqual(['first']);
  expect(Buffer.concat(others)).toEqual(rest);
});

test('a length that is only claimed takes one block, unless the budget has room for it', () => {
  const held = (mayReserve: boolean, length: number) => {
    const { frames } = reader(() => mayReserve);
    frames.received(header(0x82, length));
    return frames.heldBytes;
  };
  expect([held(false, 1_000_000), held(true, 1_000_000), held(true, MAX_MESSAGE_BYTES)]).toEqual([
    32_768, 1_000_000, 32_768,
  ]);
});

test('the pool lends a buffer to one owner at a time, and keeps none that is not its own', () => {
  const first = takeBuffer(77_000);
  giveBack(first);
  giveBack(first);
  const foreign = new Uint8Array(first.buffer.byteLength);
  giveBack(foreign);
  const [second, third] = [takeBuffer(77_000), takeBuffer(77_000)];
  expect(second.buffer).toBe(first.buffer);
  expect([first.buffer, foreign.buffer].includes(third.buffer)).toBe(false);
});
