import { BATCH_HEADER_BYTES, Field, stampCrc } from '../../protocol/records/batch.ts';
import { buildBatch } from '../../protocol/records/batch-builder.ts';
import { concat, writeInt16, writeInt32 } from '../../protocol/bytes.ts';
import { CODECS } from '../../protocol/codecs/codecs.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import type { Random } from '../support/random.ts';

export const TIME = 1_750_000_000_000;
export const utf8 = (text: string) => new TextEncoder().encode(text);

const WORDS = ['order', 'paid', 'é', '日本語', '😀', '\ufeff', '\0', 'shipped to the usual address', '12345'];

export function randomText(random: Random, maxWords: number) {
  return Array.from({ length: random.int(0, maxWords) }, () => random.pick(WORDS)).join(' ');
}

function randomData(random: Random, maxWords: number) {
  if (random.chance(0.15)) return null;
  return random.chance(0.3) ? random.bytes(random.int(0, 3 * maxWords)) : utf8(randomText(random, maxWords));
}

/** Records in the form that decoding gives, from offset 0. */
export function randomRecords(random: Random, count: number) {
  return Array.from({ length: count }, (_, offset) => ({
    offset,
    timestamp: random.chance(0.1) ? random.int(0, 2 * TIME) : TIME + random.int(-1000, 1000),
    key: randomData(random, 3),
    value: randomData(random, 30),
    headers: Array.from({ length: random.pick([0, 0, 1, 3]) }, () => ({
      key: randomText(random, 2),
      value: randomData(random, 3),
    })),
  }));
}

/** A batch with a good header and CRC around any bytes at all. Its timestamps are 0. */
export function batchAround(
  body: ArrayLike<number>,
  { count = 1, codec = 'none' }: { count?: number; codec?: Codec } = {},
) {
  const bytes = concat([buildBatch([{}]).subarray(0, BATCH_HEADER_BYTES), Uint8Array.from(body)]);
  writeInt32(bytes, Field.length, bytes.length - 12);
  writeInt16(bytes, Field.attributes, CODECS.indexOf(codec));
  writeInt32(bytes, Field.lastOffsetDelta, count - 1);
  writeInt32(bytes, Field.recordCount, count);
  stampCrc(bytes);
  return bytes;
}

export function thrownBy(action: () => unknown) {
  try {
    action();
  } catch (error) {
    return error;
  }
  return 'nothing was thrown';
}

/** Changes a few places, favouring the values at which lengths and counts go wrong. */
export function mutate(random: Random, original: Uint8Array) {
  let bytes: Uint8Array = Uint8Array.from(original);
  for (let left = random.int(1, 3); left > 0; left--) {
    const at = random.int(0, Math.max(0, bytes.length - 1));
    const edge = Uint8Array.from({ length: random.int(1, 5) }, () => random.pick([0, 1, 0x7f, 0x80, 0xfe, 0xff]));
    const kind = random.int(0, 9);
    if (kind < 4) bytes[at]! ^= 1 << random.int(0, 7);
    else if (kind < 7) bytes.set(edge.subarray(0, bytes.length - at), at);
    else if (kind === 7) bytes = bytes.subarray(0, at);
    else if (kind === 8) bytes = concat([bytes.subarray(0, at), edge, bytes.subarray(at)]);
    else bytes = concat([bytes.subarray(0, at), bytes.subarray(at + random.int(1, 8))]);
  }
  return bytes;
}
