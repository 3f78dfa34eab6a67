import { readLittleEndian } from '../bytes.ts';

const MAGIC = 0xfd2fb528;
/** The largest window that zstd's streaming readers, Kafka's among them, accept by default. */
export const ZSTD_WINDOW_LOG = 27;
export const ZSTD_BLOCK_BYTES = 128 * 1024;
const RUN_BLOCK = 1;
const WINDOW_AT = 5;

/**
 * Splits input into its frames (RFC 8878), for a decoder that has no limits of its own. A streaming writer asks for
 * megabytes of window however little it writes, so each frame's is lowered to what its blocks can fill.
 */
export function* zstdFrames(
  input: Uint8Array,
): Generator<{ frame: Uint8Array; windowBytes: number; blockCount: number }, void> {
  let at = 0;
  const take = (size: number): number => readLittleEndian(input, (at += size) - size, size);
  do {
    const start = at;
    const magic = take(4);
    if (magic >>> 4 === 0x184d2a5) {
      const skipped = take(4);
      at += skipped;
    } else {
      if (magic !== MAGIC) throw new Error('it is not a zstd frame');
      const flags = take(1);
      const singleSegment = (flags >> 5) & 1;
      const window = singleSegment ? 0 : take(1);
      at += [0, 1, 2, 4][flags & 3]!;
      const contentBytes = take([singleSegment, 2, 4, 8][flags >> 6]!) + (flags >> 6 === 1 ? 256 : 0);
      const windowBytes = singleSegment ? contentBytes : 2 ** (10 + (window >> 3)) * (1 + (window & 7) / 8);
      if (windowBytes > 2 ** ZSTD_WINDOW_LOG) throw new Error(`it needs a window of ${windowBytes} bytes`);
      let blockCount = 0;
      for (let header = 0; !(header & 1); blockCount++) {
        header = take(3);
        at += ((header >> 1) & 3) === RUN_BLOCK ? 1 : header >> 3;
      }
      if (flags & 4) at += 4;
      if (at > input.length) break;
      const mostBytes = blockCount * ZSTD_BLOCK_BYTES;
      if (contentBytes > mostBytes) throw new Error(`its ${blockCount} blocks claim to hold ${contentBytes} bytes`);
      const frame = new Uint8Array(input.subarray(start, at));
      const enoughLog = Math.ceil(Math.log2(mostBytes));
      if (2 ** enoughLog < windowBytes) frame[WINDOW_AT] = (enoughLog - 10) << 3;
      yield { frame, windowBytes: Math.min(windowBytes, 2 ** enoughLog), blockCount };
    }
  } while (at < input.length);
  if (at > input.length) throw new Error('its frame is cut off');
}
