import type { LogtopicError } from '../../../protocol/errors.ts';
import type { Request } from '../../../protocol/messages/operations.ts';
import { endOffset } from '../../../protocol/records/batch.ts';
import type { StableRead } from '../../log/log.ts';
import { Polls } from '../../partition/waiting.ts';
import type { Session } from '../session.ts';
import { ConsumerFetch } from './consumer.ts';
import { withoutEmptyBatches } from './empty-batches.ts';

export { Polls };

type Position = Request<'fetch'> & { topic: string; offset: number; maxBytes: number };

/**
 * One of many partitions that a consumer reads, kept from one request to the next. It fails by itself, and its right is
 * checked and its leader looked up only once. At the log's end it stays on watch, and so costs a fetch no read.
 */
export class FetchCursor extends ConsumerFetch<Position> {
  /** The leader's epoch as the consumer knows it, if it says. */
  epoch: number | undefined;
  error: LogtopicError | undefined;
  /** The leader's epoch, where that is another. Nothing is read then. */
  fencedBy: number | undefined;
  /** Where only empty batches are left, the last of them. It takes a client's position to the end. */
  emptyBatch: Uint8Array | undefined;
  protected override readonly across = false;
  /** Where the reader waits for any of its cursors. */
  readonly #reader: Polls;
  /** The partition's, while it is on watch there. */
  #watching: Polls | undefined;
  #closed = false;

  constructor(session: Session, request: Position, reader: Polls) {
    super(session, request);
    this.#reader = reader;
  }

  override get polls(): Polls {
    return this.#reader;
  }

  override hasNews(): boolean {
    if (this.#watching) return false;
    if (super.hasNews()) return true;
    if (!this.#closed) this.#watching = this.source!.readers.set(this.#wake, this.#watcher);
    return false;
  }

  get failed(): boolean {
    return this.error !== undefined || this.fencedBy !== undefined;
  }

  seek(offset: number, maxBytes: number, epoch: number | undefined): void {
    if (epoch !== this.epoch || offset !== this.request.offset) this.#unwatch();
    if (epoch !== this.epoch) this.source = undefined;
    this.request.offset = offset;
    this.request.maxBytes = maxBytes;
    this.epoch = epoch;
  }

  isolate(uncommitted: boolean): void {
    if (uncommitted !== this.uncommitted) this.#unwatch();
    this.uncommitted = uncommitted;
  }

  /** Call it once the reply has been taken, before the next fetch. */
  reset(): void {
    // Only the very end is sure to stay quiet: what lies before it is read again, and a position past it judged again.
    if (this.failed || this.request.offset !== this.end) this.#unwatch();
    if (this.failed) this.source = undefined;
    this.found = this.emptyBatch = this.error = this.fencedBy = undefined;
    this.seen = -1;
  }

  close(): void {
    this.#unwatch();
    this.#closed = true;
  }

  override async read(maxBytes: number): Promise<StableRead | undefined> {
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

  readonly #watcher = { polls: undefined, hasNews: () => super.hasNews() };

  readonly #wake = (): void => {
    this.#unwatch();
    this.#reader.wakeAll();
  };

  #unwatch(): void {
    this.#watching?.delete(this.#wake);
    this.#watching = undefined;
  }
}
