import { randomFillSync } from 'node:crypto';
import { writeInt16, writeInt64 } from '../../protocol/bytes.ts';
import { applyMask } from './websocket-mask.ts';

export const MAX_FRAME_HEADER_BYTES = 14;

const entropy = Buffer.allocUnsafeSlow(4096);
let entropyUsed = entropy.length;
const key = Buffer.alloc(4);

/** Writes one of a client's frames into `buffer` at `start`, and gives where it ends. Masking is the only copy. */
export function writeFrame(
  buffer: Uint8Array,
  start: number,
  opcode: number,
  head: Uint8Array,
  payload: Uint8Array | undefined,
): number {
  const length = head.length + (payload?.length ?? 0);
  const keyAt = writeHeader(buffer, start, opcode, length);
  if (entropyUsed === entropy.length) {
    randomFillSync(entropy);
    entropyUsed = 0;
  }
  for (let index = 0; index < 4; index++) buffer[keyAt + index] = entropy[entropyUsed++]!;
  mask(head, buffer, keyAt, 0);
  if (payload) mask(payload, buffer, keyAt, head.length);
  return keyAt + 4 + length;
}

function writeHeader(buffer: Uint8Array, at: number, opcode: number, length: number): number {
  buffer[at] = 0x80 | opcode;
  buffer[at + 1] = 0x80 | (length < 126 ? length : length < 65_536 ? 126 : 127);
  if (length < 126) return at + 2;
  if (length < 65_536) writeInt16(buffer, at + 2, length);
  else writeInt64(buffer, at + 2, length);
  return at + (length < 65_536 ? 4 : 10);
}

/** Masks `source` into the frame whose key is at `keyAt`, `position` bytes into its data. */
function mask(source: Uint8Array, buffer: Uint8Array, keyAt: number, position: number): void {
  for (let index = 0; index < 4; index++) key[index] = buffer[keyAt + ((position + index) & 3)]!;
  applyMask(source, key, buffer, keyAt + 4 + position);
}
