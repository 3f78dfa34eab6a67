import { concat, readInt32, readLittleEndian, writeInt32 } from '../bytes.ts';
import type { Compressor } from '../native/native.ts';

/** Kafka frames snappy as xerial's library does: this header, then raw blocks, each after its length as an int32. */
const HEADER = Uint8Array.of(0x82, 0x53, 0x4e, 0x41, 0x50, 0x50, 0x59, 0, 0, 0, 0, 1, 0, 0, 0, 1);
const MAGIC_BYTES = 8;
const BLOCK_BYTES = 64 * 1024;
/** Each block costs a call and a buffer. Writers' blocks hold at least 1 KiB, so this is enough for any batch. */
const MAX_BLOCKS = 65_536;
/** Three bytes of snappy stand for 64 at most. */
const MAX_RATIO = 22;

interface RawSnappy {
  compress(block: Uint8Array): Uint8Array;
  uncompress(block: Uint8Array): Uint8Array;
}

export function framedSnappy(raw: RawSnappy): Compressor {
  return {
    compress(input) {
      const parts: Uint8Array[] = [HEADER];
      for (let at = 0; at < input.length; at += BLOCK_BYTES) {
        const block = raw.compress(input.subarray(at, at + BLOCK_BYTES));
        const length = new Uint8Array(4);
        writeInt32(length, 0, block.length);
        parts.push(length, block);
      }
      return concat(parts);
    },
    decompress(input, maxBytes) {
      const blocks = splitBlocks(input);
      if (blocks.reduce((sum, block) => sum + declaredSize(block), 0) > maxBytes) return undefined;
      return concat(blocks.map((block) => raw.uncompress(block)));
    },
  };
}

/** For snappyjs, which copies as much as a block's elements say, whatever size the block declares. */
export function checkedSnappy(raw: RawSnappy): RawSnappy {
  return {
    compress: (block) => raw.compress(block),
    uncompress(block) {
      if (actualSize(block) !== declaredSize(block)) throw new Error('a block is not of the size it claims');
      return raw.uncompress(block);
    },
  };
}

/** After its size, a block is a run of elements: literals, or copies of earlier output. A tag's low bits say which. */
function actualSize(block: Uint8Array): number {
  let at = block.findIndex((byte) => byte < 0x80) + 1;
  let size = 0;
  while (at < block.length) {
    const kind = block[at]! & 3;
    let length = block[at++]! >> 2;
    if (kind === 0) {
      const lengthBytes = Math.max(0, length - 59);
      if (lengthBytes > 0) length = readLittleEndian(block, at, lengthBytes);
      at += lengthBytes + length + 1;
    } else {
      at += kind === 3 ? 4 : kind;
    }
    size += kind === 1 ? (length & 7) + 4 : length + 1;
  }
  if (at > block.length) throw new Error('a block is cut off');
  return size;
}

function splitBlocks(input: Uint8Array): Uint8Array[] {
  // librdkafka writes one raw block with no framing.
  if (!HEADER.subarray(0, MAGIC_BYTES).every((byte, i) => input[i] === byte)) return [input];
  if (input.length < HEADER.length) throw new Error('its header is cut off');
  if (readInt32(input, MAGIC_BYTES) < 1) throw new Error('its framing has no valid version');
  const blocks: Uint8Array[] = [];
  for (let at = HEADER.length; at < input.length;) {
    const length = readInt32(input, at);
    at += 4;
    if (length <= 0 || at + length > input.length) throw new Error('a block is cut off');
    if (blocks.length === MAX_BLOCKS) throw new Error(`it has more than ${MAX_BLOCKS} blocks`);
    blocks.push(input.subarray(at, (at += length)));
  }
  return blocks;
}

function declaredSize(block: Uint8Array): number {
  let size = 0;
  for (let i = 0; i < 5 && i < block.length; i++) {
    size += (block[i]! & 0x7f) * 128 ** i;
    if (block[i]! >= 0x80) continue;
    if (size > MAX_RATIO * block.length) throw new Error(`a block of ${block.length} bytes claims to hold ${size}`);
    return size;
  }
  throw new Error('a block has no length');
}
