import { readInt16, readInt32, readInt64, writeInt16, writeInt32, writeInt64 } from '../../../protocol/bytes.ts';
import { MAX_BATCHES_IN_FLIGHT } from '../../../protocol/messages/client.ts';
import type { Appended, ProducerEntry } from '../log.ts';

/** One more than can be in flight, so that a truncation of all those still leaves the sequence they follow. */
const WINDOW = MAX_BATCHES_IN_FLIGHT + 1;
/** producer id: u64 | epoch: i16 | first sequence: i32 | count: i32 | base offset: i64 | append time, or -1: i64 */
export const ENTRY_BYTES = 34;
const LEAST_CAPACITY = 64;
const State = { gone: 0, earlier: 1, latest: 2 } as const;
/** Clients choose their ids, and must not be able to make them collide. Nothing but speed depends on it. */
const HASH_SEED = Math.floor(Math.random() * 2 ** 32);

export const baseOffsetAt = (bytes: Uint8Array, at: number): number => readInt64(bytes, at + 18);
export const endOffsetAt = (bytes: Uint8Array, at: number): number =>
  baseOffsetAt(bytes, at) + readInt32(bytes, at + 14);

export function readEntry(bytes: Uint8Array, at: number): ProducerEntry {
  const appendTime = readInt64(bytes, at + 26);
  return {
    idHigh: readInt32(bytes, at),
    idLow: readInt32(bytes, at + 4) >>> 0,
    epoch: readInt16(bytes, at + 8),
    sequence: readInt32(bytes, at + 10),
    baseOffset: baseOffsetAt(bytes, at),
    endOffset: endOffsetAt(bytes, at),
    appendTime: appendTime < 0 ? undefined : appendTime,
  };
}

function writeEntry(bytes: Uint8Array, at: number, entry: ProducerEntry): void {
  writeInt32(bytes, at, entry.idHigh);
  writeInt32(bytes, at + 4, entry.idLow);
  writeInt16(bytes, at + 8, entry.epoch);
  writeInt32(bytes, at + 10, entry.sequence);
  writeInt32(bytes, at + 14, entry.endOffset - entry.baseOffset);
  writeInt64(bytes, at + 18, entry.baseOffset);
  writeInt64(bytes, at + 26, entry.appendTime ?? -1);
}

/**
 * Producers' latest batches, outside the JavaScript heap. Entries lie in the order of their offsets, in the format in
 * which they are stored and sent. Each links to its producer's previous one, and a hash table leads to the latest.
 * One that is no longer wanted leaves a hole, until the table is packed.
 */
export class ProducerTable {
  producers = 0;
  entries = 0;
  #length = 0;
  #bytes = new Uint8Array(0);
  #states = new Uint8Array(0);
  #previous = new Int32Array(0);
  /** An entry's index plus one. Open addressing: a forgotten producer keeps its slot until the table is packed. */
  #slots = new Int32Array(1);
  /** No producer's latest entry is before it. */
  #oldest = 0;

  latest(idHigh: number, idLow: number): ProducerEntry | undefined {
    const index = this.#indexOf(idHigh, idLow);
    return index < 0 ? undefined : readEntry(this.#bytes, index * ENTRY_BYTES);
  }

  find({ idHigh, idLow, epoch, sequence }: Omit<ProducerEntry, keyof Appended>): ProducerEntry | undefined {
    for (let index = this.#indexOf(idHigh, idLow); index >= 0; index = this.#before(index)) {
      const entry = readEntry(this.#bytes, index * ENTRY_BYTES);
      if (entry.epoch === epoch && entry.sequence === sequence) return entry;
    }
    return undefined;
  }

  /** An entry that is not beyond its producer's latest is ignored. */
  add(entry: ProducerEntry): void {
    const latest = this.#indexOf(entry.idHigh, entry.idLow);
    if (latest >= 0 && entry.baseOffset < this.#endOffset(latest)) return;
    if (this.#length === this.#states.length) this.#pack();
    let index = this.#length;
    writeEntry(this.#bytes, index * ENTRY_BYTES, entry);
    this.#link();
    for (let depth = 0; depth < WINDOW && index >= 0; depth++) index = this.#before(index);
    if (index >= 0) this.#drop(index);
  }

  /** Where the latest batch ends of the producer that has been silent longest. */
  get oldestOffset(): number | undefined {
    while (this.#oldest < this.#length && this.#states[this.#oldest] !== State.latest) this.#oldest++;
    return this.#oldest < this.#length ? this.#endOffset(this.#oldest) : undefined;
  }

  forgetOldest(): void {
    if (this.oldestOffset === undefined) return;
    for (let index = this.#oldest; index >= 0; index = this.#before(index)) this.#drop(index);
    this.producers--;
    this.#shrink();
  }

  /** Drops up to `count` entries whose successors end by `limit`, those first that were superseded first. */
  dropEarlier(count: number, limit: number): void {
    for (let index = 0; index < this.#length && count > 0 && this.#endOffset(index) <= limit; index++) {
      const before = this.#before(index);
      if (before < 0) continue;
      this.#drop(before);
      count--;
    }
    this.#shrink();
  }

  /** Drops the entries that end after `offset`. */
  truncate(offset: number): void {
    const { entries } = this;
    for (let index = 0; index < this.#length; index++) {
      if (this.#states[index] !== State.gone && this.#endOffset(index) > offset) this.#drop(index);
    }
    if (this.entries < entries) this.#pack();
  }

  /** The entries that end after `from`, up to `to`. */
  copy(from: number, to: number): Uint8Array {
    let first = this.#length;
    while (first > 0 && this.#endOffset(first - 1) > from) first--;
    const bytes = new Uint8Array(Math.min(this.entries, this.#length - first) * ENTRY_BYTES);
    return bytes.subarray(0, this.#gather(bytes, first, to));
  }

  /** The entries up to `to` of the `count` producers that wrote last before it. */
  copyLatest(count: number, to: number): Uint8Array {
    const chosen = new Set<number>();
    for (let last = this.#length - 1; last >= 0 && count > 0; last--) {
      if (this.#states[last] === State.gone || chosen.has(last) || this.#endOffset(last) > to) continue;
      for (let index = last; index >= 0; index = this.#before(index)) chosen.add(index);
      count--;
    }
    const bytes = new Uint8Array(chosen.size * ENTRY_BYTES);
    for (const [rank, index] of Int32Array.from(chosen).sort().entries()) {
      bytes.set(this.#bytes.subarray(index * ENTRY_BYTES, (index + 1) * ENTRY_BYTES), rank * ENTRY_BYTES);
    }
    return bytes;
  }

  lastBatches(most: number): ProducerEntry[] {
    const entries: ProducerEntry[] = [];
    for (let index = this.#length - 1; index >= 0 && entries.length < most; index--) {
      if (this.#states[index] === State.latest) entries.push(readEntry(this.#bytes, index * ENTRY_BYTES));
    }
    return entries;
  }

  #endOffset(index: number): number {
    return endOffsetAt(this.#bytes, index * ENTRY_BYTES);
  }

  #before(index: number): number {
    const previous = this.#previous[index]!;
    return previous < 0 || this.#states[previous] === State.gone ? -1 : previous;
  }

  #drop(index: number): void {
    this.#states[index] = State.gone;
    this.entries--;
  }

  #indexOf(idHigh: number, idLow: number): number {
    const index = this.#slots[this.#slotOf(idHigh, idLow | 0)]! - 1;
    return index < 0 || this.#states[index] === State.gone ? -1 : index;
  }

  /** The producer's slot, or the free one that it would take. */
  #slotOf(idHigh: number, idLow: number): number {
    const mask = this.#slots.length - 1;
    for (let slot = mix(mix(idHigh ^ HASH_SEED) ^ idLow) & mask; ; slot = (slot + 1) & mask) {
      const at = (this.#slots[slot]! - 1) * ENTRY_BYTES;
      if (at < 0 || (readInt32(this.#bytes, at + 4) === idLow && readInt32(this.#bytes, at) === idHigh)) return slot;
    }
  }

  /** Takes in the entry that has been written just past the end. */
  #link(): void {
    const index = this.#length++;
    const slot = this.#slotOf(
      readInt32(this.#bytes, index * ENTRY_BYTES),
      readInt32(this.#bytes, index * ENTRY_BYTES + 4),
    );
    const previous = this.#slots[slot]! - 1;
    const known = previous >= 0 && this.#states[previous] !== State.gone;
    if (known) this.#states[previous] = State.earlier;
    else this.producers++;
    this.#previous[index] = known ? previous : -1;
    this.#states[index] = State.latest;
    this.#slots[slot] = index + 1;
    this.entries++;
  }

  /** Copies the entries from `first` on that end by `to`, a run at a time, and gives their size. */
  #gather(into: Uint8Array, first: number, to: number): number {
    let size = 0;
    for (let start = first, index = first; index <= this.#length; index++) {
      const wanted = index < this.#length && this.#states[index] !== State.gone;
      if (wanted && (to === Infinity || this.#endOffset(index) <= to)) continue;
      if (index > start) into.set(this.#bytes.subarray(start * ENTRY_BYTES, index * ENTRY_BYTES), size);
      size += (index - start) * ENTRY_BYTES;
      start = index + 1;
    }
    return size;
  }

  #shrink(): void {
    if (this.#states.length > Math.max(LEAST_CAPACITY, 2 * this.entries)) this.#pack();
  }

  #pack(): void {
    const capacity = Math.max(LEAST_CAPACITY, Math.ceil(1.5 * this.entries));
    const bytes = new Uint8Array(capacity * ENTRY_BYTES);
    const count = this.#gather(bytes, 0, Infinity) / ENTRY_BYTES;
    this.#bytes = bytes;
    this.#states = new Uint8Array(capacity);
    this.#previous = new Int32Array(capacity);
    this.#slots = new Int32Array(2 ** Math.ceil(Math.log2(1.25 * capacity)));
    this.producers = this.entries = this.#length = this.#oldest = 0;
    while (this.#length < count) this.#link();
  }
}

function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return value ^ (value >>> 16);
}
