import { hasCode, LogtopicError, messageOf } from '../../protocol/errors.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import { ANONYMOUS_PREFIX } from '../../protocol/messages/transactions.ts';
import type { Codec } from '../../protocol/codecs/codecs.ts';
import { joinProducerId } from '../../protocol/records/batch.ts';
import { abortable } from '../../util/abort.ts';
import type { Cluster, WaitOptions } from '../cluster/cluster.ts';
import { randomProducerId } from '../producer/sequencer.ts';
import type { KnownTopics } from './known-topics.ts';
import { Sends } from './transaction.ts';
import type { Transaction } from './transaction.ts';

/** After this long unused, the coordinator is asked whether it still knows the id. */
const ASK_AGAIN_MS = 10 * 60_000;
/** Transactions that follow each other within this time are taken to go on like that. */
const BUSY_MS = 1_000;
/** The transaction's timeout does the same, so an abort is not worth a long wait. */
const ABORT_WAIT_MS = 5_000;

export interface Attempt {
  readonly timeoutMs: number;
  /** How long to go on asking what became of the commit. */
  readonly commitWaitMs: number;
  readonly compression?: Codec | undefined;
  readonly signal?: AbortSignal | undefined;
  readonly untilReadable?: boolean;
  readonly offsets?: Request<'groupCommit'> | undefined;
}

export type Outcome = Omit<Reply<'transactionEnd'>, 'next'>;

/** One transactional id's dealings with the coordinator. It runs one transaction at a time. */
export class TransactionSession {
  readonly id: string;
  readonly #cluster: Cluster;
  readonly #topics: KnownTopics;
  readonly #starter: string;
  #current: Reply<'transactionInit'> | undefined;
  /** Set while `#current` is known to be unused, and to have this timeout. */
  #fresh: { timeoutMs: number; until: number } | undefined;
  #endedAt = -Infinity;

  /** Without an id, it makes one up that nobody else has. */
  constructor(cluster: Cluster, topics: KnownTopics, id?: string) {
    const random = (): string => {
      const { idHigh, idLow } = randomProducerId(cluster.environment.random);
      return joinProducerId(idHigh, idLow);
    };
    this.id = id ?? ANONYMOUS_PREFIX + random() + random();
    this.#starter = random();
    this.#cluster = cluster;
    this.#topics = topics;
  }

  /** Commits what `work` sends. If it rejects with anything but TRANSACTION_UNKNOWN, none of that will ever show. */
  async run<T>(work: (transaction: Transaction) => T | Promise<T>, attempt: Attempt): Promise<Outcome & { value: T }> {
    const { timeoutMs, compression, signal } = attempt;
    const again = this.#cluster.clock.elapsed() - this.#endedAt < BUSY_MS;
    const producer = await this.#start(attempt);
    const sends = new Sends(
      this.#cluster,
      this.#topics,
      { id: this.id, ...producer },
      { compression, deliveryTimeoutMs: timeoutMs },
    );
    let value: T;
    try {
      value = await abortable(Promise.resolve(work({ send: sends.send })), signal);
      await abortable(sends.finish(), signal);
      signal?.throwIfAborted();
    } catch (error) {
      sends.abandon();
      if (sends.used) await this.#end({ commit: false }, { timeoutMs: ABORT_WAIT_MS }).catch(() => undefined);
      throw error;
    }
    return { ...(sends.used ? await this.#commit(attempt, again) : { committed: true }), value };
  }

  async #start({ timeoutMs, commitWaitMs, signal }: Attempt): Promise<Reply<'transactionInit'>> {
    const { clock } = this.#cluster;
    signal?.throwIfAborted();
    if (this.#fresh?.timeoutMs === timeoutMs && clock.elapsed() < this.#fresh.until) return this.#current!;
    const request = { id: this.id, timeoutMs, starter: this.#starter, current: this.#current };
    this.#fresh = undefined;
    this.#current = await this.#call('transactionInit', request, { signal, timeoutMs: commitWaitMs });
    this.#fresh = { timeoutMs, until: clock.elapsed() + ASK_AGAIN_MS };
    return this.#current;
  }

  async #commit({ commitWaitMs, offsets, signal, untilReadable }: Attempt, again: boolean): Promise<Outcome> {
    let repeated = false;
    try {
      const request = { commit: true, offsets, awaitMarkers: untilReadable ?? false, again };
      return await this.#end(request, { signal, timeoutMs: commitWaitMs, onFailure: () => (repeated = true) });
    } catch (cause) {
      const refused = hasCode(cause, 'PRODUCER_FENCED', 'TRANSACTION_ABORTED', 'UNKNOWN_PRODUCER', 'FORBIDDEN');
      if (refused && !repeated && !cause.retriable) throw cause;
      const message = `It is not known whether the transaction was committed. It shows as a whole, or not at all. ${messageOf(cause)}`;
      throw new LogtopicError('TRANSACTION_UNKNOWN', message, { cause, details: { transactionalId: this.id } });
    }
  }

  async #end(
    how: Pick<Request<'transactionEnd'>, 'commit' | 'offsets' | 'awaitMarkers' | 'again'>,
    wait: WaitOptions & { onFailure?: () => void },
  ): Promise<Outcome> {
    const { timeoutMs } = this.#fresh!;
    this.#fresh = undefined;
    const { next, ...outcome } = await this.#call('transactionEnd', { id: this.id, ...this.#current!, ...how }, wait);
    this.#endedAt = this.#cluster.clock.elapsed();
    const until = this.#endedAt + (how.again ? BUSY_MS : ASK_AGAIN_MS);
    if (next) [this.#current, this.#fresh] = [next, { timeoutMs, until }];
    return outcome;
  }

  async #call<O extends 'transactionInit' | 'transactionEnd'>(
    op: O,
    request: Request<O>,
    wait: WaitOptions & { onFailure?: () => void },
  ): Promise<Reply<O>> {
    const view = await this.#topics.lookUp(COORDINATOR_TOPIC, wait);
    return (await this.#cluster.callLeader(view, 0, op, request, wait)).reply;
  }
}
