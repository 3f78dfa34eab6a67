import { native } from '#native';
import { LogtopicError, messageOf } from '../errors.ts';
import type { Compressor } from '../native/native.ts';

/** A codec's place here is its number in a batch's attributes. */
export const CODECS = ['none', 'gzip', 'snappy', 'lz4', 'zstd'] as const;
export type Codec = (typeof CODECS)[number];

/** The most that one batch's records may take once decompressed. */
export const MAX_INFLATED_BYTES = 64 * 1024 * 1024;

const loaded: Partial<Record<Codec, Compressor>> = {
  none: { compress: (input) => input, decompress: (input) => input },
};

function compressorOf(codec: Codec): Compressor {
  if (!CODECS.includes(codec)) {
    const message = `There is no codec ${JSON.stringify(codec)}. Use one of ${CODECS.join(', ')}.`;
    throw new LogtopicError('UNSUPPORTED_CODEC', message);
  }
  return (loaded[codec] ??= native.loadCompressor(codec as Exclude<Codec, 'none'>));
}

/** Throws UNSUPPORTED_CODEC unless batches can be written with this codec here. */
export function requireCodec(codec: Codec): void {
  const { compress, whyReadOnly } = compressorOf(codec);
  if (compress) return;
  const message =
    whyReadOnly ?? `In a browser, ${codec} can be read but not written. Produce with gzip, snappy or none.`;
  throw new LogtopicError('UNSUPPORTED_CODEC', message, { details: { codec } });
}

export function compress(codec: Codec, input: Uint8Array, tightly = false): Uint8Array {
  requireCodec(codec);
  return compressorOf(codec).compress!(input, tightly);
}

/**
 * Throws TOO_LARGE past `MAX_INFLATED_BYTES`, and INVALID_BATCH if the input is damaged or cut off. With `borrow`,
 * which saves a copy, the output is good only until any codec is next used.
 */
export function decompress(codec: Codec, input: Uint8Array, borrow = false): Uint8Array {
  const output = decompressUpTo(codec, input, MAX_INFLATED_BYTES, borrow);
  if (output) return output;
  throw inflatesTooFar(codec, input);
}

/** As `decompress`, but gives `undefined` past `maxBytes`, having done little more work than that. */
export function decompressUpTo(
  codec: Codec,
  input: Uint8Array,
  maxBytes: number,
  borrow: boolean,
): Uint8Array | undefined {
  const compressor = compressorOf(codec);
  try {
    return compressor.decompress(input, maxBytes, borrow);
  } catch (cause) {
    const message = `A batch's records are not valid ${codec}: ${messageOf(cause)}. Check the program that wrote it.`;
    throw new LogtopicError('INVALID_BATCH', message, { cause, details: { codec } });
  }
}

export function inflatesTooFar(codec: Codec, input: Uint8Array): LogtopicError {
  return new LogtopicError(
    'TOO_LARGE',
    `A ${codec} batch of ${input.length} bytes inflates past the limit of ${MAX_INFLATED_BYTES}. Send smaller batches.`,
    { details: { codec, limit: MAX_INFLATED_BYTES } },
  );
}
