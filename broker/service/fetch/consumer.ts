import type { Request } from '../../../protocol/messages/operations.ts';
import type { LogRead } from '../../log/log.ts';
import type { Partition } from '../../partition/partition.ts';
import type { PartitionFetch, Polls } from '../../partition/waiting.ts';
import type { Call, Cancellation, Outcome, Session } from '../session.ts';
import { fetchAll } from './scheduler.ts';

/** A consumer's fetch from one partition: committed records only, within its quota of reads. */
export class ConsumerFetch<R extends Request<'fetch'> = Request<'fetch'>> implements PartitionFetch {
  readonly request: R;
  found: LogRead | undefined;
  /** Absent until it is looked up. */
  source: Partition | undefined;
  protected readonly session: Session;
  /** The high watermark at the last read, so that what lies below it is news only once. */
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

  hasNews(): boolean {
    const { source, request } = this;
    if (!source || source.ended.aborted) return true;
    return Math.max(request.offset, this.seen) < source.highWatermark || source.isPastTheEnd(request.offset);
  }

  read(maxBytes: number, offset = this.request.offset): Promise<LogRead | undefined> {
    const rate = this.session.principal?.usage.reads.bytesPerSecond;
    // Smaller fetches keep a limited reader's waits short.
    const allowed = this.#cancellation?.cancelled ? 0 : Math.min(maxBytes, Math.ceil((rate ?? Infinity) / 4));
    this.seen = this.source!.highWatermark;
    const across = this.across && rate === undefined;
    const reading = this.source!.fetch({ offset, maxBytes: allowed, verify: this.request.verify, across });
    return rate === undefined ? reading : reading.then((found) => found && this.session.payFor(found));
  }
}

/** The wire's `fetch`, which names one partition. */
export async function fetch(request: Request<'fetch'>, { connection, cancellation }: Call): Promise<Outcome<'fetch'>> {
  const partition = new ConsumerFetch(connection, request, cancellation);
  const source = (partition.source = connection.context.replicas.leadership(request));
  await fetchAll(connection, [partition], { maxBytes: request.maxBytes, waitMs: request.waitMs }, cancellation);
  const { startOffset, highWatermark } = source;
  const { found } = partition;
  return {
    reply: { startOffset, highWatermark, sparse: found?.sparse || undefined, thinned: found?.thinned || undefined },
    payload: found?.slice,
  };
}
