import type { LogtopicError } from '../../../protocol/errors.ts';
import type { LogContext } from '../context.ts';
import type { Lease } from '../segment/file-pool.ts';
import { createEmpty, segmentPath } from '../directory/layout.ts';
import type { Segment } from '../segment/segment.ts';
import { Limiter } from '../../../util/limiter.ts';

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
  readonly promise: Promise<void>;
  readonly resolve: () => void;
  readonly reject: (error: LogtopicError) => void;
}

export interface WriterEvents {
  progressed(): void;
  failed(error: unknown): void;
}

/**
 * Takes queued batches to the disk. All that arrives during one write goes in the next, and all that is written during
 * one sync is covered by the next. A segment is synced before its successor is made, so only the last can be torn.
 */
export class SegmentWriter {
  writtenOffset: number;
  syncedOffset: number;
  queuedBytes = 0;
  readonly #context: LogContext;
  readonly #events: WriterEvents;
  /** The kernel reports a failure to only one of two syncs that overlap; the other would then vouch for lost data. */
  readonly #syncs = new Limiter(1);
  #segment: Segment;
  /** Held while anything is unsynced, so that the sync hears of every failure. */
  #lease: Lease | undefined;
  #queue: Run[] = [];
  #queued = 0;
  #written = 0;
  #synced = 0;
  #flushWaiters: Waiter[] = [];
  #syncWaiters: Waiter[] = [];
  #writing: Promise<void> | undefined;
  #syncing: Promise<void> | undefined;
  #stopped: LogtopicError | undefined;

  /** The segment's file must exist and be synced. */
  constructor(context: LogContext, segment: Segment, events: WriterEvents) {
    this.#context = context;
    this.#events = events;
    this.#segment = segment;
    this.writtenOffset = this.syncedOffset = segment.endOffset;
  }

  /** Goes on in another segment, as a new writer would. Everything must be synced. */
  moveTo(segment: Segment): void {
    this.#release();
    this.#segment = segment;
    this.writtenOffset = this.syncedOffset = segment.endOffset;
  }

  /** Queues bytes that the segment has taken note of; with none, only the making of its file. */
  push(segment: Segment, bytes?: Uint8Array, hasFirstGap = false): void {
    let run = this.#queue.at(-1);
    if (run?.segment !== segment) {
      run = { segment, parts: [], bytes: 0, endOffset: 0, hasFirstGap, number: ++this.#queued };
      this.#queue.push(run);
    }
    run.endOffset = segment.endOffset;
    run.hasFirstGap ||= hasFirstGap;
    if (bytes) {
      run.parts.push(bytes);
      run.bytes += bytes.length;
      this.queuedBytes += bytes.length;
    }
    this.#writing ??= this.#writeAll();
  }

  flush(): Promise<void> {
    return this.#wait(this.#flushWaiters, this.#written);
  }

  sync(): Promise<void> {
    const promise = this.#wait(this.#syncWaiters, this.#synced);
    this.#startSync();
    return promise;
  }

  /** Drops what is queued, and rejects all who wait, now and later. */
  stop(error: LogtopicError): void {
    this.#stopped ??= error;
    for (const run of this.#queue.splice(0)) this.#settle(run);
    for (const waiter of [...this.#flushWaiters.splice(0), ...this.#syncWaiters.splice(0)]) waiter.reject(error);
  }

  /** After `stop`: waits for the calls under way. */
  async close(): Promise<void> {
    await this.#writing;
    await this.#syncing;
    this.#release();
  }

  #wait(waiters: Waiter[], done: number): Promise<void> {
    if (this.#stopped) return Promise.reject(this.#stopped);
    if (done === this.#queued) return Promise.resolve();
    const last = waiters.at(-1);
    if (last?.number === this.#queued) return last.promise;
    let settlers!: Pick<Waiter, 'resolve' | 'reject'>;
    const promise = new Promise<void>((resolve, reject) => (settlers = { resolve, reject }));
    waiters.push({ number: this.#queued, promise, ...settlers });
    return promise;
  }

  async #writeAll(): Promise<void> {
    // Lets the rest of this turn's batches join the first.
    await Promise.resolve();
    while (this.#queue.length > 0) {
      const run = this.#queue.shift()!;
      try {
        await this.#write(run).finally(() => this.#settle(run));
        if (this.#stopped) break;
        run.segment.writtenBytes += run.bytes;
        this.#written = run.number;
        this.writtenOffset = run.endOffset;
        this.#startSync();
        wake(this.#flushWaiters, this.#written);
        this.#events.progressed();
      } catch (error) {
        this.#events.failed(error);
      }
    }
    this.#writing = undefined;
  }

  async #write({ segment, parts, hasFirstGap }: Run): Promise<void> {
    const { disk, files, path, space } = this.#context;
    const rolls = segment !== this.#segment;
    if (rolls) {
      await this.#syncWritten();
      if (this.#stopped) return;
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
    this.queuedBytes -= run.bytes;
    this.#context.space.settle(run.bytes);
  }

  #syncIsDue(): boolean {
    return this.#syncWaiters.length > 0 && this.#syncWaiters[0]!.number <= this.#written;
  }

  #startSync(): void {
    if (!this.#syncing && this.#syncIsDue()) this.#syncing = this.#syncAll();
  }

  async #syncAll(): Promise<void> {
    do await this.#syncWritten();
    while (this.#syncIsDue());
    this.#syncing = undefined;
  }

  /** Never rejects: a failure stops the writer before the next sync can start. */
  #syncWritten(): Promise<void> {
    return this.#syncs.run(async () => {
      const { clock, meter } = this.#context;
      const number = this.#written;
      const offset = this.writtenOffset;
      if (number === this.#synced || this.#stopped) return;
      try {
        const started = clock.elapsed();
        await this.#lease!.file.sync();
        meter.synced((clock.elapsed() - started) / 1000);
        if (this.#stopped) return;
        this.#synced = number;
        this.syncedOffset = offset;
        if (number === this.#queued) this.#release();
        wake(this.#syncWaiters, number);
        this.#events.progressed();
      } catch (error) {
        this.#events.failed(error);
      }
    });
  }

  #release(): void {
    this.#lease?.release();
    this.#lease = undefined;
  }
}

function wake(waiters: Waiter[], number: number): void {
  while (waiters.length > 0 && waiters[0]!.number <= number) waiters.shift()!.resolve();
}
