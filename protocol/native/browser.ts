import { Gunzip, gzipSync } from 'fflate';
import { checkGzipEnd } from '../codecs/gzip.ts';
import type { Compressor, Native } from './native.ts';
import { gather, portable } from './portable.ts';

/** Deflate expands about a thousandfold at most, so a step of this size overshoots a limit by 4 MiB at most. */
const GZIP_STEP_BYTES = 4096;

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
  ...portable,
};

const encoder = new TextEncoder();

export const native: Native = {
  loadCrc32c: () => undefined,
  loadBulkCrc32c: () => undefined,
  loadCompressor: (codec) => compressors[codec],
  allocate: (length) => new Uint8Array(length),
  utf8Length(text) {
    for (let i = 0; i < text.length; i++) if (text.charCodeAt(i) >= 0x80) return encoder.encode(text).length;
    return text.length;
  },
  utf8Writer: (bytes) => (text, position) => void encoder.encodeInto(text, bytes.subarray(position)),
};
