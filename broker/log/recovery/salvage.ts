import { sleep } from '../../../util/clock.ts';
import type { ReadableFile } from '../../system/disk.ts';
import type { Uses } from '../context.ts';
import { isUnreadable, unlessUnreadable } from '../directory/layout.ts';
import type { Damage } from '../segment/segment.ts';

const PAGE_BYTES = 4096;
/** A tick apart. An error that outlasts them is the disk's last word for now. */
const RETRIES = 3;

export type Readable = Pick<ReadableFile, 'read'>;

/** Reads what the disk still gives of a file. In place of the rest come bytes that a scan takes for damage. */
export class Salvage implements Readable {
  readonly holes: { readonly position: number; readonly resume: number }[] = [];
  readonly #file: Readable;
  readonly #context: Uses<'clock' | 'tunables'>;

  constructor(file: Readable, context: Uses<'clock' | 'tunables'>) {
    this.#file = file;
    this.#context = context;
  }

  async read(into: Uint8Array, position: number): Promise<number> {
    for (let retries = this.holes.length > 0 ? 0 : RETRIES; ; retries--) {
      const count = await this.#file.read(into, position).catch(unlessUnreadable);
      if (count !== undefined) return count;
      if (retries === 0) return this.#readAround(into, position);
      await sleep(this.#context.clock, this.#context.tunables.tickMs);
    }
  }

  /** Says in the damage where its first unreadable byte is, if it has one. */
  readonly explain = (damage: Damage): Damage => {
    const hole = this.holes.find(({ position, resume }) => position < damage.resume && damage.position < resume);
    return hole ? { ...damage, unreadableAt: Math.max(hole.position, damage.position) } : damage;
  };

  /** Page by page from both ends, and no further than the first failure: each may take the disk seconds. */
  async #readAround(into: Uint8Array, position: number): Promise<number> {
    const read = (from: number, to: number): Promise<number | undefined> =>
      this.#file.read(into.subarray(from - position, to - position), from).catch(unlessUnreadable);
    let [from, to] = [position, position + into.length];
    while (from < to) {
      const next = Math.min(to, from - (from % PAGE_BYTES) + PAGE_BYTES);
      const count = await read(from, next);
      if (count === undefined) break;
      if (count < next - from) return from + count - position;
      from = next;
    }
    if (from === to) return into.length;
    for (let page; (page = to - 1 - ((to - 1) % PAGE_BYTES)) > from && (await read(page, to)) === to - page;) to = page;
    // Not zeros, which may be what was stored: its CRC would then pass.
    for (let at = from; at < to; at++) into[at - position] = (Math.imul(at, 0x9e3779b1) >>> 24) | 0x80;
    this.holes.push({ position: from, resume: to });
    return into.length;
  }
}

/** The same file, but `unreadable` hears of each read that the disk fails, whoever makes it. */
export function watchReads(file: ReadableFile, unreadable: () => void): ReadableFile {
  const failed = (error: unknown): never => {
    if (isUnreadable(error)) unreadable();
    throw error;
  };
  return {
    get descriptor() {
      return file.descriptor;
    },
    read: (into, position) => file.read(into, position).catch(failed),
    size: () => file.size().catch(failed),
    dropCache: (position, length) => file.dropCache(position, length),
  };
}
