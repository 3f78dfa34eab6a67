import { setImmediate } from 'node:timers/promises';
import { MAX_WAIT_MS } from '../../../../protocol/messages/client.ts';
import type { Account } from '../../../net/memory-budget.ts';
import { PRICES } from '../../../net/prices.ts';
import type { Header, KafkaRequest, KafkaResponse } from '../codec/apis.ts';
import { Code } from '../codec/errors.ts';
import type { FetchPartition } from './fetch-partition.ts';
import { FetchSession } from './fetch-session.ts';
import type { Peer } from '../peer.ts';

type Response = KafkaResponse<'fetch'>;
type TopicAnswer = NonNullable<Response['topics']>[number];
type PartitionAnswer = NonNullable<TopicAnswer['partitions']>[number];

const MAX_REPLY_BYTES = 64 * 1024 * 1024;
/** Each slice keeps a file open until it is sent. */
const MAX_REPLY_SLICES = 1024;
const READS_AT_ONCE = 16;
/** A read that finds nothing never waits, so thousands of them would hold up the event loop. */
const READS_PER_TURN = 256;
/** Under a quota or on a busy disk, a reply goes out unfilled, or its client would give up on it and ask again. */
const SLOW_READ_MS = 500;
/** Clients repeat a failed fetch at once. During a failover, that would take the time that the brokers need. */
const ERROR_PAUSE_MS = 25;
const TOPIC_IDS_SINCE = 13;
/** kafka-go, which would start again from the beginning on an empty batch, speaks no later version than 10. */
const EMPTY_BATCHES_SINCE = 11;
/** How long a fetch that finds nothing is held when there is no memory to watch its partitions. */
const POLL_MS = 250;

/** One connection's reads, one request at a time. */
export class Fetcher {
  readonly #peer: Peer;
  readonly #account: Account;
  readonly #session = new FetchSession();
  #names = new Map<string, string>();
  /** Reads that may run together. It grows while they are quick. */
  #width = 1;
  /** For the session's partitions and their long polls. It is 0 while the budget has no room for those. */
  #paidBytes = 0;
  #changed = false;
  #hurried = false;
  #wake: (() => void) | undefined;

  constructor(peer: Peer, account: Account) {
    this.#account = account;
    this.#peer = peer;
  }

  /** The caller takes over the slices in the reply. */
  async fetch(request: KafkaRequest<'fetch'>, { version }: Header): Promise<Response> {
    const byId = version >= TOPIC_IDS_SINCE;
    const error = this.#session.update(request, byId);
    const { places } = this.#session;
    const watching = this.#pay(places.length * (PRICES.request + PRICES.kafkaItem));
    if (!watching) this.#session.clear();
    if (error !== Code.NONE) return { error };
    // The client then names all of its partitions each time, and needs no session.
    if (!watching && request.sessionEpoch > 0) return { error: Code.FETCH_SESSION_ID_NOT_FOUND };
    if (byId) await this.#name(places);
    const deadline = performance.now() + Math.min(request.maxWaitMs, MAX_WAIT_MS);
    for (;;) {
      this.#changed = false;
      const { bytes, failed, full } = await this.#read(places, Math.min(request.maxBytes, MAX_REPLY_BYTES));
      const leftMs = deadline - performance.now();
      if (bytes >= request.minBytes || full || leftMs <= 0 || places.length === 0 || this.#hurried) break;
      if (failed || !watching) {
        if (bytes === 0) await this.#wait(Math.min(leftMs, failed ? ERROR_PAUSE_MS : POLL_MS));
        break;
      }
      for (const place of places) if (!place.quiet) place.watch(this.#peer, this.#onChange);
      if (!this.#changed) await this.#wait(leftMs);
    }
    return { sessionId: this.#session.id, topics: this.#answer(places, version, request.sessionEpoch > 0) };
  }

  /** From now on, no fetch waits. */
  hurry(): void {
    this.#hurried = true;
    this.#wake?.();
  }

  close(): void {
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

  readonly #onChange = (): void => {
    this.#changed = true;
    this.#wake?.();
  };

  #wait(waitMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.#wake?.(), Math.ceil(waitMs));
      this.#wake = () => {
        clearTimeout(timer);
        this.#wake = undefined;
        resolve();
      };
    });
  }

  async #name(places: readonly FetchPartition[]): Promise<void> {
    const unnamed = places.filter(({ topic }) => topic === undefined);
    if (unnamed.some(({ label }) => !this.#names.has(label))) {
      const listed = await this.#peer.ask('metadata', {}).catch(() => undefined);
      if (listed) this.#names = new Map(listed.topics.map(({ topicId, topic }) => [topicId, topic]));
    }
    for (const place of unnamed) place.topic = this.#names.get(place.label);
  }

  /** Only the first batch of a reply may exceed a limit, so that a consumer always gets on. */
  async #read(
    all: readonly FetchPartition[],
    limit: number,
  ): Promise<{ bytes: number; failed: boolean; full: boolean }> {
    const places = all.filter(({ quiet }) => !quiet);
    for (const place of places) place.dropSlice();
    const kept = all.flatMap(({ slice }) => slice ?? []);
    let bytes = kept.reduce((sum, { size }) => sum + size, 0);
    let [slices, failed, full] = [kept.length, false, false];
    const startedAt = performance.now();
    for (let next = 0, pauseAt = READS_PER_TURN; next < places.length;) {
      if (next >= pauseAt) {
        pauseAt += READS_PER_TURN;
        await setImmediate();
      }
      // Reads that run together share out what is left beforehand.
      const round: { place: FetchPartition; maxBytes: number }[] = [];
      for (let left = limit - bytes; next < places.length && round.length < this.#width; next++) {
        const place = places[next]!;
        if (round.length > 0 && !full && place.maxBytes > left) break;
        const maxBytes = full ? 0 : Math.max(1, Math.min(place.maxBytes, left));
        left -= maxBytes;
        round.push({ place, maxBytes });
      }
      await Promise.all(round.map(({ place, maxBytes }) => place.read(this.#peer, maxBytes)));
      for (const { place, maxBytes } of round) {
        if (place.error !== Code.NONE) failed = true;
        else if (!place.slice) {
          if (maxBytes > 0 && this.#paidBytes > 0) place.watch(this.#peer, this.#onChange);
        } else if (bytes > 0 && place.slice.size > maxBytes) {
          full ||= maxBytes < place.maxBytes;
          place.dropSlice();
        } else {
          bytes += place.slice.size;
          full ||= bytes >= limit || ++slices >= MAX_REPLY_SLICES;
        }
      }
      const slow = bytes > 0 && performance.now() - startedAt > SLOW_READ_MS;
      if (slow) this.#width = 1;
      else if (bytes > 0) this.#width = Math.min(this.#width + 1, READS_AT_ONCE);
      full ||= slow;
    }
    return { bytes, failed, full };
  }

  #answer(places: readonly FetchPartition[], version: number, incremental: boolean): TopicAnswer[] {
    const byId = version >= TOPIC_IDS_SINCE;
    const topics = new Map<string, PartitionAnswer[]>();
    for (const place of places) {
      const { label, partition, error, highWatermark, startOffset, slice, told } = place;
      const same = told.highWatermark === highWatermark && told.startOffset === startOffset;
      // An empty batch counts for no bytes, so a client that ignores it still waits between its fetches.
      const records = slice ?? (version >= EMPTY_BATCHES_SINCE ? place.emptyBatch : undefined);
      if (incremental && same && !records && error === Code.NONE) continue;
      place.slice = place.emptyBatch = undefined;
      if (slice) this.#session.served(place);
      // Without transactions, all that is committed is stable.
      const marks = { highWatermark, lastStableOffset: highWatermark, startOffset };
      const answer = error === Code.NONE ? { partition, ...marks, records } : { partition, error };
      place.told = error === Code.NONE ? marks : { highWatermark: NaN, startOffset: NaN };
      if (!topics.get(label)?.push(answer)) topics.set(label, [answer]);
    }
    return [...topics].map(([label, partitions]) =>
      byId ? { topicId: label, partitions } : { name: label, partitions },
    );
  }
}
