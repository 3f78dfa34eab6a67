import { crc32c } from '../../../protocol/records/crc32c.ts';
import type { Disk, File } from '../../system/disk.ts';
import { ENTRY_BYTES, KeyMap, numberAt, WORDS } from './key-map.ts';

/** Buckets are planned to be this full, so that chance seldom fills one. */
const BUCKET_LOAD = 0.9;

export interface SurvivorOptions {
  readonly disk: Disk;
  readonly spillPath: string;
  readonly memoryBytes: number;
  /** At most this many records will be added. */
  readonly records: number;
  readonly pace: (bytes: number) => Promise<void>;
}

/**
 * Finds which records are the newest of their keys, in bounded memory. Records are numbered in order from 0.
 *
 * Keys that outgrow the map are spilled to a file, split by hash into buckets that each fit it. One pass per bucket
 * then settles that bucket's keys. So the log is read once however many keys it has, not once per pass.
 */
export class Survivors {
  readonly #options: SurvivorOptions;
  readonly #map: KeyMap;
  readonly #buckets: number;
  #spill: File | undefined;
  /** For each time the map was spilled, how many entries it had in each bucket, and their CRC. */
  readonly #runs: { position: number; counts: Uint32Array; crcs: Uint32Array }[] = [];
  #spilledBytes = 0;
  #buffer: Uint32Array | undefined;
  /** A bit for each record from `#from` up to `#to`. */
  #bits = new Uint8Array(0);
  #from = 0;
  #to = 0;

  constructor(options: SurvivorOptions) {
    this.#options = options;
    // Spilling takes another three eighths, and the bits the last.
    this.#map = new KeyMap(options.memoryBytes / 2);
    this.#buckets = Math.ceil((options.records + 1) / (this.#map.capacity * BUCKET_LOAD));
  }

  /** If this gives true, `spill` must come before the next. */
  add(key: Uint8Array, number: number): boolean {
    this.#map.putKey(key, number);
    return this.#map.size >= this.#map.capacity;
  }

  async spill(): Promise<void> {
    const { disk, spillPath, pace } = this.#options;
    const file = (this.#spill ??= await disk.open(spillPath, 'create'));
    await this.#map.drain(this.#buckets, async (entries, counts) => {
      const bytes = new Uint8Array(entries.buffer, 0, entries.byteLength);
      let at = 0;
      const crcs = counts.map((count) => crc32c(bytes, at, (at += count * ENTRY_BYTES)));
      this.#runs.push({ position: this.#spilledBytes, counts, crcs });
      await file.write([bytes], this.#spilledBytes);
      this.#buffer = new Uint32Array(entries.buffer);
      this.#spilledBytes += entries.byteLength;
      await pace(entries.byteLength);
    });
  }

  /** After the last `add`. */
  async finish(): Promise<void> {
    if (this.#spill && this.#map.size > 0) await this.spill();
  }

  covers(from: number, count: number): boolean {
    return from >= this.#from && from + count <= this.#to;
  }

  /** Makes `isNewest` work for these records, and as many after them as memory allows. */
  async cover(from: number, count: number): Promise<void> {
    const { memoryBytes, records } = this.#options;
    const span = Math.max(count, Math.min(memoryBytes, records - from));
    const bytes = Math.ceil(span / 8);
    const bits = (this.#bits = bytes > this.#bits.length ? new Uint8Array(bytes) : this.#bits.fill(0));
    this.#from = from;
    this.#to = from + span;
    const mark = (entries: Uint32Array, at: number): void => {
      const bit = numberAt(entries, at) - from;
      if (bit >= 0 && bit < span) bits[bit >>> 3]! |= 1 << (bit & 7);
    };
    if (!this.#spill) return this.#map.forEach(mark);
    const positions = this.#runs.map((run) => run.position);
    for (let bucket = 0; bucket < this.#buckets; bucket++) {
      for (const [run, { counts, crcs }] of this.#runs.entries()) {
        if (counts[bucket]! > 0) await this.#load(positions[run]!, counts[bucket]!, crcs[bucket]!);
        positions[run]! += counts[bucket]! * ENTRY_BYTES;
      }
      this.#map.forEach(mark);
      this.#map.clear();
    }
  }

  isNewest(number: number): boolean {
    const bit = number - this.#from;
    return (this.#bits[bit >>> 3]! & (1 << (bit & 7))) !== 0;
  }

  async close(): Promise<void> {
    await this.#spill?.close();
    if (this.#spill) await this.#options.disk.remove(this.#options.spillPath);
  }

  async #load(position: number, count: number, crc: number): Promise<void> {
    const entries = this.#buffer!;
    const bytes = new Uint8Array(entries.buffer, 0, count * ENTRY_BYTES);
    await this.#spill!.read(bytes, position);
    // An entry that went missing would take a key's newest record with it.
    if (crc32c(bytes) !== crc) throw new Error(`${this.#options.spillPath} does not hold what was written to it`);
    for (let entry = 0; entry < count; entry++) this.#map.put(entries, entry * WORDS);
    await this.#options.pace(bytes.length);
  }
}
