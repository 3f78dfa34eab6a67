/** Pages of records, in both directions. Offsets have gaps, so records are counted and never worked out. */
import type { Position } from '../../client/consumer/position.ts';
import { forEachLimited } from '../../util/for-each-limited.ts';
import type { Cursor } from './positions.ts';
import { merge, rowOf } from './row.ts';
import type { Row } from './row.ts';
import { extentsOf, Omissions, readRange } from './source.ts';
import type { Extent, Source } from './source.ts';

const READERS = 8;

export interface Page {
  /** Oldest first. */
  readonly rows: readonly Row[];
  /** Where the pages beside it begin. Each is absent if there is nothing on that side. */
  readonly older: Cursor | undefined;
  readonly newer: Cursor | undefined;
  readonly notes: readonly string[];
  /** Whether every partition answered. */
  readonly complete: boolean;
}

export interface PageRequest {
  readonly direction: 'older' | 'newer';
  readonly cursor: Cursor;
  /** For the partitions that the cursor lacks. */
  readonly position: Position;
  readonly count: number;
}

export async function readPage(source: Source, { direction, cursor, position, count }: PageRequest): Promise<Page> {
  const omissions = new Omissions();
  const extents = await extentsOf(source, (partition) => cursor.get(partition) ?? position, omissions);
  const here = new Map([...cursor, ...extents.map(({ partition, offset }) => [partition, offset] as const)]);
  const forward = direction === 'newer';
  // One more than is shown says whether there is another page.
  const found = await (forward ? readFirst : readLast)(source, extents, count + 1, omissions);
  const rows = forward ? found.slice(0, count) : found.slice(-count);
  const more = found.length > count;
  const hasOlder = forward ? extents.some(({ offset, startOffset }) => offset > startOffset) : more;
  const hasNewer = forward ? more : extents.some(({ offset, endOffset }) => offset < endOffset);
  return {
    rows,
    older: hasOlder ? cursorBefore(rows, here) : undefined,
    newer: hasNewer ? (forward ? cursorAfter(rows, here) : here) : undefined,
    notes: omissions.notes,
    complete: omissions.silent.size === 0,
  };
}

export function cursorBefore(rows: readonly Row[], others: Cursor): Cursor {
  return new Map([...others, ...rows.toReversed().map(({ partition, offset }) => [partition, offset] as const)]);
}

function cursorAfter(rows: readonly Row[], others: Cursor): Cursor {
  return new Map([...others, ...rows.map(({ partition, offset }) => [partition, offset + 1] as const)]);
}

/** The first `count` records from the extents' offsets on. */
function readFirst(source: Source, extents: readonly Extent[], count: number, omissions: Omissions): Promise<Row[]> {
  const read = async ({ partition, offset, endOffset }: Extent): Promise<Row[]> => {
    const rows: Row[] = [];
    for await (const records of readRange(source, { partition, from: offset, to: endOffset }, omissions)) {
      rows.push(...records.slice(0, count - rows.length).map((record) => rowOf(record, partition)));
      if (rows.length === count) break;
    }
    return rows;
  };
  return gather(extents, read, (rows) => rows.slice(0, count));
}

/** The last `count` records before the extents' offsets. Any one partition may hold them all. */
export function readLast(
  source: Source,
  extents: readonly Extent[],
  count: number,
  omissions: Omissions,
): Promise<Row[]> {
  const read = async ({ partition, startOffset, offset }: Extent): Promise<Row[]> => {
    let rows: Row[] = [];
    for (let to = offset, span = count; to > startOffset && rows.length < count; to -= span, span *= 4) {
      let earlier: Row[] = [];
      const range = { partition, from: Math.max(startOffset, to - span), to };
      for await (const records of readRange(source, range, omissions)) {
        earlier = [...earlier, ...records.slice(-count).map((record) => rowOf(record, partition))].slice(-count);
      }
      // What it gave before it fell silent would hide the hole after it.
      if (omissions.silent.has(partition)) return [];
      rows = [...earlier, ...rows].slice(-count);
    }
    return rows;
  };
  return gather(extents, read, (rows) => rows.slice(-count));
}

/** `trim` bounds what is held meanwhile. */
async function gather(
  extents: readonly Extent[],
  read: (extent: Extent) => Promise<Row[]>,
  trim: (rows: Row[]) => Row[],
): Promise<Row[]> {
  let merged: Row[] = [];
  const add = async (extent: Extent): Promise<void> => {
    const rows = await read(extent);
    merged = trim(merge(merged, rows));
  };
  await forEachLimited(extents, add, READERS);
  return merged;
}
