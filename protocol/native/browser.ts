import { Gunzip, gzipSync } from 'fflate';
import { Decompress } from 'fzstd';
import snappy from 'snappyjs';
import { concat } from '../bytes.ts';
import { checkGzipEnd } from '../codec-gzip.ts';
import { decodeLz4Frame } from '../codec-lz4.ts';
import { checkedSnappy, framedSnappy } from '../codec-snappy.ts';
import { ZSTD_BLOCK_BYTES, zstdFrames } from '../codec-zstd.ts';
import type { Compressor, Native } from './native.ts';

/** Deflate expands about a thousandfold at most, so a step of this size overshoots a limit by 4 MiB at most. */
const GZIP_STEP_BYTES = 4096;
/** fzstd moves its whole window after every block. This allows the largest batch with a window of 8 MiB. */
const ZSTD_MAX_WORK_BYTES = 2 ** 32;

/** Joins the parts that `inflate` gives, and stops it once they pass `maxBytes`. */
function gather(maxBytes: number, inflate: (take: (part: Uint8Array) => void) => void): Uint8Array | undefined {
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

const compressors: Record<'gzip' | 'snappy' | 'lz4' | 'zstd', Compressor> = {
  gzip: {
    compress: (input) => gzipSync(input, { mtime: 0 }),
    decompress(input, maxBytes) {
      const output = gather(maxBytes, (take) => {
        const stream = new Gunzip(take);
        for (let at = 0; at < input.length; at += GZIP_STEP_BYTES) {
          stream.push(input.subarray(at, at + GZIP_STEP_BYTES), at + GZIP_STEP_BYTES >= input.length);
        }
      });
      return output && checkGzipEnd(input, output);
    },
  },
  snappy: framedSnappy(checkedSnappy(snappy)),
  lz4: { decompress: decodeLz4Frame },
  zstd: {
    decompress: (input, maxBytes) =>
      gather(maxBytes, (take) => {
        let workBytes = 0;
        for (const { frame, windowBytes, blockCount } of zstdFrames(input)) {
          workBytes += Math.max(windowBytes, ZSTD_BLOCK_BYTES) * blockCount;
          if (workBytes > ZSTD_MAX_WORK_BYTES)
            throw new Error('its window is too large for a browser; use a lower level');
          new Decompress(take).push(frame, true);
        }
      }),
  },
};

const encoder = new TextEncoder();

export const native: Native = {
  loadCrc32c: () => undefined,
  loadCompressor: (codec) => compressors[codec],
  allocate: (length) => new Uint8Array(length),
  utf8Length(text) {
    for (let i = 0; i < text.length; i++) if (text.charCodeAt(i) >= 0x80) return encoder.encode(text).length;
    return text.length;
  },
  utf8Writer: (bytes) => (text, position) => void encoder.encodeInto(text, bytes.subarray(position)),
};
