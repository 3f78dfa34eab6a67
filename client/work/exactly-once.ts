import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import type { Request } from '../../protocol/messages/operations.ts';
import { MAX_TRANSACTION_TIMEOUT_MS } from '../../protocol/messages/transactions.ts';
import { backoffMs } from '../../util/backoff.ts';
import { sleep } from '../../util/clock.ts';
import type { Cluster } from '../cluster/cluster.ts';
import type { Commit } from '../group/committer.ts';
import type { KnownTopics } from '../transaction/known-topics.ts';
import { TransactionSession } from '../transaction/session.ts';
import type { Outcome } from '../transaction/session.ts';
import type { Transaction } from '../transaction/transaction.ts';
import { recordOf } from './outbox.ts';
import type { Held } from './outbox.ts';
import { PartitionWork } from './partition-work.ts';

/** Their offsets must fit in one write of the coordinator's. */
const PARTITIONS_AT_ONCE = 250;
const [FIRST_RETRY_MS, LONGEST_RETRY_MS] = [10, 1_000];

/**
 * Commits a worker's offsets together with what the records below them have sent. The sends stay in memory until then,
 * so a transaction that was aborted is simply made again.
 */
export class ExactlyOnce {
  readonly #cluster: Cluster;
  readonly #session: TransactionSession;
  /** Short, since the transaction of a worker that is killed holds readers up for this long. */
  readonly #timeoutMs: number;
  /** After a commit of unknown outcome, a later one could send the same records again. */
  #unknown: LogtopicError | undefined;

  constructor(cluster: Cluster, topics: KnownTopics, timeoutMs: number) {
    this.#cluster = cluster;
    this.#session = new TransactionSession(cluster, topics);
    this.#timeoutMs = timeoutMs;
  }

  /** Gives the indexes of the offsets that were fenced. */
  async commit(commit: Commit): Promise<number[]> {
    if (this.#unknown) throw this.#unknown;
    const { request, readers, plainly } = commit;
    const all = request.offsets.map(({ offset = 0 }, index) => {
      const reader = readers[index];
      const outbox = reader instanceof PartitionWork ? reader.outbox : undefined;
      return { index, offset, outbox, held: outbox?.below(offset) ?? [] };
    });
    const requestOf = (part: typeof all): Request<'groupCommit'> => ({
      ...request,
      offsets: part.map(({ index }) => request.offsets[index]!),
    });
    const [left, fenced] = [[...all], [] as number[]];
    while (left.length > 0) {
      const part = left.splice(0, PARTITIONS_AT_ONCE);
      const held = part.flatMap((each) => each.held);
      const lost = new Set(
        held.length > 0 ? await this.#transact(held, requestOf(part), commit.signal) : await plainly(requestOf(part)),
      );
      fenced.push(...part.flatMap(({ index }, at) => (lost.has(at) ? index : [])));
      // One partition that is lost aborts the transaction of all.
      if (held.length > 0 && lost.size > 0) left.unshift(...part.filter((_, at) => !lost.has(at)));
      else for (const { outbox, offset } of part) outbox?.keep((each) => each >= offset);
    }
    return fenced;
  }

  /** Gives no indexes if it was committed. */
  async #transact(
    held: readonly Held[],
    offsets: Request<'groupCommit'>,
    signal: AbortSignal,
  ): Promise<readonly number[]> {
    const { clock, environment } = this.#cluster;
    const send = (transaction: Transaction): void =>
      held.forEach((each) => void transaction.send(each.topic, recordOf(each)));
    for (let attempt = 0; ; attempt++) {
      // There may be more than can be sent in the time.
      const timeoutMs = backoffMs(
        attempt,
        Math.min(this.#timeoutMs, MAX_TRANSACTION_TIMEOUT_MS),
        MAX_TRANSACTION_TIMEOUT_MS,
      );
      const { committed, fenced } = await this.#session
        .run(send, { timeoutMs, commitWaitMs: Infinity, signal, offsets })
        .catch((error: unknown): Outcome => {
          if (hasCode(error, 'TRANSACTION_UNKNOWN')) this.#unknown = error;
          if (signal.aborted || !mayPass(error)) throw error;
          return { committed: false };
        });
      if (committed || fenced) return fenced ?? [];
      await sleep(clock, backoffMs(attempt, FIRST_RETRY_MS, LONGEST_RETRY_MS, environment.random), signal);
    }
  }
}

function mayPass(error: unknown): boolean {
  const passing = [
    'TRANSACTION_ABORTED',
    'PRODUCER_FENCED',
    'UNKNOWN_PRODUCER',
    'OUT_OF_SEQUENCE',
    'TIMEOUT',
    'DISK_FULL',
  ] as const;
  return (error instanceof LogtopicError && error.retriable) || hasCode(error, ...passing);
}
