import { LogtopicError } from '../../../protocol/errors.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { sleep } from '../../../util/clock.ts';
import { deferred } from '../../../util/deferred.ts';
import type { Deferred } from '../../../util/deferred.ts';
import { Limiter } from '../../../util/limiter.ts';
import type { File } from '../../system/disk.ts';
import type { Uses } from '../context.ts';
import { createEmpty, MAX_SEGMENT_SPAN, segmentPath } from '../directory/layout.ts';
import type { Lease } from '../segment/file-pool.ts';
import type { SegmentList } from '../segment/segment-list.ts';
import { Segment, WIDE_GAP } from '../segment/segment.ts';
import type { Lifecycle } from '../state/lifecycle.ts';

interface Needs extends Uses<
  'clock' | 'disk' | 'files' | 'identity' | 'meter' | 'name' | 'path' | 'space' | 'syncer' | 'tunables'
> {
  readonly lifecycle: Pick<Lifecycle, 'fail' | 'progressed' | 'stopped'>;
  readonly segments: Pick<SegmentList, 'active' | 'roll'>;
  onChange(): void;
}

/** Queued work for one segment, done as one write. */
interface Run {
  readonly segment: Segment;
  readonly parts: Uint8Array[];
  bytes: number;
  endOffset: number;
  /** It holds the segment's first gap. */
  hasFirstGap: boolean;
  /** Runs are numbered from 1. */
  readonly number: number;
}

/** All who wait for the same run share one promise. */
interface Waiter {
  readonly number: number;
  readonly done: Deferred<void>;
}

/**
 * Takes queued batches to the disk. All that arrives during one write goes in the next, and all that is written during
 * one sync is covered by the next. A segment is synced before its successor is made, so only the last can be torn.
 */
export class SegmentWriter {
  readonly #needs: Needs;
  /** The kernel reports a failure to only one of two syncs that overlap; the other would then vouch for lost data. */
  readonly #syncs = new Limiter(1);
  #segment: Segment;
  /** Held while anything is unsynced, so that the sync hears of every failure. */
  #lease: Lease<File> | undefined;
  #queue: Run[] = [];
  #queuedBytes = 0;
  #writtenOffset: number;
  #syncedOffset: number;
  /** The numbers of the last run that was queued, written and synced. */
  #queued = 0;
  #written = 0;
  #synced = 0;
  #flushWaiters: Waiter[] = [];
  #syncWaiters: Waiter[] = [];
  #writing: Promise<void> | undefined;
  #syncing: Promise<void> | undefined;

  /** The active segment's file must exist and be synced. */
  constructor(needs: Needs) {
    this.#needs = needs;
    this.#segment = needs.segments.active;
    this.#writtenOffset = this.#syncedOffset = this.#segment.endOffset;
  }

  get writtenOffset(): number {
    return this.#writtenOffset;
  }

  get syncedOffset(): number {
    return this.#syncedOffset;
  }

  /** Goes on in another segment, as a new writer would. Everything must be synced. */
  moveTo(segment: Segment): void {
    this.#release();
    this.#segment = segment;
    this.#writtenOffset = this.#syncedOffset = segment.endOffset;
  }

  /** Throws unless the queue and the volume have room for these bytes, which must then be appended. */
  admit(bytes: number, owed: boolean | 'marker'): void {
    const { identity, name, space, tunables } = this.#needs;
    if (this.#queuedBytes > tunables.maxQueuedBytes) {
      const message = `The disk is ${this.#queuedBytes} bytes behind on ${name}. Try again shortly.`;
      throw new LogtopicError('OVERLOADED', message);
    }
    space.admit(identity.topic, bytes, owed);
  }

  /** Queues a stamped batch, in a new segment if the active one cannot hold it. */
  append(bytes: Uint8Array, now: number, segmentBytes: number): void {
    let segment = this.#needs.segments.active;
    const wasSparse = segment.summary.sparse;
    const gap = batch.baseOffset(bytes) - segment.endOffset;
    if (gap >= WIDE_GAP) {
      segment.markSparse(batch.baseOffset(bytes));
      segment = this.roll();
      segment.markSparse();
    } else if (segment.size > 0) {
      const tooLarge = segment.size + bytes.length > Math.min(segmentBytes, MAX_SEGMENT_SPAN);
      if (tooLarge || batch.endOffset(bytes) - segment.baseOffset > MAX_SEGMENT_SPAN) segment = this.roll();
    }
    const run = this.#runFor(segment);
    run.hasFirstGap ||= gap > 0 && (segment.size === 0 || !wasSparse);
    segment.append(bytes, now, this.#needs.tunables.indexIntervalBytes);
    run.endOffset = segment.endOffset;
    run.parts.push(bytes);
    run.bytes += bytes.length;
    this.#queuedBytes += bytes.length;
    this.#needs.onChange();
  }

  /** Closes the active segment, and queues the making of the next one's file. */
  roll(): Segment {
    const { clock, segments } = this.#needs;
    const next = Segment.empty(segments.active.endOffset, clock.now());
    segments.roll(next);
    this.#runFor(next);
    return next;
  }

  flush(): Promise<void> {
    return this.#wait(this.#flushWaiters, this.#written);
  }

  sync(): Promise<void> {
    const promise = this.#wait(this.#syncWaiters, this.#synced);
    this.#startSync();
    return promise;
  }

  /** Drops what is queued, and rejects all who wait. */
  stop(error: LogtopicError): void {
    for (const run of this.#queue.splice(0)) this.#settle(run);
    for (const waiter of [...this.#flushWaiters.splice(0), ...this.#syncWaiters.splice(0)]) waiter.done.reject(error);
  }

  /** After `stop`: waits for the calls under way. */
  async close(): Promise<void> {
    await this.#writing;
    await this.#syncing;
    this.#release();
  }

  #runFor(segment: Segment): Run {
    let run = this.#queue.at(-1);
    if (run?.segment !== segment) {
      run = { segment, parts: [], bytes: 0, endOffset: segment.endOffset, hasFirstGap: false, number: ++this.#queued };
      this.#queue.push(run);
    }
    this.#writing ??= this.#writeAll();
    return run;
  }

  #wait(waiters: Waiter[], reached: number): Promise<void> {
    const { stopped } = this.#needs.lifecycle;
    if (stopped) return Promise.reject(stopped);
    if (reached === this.#queued) return Promise.resolve();
    if (waiters.at(-1)?.number !== this.#queued) waiters.push({ number: this.#queued, done: deferred() });
    return waiters.at(-1)!.done.promise;
  }

  async #writeAll(): Promise<void> {
    const { lifecycle } = this.#needs;
    // Lets the rest of this read's batches join the first. Only a sync is worth waiting longer for.
    await Promise.resolve();
    if (this.#syncWaiters.length > 0) await sleep(this.#needs.clock, 0);
    while (this.#queue.length > 0) {
      const run = this.#queue.shift()!;
      try {
        await this.#write(run).finally(() => this.#settle(run));
        if (lifecycle.stopped) break;
        run.segment.wrote(run.bytes);
        this.#written = run.number;
        this.#writtenOffset = run.endOffset;
        this.#startSync();
        wake(this.#flushWaiters, this.#written);
        lifecycle.progressed();
      } catch (error) {
        lifecycle.fail(error);
      }
    }
    this.#writing = undefined;
  }

  async #write({ segment, parts, hasFirstGap }: Run): Promise<void> {
    const { disk, files, lifecycle, path, space } = this.#needs;
    const rolls = segment !== this.#segment;
    if (rolls) {
      await this.#syncWritten();
      if (lifecycle.stopped) return;
      this.#release();
      this.#segment = segment;
    }
    this.#lease ??= await space.withReserve(() => files.lease(path, segment, rolls ? 'create' : 'write'));
    if (hasFirstGap) await space.withReserve(() => createEmpty(disk, segmentPath(path, segment.baseOffset, 'sparse')));
    if (rolls || hasFirstGap) await disk.syncDirectory(path);
    const { file } = this.#lease;
    // Unlike a failed sync, a write that ran out of space may safely be made again.
    if (parts.length > 0) await space.withReserve(() => file.write(parts, segment.writtenBytes));
  }

  #settle(run: Run): void {
    this.#queuedBytes -= run.bytes;
    this.#needs.space.settle(run.bytes);
  }

  #syncIsDue(): boolean {
    return this.#syncWaiters.length > 0 && this.#syncWaiters[0]!.number <= this.#written;
  }

  #startSync(): void {
    if (!this.#syncing && this.#syncIsDue()) this.#syncing = this.#syncAll();
  }

  async #syncAll(): Promise<void> {
    do {
      // Lets what other connections and threads bring in this turn of the event loop share the sync.
      await sleep(this.#needs.clock, 0);
      await this.#syncWritten();
    } while (this.#syncIsDue());
    this.#syncing = undefined;
  }

  /** Never rejects: a failure stops the writer before the next sync can start. */
  #syncWritten(): Promise<void> {
    return this.#syncs.run(async () => {
      const { clock, lifecycle, meter, syncer } = this.#needs;
      const number = this.#written;
      const offset = this.#writtenOffset;
      if (number === this.#synced || lifecycle.stopped) return;
      try {
        const started = clock.elapsed();
        await syncer.sync(this.#lease!.file);
        meter.synced((clock.elapsed() - started) / 1000);
        if (lifecycle.stopped) return;
        this.#synced = number;
        this.#syncedOffset = offset;
        if (number === this.#queued) this.#release();
        wake(this.#syncWaiters, number);
        lifecycle.progressed();
      } catch (error) {
        lifecycle.fail(error);
      }
    });
  }

  #release(): void {
    this.#lease?.release();
    this.#lease = undefined;
  }
}

function wake(waiters: Waiter[], number: number): void {
  while (waiters.length > 0 && waiters[0]!.number <= number) waiters.shift()!.done.resolve();
}
