import type { Codec } from '../../protocol/codecs/codecs.ts';
import { LogtopicError } from '../../protocol/errors.ts';
import { MAX_TRANSACTIONAL_ID_LENGTH } from '../../protocol/messages/fields.ts';
import { DEFAULT_TRANSACTION_TIMEOUT_MS, MAX_TRANSACTION_TIMEOUT_MS } from '../../protocol/messages/transactions.ts';
import { transactionAborted } from '../../protocol/messages/transactions.ts';
import { abortable } from '../../util/abort.ts';
import { deferred } from '../../util/deferred.ts';
import { Limiter } from '../../util/limiter.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { invalid, wholeNumber } from '../options.ts';
import { KnownTopics } from './known-topics.ts';
import { TransactionSession } from './session.ts';
import type { Transaction } from './transaction.ts';

export interface TransactionOptions {
  /**
   * Fences whoever used this id before: their open transaction is aborted, and they can commit no more. A client runs
   * those with the same id one at a time.
   */
  id?: string | undefined;
  /** How long it may be open, from its first record, before it is aborted. Default 60,000; at most 900,000. */
  timeoutMs?: number | undefined;
  /** Default `none`. */
  compression?: Codec | undefined;
  /**
   * Default true: it resolves once a reader who starts next would see it. With false it resolves as Kafka's commit does,
   * once the decision is stored, which is as safe and sooner.
   */
  untilReadable?: boolean | undefined;
  /** Aborts it. If the commit has been asked for by then, the outcome is unknown. */
  signal?: AbortSignal | undefined;
}

export type TransactionFunction<T> = (transaction: Transaction) => T | Promise<T>;

/** Each one that runs without an id takes an entry at the coordinator. */
const ANONYMOUS_AT_ONCE = 64;
const MAX_WAITING = 100_000;

/** One client's transactions. */
export class Transactions {
  readonly topics: KnownTopics;
  readonly #cluster: Cluster;
  /** Kept for good, so that a client that was fenced stays so. */
  readonly #named = new Map<string, { session: TransactionSession; turns: Limiter }>();
  readonly #spare: TransactionSession[] = [];
  readonly #anonymousTurns = new Limiter(ANONYMOUS_AT_ONCE);
  readonly #running = new Set<Promise<unknown>>();

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.topics = new KnownTopics(cluster);
  }

  /** Resolves once those that were begun by now have ended. Absent if there are none. */
  get ended(): Promise<unknown> | undefined {
    return this.#running.size > 0 ? Promise.allSettled(this.#running) : undefined;
  }

  async run<T>(options: TransactionOptions, work: TransactionFunction<T>): Promise<T> {
    const { id, compression, signal, untilReadable = true } = options;
    if (typeof work !== 'function') throw invalid('The last argument of transaction', work, 'a function');
    if (id !== undefined && !(typeof id === 'string' && id.length > 0 && id.length <= MAX_TRANSACTIONAL_ID_LENGTH))
      throw invalid('id', id, `text of 1 to ${MAX_TRANSACTIONAL_ID_LENGTH} characters`);
    if (typeof untilReadable !== 'boolean') throw invalid('untilReadable', untilReadable, 'true or false');
    const timeoutMs = wholeNumber(
      'timeoutMs',
      options.timeoutMs ?? DEFAULT_TRANSACTION_TIMEOUT_MS,
      1,
      MAX_TRANSACTION_TIMEOUT_MS,
    );
    if (this.#running.size >= MAX_WAITING)
      throw new LogtopicError('OVERLOADED', `${MAX_WAITING} transactions are waiting. Await some.`);

    const commitWaitMs = Math.max(timeoutMs, DEFAULT_TRANSACTION_TIMEOUT_MS);
    const started = deferred();
    const running = this.#withSession(id, async (session) => {
      started.resolve();
      const attempt = { timeoutMs, commitWaitMs, compression, signal, untilReadable };
      const { committed, cause, value } = await session.run(work, attempt);
      if (!committed) throw transactionAborted(session.id, cause, timeoutMs);
      return value;
    });
    const forget = (): void => void this.#running.delete(running);
    this.#running.add(running);
    running.then(forget, forget);
    // Once it has its turn, only it can tell what an abort has left.
    await abortable(started.promise, signal);
    return running;
  }

  #withSession<T>(id: string | undefined, use: (session: TransactionSession) => Promise<T>): Promise<T> {
    if (id === undefined) {
      return this.#anonymousTurns.run(() => {
        const session = this.#spare.pop() ?? new TransactionSession(this.#cluster, this.topics);
        return use(session).finally(() => this.#spare.push(session));
      });
    }
    if (!this.#named.has(id))
      this.#named.set(id, { session: new TransactionSession(this.#cluster, this.topics, id), turns: new Limiter(1) });
    const { session, turns } = this.#named.get(id)!;
    return turns.run(() => use(session));
  }
}
