import * as batch from '../../../protocol/records/batch.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { LogContext } from '../context.ts';
import type { Lease } from '../segment/file-pool.ts';
import { segmentName, storageError } from '../directory/layout.ts';
import { Locator, spanInRecent, stretchAround } from './locate.ts';
import type { Span, Stretch } from './locate.ts';
import type { LogRead } from '../log.ts';
import type { ScanAsker } from '../scan/scan-scheduler.ts';
import { Outdated } from '../segment/segment-access.ts';
import type { SegmentAccess } from '../segment/segment-access.ts';
import type { SegmentList } from '../segment/segment-list.ts';
import type { Segment } from '../segment/segment.ts';

const MAX_ATTEMPTS = 16;
const WALK_BYTES = 256 * 1024;

/** What a reader needs of its log. */
export interface ReadView {
  readonly startOffset: number;
  readonly writtenOffset: number;
  readonly cacheBytes: number;

  /** Throws if the log has failed or is closed. */
  assertUsable(): void;
}

export class Reader {
  readonly #context: LogContext;
  readonly #segments: SegmentList;
  readonly #access: SegmentAccess;
  readonly #view: ReadView;

  constructor(context: LogContext, segments: SegmentList, access: SegmentAccess, view: ReadView) {
    this.#context = context;
    this.#segments = segments;
    this.#access = access;
    this.#view = view;
  }

  read(offset: number, limit: number, maxBytes: number): Promise<LogRead | undefined> {
    return this.#attempt(async () => {
      if (offset < this.#view.startOffset) throw this.#expired(offset);
      const end = Math.min(limit, this.#view.writtenOffset);
      for (let from = offset; from < end;) {
        const segment = this.#segments.at(from);
        const damage = this.#segments.damaged.find((range) => range.from <= from && from < range.to);
        if (damage) throw this.#damaged(offset, Math.max(damage.from, this.#view.startOffset), damage.to);
        const stretch = stretchAround(segment, from, this.#view.writtenOffset);
        // Those who keep up, followers among them, never wait for readers of old segments.
        if (segment !== this.#segments.active && !segment.recent) this.#context.files.requireRoomFor(segment);
        const lease = await this.#access.open(segment);
        const span = await this.#span(segment, lease, stretch, { offset: from, limit: end, maxBytes });
        if (span && span.size > 0) return this.#found(segment, lease, span, from > offset);
        lease.release();
        if (span) break;
        from = stretch.endOffset;
      }
      return undefined;
    });
  }

  verify(offset: number, maxBytes: number): Promise<void> {
    return this.#attempt(async () => {
      const { startOffset, writtenOffset } = this.#view;
      if (offset < startOffset || offset >= writtenOffset || this.#damageEnd(offset) !== undefined) return;
      const segment = this.#segments.at(offset);
      // Only the whole segment can show that a batch has moved within a gap.
      if (segment.summary.sparse) return this.#access.check(segment);
      await this.#within(segment, offset, async (locator) => {
        const first = await locator.find(offset);
        if (!first) return;
        for await (const { position, bytes } of locator.walk(first, WALK_BYTES)) {
          if (position + bytes.length - first.position >= maxBytes) break;
        }
      });
    });
  }

  /** Damaged ranges are passed over. */
  findTime(time: number, limit: number, asker?: ScanAsker): Promise<{ offset: number; timestamp: number } | undefined> {
    return this.#attempt(async () => {
      const end = Math.min(limit, this.#view.writtenOffset);
      for (let from = this.#view.startOffset; from < end;) {
        const { all } = this.#segments;
        let index = this.#segments.indexOf(from);
        while (index < all.length && all[index]!.summary.maxTimestamp < time) index++;
        const segment = all[index];
        if (!segment || (from = Math.max(from, segment.baseOffset)) >= end) break;
        const skipTo = this.#damageEnd(from);
        const next = skipTo ?? stretchAround(segment, from, end).endOffset;
        if (skipTo === undefined) {
          const found = await this.#within(segment, from, (locator) =>
            this.#firstAt(segment, locator, { time, from, asker }),
          );
          if (found) return found.offset < end ? found : undefined;
        }
        from = next;
      }
      return undefined;
    });
  }

  /** Where the log would be truncated at this offset, and what is left of the segment there, if anything. */
  planTruncation(offset: number): Promise<{ index: number; endOffset: number; kept: Segment | undefined }> {
    return this.#attempt(async () => {
      const { all, damaged } = this.#segments;
      // Damage has no boundaries inside it, so it goes as a whole, like a batch.
      const from = Math.min(offset, damaged.find((range) => range.from < offset && offset < range.to)?.from ?? offset);
      const index = this.#segments.indexOf(from);
      const segment = all[index]!;
      if (from <= segment.baseOffset) return { index, endOffset: from, kept: undefined };
      const { start, endPosition } = stretchAround(segment, from, segment.endOffset);
      const readable = start.position < endPosition && this.#damageEnd(from) === undefined;
      const first = readable ? await this.#within(segment, from, (locator) => locator.find(from)) : undefined;
      const endOffset = Math.min(from, first?.offset ?? from);
      if (endOffset === segment.baseOffset) return { index, endOffset, kept: undefined };
      const boundary = { offset: endOffset, position: first?.position ?? endPosition };
      return { index, endOffset, kept: segment.truncatedTo(await this.#access.index(segment), boundary) };
    });
  }

  async #firstAt(
    segment: Segment,
    locator: Locator,
    { time, from, asker }: { time: number; from: number; asker: ScanAsker | undefined },
  ): Promise<{ offset: number; timestamp: number } | undefined> {
    const index = await this.#access.index(segment);
    const entry = Math.max(index.entryBeforeTime(time), index.entryFrom(from) - 1);
    for await (const { bytes } of locator.walk(await locator.startAt(entry))) {
      if (batch.maxTimestamp(bytes) < time || batch.endOffset(bytes) <= from) continue;
      const found = await this.#context.scans.read({ kind: 'find', bytes, offset: from, time }, asker);
      if (found) return found;
    }
    return undefined;
  }

  /** Gives up the lease if it throws. */
  async #span(
    segment: Segment,
    lease: Lease,
    stretch: Stretch,
    { offset, limit, maxBytes }: { offset: number; limit: number; maxBytes: number },
  ): Promise<Span | undefined> {
    const recent = segment.damage.length === 0 ? segment.recent : undefined;
    let span = recent && spanInRecent(recent, offset, limit, maxBytes);
    try {
      if (!span) {
        const locator = this.#locator(segment, lease, stretch);
        const first = await locator.find(offset);
        span = first && { position: first.position, size: await locator.measure(first, limit, maxBytes) };
      }
      if (segment.retired) throw new Outdated();
      return span;
    } catch (error) {
      lease.release();
      throw error;
    }
  }

  #found(segment: Segment, { file, release }: Lease, { position, size }: Span, skipped: boolean): LogRead {
    const old = this.#segments.sizeBytes - (segment.bytesBefore + position + size) > this.#view.cacheBytes;
    const { sparse, records } = segment.summary;
    const thinned = sparse === true || records !== segment.endOffset - segment.baseOffset;
    return { slice: { file, position, size, old, release }, sparse: skipped || sparse === true, thinned };
  }

  async #within<T>(segment: Segment, offset: number, use: (locator: Locator) => Promise<T>): Promise<T> {
    const stretch = stretchAround(segment, offset, this.#view.writtenOffset);
    const lease = await this.#access.open(segment);
    try {
      const result = await use(this.#locator(segment, lease, stretch));
      if (segment.retired) throw new Outdated();
      return result;
    } finally {
      lease.release();
    }
  }

  #locator(segment: Segment, { file }: Lease, stretch: Stretch): Locator {
    const chunkBytes = this.#context.tunables.indexIntervalBytes + 2 * batch.BATCH_HEADER_BYTES;
    return new Locator(this.#access, { segment, file, stretch }, chunkBytes);
  }

  /** The end of the damage that holds the offset. */
  #damageEnd(offset: number): number | undefined {
    return this.#segments.damaged.find((range) => range.from <= offset && offset < range.to)?.to;
  }

  async #attempt<T>(job: () => Promise<T>): Promise<T> {
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      this.#view.assertUsable();
      try {
        return await job();
      } catch (error) {
        if (!(error instanceof Outdated)) throw storageError(this.#context.path, error);
      }
    }
    throw storageError(this.#context.path, new Error('its files keep changing while they are read'));
  }

  #expired(offset: number): LogtopicError {
    const { startOffset } = this.#view;
    return new LogtopicError(
      'OFFSET_EXPIRED',
      `Cannot read ${this.#context.name} at offset ${offset}: retention has removed the ${startOffset - offset} ` +
        `offsets before ${startOffset}. Resume from there, and raise the retention if readers often fall this far behind.`,
      { details: { offset, startOffset } },
    );
  }

  #damaged(offset: number, from: number, to: number): LogtopicError {
    const segment = this.#segments.at(from);
    const unreadable = segment.damage.some(
      (each) => each.to > from && each.from < to && each.unreadableAt !== undefined,
    );
    const file = segmentName(segment.baseOffset, 'log');
    const why = unreadable ? ` It fails to read ${file}; if it recovers, they are served again.` : '';
    return new LogtopicError(
      'DATA_DAMAGED',
      `Cannot read ${this.#context.name} at offset ${offset}: offsets ${from} to ${to - 1} are damaged on the ` +
        `broker's disk.${why} Resume from ${to} to go on without them.`,
      { details: { from, to } },
    );
  }
}
