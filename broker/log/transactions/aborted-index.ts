import { readInt32, readInt64, writeInt32, writeInt64 } from '../../../protocol/bytes.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import { BoundedMap } from '../../../util/bounded-map.ts';
import { groupBy } from '../../../util/collections.ts';
import type { Disk } from '../../system/disk.ts';
import { abortedFileName, unlessUnreadable, withFile } from '../directory/layout.ts';
import type { AbortedTransaction } from '../log.ts';
import { firstWhere } from '../segment/segment-index.ts';
import type { AbortedFile, StoredAborted } from '../state/checkpoint.ts';

/** As in Kafka's `.txnindex`: a version of 0 in 16 bits, then the producer id and the three offsets in 64 each. */
const ENTRY_BYTES = 34;
const CACHED_FILES = 2;
/** About the most that one look gives. */
const MOST_FOUND = 1_000;

export interface Overlapping {
  readonly aborted: readonly AbortedTransaction[];
  /** They are all that bear on offsets below it. It lies between batches. */
  readonly limit: number;
}

/** A log's aborted transactions, in the order of their markers: the latest in memory, and the rest in files that never change. */
export class AbortedIndex {
  readonly #disk: Disk;
  readonly #path: string;
  readonly #cache = new BoundedMap<AbortedFile, AbortedTransaction[]>(CACHED_FILES);
  /** Both are replaced and not cut, since a look may be under way. */
  #files: readonly AbortedFile[] = [];
  #latest: AbortedTransaction[] = [];
  /** The names of files that are still on the disk. */
  readonly #written = new Set<string>();

  constructor({ disk, path }: { readonly disk: Disk; readonly path: string }) {
    this.#disk = disk;
    this.#path = path;
  }

  get stored(): StoredAborted {
    return { files: this.#files, latest: Buffer.from(encode(this.#latest)).toString('base64') };
  }

  restore({ files, latest }: StoredAborted): void {
    this.#files = files;
    this.#latest = parseAborted(Buffer.from(latest, 'base64'));
    for (const { baseOffset } of files) this.#written.add(abortedFileName(baseOffset));
  }

  async isIntact(): Promise<boolean> {
    for (const file of this.#files) if (!(await this.#load(file))) return false;
    return true;
  }

  add(aborted: AbortedTransaction): void {
    this.#latest.push(aborted);
  }

  /** No file may have a marker from `offset` on. */
  truncate(offset: number): void {
    this.#latest = this.#latest.slice(0, startIn(this.#latest, offset));
  }

  /** Forgets some or all of those whose markers lie below `offset`. */
  prune(offset: number): void {
    if (this.#files.length > 0) this.#files = this.#files.slice(startIn(this.#files, offset));
    if (this.#latest.length > 0) this.#latest = this.#latest.slice(startIn(this.#latest, offset));
  }

  /** Those that hold any offset from `from` up to `limit`, or up to a lower one if they are too many. */
  async overlapping(from: number, limit: number, most = MOST_FOUND): Promise<Overlapping> {
    const [files, latest] = [this.#files, this.#latest];
    const aborted: AbortedTransaction[] = [];
    const take = (entries: readonly AbortedTransaction[]): void => {
      for (let index = startIn(entries, from); index < entries.length; index++) {
        const entry = entries[index]!;
        if (entry.firstOffset < limit && aborted.push(entry) === most) limit = Math.min(limit, entry.lastOffset + 1);
      }
    };
    for (const file of files.slice(startIn(files, from))) {
      if (file.firstOffset >= limit) continue;
      const entries = await this.#load(file);
      if (entries) take(entries);
      else if (this.#files.includes(file)) throw new Error(`${abortedFileName(file.baseOffset)} is lost or damaged`);
    }
    take(latest);
    return { aborted, limit };
  }

  /** Moves those whose markers lie below `offset` to files, `count` to each, while there are that many. */
  async spill(offset: number, count: number): Promise<void> {
    while ((this.#latest[count - 1]?.lastOffset ?? Infinity) < offset) {
      const entries = this.#latest.slice(0, count);
      const bytes = encode(entries);
      const file = {
        baseOffset: entries[0]!.lastOffset,
        lastOffset: entries.at(-1)!.lastOffset,
        firstOffset: Math.min(...entries.map(({ firstOffset }) => firstOffset)),
        crc: crc32c(bytes),
      };
      const name = abortedFileName(file.baseOffset);
      this.#written.add(name);
      await withFile(this.#disk.open(`${this.#path}/${name}`, 'create'), async (opened) => {
        await opened.write([bytes], 0);
        await opened.sync();
      });
      await this.#disk.syncDirectory(this.#path);
      this.#files = [...this.#files, file];
      this.#latest = this.#latest.slice(startIn(this.#latest, file.lastOffset + 1));
    }
  }

  /** Call it once both copies of the checkpoint name only these. */
  async keepOnly(files: readonly AbortedFile[]): Promise<void> {
    const named = new Set(files.map(({ baseOffset }) => abortedFileName(baseOffset)));
    for (const name of this.#written) {
      if (!named.has(name) && this.#written.delete(name)) await this.#disk.remove(`${this.#path}/${name}`);
    }
  }

  async #load(file: AbortedFile): Promise<AbortedTransaction[] | undefined> {
    const cached = this.#cache.get(file);
    if (cached) return cached;
    const bytes = await this.#disk
      .readFile(`${this.#path}/${abortedFileName(file.baseOffset)}`)
      .catch(unlessUnreadable);
    if (!bytes || crc32c(bytes) !== file.crc) return undefined;
    const entries = parseAborted(bytes);
    this.#cache.set(file, entries);
    return entries;
  }
}

/** Gives a test of whether a transactional batch belongs to one of these. */
export function abortedAmong(aborted: readonly AbortedTransaction[]): (bytes: Uint8Array) => boolean {
  const byProducer = groupBy(aborted, ({ producerId }) => producerId);
  return (bytes) => {
    const entries = byProducer.size > 0 ? byProducer.get(batch.producerId(bytes)) : undefined;
    const offset = batch.baseOffset(bytes);
    return entries !== undefined && (entries[startIn(entries, offset)]?.firstOffset ?? Infinity) <= offset;
  };
}

export function parseAborted(bytes: Uint8Array): AbortedTransaction[] {
  return Array.from({ length: Math.floor(bytes.length / ENTRY_BYTES) }, (_, index) => {
    const at = index * ENTRY_BYTES;
    return {
      producerId: batch.joinProducerId(readInt32(bytes, at + 2), readInt32(bytes, at + 6)),
      firstOffset: readInt64(bytes, at + 10),
      lastOffset: readInt64(bytes, at + 18),
      stableOffset: readInt64(bytes, at + 26),
    };
  });
}

function encode(entries: readonly AbortedTransaction[]): Uint8Array {
  const bytes = new Uint8Array(entries.length * ENTRY_BYTES);
  entries.forEach(({ producerId, firstOffset, lastOffset, stableOffset }, index) => {
    const at = index * ENTRY_BYTES;
    const { idHigh, idLow } = batch.splitProducerId(producerId);
    writeInt32(bytes, at + 2, idHigh);
    writeInt32(bytes, at + 6, idLow);
    writeInt64(bytes, at + 10, firstOffset);
    writeInt64(bytes, at + 18, lastOffset);
    writeInt64(bytes, at + 26, stableOffset);
  });
  return bytes;
}

function startIn(entries: readonly { readonly lastOffset: number }[], offset: number): number {
  return firstWhere(entries.length, (index) => entries[index]!.lastOffset >= offset);
}
