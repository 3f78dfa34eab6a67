import { crc32c } from '../../../protocol/records/crc32c.ts';
import { giveBack, takeBuffer } from '../../../util/buffer-pool.ts';
import { range } from '../../../util/collections.ts';
import { copyShared } from '../bucket/copy-shared.ts';
import type { Chunk } from '../format/documents.ts';
import { dataKey } from '../format/keys.ts';
import type { ArchiveObject } from '../format/keys.ts';
import type { ArchivePlace } from '../partition-archive.ts';
import type { Held, ReadCache } from './read-cache.ts';

interface Part {
  readonly key: string;
  readonly from: number;
  readonly to: number;
  readonly load: () => Promise<Uint8Array | undefined>;
}

/** Gets an object's chunks, checked: from the parts that were read ahead, or else each with a request of its own. */
export class Chunks {
  readonly #place: ArchivePlace;
  readonly #cache: ReadCache;

  constructor(place: ArchivePlace, cache: ReadCache) {
    this.#place = place;
    this.#cache = cache;
  }

  hold(object: ArchiveObject, chunk: Chunk): Held<Uint8Array> {
    const { bucket, folder, signal } = this.#place;
    const { position, size, crc } = chunk;
    const key = folder + dataKey(object);
    const checked = (bytes: Uint8Array | undefined): Uint8Array | undefined =>
      bytes?.length === size && crc32c(bytes) === crc ? bytes : undefined;
    return this.#cache.hold(
      `${key}@${position}`,
      size,
      async () =>
        checked(await this.#fromParts(object, chunk)) ??
        checked(await bucket.get(key, [position, position + size], signal)),
    );
  }

  /** Starts to load at most so many parts, from the one with this position on. Gives how many more there is room for. */
  readAhead(object: ArchiveObject, position: number, most: number): number {
    const now = this.#place.clock.elapsed();
    const parts = this.#partsOf(object, position, Math.min(object.size, position + most * this.#cache.partBytes)).slice(
      0,
      most,
    );
    return parts.every(({ key, from, to, load }) => this.#cache.readAhead(key, to - from, load, now))
      ? most - parts.length
      : 0;
  }

  async #fromParts(object: ArchiveObject, { position, size }: Chunk): Promise<Uint8Array | undefined> {
    const end = position + size;
    const parts = this.#partsOf(object, position, end);
    if (!parts.every(({ key }) => this.#cache.has(key))) return undefined;
    const held = parts.map(({ key, from, to, load }) => this.#cache.hold(key, to - from, load));
    try {
      const loaded = await Promise.all(held.map(({ loading }) => loading));
      const bytes = takeBuffer(size);
      for (const [at, { from }] of parts.entries()) {
        const part = loaded[at];
        if (!part) return void giveBack(bytes);
        copyShared(part.subarray(Math.max(0, position - from), end - from), bytes, Math.max(0, from - position));
      }
      return bytes;
    } finally {
      for (const { release } of held) release();
      for (const { key, to } of parts) if (to <= end) this.#cache.passed(key);
    }
  }

  #partsOf(object: ArchiveObject, position: number, end: number): Part[] {
    const { bucket, folder, signal } = this.#place;
    const [key, { partBytes }] = [folder + dataKey(object), this.#cache];
    const first = Math.floor(position / partBytes);
    return range(position < end ? Math.ceil(end / partBytes) - first : 0).map((at) => {
      const from = (first + at) * partBytes;
      const to = Math.min(object.size, from + partBytes);
      return { key: `${key}#${from}`, from, to, load: () => bucket.get(key, [from, to], signal) };
    });
  }
}
