import { readLittleEndian } from './bytes.ts';

const MAGIC = 0xfd2fb528;
/** The largest window that zstd's streaming readers, Kafka's among them, accept by default. */
export const ZSTD_WINDOW_LOG = 27;
const RUN_BLOCK = 1;

/** Splits input at its frames' ends (RFC 8878), for a decoder that has no limits of its own. */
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
      if (at <= input.length) yield { frame: input.subarray(start, at), windowBytes, blockCount };
    }
    if (at > input.length) throw new Error('its frame is cut off');
  } while (at < input.length);
}
