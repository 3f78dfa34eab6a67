import * as batch from '../../../protocol/records/batch.ts';
import type { ReadableFile } from '../../system/disk.ts';
import { planFor } from '../recovery/inspection.ts';
import { scan } from '../recovery/scanner.ts';
import type { ScannedBatch } from '../recovery/scanner.ts';
import { Outdated } from '../segment/segment-access.ts';
import type { SegmentAccess } from '../segment/segment-access.ts';
import { firstWhere } from '../segment/segment-index.ts';
import type { Boundaries, Segment } from '../segment/segment.ts';

type Access = Pick<SegmentAccess, 'check' | 'index'>;

/** Where a walk can start: `offset` is at most that of the batch at `position`. */
export interface Start {
  readonly position: number;
  readonly offset: number;
  /** Where that batch ends, if an index entry says. */
  readonly firstEndOffset?: number;
  /** That batch's size, if its header has been seen. */
  readonly firstSize?: number;
}

/** Good batches: up to the next damage, or the end of what is written. */
export interface Stretch {
  readonly start: Start;
  readonly endPosition: number;
  readonly endOffset: number;
}

export interface Span {
  readonly position: number;
  readonly size: number;
}

/** Finds batch boundaries in one open segment, with as little I/O as it can. Any call may throw `Outdated`. */
export class Locator {
  readonly stretch: Stretch;
  readonly #access: Access;
  readonly #segment: Segment;
  readonly #file: ReadableFile;
  readonly #chunkBytes: number;

  constructor(access: Access, open: { segment: Segment; file: ReadableFile; stretch: Stretch }, chunkBytes: number) {
    this.#access = access;
    this.#segment = open.segment;
    this.#file = open.file;
    this.stretch = open.stretch;
    this.#chunkBytes = chunkBytes;
  }

  /** Checked batches from `start` to the end of the stretch. At damage, it has the segment checked. */
  async *walk(start: Start, chunkBytes = this.#chunkBytes): AsyncGenerator<ScannedBatch, void> {
    const { endPosition: size, endOffset } = this.stretch;
    const plan = { ...planFor(this.#segment.summary), ...start, size, endOffset, damage: undefined };
    for await (const item of scan(this.#file, { ...plan, stopAtDamage: true, chunkBytes })) {
      if (item.kind === 'damage') {
        await this.#access.check(this.#segment);
        throw new Outdated();
      }
      yield item;
    }
  }

  /** The batch that holds or follows the offset, or `undefined` if the stretch has none. */
  async find(offset: number): Promise<Start | undefined> {
    const { start, endPosition } = this.stretch;
    if (offset <= start.offset) return start.position < endPosition ? start : undefined;
    const index = await this.#access.index(this.#segment);
    const entry = index.entryFrom(offset);
    // Slices end at index entries, so this is where a reader that is catching up comes back.
    if (entry < index.count && index.position(entry) < endPosition) {
      const found = await this.#headerAt(index.position(entry), index.lastOffset(entry) + 1);
      if (found?.offset === offset) return found;
    }
    for await (const { position, bytes } of this.walk(await this.startAt(entry - 1))) {
      if (batch.endOffset(bytes) > offset) return startOf(position, bytes);
    }
    return undefined;
  }

  /** The index entry's batch, unless that lies before the stretch. */
  async startAt(entry: number): Promise<Start> {
    const index = await this.#access.index(this.#segment);
    const { start, endPosition } = this.stretch;
    while (entry >= 0 && index.position(entry) >= endPosition) entry--;
    const position = index.position(entry);
    if (position <= start.position) return start;
    return { position, offset: start.offset, firstEndOffset: index.lastOffset(entry) + 1 };
  }

  /** The bytes in batches from `first` on that end by `limit`: about `maxBytes` at most, but at least one batch. */
  async measure(first: Start, limit: number, maxBytes: number): Promise<number> {
    const { endPosition, endOffset } = this.stretch;
    const most = Math.min(endPosition, first.position + maxBytes);
    if (most === endPosition && endOffset <= limit) return endPosition - first.position;
    const index = await this.#access.index(this.#segment);
    const beyond = firstWhere(index.count, (entry) => index.position(entry) > most || index.lastOffset(entry) >= limit);
    const reach = index.position(beyond - 1) - first.position;
    // What the limit holds back is worth a walk, or the reader would only come back for it.
    if (reach > 0 && (most < endPosition || endOffset <= limit)) return reach;
    const next = beyond < index.count ? Math.min(index.position(beyond), endPosition) : endPosition;
    if (next - first.position === first.firstSize && first.firstEndOffset! <= limit) return first.firstSize;
    let size = Math.max(0, reach);
    for await (const { position, bytes } of this.walk(reach > 0 ? await this.startAt(beyond - 1) : first)) {
      if (batch.endOffset(bytes) > limit || (size > 0 && position + bytes.length > most)) break;
      size += bytes.length;
      if (size >= maxBytes || batch.endOffset(bytes) === limit) break;
    }
    return size;
  }

  async #headerAt(position: number, endOffset: number): Promise<Start | undefined> {
    const header = new Uint8Array(batch.BATCH_HEADER_BYTES);
    await this.#file.read(header, position);
    const valid = batch.headerProblem(header) === undefined && batch.endOffset(header) === endOffset;
    return valid ? startOf(position, header) : undefined;
  }
}

function startOf(position: number, header: Uint8Array): Start {
  const offset = batch.baseOffset(header);
  return { position, offset, firstEndOffset: batch.endOffset(header), firstSize: batch.batchSize(header) };
}

/** The stretch that holds the offset, which must not be damaged. */
export function stretchAround(segment: Segment, offset: number, writtenOffset: number): Stretch {
  const before = segment.damage.findLast((damage) => damage.to <= offset);
  const after = segment.damage.find((damage) => damage.to > offset);
  return {
    start: { position: before?.resume ?? 0, offset: before?.to ?? segment.baseOffset },
    endPosition: after?.position ?? segment.writtenBytes,
    endOffset: after?.from ?? Math.min(segment.endOffset, writtenOffset),
  };
}

/** As `find` and `measure` together, from memory. Gives `undefined` if the offset is not among the recent ones. */
export function spanInRecent(
  { offsets, positions }: Boundaries,
  offset: number,
  limit: number,
  maxBytes: number,
): Span | undefined {
  const first = firstWhere(offsets.length, (index) => offsets[index]! > offset) - 1;
  if (first < 0 || first === offsets.length - 1) return undefined;
  const position = positions[first]!;
  const beyond = firstWhere(
    offsets.length,
    (index) => offsets[index]! > limit || (index > first + 1 && positions[index]! > position + maxBytes),
  );
  return { position, size: positions[beyond - 1]! - position };
}
