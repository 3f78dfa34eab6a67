import type { LogtopicError } from '../../../protocol/errors.ts';
import type { Request } from '../../../protocol/messages/operations.ts';
import { endOffset } from '../../../protocol/records/batch.ts';
import type { LogRead } from '../../log/log.ts';
import { ConsumerFetch } from './consumer.ts';
import { withoutEmptyBatches } from './empty-batches.ts';

type Position = Request<'fetch'> & { topic: string; offset: number; maxBytes: number };

/**
 * One of many partitions that a consumer reads, kept from one request to the next. It fails by itself, and its right is
 * checked and its leader looked up only once, so a quiet partition costs a fetch a comparison.
 */
export class FetchCursor extends ConsumerFetch<Position> {
  /** The leader's epoch as the consumer knows it, if it says. */
  epoch: number | undefined;
  error: LogtopicError | undefined;
  /** The leader's epoch, where that is another. Nothing is read then. */
  fencedBy: number | undefined;
  /** Where only empty batches are left, the last of them. It takes a client's position to the end. */
  emptyBatch: Uint8Array | undefined;

  get failed(): boolean {
    return this.error !== undefined || this.fencedBy !== undefined;
  }

  seek(offset: number, maxBytes: number, epoch: number | undefined): void {
    if (epoch !== this.epoch) this.source = undefined;
    this.request.offset = offset;
    this.request.maxBytes = maxBytes;
    this.epoch = epoch;
  }

  /** Call it once the reply has been taken, before the next fetch. */
  reset(): void {
    if (this.failed) this.source = undefined;
    this.found = this.emptyBatch = this.error = this.fencedBy = undefined;
    this.seen = -1;
  }

  override async read(maxBytes: number): Promise<LogRead | undefined> {
    const { session, request } = this;
    this.emptyBatch = undefined;
    try {
      if (!this.source || this.source.ended.aborted) {
        this.source = session.context.replicas.leadership(session.authorize('fetch', request));
        if (this.source.epoch !== (this.epoch ?? this.source.epoch)) return void (this.fencedBy = this.source.epoch);
      }
      for (let from = request.offset; ;) {
        const found = await super.read(maxBytes, from);
        session.requireLive(found?.slice);
        if (!found?.thinned) return found;
        const slice = await withoutEmptyBatches(found.slice);
        if (!(slice instanceof Uint8Array)) return { ...found, slice };
        this.emptyBatch = slice;
        from = Math.max(from + 1, endOffset(slice));
      }
    } catch (cause) {
      this.error = session.refuse('fetch', cause);
      return undefined;
    }
  }
}
