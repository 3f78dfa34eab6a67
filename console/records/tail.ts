import { cursorBefore, readLast } from './paging.ts';
import type { Page } from './paging.ts';
import type { Row } from './row.ts';
import { extentsOf, Omissions } from './source.ts';
import type { Extent, Source } from './source.ts';

/** A topic's last records. It reads back from the end, so a busy topic costs no more than the records shown. */
export class Tail {
  readonly #source: Source;
  readonly #count: number;
  /** By partition, how far the rows reach. */
  readonly #ends = new Map<number, number>();
  /** One more than is shown says whether there are older ones. */
  #rows: readonly Row[] = [];

  constructor(source: Source, count: number) {
    this.#source = source;
    this.#count = count;
  }

  async refresh(): Promise<Page> {
    const omissions = new Omissions();
    const extents = await extentsOf(this.#source, () => 'latest', omissions);
    const ends = this.#ends;
    if (extents.some((extent) => this.#isOutdatedBy(extent))) {
      ends.clear();
      this.#rows = [];
    }
    const unread = extents.map((each) => ({
      ...each,
      startOffset: Math.max(each.startOffset, ends.get(each.partition) ?? 0),
    }));
    const added = await readLast(this.#source, unread, this.#count + 1, omissions);
    for (const { partition, endOffset } of extents)
      if (!omissions.silent.has(partition)) ends.set(partition, endOffset);

    this.#rows = [...this.#rows, ...added].slice(-this.#count - 1);
    const rows = this.#rows.slice(-this.#count);
    const older = this.#rows.length > rows.length ? cursorBefore(rows, ends) : undefined;
    return { rows, older, newer: undefined, notes: omissions.notes, complete: omissions.silent.size === 0 };
  }

  /** Whether the partition answers for the first time, was recovered to an earlier end, or has lost rows that are shown. */
  #isOutdatedBy({ partition, startOffset, endOffset }: Extent): boolean {
    if (endOffset < (this.#ends.get(partition) ?? Infinity)) return true;
    return this.#rows.some((row) => row.partition === partition && row.offset < startOffset);
  }
}
