import type { Uses } from '../context.ts';
import { segmentPath } from '../directory/layout.ts';
import type { Lease } from './file-pool.ts';
import { SegmentIndex } from './segment-index.ts';
import type { Segment } from './segment.ts';

/** Where the bytes of one log's segments come from. Whatever reads or checks an open log knows no other way to them. */
export interface SegmentSource {
  /** Throws OVERLOADED if a reader that can wait should not open the segment now. */
  requireRoomFor(segment: Segment): void;
  /** How many segments a reader may open ahead of need. */
  roomAhead(): number;
  /** Rejects with ENOENT if the segment is lost. */
  open(segment: Segment): Promise<Lease>;
  /** Gives `undefined` unless the stored index is the one that the summary describes. */
  loadIndex(segment: Segment): Promise<SegmentIndex | undefined>;
  /** Whether it is stored as one whose gaps are meant, whatever its summary says. */
  isSparse(segment: Segment): Promise<boolean>;
  /** The segment is retired. */
  forget(segment: Segment): void;
}

export function localSegments({
  disk,
  hastyDisk,
  files,
  path,
}: Uses<'disk' | 'hastyDisk' | 'files' | 'path'>): SegmentSource {
  return {
    requireRoomFor: (segment) => files.requireRoomFor(segment),
    roomAhead: () => files.spareLeases,
    open: (segment) => files.lease(path, segment),
    // The caller may hold a descriptor, so it must not wait for another.
    loadIndex: ({ baseOffset, summary }) => SegmentIndex.load(hastyDisk, path, baseOffset, summary.index),
    isSparse: async ({ baseOffset }) => (await disk.size(segmentPath(path, baseOffset, 'sparse'))) !== undefined,
    forget: (segment) => files.forget(segment),
  };
}
