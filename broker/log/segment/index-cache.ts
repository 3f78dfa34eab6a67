import type { Segment } from './segment.ts';

/** What an index costs beyond its entries. */
const OVERHEAD_BYTES = 512;

/** Bounds the memory in closed segments' indexes, by unloading the least recently used. */
export class IndexCache {
  readonly #maxBytes: number;
  readonly #held = new Map<Segment, number>();
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** The segment must be closed. An index whose files are behind is not counted until they are saved. */
  touch(segment: Segment): void {
    this.forget(segment);
    if (!segment.index?.saved || segment.retired) return;
    const bytes = OVERHEAD_BYTES + segment.index.sizeBytes;
    for (const oldest of this.#held.keys()) {
      if (this.#bytes + bytes <= this.#maxBytes) break;
      this.forget(oldest);
      if (oldest.index?.saved) oldest.index = undefined;
    }
    this.#held.set(segment, bytes);
    this.#bytes += bytes;
  }

  forget(segment: Segment): void {
    this.#bytes -= this.#held.get(segment) ?? 0;
    this.#held.delete(segment);
  }
}
