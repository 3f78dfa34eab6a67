import { load } from '../../protocol/native/node-require.ts';

type Mask = (source: Uint8Array, key: Uint8Array, output: Uint8Array, at: number, length: number) => void;

/** Below this, the call into native code costs more than the loop. */
const NATIVE_FROM_BYTES = 96;

const inScript: Mask = (source, key, output, at, length) => {
  for (let index = 0; index < length; index++) output[at + index] = source[index]! ^ key[index & 3]!;
};

const natively = ((): Mask => {
  try {
    return (load('bufferutil') as { mask: Mask }).mask;
  } catch {
    return inScript;
  }
})();

/** Writes `source`, masked or unmasked by the four bytes of `key`, to `output` at `at`. It may do so in place. */
export function applyMask(source: Uint8Array, key: Uint8Array, output: Uint8Array, at: number): void {
  (source.length < NATIVE_FROM_BYTES ? inScript : natively)(source, key, output, at, source.length);
}
