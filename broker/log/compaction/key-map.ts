import { hash } from 'node:crypto';

/** An entry is six words: 128 bits of a key's SHA-256, and a record's number plus one (0 marks a free slot). */
export const WORDS = 6;
export const ENTRY_BYTES = 4 * WORDS;
const MAX_LOAD = 0.75;
const FIRST_SLOTS = 16;
const WORD = 2 ** 32;

const slotsWithin = (bytes: number): number => Math.max(FIRST_SLOTS, Math.floor(bytes / ENTRY_BYTES));

/** How many keys a map of this size takes. */
export const keysWithin = (bytes: number): number => Math.floor(slotsWithin(bytes) * MAX_LOAD);

/**
 * The newest record of each key, in a hash table that grows up to a limit. Among a trillion keys, the chance that any
 * two share 128 bits is about 10^-15.
 */
export class KeyMap {
  size = 0;
  readonly capacity: number;
  readonly #maxSlots: number;
  #words = new Uint32Array(FIRST_SLOTS * WORDS);
  #packed: Uint32Array | undefined;
  readonly #entry = new Uint32Array(WORDS);

  constructor(maxBytes: number) {
    this.#maxSlots = slotsWithin(maxBytes);
    this.capacity = keysWithin(maxBytes);
  }

  putKey(key: Uint8Array, number: number): void {
    // A string is quicker to get than a buffer.
    const digest = hash('sha256', key, 'binary');
    const entry = this.#entry;
    for (let word = 0, at = 0; word < 4; word++, at += 4) {
      const low = digest.charCodeAt(at) | (digest.charCodeAt(at + 1) << 8);
      entry[word] = low | (digest.charCodeAt(at + 2) << 16) | (digest.charCodeAt(at + 3) << 24);
    }
    entry[4] = (number + 1) / WORD;
    entry[5] = number + 1;
    this.put(entry, 0);
  }

  /** Takes the entry at `at`, unless its key has a later record. It passes its limit rather than lose a key. */
  put(entries: Uint32Array, at: number): void {
    const slots = this.#words.length / WORDS;
    if (this.size >= slots * (slots < this.#maxSlots ? MAX_LOAD : 0.9)) this.#grow(slots);
    const words = this.#words;
    for (let slot = (entries[at]! % (words.length / WORDS)) * WORDS; ; slot = (slot + WORDS) % words.length) {
      const held = numberAt(words, slot);
      if (held < 0) this.size++;
      else if (!sameKey(words, slot, entries, at)) continue;
      if (numberAt(entries, at) > held)
        for (let word = 0; word < WORDS; word++) words[slot + word] = entries[at + word]!;
      return;
    }
  }

  forEach(visit: (entries: Uint32Array, at: number) => void): void {
    const words = this.#words;
    for (let at = 0; at < words.length; at += WORDS) if (numberAt(words, at) >= 0) visit(words, at);
  }

  /** Empties the map. The entries, packed and in order of bucket, are lent to `use`, with each bucket's count. */
  async drain(buckets: number, use: (entries: Uint32Array, counts: Uint32Array) => Promise<void>): Promise<void> {
    const counts = new Uint32Array(buckets);
    this.forEach((words, at) => counts[words[at + 1]! % buckets]!++);
    const next = new Uint32Array(buckets);
    for (let bucket = 1; bucket < buckets; bucket++) next[bucket] = next[bucket - 1]! + counts[bucket - 1]! * WORDS;
    const packed = (this.#packed ??= new Uint32Array(this.capacity * WORDS));
    this.forEach((words, at) => {
      const bucket = words[at + 1]! % buckets;
      const to = next[bucket]!;
      for (let word = 0; word < WORDS; word++) packed[to + word] = words[at + word]!;
      next[bucket] = to + WORDS;
    });
    await use(packed.subarray(0, this.size * WORDS), counts);
    this.clear();
  }

  clear(): void {
    this.#words.fill(0);
    this.size = 0;
  }

  #grow(slots: number): void {
    const old = this.#words;
    this.#words = new Uint32Array(WORDS * (slots < this.#maxSlots ? Math.min(4 * slots, this.#maxSlots) : 2 * slots));
    this.size = 0;
    for (let at = 0; at < old.length; at += WORDS) if (numberAt(old, at) >= 0) this.put(old, at);
  }
}

export function numberAt(words: Uint32Array, at: number): number {
  return words[at + 4]! * WORD + words[at + 5]! - 1;
}

function sameKey(a: Uint32Array, i: number, b: Uint32Array, j: number): boolean {
  return a[i] === b[j] && a[i + 1] === b[j + 1] && a[i + 2] === b[j + 2] && a[i + 3] === b[j + 3];
}
