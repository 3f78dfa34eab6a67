import portable from 'crc-32/crc32c.js';
import { native } from '#native';
import { view } from '../bytes.ts';
import type { Checksum } from '../native/native.ts';

/** Below this, the call into native code costs more than it saves. */
const NATIVE_FROM_BYTES = 256;
/** After this much, a process is busy enough for the faster binary to repay its loading. */
const BULK_FROM_BYTES = 256 * 1024 * 1024;

const inJavaScript = (bytes: Uint8Array): number => portable.buf(bytes) >>> 0;
let fastest: Checksum | undefined;
let bytesUntilBulk = BULK_FROM_BYTES;

/** CRC-32C (Castagnoli), unsigned. */
export function crc32c(bytes: Uint8Array, start = 0, end = bytes.length): number {
  const part = view(bytes, start, end - start);
  if (part.length < NATIVE_FROM_BYTES) return inJavaScript(part);
  fastest ??= native.loadCrc32c() ?? inJavaScript;
  if (bytesUntilBulk > 0 && (bytesUntilBulk -= part.length) <= 0) fastest = native.loadBulkCrc32c() ?? fastest;
  return fastest(part);
}
