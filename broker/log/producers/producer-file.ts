import { readInt32, writeInt32 } from '../../../protocol/bytes.ts';
import { crc32c } from '../../../protocol/records/crc32c.ts';
import { unless } from '../../system/errno.ts';
import type { Checkpoint, ProducerFileExtent } from '../state/checkpoint.ts';
import type { Uses } from '../context.ts';
import { isOutOfSpace, isProducerFile, producerFileName, withFile } from '../directory/layout.ts';
import { endOffsetAt, ENTRY_BYTES } from './producer-table.ts';
import { below, Producers } from './producers.ts';

const CHUNK_HEADER_BYTES = 8;

type Needs = Uses<'disk' | 'path' | 'tunables'>;
type Stored = Pick<Checkpoint, 'producers' | 'producerAges' | 'producerFile'>;

export interface ProducerSnapshot {
  /** For the checkpoint, once `write` has succeeded. */
  readonly stored: Stored;
  /** Call it when the batches are synced. On a full volume it gives what the checkpoint must hold instead. */
  write(): Promise<Stored | undefined>;
}

/**
 * Keeps checkpoints small however many producers there are. A checkpoint holds the latest entries itself, and names a
 * file that has the older ones, in chunks:
 *
 *     CRC-32C of the rest of the chunk: u32 | length of the entries: u32 | entries
 *
 * The file only grows, so every checkpoint's part of it stays as it was. Once half of it is out of date, or the log
 * has been truncated within it, the next generation takes its place.
 */
export class ProducerFile {
  readonly #needs: Needs;
  readonly #producers: Producers;
  #extent: ProducerFileExtent | undefined;
  #generation = 0;
  /** Generations that a copy of the checkpoint may still name. */
  #replaced: number[] = [];

  constructor(producers: Producers, needs: Needs) {
    this.#producers = producers;
    this.#needs = needs;
  }

  /** Whether both copies of the checkpoint should be stored, so that a file can go. */
  get hasReplaced(): boolean {
    return this.#replaced.length > 0;
  }

  /** Fills the producers from the checkpoint. Gives false if those in the file are lost. */
  async load(checkpoint: Checkpoint | undefined): Promise<boolean> {
    if (!checkpoint) return true;
    const extent = checkpoint.producerFile;
    const older = extent ? await this.#read(extent) : [];
    this.#generation = extent?.generation ?? 0;
    this.#extent = extent;
    if (!older) this.#replace(undefined);
    this.#producers.restore([...(older ?? []), Buffer.from(checkpoint.producers, 'base64')], checkpoint.producerAges);
    return older !== undefined;
  }

  snapshot(): ProducerSnapshot {
    const producers = this.#producers;
    producers.expire();
    const { entries } = producers;
    const changedFrom = producers.takeChangedFrom();
    const most = this.#needs.tunables.checkpointProducerEntries;
    if (this.#extent && (changedFrom === 0 || entries <= most / 2)) this.#replace(undefined);
    if (this.#extent && changedFrom < this.#extent.endOffset)
      this.#extent = { ...this.#extent, endOffset: changedFrom, sealed: true };

    const extent = this.#extent;
    const latest = producers.export(Infinity, extent?.endOffset);
    const producerAges = producers.ages();
    const inline = (): Stored => ({ producers: base64(latest), producerAges, producerFile: extent });
    if (latest.length <= most * ENTRY_BYTES) return { stored: inline(), write: () => Promise.resolve(undefined) };

    const grows = extent && !extent.sealed && extent.bytes + latest.length <= 2 * entries * ENTRY_BYTES;
    const chunk = grows || !extent ? latest : producers.export(Infinity);
    const position = grows ? extent.bytes : 0;
    const next = {
      generation: grows ? extent.generation : ++this.#generation,
      bytes: position + CHUNK_HEADER_BYTES + chunk.length,
      endOffset: endOffsetAt(chunk, chunk.length - ENTRY_BYTES),
    };
    const write = async (): Promise<Stored | undefined> => {
      try {
        await this.#write(next.generation, chunk, position);
      } catch (error) {
        if (!grows) await this.#needs.disk.remove(this.#path(next.generation));
        if (isOutOfSpace(error)) return inline();
        throw error;
      }
      if (grows) this.#extent = next;
      else this.#replace(next);
      return undefined;
    };
    return { stored: { producers: '', producerAges, producerFile: next }, write };
  }

  /** Call it once both copies of the checkpoint are stored. */
  async removeReplaced(): Promise<void> {
    for (const generation of this.#replaced.splice(0)) await this.#needs.disk.remove(this.#path(generation));
  }

  #replace(next: ProducerFileExtent | undefined): void {
    if (this.#extent) this.#replaced.push(this.#extent.generation);
    this.#extent = next;
  }

  #path(generation: number): string {
    return `${this.#needs.path}/${producerFileName(generation)}`;
  }

  async #write(generation: number, entries: Uint8Array, position: number): Promise<void> {
    const { disk, path } = this.#needs;
    const chunk = new Uint8Array(CHUNK_HEADER_BYTES + entries.length);
    writeInt32(chunk, 4, entries.length);
    chunk.set(entries, CHUNK_HEADER_BYTES);
    writeInt32(chunk, 0, crc32c(chunk, 4, chunk.length));
    await withFile(disk.open(this.#path(generation), position === 0 ? 'create' : 'write'), async (file) => {
      await file.write([chunk], position);
      await file.sync();
    });
    if (position === 0) await disk.syncDirectory(path);
  }

  async #read(extent: ProducerFileExtent): Promise<Uint8Array[] | undefined> {
    const bytes = await unless('EIO', this.#needs.disk.readFile(this.#path(extent.generation)));
    if (!bytes || bytes.length < extent.bytes) return undefined;
    const chunks: Uint8Array[] = [];
    for (let at = 0; at < extent.bytes;) {
      const end = at + CHUNK_HEADER_BYTES + (readInt32(bytes, at + 4) >>> 0);
      if (end > extent.bytes || crc32c(bytes, at + 4, end) !== readInt32(bytes, at) >>> 0) return undefined;
      chunks.push(below(bytes.subarray(at + CHUNK_HEADER_BYTES, end), extent.endOffset));
      at = end;
    }
    return chunks;
  }
}

/** Those that a crash left before a checkpoint named them, or after the last one did. */
export function unnamedProducerFiles(names: readonly string[], checkpoint: Checkpoint | undefined): string[] {
  const named = checkpoint?.producerFile && producerFileName(checkpoint.producerFile.generation);
  return names.filter((name) => isProducerFile(name) && name !== named);
}

const base64 = ({ buffer, byteOffset, length }: Uint8Array): string =>
  Buffer.from(buffer, byteOffset, length).toString('base64');
