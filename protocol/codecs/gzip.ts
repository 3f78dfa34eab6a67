import { readLittleEndian } from '../bytes.ts';

const SMALLEST_BYTES = 20;

/**
 * Gives `output` if `input` ends in its size, as one whole gzip member does. Readers disagree about anything after
 * the first member, so a batch that has some could be stored and then stop one of them.
 */
export function checkGzipEnd(input: Uint8Array, output: Uint8Array): Uint8Array {
  if (input.length >= SMALLEST_BYTES && readLittleEndian(input, input.length - 4, 4) === output.length) return output;
  throw new Error('it is cut off, or bytes follow its end');
}
