import { native } from '#native';
import { isLent } from '../../util/buffer-pool.ts';
import type { Answer } from '../../protocol/channel.ts';
import { sleep } from '../../util/clock.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { Request } from '../../protocol/messages/operations.ts';
import type { Budget } from './prefetch-budget.ts';
import type { Cluster, LeaderAddress } from '../cluster/cluster.ts';
import { ConsumedBatch, partOf, payloadProblem, splitPayload } from './consumed-batch.ts';
import type { Span } from './consumed-batch.ts';
import { locate } from './position.ts';
import type { Position } from './position.ts';
import { Retry } from '../cluster/retry.ts';
import type { TopicView } from '../cluster/topic-view.ts';
import { Notifier } from '../../util/notifier.ts';
import { Queue } from '../../util/queue.ts';

/** Offsets that a consumer stepped over, from `from` up to but not including `to`. */
export interface Skipped {
  readonly topic: string;
  readonly partition: number;
  readonly from: number;
  readonly to: number;
  readonly reason: 'expired' | 'damaged';
}

/** Lets the brokers leave out batches that a search would not want. The console's alone, so no part of the API. */
export interface Filter {
  readonly of: (partition: number) => Request<'fetch'>['filter'];
  /** Told before the batches of a fetch that left out so many records. All before the offset has been handed over. */
  readonly onFiltered: (partition: number, records: number, nextOffset: number) => void;
}

export interface ReaderContext {
  readonly filter: Filter | undefined;
  readonly cluster: Cluster;
  readonly budget: Budget;
  readonly skipExpired: boolean;
  readonly skipDamaged: boolean;
  readonly maxRecords: number;
  readonly reuseBuffers: boolean;
  /** The size to ask for, which depends on how many partitions share the budget. */
  readonly fetchBytes: () => number;
  readonly onSkip: (skipped: Skipped) => void;
  /** The reader has something to take, has found its start, or has finished. */
  readonly onNews: (reader: PartitionReader) => void;
  /** The last batch that lies in this payload is being taken. */
  readonly onEmptied: (payload: Uint8Array) => void;
}

/** What lies ahead of the application, in order. With nothing fetched, it only moves the position on. */
interface Item {
  readonly nextOffset: number;
  readonly fetched?: { readonly span: Span; readonly highWatermark: number };
  /** On the last batch of a fetch: the payload, which they all share. */
  readonly frees?: Uint8Array | undefined;
  readonly skipped?: Skipped;
  readonly filtered?: number | undefined;
}

export const NO_LONGER_READ = new LogtopicError('CLOSED', 'The partition is no longer being read.');

const WAIT_MS = 15_000;
/** How many fetches' worth one partition may have waiting. */
const FETCHES_AHEAD = 4;
const MAX_BAD_REPLIES = 5;

/** Fetches one partition ahead of the application. Its position moves only when something is taken. */
export class PartitionReader {
  readonly view: TopicView;
  readonly partition: number;
  error: LogtopicError | undefined;
  readonly #context: ReaderContext;
  readonly #untilEnd: boolean;
  readonly #taken = new Notifier();
  #items = new Queue<Item>();
  /** The first item's batch while it is taken in parts, and how many of its records have been. */
  #parted: ConsumedBatch | undefined;
  #partTaken = 0;
  #heldBytes = 0;
  #starved = false;
  #position: Position;
  /** Whether to start at whatever is earliest by the time of the first fetch, which retention may move. */
  #floating: boolean;
  #stopAt = Infinity;
  #highWatermark = 0;
  #run: AbortController | undefined;
  #paused = false;

  constructor(context: ReaderContext, view: TopicView, partition: number, from: Position, untilEnd: boolean) {
    this.#context = context;
    this.view = view;
    this.partition = partition;
    this.#position = from;
    this.#floating = from === 'earliest';
    this.#untilEnd = untilEnd;
  }

  /** The offset after all that has been taken; undefined until the leader has said where the start lies. */
  get position(): number | undefined {
    return typeof this.#position === 'number' ? this.#position : undefined;
  }

  get located(): boolean {
    return this.position !== undefined && (!this.#untilEnd || this.#stopAt < Infinity);
  }

  get finished(): boolean {
    return this.located && !this.error && this.position! >= this.#stopAt;
  }

  /** Whether it has nothing to hand over, and is waiting for memory to fetch into. */
  get starved(): boolean {
    return this.#starved && this.#items.length === 0;
  }

  get hasNews(): boolean {
    return this.#items.length > 0 || this.error !== undefined;
  }

  /** Drops what was fetched ahead, and fetches again from the position. */
  restart(): void {
    this.stop();
    const run = (this.#run = new AbortController());
    this.#follow(run.signal).catch((error: unknown) => {
      if (run.signal.aborted) return;
      this.error = toLogtopicError(error);
      this.#context.onNews(this);
    });
  }

  stop(): void {
    this.#run?.abort(NO_LONGER_READ);
    this.#run = this.error = undefined;
    this.#items = new Queue();
    this.#parted = undefined;
    this.#partTaken = 0;
    this.#release(this.#heldBytes);
  }

  seek(position: Position): void {
    this.#position = position;
    this.#floating = position === 'earliest';
    if (this.#run) this.restart();
  }

  /** A paused partition holds no memory, so that it cannot starve the others. */
  setPaused(paused: boolean): void {
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (this.#run) this.restart();
  }

  /** The next batch, if one is here. Throws the partition's error once all before it has been taken. */
  take(): ConsumedBatch | undefined {
    for (let item = this.#items.first; item; item = this.#items.first) {
      const batch = item.fetched && this.#nextPart(this.#parted ?? this.#batchOf(item.fetched));
      this.#position = batch?.nextOffset ?? item.nextOffset;
      this.#floating = false;
      if (this.#partTaken > 0) return batch;
      this.#items.shift();
      if (item.skipped) this.#context.onSkip(item.skipped);
      if (item.filtered) this.#context.filter?.onFiltered(this.partition, item.filtered, item.nextOffset);
      if (!batch) continue;
      if (item.frees) {
        this.#release(item.frees.length);
        this.#context.onEmptied(item.frees);
      }
      return batch;
    }
    if (this.error) throw this.error;
    return undefined;
  }

  /**
   * What the application may keep is copied out of the fetch's buffer only now, so that it dies young. Fresh buffers
   * that wait in a queue grow old, and then V8 collects its whole heap for every few dozen MiB of them.
   */
  #batchOf({ span, highWatermark }: NonNullable<Item['fetched']>): ConsumedBatch {
    let { bytes } = span;
    if (!this.#context.reuseBuffers && isLent(bytes)) (bytes = native.allocate(bytes.length)).set(span.bytes);
    return new ConsumedBatch(this.view, this.partition, { ...span, bytes }, highWatermark);
  }

  #nextPart(batch: ConsumedBatch): ConsumedBatch {
    const { maxRecords } = this.#context;
    if (batch.nextOffset - batch.firstOffset <= maxRecords) return batch;
    const index = this.#partTaken;
    this.#partTaken = index + maxRecords < batch.records.length ? index + maxRecords : 0;
    this.#parted = this.#partTaken > 0 ? batch : undefined;
    return partOf(batch, index, maxRecords);
  }

  #release(bytes: number): void {
    this.#heldBytes -= bytes;
    this.#context.budget.release(bytes);
    this.#taken.notify();
  }

  async #follow(signal: AbortSignal): Promise<void> {
    if (!this.located) await this.#locate(signal);
    if (this.#paused) return;
    const { cluster } = this.#context;
    const retry = new Retry(cluster.environment);
    let offset = this.position!;
    let aligned = false;
    let badReplies = 0;
    while (offset < this.#stopAt) {
      while (this.#heldBytes >= FETCHES_AHEAD * this.#context.fetchBytes()) await this.#taken.wait(signal);
      const before = offset;
      const behind = offset < this.#highWatermark;
      try {
        offset = await this.#fetch(offset, aligned, badReplies > 0, signal);
        if (offset > before) {
          aligned = true;
          badReplies = 0;
          retry.succeeded();
          continue;
        }
        if (!behind) continue;
      } catch (error) {
        signal.throwIfAborted();
        if (!hasCode(error, 'CORRUPT_BATCH')) {
          offset = await this.#stepOver(error, offset, signal);
          aligned = false;
          badReplies = 0;
          continue;
        }
        if (++badReplies >= MAX_BAD_REPLIES) throw error;
      }
      // The broker gave nothing of use though there should be something. Asking again at once would spin.
      await sleep(cluster.clock, retry.nextDelayMs(), signal);
    }
  }

  async #locate(signal: AbortSignal): Promise<void> {
    const { offset, endOffset, highWatermark } = await locate(
      this.#context.cluster,
      this.view,
      this.partition,
      this.#position,
      {
        signal,
        startOnly: this.#position === 'earliest' && !this.#untilEnd,
      },
    );
    signal.throwIfAborted();
    if (this.#untilEnd && this.#stopAt === Infinity) this.#stopAt = endOffset;
    this.#position = offset;
    this.#highWatermark = endOffset;
    if (offset > highWatermark) {
      const message = `Cannot read ${this.#name} from offset ${offset}: it ends at ${endOffset}. Give an offset up to that.`;
      throw new LogtopicError('OFFSET_OUT_OF_RANGE', message, { details: { ...this.#details, offset, endOffset } });
    }
    this.#context.onNews(this);
  }

  /** One fetch, within the budget. Gives the offset to fetch next. */
  async #fetch(offset: number, aligned: boolean, verify: boolean, signal: AbortSignal): Promise<number> {
    const { cluster, budget, fetchBytes } = this.#context;
    const wanted = fetchBytes();
    const worst = Math.max(wanted, this.view.maxBatchBytes);
    const behind = offset < this.#highWatermark;
    let parked = !behind && budget.park(worst);
    const maxBytes = behind || parked ? wanted : 0;
    let claimed = false;
    const unreserve = (): void => {
      if (parked) budget.unpark(worst);
      if (claimed) budget.release(worst);
      parked = claimed = false;
    };
    try {
      if (behind) {
        const granted = new Notifier();
        budget.claim(worst, signal, () => ((claimed = true), granted.notify()));
        this.#starved = !claimed;
        if (!claimed) await granted.wait(signal).finally(() => (this.#starved = false));
      }
      const filter = this.#context.filter?.of(this.partition);
      const request = { offset, maxBytes, waitMs: behind ? 0 : WAIT_MS, verify: verify || undefined, filter };
      // A partition without a leader must not keep memory from those that have one: from then on it only waits.
      const onFailure = (): void => {
        unreserve();
        request.maxBytes = 0;
      };
      const requestTo = (address: LeaderAddress): Request<'fetch'> => ({ ...address, ...request });
      const answer = await cluster.callLeader(this.view, this.partition, 'fetch', requestTo, { signal, onFailure });
      signal.throwIfAborted();
      return this.#accept(answer, offset, aligned);
    } finally {
      unreserve();
    }
  }

  #accept({ reply, payload }: Answer<'fetch'>, offset: number, aligned: boolean): number {
    const { highWatermark, sparse = false, filtered } = reply;
    this.#highWatermark = highWatermark;
    const problem = payloadProblem(payload, { offset, aligned, sparse, highWatermark });
    if (problem !== undefined) {
      const message =
        `What the broker sends of ${this.#name} keeps failing its checks: ${problem}. ` +
        `Look for a faulty proxy or memory, and check the broker's files with: logtopic verify DIR`;
      throw new LogtopicError('CORRUPT_BATCH', message, { details: { ...this.#details, offset } });
    }
    const { spans, nextOffset } = splitPayload(payload, offset, this.#stopAt);
    if (nextOffset === offset) return offset;
    // First, since a reader may stop at any of the batches.
    if (filtered) this.#items.push({ nextOffset: spans[0]?.firstOffset ?? nextOffset, filtered });
    for (const span of spans) {
      const frees = span === spans.at(-1) ? payload : undefined;
      this.#items.push({ nextOffset: span.nextOffset, fetched: { span, highWatermark }, frees });
    }
    if (spans.length > 0) {
      this.#heldBytes += payload.length;
      this.#context.budget.hold(payload.length);
    }
    if (spans.at(-1)?.nextOffset !== nextOffset) this.#items.push({ nextOffset });
    this.#context.onNews(this);
    return nextOffset;
  }

  /** Gives the offset after records that are gone, if the application allows that. Otherwise it throws. */
  async #stepOver(error: unknown, offset: number, signal: AbortSignal): Promise<number> {
    if (!hasCode(error, 'OFFSET_EXPIRED', 'DATA_DAMAGED')) throw error;
    const { cluster, skipExpired, skipDamaged } = this.#context;
    const expired = error.code === 'OFFSET_EXPIRED';
    let to = error.details[expired ? 'startOffset' : 'to'];
    if (expired && typeof to !== 'number')
      to = (await locate(cluster, this.view, this.partition, 'earliest', { signal })).offset;
    signal.throwIfAborted();
    if (typeof to !== 'number' || to <= offset) throw error;

    const nextOffset = Math.min(to, this.#stopAt);
    if (expired && this.#floating && offset === this.position) {
      this.#position = nextOffset;
    } else {
      const skipped = { ...this.#details, from: offset, to, reason: expired ? 'expired' : 'damaged' } as const;
      if (!(expired ? skipExpired : skipDamaged)) throw lost(skipped, error);
      this.#items.push({ nextOffset, skipped });
    }
    this.#context.onNews(this);
    return nextOffset;
  }

  get #name(): string {
    return `${this.view.topic}-${this.partition}`;
  }

  get #details(): { topic: string; partition: number } {
    return { topic: this.view.topic, partition: this.partition };
  }
}

export function lost({ topic, partition, from, to, reason }: Skipped, cause: LogtopicError): LogtopicError {
  const range = `${to - from} ${to - from === 1 ? 'offset' : 'offsets'} of ${topic}-${partition} (${from} to ${to - 1})`;
  if (reason === 'expired') {
    const message =
      `Retention deleted ${range} before they were read. Resume from ${to}, or set skipExpired (--skip-expired); ` +
      `raise the topic's retention if readers often fall this far behind.`;
    const details = { topic, partition, offset: from, startOffset: to, lost: to - from };
    return new LogtopicError('OFFSET_EXPIRED', message, { cause, details });
  }
  const message = `${range} cannot be read: the disk damaged them. Resume from ${to}, or set skipDamaged (--skip-damaged).`;
  return new LogtopicError('DATA_DAMAGED', message, { cause, details: { topic, partition, from, to } });
}
