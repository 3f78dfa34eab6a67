import * as batch from '../../../protocol/records/batch.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Given } from '../parts.ts';
import type { Lease } from '../segment/file-pool.ts';
import { segmentName, storageError } from '../directory/layout.ts';
import { Locator, spanInRecent, stretchAround } from './locate.ts';
import type { Span, Stretch } from './locate.ts';
import type { LogRead, TimedOffset } from '../log.ts';
import type { ScanAsker } from '../scan/scan-scheduler.ts';
import { Outdated } from '../segment/segment-access.ts';
import type { Segment } from '../segment/segment.ts';

const MAX_ATTEMPTS = 16;
const MAX_SEGMENTS_AHEAD = 31;
const WALK_BYTES = 256 * 1024;

type Needs = Given<
  'name' | 'path' | 'scans' | 'settings' | 'tunables',
  {
    access: 'check' | 'index' | 'open';
    lifecycle: 'assertUsable';
    offsets: 'startOffset';
    segments: 'active' | 'all' | 'at' | 'bytesAfter' | 'damageAt' | 'indexOf';
    source: 'requireRoomFor' | 'roomAhead';
    writer: 'writtenOffset';
  }
>;

/** The segments from `index` on go, `kept` is what is left of the first of them, and the log goes on at `endOffset`. */
export interface TruncationPlan {
  readonly index: number;
  readonly kept?: Segment;
  readonly endOffset: number;
}

/** Finds batches by offset or time. It starts over whenever a segment changes under it. */
export class Reader {
  readonly #needs: Needs;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  read(offset: number, limit: number, maxBytes: number, across = false): Promise<LogRead | undefined> {
    const { access, offsets, segments, source, writer } = this.#needs;
    return this.#attempt(async () => {
      if (offset < offsets.startOffset) throw expiredError(this.#needs.name, offset, offsets.startOffset);
      const end = Math.min(limit, writer.writtenOffset);
      for (let from = offset; from < end;) {
        const segment = segments.at(from);
        const damage = segments.damageAt(from);
        if (damage) throw this.#damaged(offset, Math.max(damage.from, offsets.startOffset), damage.to);
        const stretch = stretchAround(segment, from, writer.writtenOffset);
        // Those who keep up, followers among them, never wait for readers of old segments.
        if (segment !== segments.active && !segment.recent) source.requireRoomFor(segment);
        const lease = await access.open(segment);
        const span = await this.#span(segment, lease, stretch, { offset: from, limit: end, maxBytes });
        if (span && span.size > 0) {
          const found = this.#found(segment, lease, span, from > offset);
          const ahead =
            across && span.position + span.size === segment.size && this.#ahead(segment, end, maxBytes - span.size);
          return ahead && ahead.length > 0 ? joined(found, await this.#readWhole(ahead)) : found;
        }
        lease.release();
        if (span) break;
        from = stretch.endOffset;
      }
      return undefined;
    });
  }

  verify(offset: number, maxBytes: number): Promise<void> {
    const { access, offsets, segments, writer } = this.#needs;
    return this.#attempt(async () => {
      if (offset < offsets.startOffset || offset >= writer.writtenOffset || segments.damageAt(offset)) return;
      const segment = segments.at(offset);
      // Only the whole segment can show that a batch has moved within a gap.
      if (segment.summary.sparse) return access.check(segment);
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
  findTime(time: number, limit: number, asker?: ScanAsker, first = 0): Promise<TimedOffset | undefined> {
    const { offsets, segments, writer } = this.#needs;
    return this.#attempt(async () => {
      const end = Math.min(limit, writer.writtenOffset);
      for (let from = Math.max(first, offsets.startOffset); from < end;) {
        const { all } = segments;
        let index = segments.indexOf(from);
        while (index < all.length && all[index]!.summary.maxTimestamp < time) index++;
        const segment = all[index];
        if (!segment || (from = Math.max(from, segment.baseOffset)) >= end) break;
        const skipTo = segments.damageAt(from)?.to;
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

  /** The segments' own maximum is only a bound: its record may be uncommitted, expired or truncated. */
  async findLargestTime(limit: number, asker?: ScanAsker, first = 0): Promise<TimedOffset | undefined> {
    let high = this.#needs.segments.all.reduce((most, { summary }) => Math.max(most, summary.maxTimestamp), -1);
    let largest: TimedOffset | undefined;
    for (let low = 0, time = high; low <= high; time = low + Math.ceil((high - low) / 2)) {
      const found = await this.findTime(time, limit, asker, first);
      if (found) [largest, low] = [found, found.timestamp + 1];
      else high = time - 1;
    }
    return largest;
  }

  planTruncation(offset: number): Promise<TruncationPlan> {
    const { access, segments } = this.#needs;
    return this.#attempt(async () => {
      // Damage has no boundaries inside it, so it goes as a whole, like a batch.
      const from = segments.damageAt(offset)?.from ?? offset;
      const index = segments.indexOf(from);
      const segment = segments.all[index]!;
      if (from <= segment.baseOffset) return { index, endOffset: from };
      const { start, endPosition } = stretchAround(segment, from, segment.endOffset);
      const readable = start.position < endPosition && !segments.damageAt(from);
      const first = readable ? await this.#within(segment, from, (locator) => locator.find(from)) : undefined;
      const endOffset = Math.min(from, first?.offset ?? from);
      if (endOffset === segment.baseOffset) return { index, endOffset };
      const boundary = { offset: endOffset, position: first?.position ?? endPosition };
      return { index, endOffset, kept: segment.truncatedTo(await access.index(segment), boundary) };
    });
  }

  async #firstAt(
    segment: Segment,
    locator: Locator,
    { time, from, asker }: { time: number; from: number; asker: ScanAsker | undefined },
  ): Promise<TimedOffset | undefined> {
    const index = await this.#needs.access.index(segment);
    const entry = Math.max(index.entryBeforeTime(time), index.entryFrom(from) - 1);
    for await (const { bytes } of locator.walk(await locator.startAt(entry))) {
      if (batch.maxTimestamp(bytes) < time || batch.endOffset(bytes) <= from) continue;
      const found = await this.#needs.scans.read({ kind: 'find', bytes, offset: from, time }, asker);
      if (found) return found;
    }
    return undefined;
  }

  /** The closed and undamaged segments after this one that lie below `limit`, as far as they fit. */
  #ahead(segment: Segment, limit: number, roomBytes: number): Segment[] {
    const { segments, source } = this.#needs;
    const ahead: Segment[] = [];
    if (segment.retired || segment.damage.length > 0) return ahead;
    const most = Math.min(MAX_SEGMENTS_AHEAD, source.roomAhead());
    for (let index = segments.indexOf(segment.baseOffset) + 1; ahead.length + 1 <= most; index++) {
      const next = segments.all[index];
      if (!next || next === segments.active || next.endOffset > limit || next.damage.length > 0) break;
      if (next.size === 0 || (roomBytes -= next.size) < 0) break;
      ahead.push(next);
    }
    return ahead;
  }

  /** It stops at any trouble, which is left for the read that starts there. */
  async #readWhole(segments: readonly Segment[]): Promise<LogRead[]> {
    const opened = await Promise.allSettled(segments.map((segment) => this.#needs.access.open(segment)));
    const reads: LogRead[] = [];
    for (const [index, segment] of segments.entries()) {
      const outcome = opened[index]!;
      if (outcome.status === 'rejected') continue;
      if (reads.length < index || segment.retired || segment.damage.length > 0) outcome.value.release();
      else reads.push(this.#found(segment, outcome.value, { position: 0, size: segment.size }, false));
    }
    return reads;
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
    const old = this.#needs.segments.bytesAfter(segment, position + size) > this.#needs.settings().cacheBytes;
    const { sparse, records } = segment.summary;
    const thinned = sparse === true || records !== segment.endOffset - segment.baseOffset;
    return { slice: { file, position, size, old, release }, sparse: skipped || sparse === true, thinned };
  }

  async #within<T>(segment: Segment, offset: number, use: (locator: Locator) => Promise<T>): Promise<T> {
    const stretch = stretchAround(segment, offset, this.#needs.writer.writtenOffset);
    const lease = await this.#needs.access.open(segment);
    try {
      const result = await use(this.#locator(segment, lease, stretch));
      if (segment.retired) throw new Outdated();
      return result;
    } finally {
      lease.release();
    }
  }

  #locator(segment: Segment, { file }: Lease, stretch: Stretch): Locator {
    const chunkBytes = this.#needs.tunables.indexIntervalBytes + 2 * batch.BATCH_HEADER_BYTES;
    return new Locator(this.#needs.access, { segment, file, stretch }, chunkBytes);
  }

  async #attempt<T>(job: () => Promise<T>): Promise<T> {
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      this.#needs.lifecycle.assertUsable();
      try {
        return await job();
      } catch (error) {
        if (!(error instanceof Outdated)) throw storageError(this.#needs.path, error);
      }
    }
    throw storageError(this.#needs.path, new Error('its files keep changing while they are read'));
  }

  #damaged(offset: number, from: number, to: number): LogtopicError {
    const segment = this.#needs.segments.at(from);
    const unreadable = segment.damage.some(
      (each) => each.to > from && each.from < to && each.unreadableAt !== undefined,
    );
    const file = segmentName(segment.baseOffset, 'log');
    const why = unreadable ? ` It fails to read ${file}; if it recovers, they are served again.` : '';
    return new LogtopicError(
      'DATA_DAMAGED',
      `Cannot read ${this.#needs.name} at offset ${offset}: offsets ${from} to ${to - 1} are damaged on the ` +
        `broker's disk.${why} Resume from ${to} to go on without them.`,
      { details: { from, to } },
    );
  }
}

export function expiredError(name: string, offset: number, startOffset: number): LogtopicError {
  return new LogtopicError(
    'OFFSET_EXPIRED',
    `Cannot read ${name} at offset ${offset}: retention has removed the ${startOffset - offset} ` +
      `offsets before ${startOffset}. Resume from there, and raise the retention if readers often fall this far behind.`,
    { details: { offset, startOffset } },
  );
}

function joined(first: LogRead, others: readonly LogRead[]): LogRead {
  const all = [first, ...others];
  const rest = others.map(({ slice }) => slice);
  return {
    slice: { ...first.slice, rest, release: () => all.forEach(({ slice }) => slice.release()) },
    sparse: all.some(({ sparse }) => sparse),
    thinned: all.some(({ thinned }) => thinned),
  };
}
