/**
 * As `into.set(bytes, at)`, where either lies in shared memory. `set` copies that a byte at a time unless both are
 * aligned alike, and so does `Buffer.copy` in Node 20. This is a plain `memcpy`, over ten times as fast.
 */
export function copyShared(bytes: Uint8Array, into: Uint8Array, at: number): void {
  if (bytes.length > 0) Buffer.from(into.buffer, into.byteOffset, into.length).fill(bytes, at, at + bytes.length);
}
