/** Codecs in plain JavaScript: for browsers, and for Node where a binary is missing. */
import { Decompress } from 'fzstd';
import snappy from 'snappyjs';
import { concat } from '../bytes.ts';
import { decodeLz4Frame } from '../codecs/lz4.ts';
import { checkedSnappy, framedSnappy } from '../codecs/snappy.ts';
import { ZSTD_BLOCK_BYTES, zstdFrames } from '../codecs/zstd.ts';
import type { Compressor } from './native.ts';

/** fzstd moves its whole window after every block. This allows the largest batch with a window of 8 MiB. */
const ZSTD_MAX_WORK_BYTES = 2 ** 32;

/** Joins the parts that `inflate` gives, and stops it once they pass `maxBytes`. */
export function gather(maxBytes: number, inflate: (take: (part: Uint8Array) => void) => void): Uint8Array | undefined {
  const parts: Uint8Array[] = [];
  let size = 0;
  try {
    inflate((part) => {
      size += part.length;
      if (size > maxBytes) throw new RangeError('too large');
      parts.push(part);
    });
  } catch (error) {
    if (size > maxBytes) return undefined;
    throw error;
  }
  return concat(parts);
}

export const portable: Record<'snappy' | 'lz4' | 'zstd', Compressor> = {
  snappy: framedSnappy(checkedSnappy(snappy)),
  lz4: { decompress: decodeLz4Frame },
  zstd: {
    decompress: (input, maxBytes) =>
      gather(maxBytes, (take) => {
        let workBytes = 0;
        for (const { frame, windowBytes, blockCount } of zstdFrames(input)) {
          workBytes += Math.max(windowBytes, ZSTD_BLOCK_BYTES) * blockCount;
          if (workBytes > ZSTD_MAX_WORK_BYTES)
            throw new Error('its window is too large to decode without a binary; use a lower level');
          new Decompress(take).push(frame, true);
        }
      }),
  },
};
