import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { isMainThread } from 'node:worker_threads';
import type * as Zlib from 'node:zlib';
import type * as Crc from '@node-rs/crc32';
import type * as Lz4 from 'lz4-napi';
import type * as Snappy from 'snappy';
import type * as Zstd from 'zstd-napi/binding.js';
import { checkGzipEnd } from '../codecs/gzip.ts';
import { measureLz4Frame } from '../codecs/lz4.ts';
import { framedSnappy } from '../codecs/snappy.ts';
import { ZSTD_WINDOW_LOG } from '../codecs/zstd.ts';
import { LogtopicError, messageOf } from '../errors.ts';
import type { Compressor, Native } from './native.ts';
import { load } from './node-require.ts';
import { portable } from './portable.ts';

const MAX_DEFLATE_RATIO = 1032;
const ZSTD_LEVEL = 3;
/** Higher levels take more memory than a broker has to spare. */
const ZSTD_TIGHT_LEVEL = 9;
const SCRATCH_BYTES = 2 * 1024 * 1024;

interface AwsChecksums {
  checksums_crc32c(bytes: Uint8Array, previous: undefined): number;
}

const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

function gzip(): Compressor {
  const zlib = load('node:zlib') as typeof Zlib;
  return {
    compress: (input, tightly) => zlib.gzipSync(input, tightly ? { level: 9, memLevel: 9 } : {}),
    decompress(input, maxBytes) {
      // Output that fits in one chunk is not copied, and a member ends in its size.
      const claimed = input.length < 4 ? 0 : asBuffer(input).readUInt32LE(input.length - 4);
      const chunkSize = Math.max(64 * 1024, Math.min(claimed, maxBytes, MAX_DEFLATE_RATIO * input.length) + 1);
      try {
        return checkGzipEnd(input, zlib.gunzipSync(input, { maxOutputLength: maxBytes, chunkSize }));
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') return undefined;
        throw error;
      }
    },
  };
}

function snappy(): Compressor {
  const library = load('snappy') as typeof Snappy;
  return framedSnappy({
    compress: (block) => library.compressSync(block),
    uncompress: (block) => library.uncompressSync(block) as Buffer,
  });
}

function lz4(): Compressor {
  const library = load('lz4-napi') as typeof Lz4;
  return {
    compress: (input) => library.compressFrameSync(asBuffer(input)),
    decompress(input, maxBytes) {
      // The library has no limit, and takes a frame that is cut between blocks for a whole one.
      const size = measureLz4Frame(input);
      if (size > maxBytes) return undefined;
      const output = library.decompressFrameSync(asBuffer(input));
      if (output.length !== size) throw new Error(`its blocks hold ${size} bytes, but gave ${output.length}`);
      return output;
    },
  };
}

function zstd(): Compressor {
  const library = load('zstd-napi/binding.js') as typeof Zstd;
  const compressor = new library.CCtx();
  const decompressor = new library.DCtx();
  decompressor.setParameter(library.DParameter.windowLogMax, ZSTD_WINDOW_LOG);
  const scratch = new Uint8Array(SCRATCH_BYTES);
  // Fresh memory costs several times more than inflating into it, and a run of large batches would pile it up.
  let spare: WeakRef<Uint8Array> | undefined;
  const grow = (size: number, most: number): Uint8Array => {
    const kept = spare?.deref();
    if (kept && kept.length > size) return kept;
    const larger = new Uint8Array(size < 4 * SCRATCH_BYTES ? Math.min(4 * size, most) : most);
    spare = new WeakRef(larger);
    return larger;
  };
  return {
    compress(input, tightly) {
      const bound = library.compressBound(input.length);
      const output = bound <= scratch.length ? scratch : new Uint8Array(bound);
      if (!tightly) return output.slice(0, compressor.compress(output, input, ZSTD_LEVEL));
      const thorough = new library.CCtx();
      thorough.setParameter(library.CParameter.compressionLevel, ZSTD_TIGHT_LEVEL);
      thorough.setParameter(library.CParameter.windowLog, ZSTD_WINDOW_LOG);
      thorough.setParameter(library.CParameter.enableLongDistanceMatching, 1);
      return output.slice(0, thorough.compress2(output, input));
    },
    decompress(input, maxBytes, borrow) {
      decompressor.reset(library.ResetDirective.sessionOnly);
      let output: Uint8Array = scratch;
      let size = 0;
      for (let rest = input; ;) {
        const [pending, produced, consumed] = decompressor.decompressStream(output.subarray(size), rest);
        size += produced;
        rest = rest.subarray(consumed);
        if (size > maxBytes) return undefined;
        if (rest.length === 0 && pending === 0) break;
        if (size === output.length) {
          const larger = grow(size, maxBytes + 1);
          larger.set(output);
          output = larger;
        } else if (rest.length === 0) {
          throw new Error('its frame is cut off');
        }
      }
      return borrow ? output.subarray(0, size) : output.slice(0, size);
    },
  };
}

/** Node takes a file that it could not open for one that is missing, and remembers that. */
function requireDescriptor(codec: string): void {
  try {
    closeSync(openSync(devNull, 'r'));
  } catch (cause) {
    if (!['EMFILE', 'ENFILE'].includes((cause as NodeJS.ErrnoException).code ?? '')) return;
    throw new LogtopicError('OVERLOADED', `No file descriptor is left to load ${codec}. Try again shortly.`, { cause });
  }
}

const BINARIES = {
  snappy: { make: snappy, name: 'snappy' },
  lz4: { make: lz4, name: 'lz4-napi' },
  zstd: { make: zstd, name: 'zstd-napi' },
};

function withBinary(codec: keyof typeof BINARIES): Compressor {
  const { make, name } = BINARIES[codec];
  try {
    return make();
  } catch (cause) {
    const reason = messageOf(cause).split('\n')[0];
    const whyReadOnly =
      `${codec} needs the binary of ${name} to write, which did not load (${reason}). Run "npm install ${name}" or ` +
      `"npm rebuild ${name}" with install scripts and optional packages allowed, or use another codec.`;
    return { ...portable[codec], whyReadOnly };
  }
}

export const native: Native = {
  loadCrc32c() {
    try {
      return (load('@node-rs/crc32') as typeof Crc).crc32c;
    } catch {
      return undefined;
    }
  },
  loadBulkCrc32c() {
    // The binary keeps state for the whole process.
    if (!isMainThread) return undefined;
    // The package's own loader would run `ldd`, and hold up the event loop for that.
    const build = `${process.platform}-${process.arch}-${process.platform === 'linux' ? 'glibc' : 'cruntime'}`;
    try {
      const binary = load(`aws-crt/dist/bin/${build}/aws-crt-nodejs.node`) as AwsChecksums;
      return (bytes) => binary.checksums_crc32c(bytes, undefined);
    } catch {
      return undefined;
    }
  },
  loadCompressor(codec) {
    requireDescriptor(codec);
    return codec === 'gzip' ? gzip() : withBinary(codec);
  },
  allocate(length) {
    const { buffer, byteOffset } = length < 4096 ? Buffer.allocUnsafe(length) : Buffer.allocUnsafeSlow(length);
    return new Uint8Array(buffer, byteOffset, length);
  },
  utf8Length: (text) => Buffer.byteLength(text),
  utf8Writer(bytes) {
    const buffer = asBuffer(bytes);
    return (text, position) => void buffer.write(text, position);
  },
};
