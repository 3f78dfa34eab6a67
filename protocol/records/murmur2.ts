const SEED = 0x9747b28c;
const MULTIPLIER = 0x5bd1e995;

/** 32-bit MurmurHash2 with Kafka's seed, signed as in Java. */
export function murmur2(bytes: Uint8Array, length = bytes.length): number {
  let hash = SEED ^ length;
  const whole = length & ~3;
  for (let at = 0; at < whole; at += 4) {
    const word = bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24);
    const mixed = Math.imul(word, MULTIPLIER);
    hash = Math.imul(hash, MULTIPLIER) ^ Math.imul(mixed ^ (mixed >>> 24), MULTIPLIER);
  }
  if (whole < length) {
    for (let at = whole; at < length; at++) hash ^= bytes[at]! << (8 * (at - whole));
    hash = Math.imul(hash, MULTIPLIER);
  }
  hash = Math.imul(hash ^ (hash >>> 13), MULTIPLIER);
  return hash ^ (hash >>> 15);
}

const encoder = new TextEncoder();
const scratch = new Uint8Array(1024);

/** The partition that Kafka's Java client picks for this key. */
export function partitionForKey(key: Uint8Array | string, partitionCount: number): number {
  return ((typeof key === 'string' ? hashText(key) : murmur2(key)) & 0x7fffffff) % partitionCount;
}

function hashText(text: string): number {
  if (text.length > scratch.length) return murmur2(encoder.encode(text));
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    if (code >= 0x80) return murmur2(encoder.encode(text));
    scratch[i] = code;
  }
  return murmur2(scratch, text.length);
}
