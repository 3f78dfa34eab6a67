import { LogtopicError } from '../../../protocol/errors.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { readMarker } from '../../../protocol/records/markers.ts';
import type { Clock } from '../../../util/clock.ts';
import { Queue } from '../../../util/queue.ts';
import type { Uses } from '../context.ts';
import type { OffsetRange, OpenTransaction, SkippedTransactions } from '../log.ts';
import type { StoredTransactions } from '../state/checkpoint.ts';
import { AbortedIndex } from './aborted-index.ts';

/** Only a scan of a whole log, which knows no high watermark, meets so many markers that are not committed. */
const MAX_UNCOMMITTED_MARKERS = 100_000;

interface UnstableTransaction extends OpenTransaction {
  markerOffset?: number | undefined;
}

/** What a log's batches say of transactions: which are open, which hold readers back, and which were aborted. */
export class Transactions {
  readonly aborted: AbortedIndex;
  /** Whether the log has the storage format that transactions need. */
  used = false;
  /** No batch from here on is part of a transaction. */
  #endOffset = 0;
  /** Those whose markers lie below it are forgotten, unless they were aborted. */
  #forgottenBelow = 0;
  #doubtful: readonly OffsetRange[] = [];
  /** Open, or ended by a marker that is not committed. Oldest first. */
  #unstable = new Set<UnstableTransaction>();
  #firstUnstable = Infinity;
  #open = new Map<string, UnstableTransaction>();
  /** In the order of their markers. */
  #ended = new Queue<UnstableTransaction>();

  readonly #clock: Clock;

  constructor(needs: Uses<'clock' | 'disk' | 'path'>) {
    this.#clock = needs.clock;
    this.aborted = new AbortedIndex(needs);
  }

  get endOffset(): number {
    return this.#endOffset;
  }

  /** A truncation below it cannot be rolled back from memory. */
  get forgottenBelow(): number {
    return this.#forgottenBelow;
  }

  /** Where nothing says which records were committed, since their markers may have been in damaged bytes. */
  get doubtful(): readonly OffsetRange[] {
    return this.#doubtful;
  }

  /** Infinity if no transaction holds readers back. */
  get firstUnstableOffset(): number {
    return this.#firstUnstable;
  }

  get stored(): StoredTransactions | undefined {
    if (!this.used) return undefined;
    const now = this.#clock.elapsed();
    const unstable = Array.from(this.#unstable, ({ openedAt, ...each }) => ({
      ...each,
      ageMs: Math.floor(now - openedAt),
    }));
    return {
      endOffset: this.#endOffset,
      forgottenBelow: this.#forgottenBelow,
      doubtful: this.#doubtful,
      unstable,
      aborted: this.aborted.stored,
    };
  }

  /** Without `stored`, it forgets all. */
  restore(stored: StoredTransactions | undefined): void {
    this.used ||= stored !== undefined;
    this.#endOffset = stored?.endOffset ?? 0;
    this.#forgottenBelow = stored?.forgottenBelow ?? 0;
    this.#doubtful = stored?.doubtful ?? [];
    this.aborted.restore(stored?.aborted ?? { files: [], latest: '' });
    this.#hold(
      stored?.unstable.map(({ ageMs, ...each }) => ({ ...each, openedAt: this.#clock.elapsed() - ageMs })) ?? [],
    );
  }

  openTransaction(producerId: string): OpenTransaction | undefined {
    return this.#open.get(producerId);
  }

  openTransactions(): IterableIterator<OpenTransaction> {
    return this.#open.values();
  }

  /** Throws if a plain batch would lie among those of its producer's open transaction. */
  requireOutside(bytes: Uint8Array): void {
    if (this.#open.size === 0 || batch.isTransactional(bytes) || !this.#open.has(batch.producerId(bytes))) return;
    const message = 'A batch that is not transactional has the producer id of an open transaction. End that first.';
    throw new LogtopicError('INVALID_TRANSACTION_STATE', message);
  }

  /** Takes note of a stored batch. */
  record(bytes: Uint8Array): void {
    if (!batch.isTransactional(bytes)) return;
    this.used = true;
    this.#endOffset = batch.endOffset(bytes);
    const [producerId, offset] = [batch.producerId(bytes), batch.baseOffset(bytes)];
    const open = this.#open.get(producerId);
    if (batch.isControl(bytes)) {
      const marker = readMarker(bytes);
      if (open && marker) this.#end(open, offset, marker.commit);
    } else if (!open && batch.recordCount(bytes) > 0) {
      const opened = {
        producerId,
        epoch: batch.producerEpoch(bytes),
        firstOffset: offset,
        openedAt: this.#clock.elapsed(),
      };
      this.#open.set(producerId, opened);
      this.#unstable.add(opened);
      this.#firstUnstable = Math.min(this.#firstUnstable, offset);
    }
  }

  /** Takes note that the batches up to `to` cannot be read. */
  lose({ from, to }: OffsetRange): void {
    const [oldest] = this.#open.values();
    if (!oldest || to === from) return;
    this.#doubtful = [...this.#doubtful, { from: oldest.firstOffset, to }];
    this.#hold([...this.#unstable].filter(({ markerOffset }) => markerOffset !== undefined));
    this.#forgottenBelow = this.#endOffset = to;
  }

  commit(highWatermark: number): void {
    while ((this.#ended.first?.markerOffset ?? Infinity) < highWatermark) this.#forgetEnded();
  }

  /** Rolls back to an offset of at least `forgottenBelow`. */
  truncate(offset: number): void {
    const kept = [...this.#unstable].filter(({ firstOffset }) => firstOffset < offset);
    this.#hold(kept.map((each) => ((each.markerOffset ?? 0) < offset ? each : { ...each, markerOffset: undefined })));
    this.aborted.truncate(offset);
    this.#endOffset = Math.min(this.#endOffset, offset);
  }

  /** What a replica that skips these offsets must be told, since it cannot see it for itself. */
  async exportSkipped(from: number, to: number): Promise<SkippedTransactions> {
    const spans = ({ firstOffset, markerOffset = Infinity }: UnstableTransaction): boolean =>
      firstOffset < to && markerOffset >= to;
    const unstable = [...this.#unstable].filter(spans);
    const { aborted } = await this.aborted.overlapping(from, to, Infinity);
    // The epoch of one that has ended is of no more use.
    const ending = aborted.filter(({ lastOffset }) => lastOffset >= to).map((each) => ({ ...each, epoch: 0 }));
    const open = new Map([...ending, ...unstable].map((each) => [each.producerId, each]));
    return {
      open: Array.from(open.values(), ({ producerId, epoch, firstOffset }) => ({ producerId, epoch, firstOffset })),
      aborted: aborted.filter(({ lastOffset }) => lastOffset < to),
      doubtful: this.#doubtful.filter((range) => range.to > from && range.to <= to),
    };
  }

  /** Any other that was open here is committed, and its marker is too. */
  skipTo(offset: number, { open, aborted, doubtful }: SkippedTransactions): void {
    for (const each of aborted) this.aborted.add(each);
    const ended = [...this.#unstable].filter(({ markerOffset }) => markerOffset !== undefined);
    this.#hold([...ended, ...open.map((each) => ({ ...each, openedAt: this.#clock.elapsed() }))]);
    this.#doubtful = [...this.#doubtful, ...doubtful];
    this.#forgottenBelow = this.#endOffset = offset;
  }

  #end(open: UnstableTransaction, lastOffset: number, commit: boolean): void {
    const { producerId, firstOffset } = open;
    open.markerOffset = lastOffset;
    this.#open.delete(producerId);
    this.#ended.push(open);
    if (this.#ended.length > MAX_UNCOMMITTED_MARKERS) this.#forgetEnded();
    if (commit) return;
    const stableOffset = this.#open.values().next().value?.firstOffset ?? lastOffset + 1;
    this.aborted.add({ producerId, firstOffset, lastOffset, stableOffset });
  }

  #forgetEnded(): void {
    const ended = this.#ended.shift()!;
    this.#unstable.delete(ended);
    this.#forgottenBelow = Math.max(this.#forgottenBelow, ended.markerOffset! + 1);
    this.#firstUnstable = this.#unstable.values().next().value?.firstOffset ?? Infinity;
  }

  #hold(unstable: readonly UnstableTransaction[]): void {
    const all = unstable.toSorted((a, b) => a.firstOffset - b.firstOffset);
    const ended = all.filter(({ markerOffset }) => markerOffset !== undefined);
    this.#unstable = new Set(all);
    this.#firstUnstable = all[0]?.firstOffset ?? Infinity;
    this.#open = new Map(all.flatMap((each) => (each.markerOffset === undefined ? [[each.producerId, each]] : [])));
    this.#ended = new Queue();
    for (const each of ended.sort((a, b) => a.markerOffset! - b.markerOffset!)) this.#ended.push(each);
  }
}
