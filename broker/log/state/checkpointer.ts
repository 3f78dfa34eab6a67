import type { Uses } from '../context.ts';
import { isOutOfSpace, storageError, unlessFull } from '../directory/layout.ts';
import type { ProducerFile } from '../producers/producer-file.ts';
import { applyPending } from '../recovery/pending.ts';
import type { SegmentList } from '../segment/segment-list.ts';
import type { Segment } from '../segment/segment.ts';
import type { Transactions } from '../transactions/transactions.ts';
import type { SegmentWriter } from '../write/segment-writer.ts';
import { type StoredTransactions, TRANSACTIONS_FORMAT } from './checkpoint.ts';
import type { Checkpoint, PartitionOffsets, Pending } from './checkpoint.ts';
import type { Lifecycle } from './lifecycle.ts';
import type { MirroredFile } from './mirrored-file.ts';

/** A larger checkpoint is stored that much less often. */
const CHEAP_CHECKPOINT_BYTES = 128 * 1024;

interface Needs extends Uses<'clock' | 'disk' | 'identity' | 'indexes' | 'path' | 'space' | 'tunables'> {
  readonly file: MirroredFile;
  readonly producerFile: ProducerFile;
  readonly lifecycle: Pick<Lifecycle, 'fail'>;
  readonly progress: { readonly cleanedOffset: number };
  readonly transactions: Pick<Transactions, 'aborted' | 'forgottenBelow' | 'stored' | 'used'>;
  readonly segments: Pick<SegmentList, 'all' | 'active'>;
  readonly writer: Pick<SegmentWriter, 'sync'>;
  offsets(): PartitionOffsets;
}

/** Stores a log's checkpoint, and knows when that is behind. Saves run within `Lifecycle.exclusively`. */
export class Checkpointer {
  readonly #needs: Needs;
  #behind = false;
  #copiesDiffer = false;
  /** By `Clock.elapsed`. */
  #dueAt = 0;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  noteChange(): void {
    this.#behind = true;
  }

  isDue(): boolean {
    return this.#behind && this.#needs.clock.elapsed() >= this.#dueAt;
  }

  /**
   * Syncs, and stores the log as it was at the call. One copy is enough unless the files are about to stop matching
   * the last checkpoint. Running out of space rejects with DISK_FULL; any other failure also fails the log.
   */
  async save(copies: 'one' | 'both', pending?: Pending): Promise<Checkpoint> {
    const { clock, file, identity, lifecycle, path, producerFile, segments, space, tunables, writer } = this.#needs;
    const { progress, transactions } = this.#needs;
    const producers = producerFile.snapshot();
    transactions.aborted.prune(progress.cleanedOffset);
    const checkpoint: Checkpoint = {
      format: transactions.used ? TRANSACTIONS_FORMAT : 1,
      identity,
      marks: this.#needs.offsets(),
      segments: segments.all.map((segment) => segment.snapshot()),
      ...producers.stored,
      transactions: transactions.stored,
      pending,
    };
    let text = JSON.stringify(checkpoint);
    this.#behind = false;
    this.#dueAt = clock.elapsed() + tunables.checkpointMs * Math.max(1, text.length / CHEAP_CHECKPOINT_BYTES);
    try {
      await writer.sync();
      if (!pending) await this.#saveIndexes();
      const instead = await producers.write();
      if (instead) text = JSON.stringify({ ...(JSON.parse(text) as Checkpoint), ...instead });
      if (producerFile.hasReplaced) copies = 'both';
      this.#copiesDiffer = true;
      await space.withReserve(() => file.saveOneCopy(text));
      if (copies === 'both') await space.withReserve(() => file.saveOneCopy(text));
      this.#copiesDiffer = copies === 'one';
      await producerFile.removeReplaced();
      if (checkpoint.transactions) await this.#tidyAborted(copies === 'both' ? checkpoint.transactions : undefined);
      return checkpoint;
    } catch (error) {
      this.#behind = true;
      throw isOutOfSpace(error) ? storageError(path, error) : lifecycle.fail(error);
    }
  }

  async saveToClose(): Promise<void> {
    await this.#needs.writer.sync();
    if (this.#behind || this.#copiesDiffer) await this.save('both').catch(unlessFull);
  }

  /**
   * Makes the files match the list, to which `arrivals` were just added, so that a power cut leaves the old log or the
   * new. Reads of those wait meanwhile. Any failure fails the log, since the checkpoint may say either.
   */
  async changeFiles(pending: Pending, arrivals: readonly Segment[]): Promise<void> {
    const applied = this.save('both', pending).then((checkpoint) => applyPending(this.#needs, checkpoint));
    for (const segment of arrivals) segment.arrivesWith(applied);
    try {
      await applied;
      await this.save('both');
    } catch (error) {
      throw this.#needs.lifecycle.fail(error);
    }
  }

  /** The next checkpoint names the new files. */
  async #tidyAborted(inBothCopies: StoredTransactions | undefined): Promise<void> {
    const { transactions, tunables } = this.#needs;
    if (inBothCopies) await transactions.aborted.keepOnly(inBothCopies.aborted.files);
    await transactions.aborted.spill(transactions.forgottenBelow, tunables.abortedPerFile).catch(unlessFull);
  }

  async #saveIndexes(): Promise<void> {
    const { disk, indexes, path, segments } = this.#needs;
    try {
      for (const segment of segments.all.filter((each) => each.index?.saved === false)) {
        await segment.saveIndex(disk, path);
        if (segment !== segments.active) indexes.touch(segment);
      }
    } catch (error) {
      // An index can wait, or be rebuilt.
      if (!isOutOfSpace(error)) throw error;
      this.#behind = true;
    }
  }
}
