import { asStorageError } from '../directory/layout.ts';
import type { SkippedTransactions } from '../log.ts';
import type { Given } from '../parts.ts';
import type { Reader, TruncationPlan } from '../read/reader.ts';
import { relearnTransactions } from '../recovery/relearn.ts';
import { Segment } from '../segment/segment.ts';
import type { Transactions } from '../transactions/transactions.ts';

type Needs = Given<
  'clock' | 'disk' | 'logger' | 'name' | 'path',
  {
    checkpointer: 'changeFiles';
    lifecycle: 'exclusively' | 'progressed';
    offsets: 'restartAt' | 'truncate';
    producers: 'truncate';
    progress: 'abort' | 'restart' | 'truncate';
    segments: 'active' | 'all' | 'replace';
    writer: 'moveTo' | 'sync';
  }
> & { readonly reader: Pick<Reader, 'planTruncation'>; readonly transactions: Transactions };

/** All that moves the end of a log other than an append. The log always goes on in a new file. */
export class Truncator {
  readonly #needs: Needs;
  #asked = 0;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  get busy(): boolean {
    return this.#asked > 0;
  }

  truncate(offset: number): Promise<void> {
    return this.#onceSynced(async ({ progress, reader, segments, transactions }) => {
      if (offset >= segments.active.endOffset) return;
      const plan = await reader.planTruncation(offset);
      if (plan.endOffset < transactions.forgottenBelow) {
        progress.abort();
        await relearnTransactions(this.#needs, segments.all, transactions, plan.endOffset).catch(
          asStorageError(this.#needs.path),
        );
      }
      transactions.truncate(plan.endOffset);
      await this.#apply(plan);
    });
  }

  restartAt(endOffset: number): Promise<void> {
    return this.#onceSynced(async ({ lifecycle, offsets, producers, progress, transactions }) => {
      transactions.restore(undefined);
      offsets.restartAt(endOffset);
      progress.restart();
      producers.truncate(0);
      await this.#apply({ index: 0, endOffset });
      lifecycle.progressed();
    });
  }

  skipDamaged(endOffset: number, skipped?: SkippedTransactions): Promise<void> {
    return this.#onceSynced(async ({ clock, lifecycle, segments, transactions }) => {
      const { active } = segments;
      if (endOffset <= active.endOffset) return;
      const kept = new Segment(
        { ...active.summary, appendTime: active.summary.appendTime || clock.now() },
        active.index,
      );
      kept.addDamage({ from: active.endOffset, to: endOffset, position: active.size, resume: active.size });
      if (skipped) transactions.skipTo(endOffset, skipped);
      await this.#apply({ index: segments.all.length - 1, kept, endOffset });
      lifecycle.progressed();
    });
  }

  async #onceSynced(job: (needs: Needs) => Promise<void>): Promise<void> {
    this.#asked++;
    try {
      await this.#needs.lifecycle.exclusively(async () => {
        await this.#needs.writer.sync();
        await job(this.#needs);
      });
    } finally {
      this.#asked--;
    }
  }

  #apply({ index, kept, endOffset }: TruncationPlan): Promise<void> {
    const { checkpointer, clock, offsets, producers, progress, segments, writer } = this.#needs;
    progress.truncate(endOffset);
    offsets.truncate(endOffset);
    producers.truncate(endOffset);
    kept?.indexTime();
    const active = Segment.empty(endOffset, clock.now());
    const arrivals = kept ? [kept, active] : [active];
    segments.replace(index, segments.all.length - index, arrivals);
    writer.moveTo(active);
    return checkpointer.changeFiles({ kind: 'cut' }, arrivals);
  }
}
