/** Reading a backup's batches. */
import { scanSegment } from '../../broker/log/directory/offline.ts';
import { addToDigest } from '../../broker/log/segment/segment.ts';
import type { Disk } from '../../broker/system/disk.ts';
import * as batch from '../../protocol/records/batch.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { sum } from '../../util/collections.ts';
import { savedSegmentPath } from './manifest.ts';
import type { SavedPartition, SavedSegment } from './manifest.ts';

export type SavedBatches = Pick<SavedLog, 'sizeFrom' | 'check' | 'batches' | 'batchAt'>;

/** One partition's files. Every batch that it gives has passed its CRC. */
export class SavedLog {
  readonly #disk: Disk;
  readonly #directory: string;
  readonly #number: number;
  readonly #segments: readonly SavedSegment[];
  /** Segments that `check` found fault with, and whether their sound batches can still be used. */
  readonly #damaged = new Map<SavedSegment, boolean>();

  constructor(disk: Disk, directory: string, number: number, { segments }: SavedPartition) {
    this.#disk = disk;
    this.#directory = directory;
    this.#number = number;
    this.#segments = segments;
  }

  /** Of the segments that reach past `offset`. */
  sizeFrom(offset: number): number {
    return sum(this.#from(offset), ({ size }) => size);
  }

  /** Reads all from `offset` on, and says what is damaged. From then on, `batches` passes over that. */
  async check(offset: number, progress: (bytes: number) => void): Promise<string[]> {
    const faults: string[] = [];
    for (const segment of this.#from(offset)) {
      const path = this.#pathOf(segment);
      const fault = await this.#faultOf(segment, progress);
      if (!fault) continue;
      this.#damaged.set(segment, fault.usable);
      faults.push(`${path} (offsets ${segment.baseOffset} to ${segment.endOffset - 1}) ${fault.reason}`);
    }
    return faults;
  }

  /** The batches that reach past `offset`. Each is good only until the next is asked for. */
  async *batches(offset: number): AsyncGenerator<Uint8Array, void> {
    for (const segment of this.#from(offset)) {
      const path = this.#pathOf(segment);
      const known = this.#damaged.has(segment);
      if (known && !this.#damaged.get(segment)) continue;
      let end = 0;
      if ((await this.#disk.size(path)) === undefined) throw damaged(path, 'it is missing');
      for await (const item of scanSegment(this.#disk, path)) {
        if (item.kind === 'damage' && !known) throw damaged(path, item.reason);
        if (item.kind === 'damage') continue;
        end = batch.endOffset(item.bytes);
        if (end > offset && end <= segment.endOffset) yield item.bytes;
      }
      if (!known && end !== segment.endOffset) throw damaged(path, `it ends at offset ${end}`);
    }
  }

  /** A copy of the batch that holds or follows the offset. */
  async batchAt(offset: number): Promise<Uint8Array | undefined> {
    for await (const bytes of this.batches(offset)) return new Uint8Array(bytes);
    return undefined;
  }

  async #faultOf(
    segment: SavedSegment,
    progress: (bytes: number) => void,
  ): Promise<{ reason: string; usable: boolean } | undefined> {
    const path = this.#pathOf(segment);
    const size = await this.#disk.size(path);
    if (size === undefined) return { reason: 'is missing', usable: false };
    let reason = size === segment.size ? undefined : `has ${size} bytes, not ${segment.size}`;
    let digest = 0;
    for await (const item of scanSegment(this.#disk, path)) {
      if (item.kind === 'damage') {
        reason ??= `is damaged from offset ${item.from}: ${item.reason}`;
        continue;
      }
      digest = addToDigest(digest, batch.baseOffset(item.bytes));
      progress(item.bytes.length);
    }
    if (reason !== undefined) return { reason, usable: true };
    return digest === segment.digest ? undefined : { reason: 'has a batch whose offset has changed', usable: false };
  }

  #from(offset: number): SavedSegment[] {
    return this.#segments.filter(({ endOffset }) => endOffset > offset);
  }

  #pathOf({ baseOffset }: SavedSegment): string {
    return savedSegmentPath(this.#directory, this.#number, baseOffset);
  }
}

function damaged(path: string, reason: string): LogtopicError {
  return new LogtopicError('DATA_DAMAGED', `Cannot read ${path}: ${reason}. Put back a good copy of it.`);
}
