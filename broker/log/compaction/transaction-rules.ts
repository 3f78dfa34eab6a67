import * as batch from '../../../protocol/records/batch.ts';
import { deleteHorizonOf, readMarker } from '../../../protocol/records/markers.ts';
import type { Disk } from '../../system/disk.ts';
import { abortedAmong, AbortedIndex } from '../transactions/aborted-index.ts';
import type { CleanJob } from './cleaner.ts';

/** `committed` goes by its keys, like any plain batch. `stamp` keeps a marker, and gives it its delete horizon. */
export type Verdict = 'committed' | 'drop' | 'keep' | 'stamp';

/**
 * What compaction does with transactional batches, which it must be shown in order. A marker gets a delete horizon
 * once its transaction has no record left here, and goes when every replica has long been compacted that far.
 */
export class TransactionRules {
  /** The producers that have had a record since their last marker. */
  #holding = new Set<string>();
  readonly #job: CleanJob;
  readonly #index: AbortedIndex;
  #window: { from: number; to: number; isAborted: (bytes: Uint8Array) => boolean } | undefined;

  constructor(disk: Disk, job: CleanJob) {
    this.#job = job;
    this.#index = new AbortedIndex({ disk, path: job.path });
    this.#index.restore(job.aborted);
  }

  /** Gives what takes it back to this place in the log. */
  mark(): () => void {
    const holding = [...this.#holding];
    return () => void (this.#holding = new Set(holding));
  }

  async judge(bytes: Uint8Array): Promise<Verdict> {
    const producerId = batch.producerId(bytes);
    if (batch.recordCount(bytes) === 0) return 'keep';
    if (!batch.isControl(bytes)) {
      this.#holding.add(producerId);
      return (await this.#isAborted(bytes)) ? 'drop' : 'committed';
    }
    if (!readMarker(bytes) || this.#holding.delete(producerId)) return 'keep';
    const horizon = deleteHorizonOf(bytes);
    if (horizon === undefined) return 'stamp';
    return horizon <= this.#job.passedHorizon && batch.baseOffset(bytes) < this.#job.tombstonesBelow ? 'drop' : 'keep';
  }

  async #isAborted(bytes: Uint8Array): Promise<boolean> {
    const from = batch.baseOffset(bytes);
    if (!this.#window || from < this.#window.from || from >= this.#window.to) {
      const { aborted, limit } = await this.#index.overlapping(from, Infinity);
      this.#window = { from, to: limit, isAborted: abortedAmong(aborted) };
    }
    return this.#window.isAborted(bytes);
  }
}
