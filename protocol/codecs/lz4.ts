import { readLittleEndian } from '../bytes.ts';

const MAGIC = 0x184d2204;
const Flag = { version: 0x40, independent: 0x20, blockChecksums: 0x10, size: 0x08, checksum: 0x04 } as const;
/** The version, the reserved bit, and the dictionary that no Kafka client has. */
const FIXED_FLAGS = 0xc3;
const STORED = 0x80000000;
const MIN_MATCH = 4;
/** A block ends in this many literals, and its last match starts this far from its end. */
const LAST_LITERALS = 5;
const LAST_MATCH = 12;

/** The size of an LZ4 frame's content. Throws unless the input is exactly one whole frame that Kafka can read. */
export function measureLz4Frame(input: Uint8Array): number {
  return walkFrame(input, undefined);
}

/** For where there is no native library. It leaves the frame's own checksums to the batch's CRC. */
export function decodeLz4Frame(input: Uint8Array, maxBytes: number): Uint8Array | undefined {
  const size = measureLz4Frame(input);
  if (size > maxBytes) return undefined;
  const output = new Uint8Array(size);
  walkFrame(input, output);
  return output;
}

function walkFrame(input: Uint8Array, output: Uint8Array | undefined): number {
  if (readLittleEndian(input, 0, 4) !== MAGIC) throw new Error('it is not an LZ4 frame');
  const flags = input[4]!;
  const sizeCode = input[5]! >> 4;
  if ((flags & FIXED_FLAGS) !== Flag.version || sizeCode < 4 || sizeCode > 7) throw new Error('its header is invalid');
  if (!(flags & Flag.independent)) throw new Error('its blocks depend on each other, which Kafka does not allow');
  const maxBlockBytes = 1 << (8 + 2 * sizeCode);
  let at = flags & Flag.size ? 15 : 7;
  let size = 0;
  for (let word = readLittleEndian(input, at, 4); word !== 0; word = readLittleEndian(input, at, 4)) {
    const start = at + 4;
    const end = start + (word & ~STORED);
    if (end > input.length) throw new Error('its frame is cut off');
    if (word >= STORED) output?.set(input.subarray(start, end), size);
    const blockBytes = word >= STORED ? end - start : walkBlock(input.subarray(start, end), output?.subarray(size));
    if (blockBytes === 0 || Math.max(blockBytes, end - start) > maxBlockBytes) {
      throw new Error(`a block holds ${blockBytes} bytes, not 1 to ${maxBlockBytes}`);
    }
    size += blockBytes;
    at = flags & Flag.blockChecksums ? end + 4 : end;
  }
  at += flags & Flag.checksum ? 8 : 4;
  if (at !== input.length) throw new Error(at > input.length ? 'its frame is cut off' : 'bytes follow its frame');
  return size;
}

/** A block is a run of sequences: a token, literals, then (but for the last) how far back to copy from. */
function walkBlock(block: Uint8Array, output: Uint8Array | undefined): number {
  let at = 0;
  let size = 0;
  let match = 0;
  while (at < block.length) {
    const token = block[at++]!;
    let literals = token >> 4;
    if (literals === 15) for (let byte = 255; byte === 255; literals += byte) byte = block[at++] ?? 0;
    if (at + literals > block.length) break;
    if (output) for (let i = 0; i < literals; i++) output[size + i] = block[at + i]!;
    at += literals;
    size += literals;
    if (at === block.length) {
      // Some decoders forgive this, but the reference one, which Kafka's clients use, may not.
      if (match > 0 && (literals < LAST_LITERALS || match + literals < LAST_MATCH)) break;
      return size;
    }
    const distance = block[at]! | (block[at + 1]! << 8);
    at += 2;
    if (distance === 0 || distance > size) break;
    match = (token & 15) + MIN_MATCH;
    if ((token & 15) === 15) for (let byte = 255; byte === 255; match += byte) byte = block[at++] ?? 0;
    if (output) for (let i = size; i < size + match; i++) output[i] = output[i - distance]!;
    size += match;
  }
  throw new Error('a block is malformed');
}
