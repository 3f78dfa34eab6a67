import { hasCode } from '../../../../protocol/errors.ts';
import { MAX_WAIT_MS } from '../../../../protocol/messages/client.ts';
import type { Account } from '../../../net/memory-budget.ts';
import { PRICES } from '../../../net/prices.ts';
import { fetchAll } from '../../../service/fetch/scheduler.ts';
import type { Pace } from '../../../service/fetch/scheduler.ts';
import { cancel, newCancellation } from '../../../service/session.ts';
import type { Header, KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code, READ_ERRORS, translate } from '../codec/errors.ts';
import { READ_COMMITTED } from '../codec/record-apis.ts';
import type { Peer } from '../peer.ts';
import { FetchSession } from './fetch-session.ts';
import type { SessionPartition } from './fetch-session.ts';
import { fence } from './offsets.ts';

type Response = KafkaResponse<'fetch'>;
type TopicAnswer = NonNullable<Response['topics']>[number];
type PartitionAnswer = NonNullable<TopicAnswer['partitions']>[number];

/** Clients repeat a failed fetch at once. During a failover, that would take the time that the brokers need. */
const ERROR_PAUSE_MS = 25;
const TOPIC_IDS_SINCE = 13;
/** kafka-go, which would start again from the beginning on an empty batch, speaks no later version than 10. */
const EMPTY_BATCHES_SINCE = 11;
/** How long a fetch that finds nothing is held when there is no memory to watch its partitions. */
const POLL_MS = 250;

/** Translates one connection's fetches, one at a time, for the service's scheduler. */
export class Fetcher {
  readonly #peer: Peer;
  readonly #account: Account;
  readonly #session: FetchSession;
  readonly #pace: Pace = { width: 1 };
  readonly #hurry = newCancellation();
  #names = new Map<string, string>();
  /** For the session's partitions. It is 0 while the budget has no room for those. */
  #paidBytes = 0;

  constructor(peer: Peer, account: Account) {
    this.#account = account;
    this.#peer = peer;
    this.#session = new FetchSession(peer.session);
  }

  /** The caller takes over the slices in the reply. */
  async fetch(request: KafkaRequest<'fetch'>, { version }: Header): Promise<Response> {
    const byId = version >= TOPIC_IDS_SINCE;
    const error = this.#session.update(request, byId);
    const { partitions } = this.#session;
    const paid = this.#pay(partitions.length * (PRICES.request + PRICES.kafkaItem));
    if (!paid) this.#session.clear();
    if (error !== Code.NONE) return { error };
    // The client then names all of its partitions each time, and needs no session.
    if (!paid && request.sessionEpoch > 0) return { error: Code.FETCH_SESSION_ID_NOT_FOUND };
    const sessionId = this.#session.id;
    for (const each of partitions) each.isolate(request.isolationLevel !== READ_COMMITTED);
    if (byId) await this.#name(partitions);

    const { minBytes, maxBytes } = request;
    const waitMs = minBytes > 0 && partitions.length > 0 ? Math.min(request.maxWaitMs, MAX_WAIT_MS) : 0;
    const deadline = performance.now() + waitMs;
    const cursors = partitions.filter(({ refusal }) => refusal === Code.NONE);
    const refused = cursors.length < partitions.length;
    const limits = { minBytes, maxBytes, waitMs: paid && !refused ? waitMs : 0 };
    const { bytes, failed } = await fetchAll(this.#peer.session, cursors, limits, this.#hurry, this.#pace);
    if (bytes === 0 && (failed || refused || !paid)) {
      const pauseMs = Math.min(deadline - performance.now(), failed || refused ? ERROR_PAUSE_MS : POLL_MS);
      await fetchAll(this.#peer.session, [], { ...limits, waitMs: pauseMs }, this.#hurry);
    }
    return { sessionId, topics: this.#answer(partitions, version, request.sessionEpoch > 0) };
  }

  /** From now on, no fetch waits. */
  hurry(): void {
    cancel(this.#hurry);
  }

  close(): void {
    this.#session.clear();
    this.#pay(0);
  }

  #pay(bytes: number): boolean {
    const more = bytes - this.#paidBytes;
    const granted = more <= 0 || this.#account.budget.allows(this.#account, 'requests', more);
    if (!granted) this.#account.budget.refuse('requests');
    this.#account.add('requests', granted ? more : -this.#paidBytes);
    this.#paidBytes = granted ? bytes : 0;
    return granted;
  }

  async #name(partitions: readonly SessionPartition[]): Promise<void> {
    const unnamed = partitions.filter(({ named }) => !named);
    if (unnamed.some(({ label }) => !this.#names.has(label))) {
      const listed = await this.#peer.ask('metadata', {}).catch(() => undefined);
      if (listed) this.#names = new Map(listed.topics.map(({ topicId, topic }) => [topicId, topic]));
    }
    for (const { request, label } of unnamed) request.topic = this.#names.get(label) ?? '';
  }

  #answer(partitions: readonly SessionPartition[], version: number, incremental: boolean): TopicAnswer[] {
    const topics = new Map<string, PartitionAnswer[]>();
    for (const each of partitions) {
      const { label, found, source, told } = each;
      const error = errorOf(each);
      // An empty batch counts for no bytes, so a client that ignores it still waits between its fetches.
      const records = found?.slice ?? (version >= EMPTY_BATCHES_SINCE ? each.emptyBatch : undefined);
      each.reset();
      if (found) this.#session.served(each);
      const { partition } = each.request;
      let answer: PartitionAnswer;
      if (error === Code.NONE) {
        const { highWatermark, stableOffset: lastStableOffset, startOffset } = source!;
        const same = told?.highWatermark === highWatermark && told.lastStableOffset === lastStableOffset;
        if (incremental && !records && same && told.startOffset === startOffset) continue;
        each.told = { highWatermark, lastStableOffset, startOffset };
        const abortedTransactions = found?.aborted;
        answer = { partition, highWatermark, lastStableOffset, startOffset, abortedTransactions, records };
      } else [answer, each.told] = [{ partition, error }, undefined];
      if (!topics.get(label)?.push(answer)) topics.set(label, [answer]);
    }
    return [...topics].map(([label, answers]) =>
      version >= TOPIC_IDS_SINCE ? { topicId: label, partitions: answers } : { name: label, partitions: answers },
    );
  }
}

function errorOf({ refusal, error, fencedBy, epoch, request }: SessionPartition): number {
  if (fencedBy !== undefined) return fence(epoch!, fencedBy);
  if (!error) return refusal;
  const gone = request.topicId !== undefined && hasCode(error, 'UNKNOWN_TOPIC');
  return gone ? Code.UNKNOWN_TOPIC_ID : translate(error, READ_ERRORS);
}
