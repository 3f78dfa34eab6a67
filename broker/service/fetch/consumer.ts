import type { Request } from '../../../protocol/messages/operations.ts';
import { giveBack, takeBuffer } from '../../../util/buffer-pool.ts';
import { Limiter } from '../../../util/limiter.ts';
import type { StableRead } from '../../log/log.ts';
import { readCommitted } from '../../partition/first-record.ts';
import type { Partition } from '../../partition/partition.ts';
import type { PartitionFetch, Polls } from '../../partition/waiting.ts';
import { sizeOf } from '../../system/slice.ts';
import type { Call, Cancellation, Outcome, Session } from '../session.ts';
import { filterBatches } from './filter.ts';
import type { Filtered } from './filter.ts';
import { fetchAll } from './scheduler.ts';

/** A consumer's fetch from one partition, within its quota of reads. */
export class ConsumerFetch<R extends Request<'fetch'> = Request<'fetch'>> implements PartitionFetch {
  readonly request: R;
  found: StableRead | undefined;
  /** Absent until it is looked up. */
  source: Partition | undefined;
  protected readonly session: Session;
  /** Whether it reads past the last stable offset, as Kafka's clients do unless they are `read_committed`. */
  uncommitted = false;
  /** The end at the last read, so that what lies below it is news only once. */
  protected seen = -1;
  /** Whether a read may go on into the next segments. */
  protected readonly across: boolean = true;
  readonly #cancellation: Cancellation | undefined;

  constructor(session: Session, request: R, cancellation?: Cancellation) {
    this.session = session;
    this.request = request;
    this.#cancellation = cancellation;
  }

  get maxBytes(): number {
    return this.request.maxBytes;
  }

  get polls(): Polls | undefined {
    return this.source?.readers;
  }

  /** How far it may read. */
  protected get end(): number | undefined {
    return this.uncommitted ? this.source?.highWatermark : this.source?.stableOffset;
  }

  hasNews(): boolean {
    const { source, request } = this;
    if (!source || source.ended.aborted) return true;
    return Math.max(request.offset, this.seen) < this.end! || source.isPastTheEnd(request.offset);
  }

  read(maxBytes: number, offset = this.request.offset): Promise<StableRead | undefined> {
    const rate = this.session.principal?.usage.reads.bytesPerSecond;
    // Smaller fetches keep a limited reader's waits short.
    const allowed = this.#cancellation?.cancelled ? 0 : Math.min(maxBytes, Math.ceil((rate ?? Infinity) / 4));
    this.seen = this.end!;
    const across = this.across && rate === undefined;
    const { uncommitted } = this;
    const reading = this.source!.fetch({ offset, maxBytes: allowed, verify: this.request.verify, across, uncommitted });
    return rate === undefined ? reading : reading.then((found) => found && this.session.payFor(found));
  }
}

/** Bounds the memory of batches that are being rewritten. Those that wait hold only a slice. */
const rewrites = new WeakMap<object, Limiter>();
const REWRITES_AT_ONCE = 8;
const MAX_REWRITTEN_BYTES = 1024 * 1024;

/** The wire's `fetch`, which names one partition. Its callers know no transactions, so they get committed records only. */
export async function fetch(request: Request<'fetch'>, { connection, cancellation }: Call): Promise<Outcome<'fetch'>> {
  const partition = new ConsumerFetch(connection, request, cancellation);
  const source = (partition.source = connection.context.replicas.leadership(request));
  const maxBytes =
    request.filter || source.hasTransactionsFrom(request.offset)
      ? Math.min(request.maxBytes, MAX_REWRITTEN_BYTES)
      : request.maxBytes;
  await fetchAll(connection, [partition], { maxBytes, waitMs: request.waitMs }, cancellation);
  const { startOffset, stableOffset: highWatermark } = source;
  const { found } = partition;
  const reply = {
    startOffset,
    highWatermark,
    sparse: found?.sparse || undefined,
    thinned: found?.thinned || undefined,
  };
  if (!found || !(found.aborted ?? request.filter)) return { reply, payload: found?.slice };
  const { context } = connection;
  if (!rewrites.has(context)) rewrites.set(context, new Limiter(REWRITES_AT_ONCE));
  const { bytes, records } = await rewrites.get(context)!.run(() => rewritten(found, request));
  return { reply: { ...reply, thinned: true, filtered: records || undefined }, payload: bytes };
}

async function rewritten(found: StableRead, { offset, filter }: Request<'fetch'>): Promise<Filtered> {
  if (!filter) return { bytes: await readCommitted(found), records: 0 };
  const buffer = takeBuffer(sizeOf(found.slice), MAX_REWRITTEN_BYTES);
  const { bytes, records } = filterBatches(await readCommitted(found, buffer), offset, filter);
  const kept = bytes.slice();
  giveBack(buffer);
  return { bytes: kept, records };
}
