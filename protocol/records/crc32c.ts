import portable from 'crc-32/crc32c.js';
import { native } from '#native';
import { view } from '../bytes.ts';

/** Below this, the call into native code costs more than it saves. */
const NATIVE_FROM_BYTES = 256;

const inJavaScript = (bytes: Uint8Array): number => portable.buf(bytes) >>> 0;
let fastest: ((bytes: Uint8Array) => number) | undefined;

/** CRC-32C (Castagnoli), unsigned. */
export function crc32c(bytes: Uint8Array, start = 0, end = bytes.length): number {
  const part = view(bytes, start, end - start);
  if (part.length < NATIVE_FROM_BYTES) return inJavaScript(part);
  fastest ??= native.loadCrc32c() ?? inJavaScript;
  return fastest(part);
}
