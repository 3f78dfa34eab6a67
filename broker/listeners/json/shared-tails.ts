import { setImmediate } from 'node:timers/promises';
import type { Span } from '../../../client/consumer/consumed-batch.ts';
import { locate } from '../../../client/consumer/position.ts';
import type { Position } from '../../../client/consumer/position.ts';
import type { TopicView } from '../../../client/cluster/topic-view.ts';
import { onAbort } from '../../../util/abort.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import type { InnerClient, InnerClients } from './inner-clients.ts';
import { fetchOnce, inflatedSize, mostFetched } from './inner-fetch.ts';
import type { SlowReaders } from './slow-readers.ts';
import { recordsIn, wholeText } from './texts.ts';
import type { Account, MemoryBudget } from '../../net/memory-budget.ts';
import { textFrames } from '../websocket/outgoing-frames.ts';
import { PRICES } from '../../net/prices.ts';
import type { Backend, AuthenticatedSession } from '../authenticated-session.ts';

/** Beyond this, a batch needs each reader's own back-pressure. */
const MAX_SHARED_CHARACTERS = 128 * 1024;
/** After giving out this much, the sockets get a turn to take it. */
const DELIVERY_BYTES = 1024 * 1024;
const WAIT_MS = 15_000;
/** A token is used for this long after its reader has left, or a crowd that leaves would restart every poll for each. */
const NOTICE_MS = 250;
const CALLER = 'shared tails';
const STOPPED = new LogtopicError('CLOSED', 'The partition is no longer being read.');

/** A JSON reader, which has shown that it may read the topic, and is ended as soon as it may not. */
export interface Subscriber {
  readonly session: AuthenticatedSession;
  /** The offset that it needs next. NaN if it does not read the partition, or does not know yet where to start. */
  offsetOf(partition: number): number;
  /** Whether it has room for records that were fetched for all. */
  readonly receptive: boolean;
  take(partition: number, frames: Uint8Array, nextOffset: number): void;
  located(partition: number, offset: number, endOffset: number): void;
  /** A partition ends after its offset. */
  wake(): void;
  grew(partitions: number): void;
  fail(error: LogtopicError): void;
}

/** What all JSON readers of a broker share. */
export interface ReadContext {
  readonly backend: Backend;
  readonly clients: InnerClients;
  readonly memory: MemoryBudget;
  readonly slow: SlowReaders;
  /** By topic id, for as long as each has a subscriber. */
  readonly tails: Map<string, TopicTails>;
}

/** The client that watches a topic for all, under the token of one of them. It never reads a record. */
interface Watcher {
  readonly token: string | undefined;
  readonly client: InnerClient;
  readonly view: Promise<TopicView>;
  readonly end: AbortController;
  known?: TopicView;
  notice?: NodeJS.Timeout;
}

/**
 * All JSON readers of a topic share one long poll for each partition, so an idle one is little more than its offsets.
 * Those that have caught up also share one fetch and one encoding. All that is out of the ordinary (a slow peer, a
 * large batch, a quota, most errors) is left to each reader.
 */
export class TopicTails {
  readonly topic: string;
  readonly topicId: string;
  readonly context: ReadContext;
  readonly subscribers = new Set<Subscriber>();
  maxBatchBytes: number;
  partitions: number;
  readonly #account: Account;
  readonly #tails: (Tail | undefined)[] = [];
  #watcher: Watcher | undefined;

  constructor(context: ReadContext, { topic, topicId, maxBatchBytes, partitions }: TopicView) {
    this.context = context;
    this.topic = topic;
    this.topicId = topicId;
    this.maxBatchBytes = maxBatchBytes;
    this.partitions = partitions.length;
    this.#account = context.memory.open(CALLER);
    context.tails.set(topicId, this);
  }

  /** Up to where subscribers read by themselves. NaN until it is known. */
  endOf(partition: number): number {
    return this.#tails[partition]?.end ?? NaN;
  }

  hasLeader(partition: number): boolean {
    const { client, known } = this.#watcher ?? {};
    return known !== undefined && client!.cluster.leaderOf(known, partition) !== undefined;
  }

  /** Its `add` must follow. Throws OVERLOADED if there is no memory to watch one more partition. */
  open(partition: number): Tail {
    if (!this.#tails[partition] && !this.#account.take('json', PRICES.tail)) throw this.context.memory.refuse('json');
    return (this.#tails[partition] ??= new Tail(this, partition));
  }

  unwatch(partition: number, subscriber: Subscriber): void {
    if (this.#tails[partition]!.remove(subscriber) > 0) return;
    this.#tails[partition] = undefined;
    this.#account.add('json', -PRICES.tail);
  }

  /** After it has stopped watching every partition. */
  leave(subscriber: Subscriber): void {
    this.subscribers.delete(subscriber);
    const [first] = this.subscribers;
    const watcher = this.#watcher;
    if (!first) {
      this.#dismiss();
      this.context.tails.delete(this.topicId);
    } else if (watcher && first.session.caller.token !== watcher.token) {
      watcher.notice ??= setTimeout(() => this.#dismiss(), NOTICE_MS);
    }
  }

  /** Asks the leader until it answers, under another token if the one in use goes. */
  async ask<T>(
    stop: AbortSignal,
    call: (client: InnerClient, view: TopicView, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    for (;;) {
      stop.throwIfAborted();
      const watcher = (this.#watcher ??= this.#appoint());
      const attempt = new AbortController();
      const forget = [stop, watcher.end.signal].map((signal) => onAbort(signal, () => attempt.abort(STOPPED)));
      try {
        const view = await watcher.view;
        const answer = await call(watcher.client, view, attempt.signal);
        this.maxBatchBytes = view.maxBatchBytes;
        return answer;
      } catch (error) {
        if (attempt.signal.aborted) continue;
        if (!hasCode(error, 'UNAUTHENTICATED', 'FORBIDDEN', 'TIMEOUT')) throw error;
        this.#dismiss();
        if (error.code === 'TIMEOUT') continue;
        for (const subscriber of this.subscribers)
          if (subscriber.session.caller.token === watcher.token) subscriber.fail(error);
      } finally {
        for (const each of forget) each();
      }
    }
  }

  /** The subscriber that has been there longest is the least likely to leave. */
  #appoint(): Watcher {
    const [{ session }] = this.subscribers as unknown as [Subscriber];
    const client = this.context.clients.lease(session);
    const end = new AbortController();
    const view = client.viewOf(this).then((known) => {
      watcher.known = known;
      onAbort(
        end.signal,
        known.onGrow(() => this.#grow(known)),
      );
      this.#grow(known);
      return known;
    });
    const watcher: Watcher = { token: session.caller.token, client, view, end };
    return watcher;
  }

  #dismiss(): void {
    const watcher = this.#watcher;
    this.#watcher = undefined;
    clearTimeout(watcher?.notice);
    watcher?.end.abort();
    watcher?.client.release();
  }

  #grow({ partitions: { length } }: TopicView): void {
    if (length <= this.partitions) return;
    this.partitions = length;
    for (const subscriber of this.subscribers) subscriber.grew(length);
  }
}

/** One partition's end, as it moves. */
class Tail {
  end = NaN;
  readonly #topic: TopicTails;
  readonly #partition: number;
  readonly #stop = new AbortController();
  readonly #unlocated = new Map<Subscriber, Position>();
  /** Those whose answer is on its way. */
  #asking = new Map<Subscriber, Position>();
  #watchers = 0;
  #locating = false;
  #start = 0;
  /** Whether a long poll is open at the end, so that the leader would have said if that had moved. */
  #current = false;

  constructor(topic: TopicTails, partition: number) {
    this.#topic = topic;
    this.#partition = partition;
  }

  /** The subscriber hears where `from` lies, perhaps at once. */
  add(subscriber: Subscriber, from: Position): void {
    this.#watchers++;
    const known = offsetOf(from, this.#start, this.end) ?? NaN;
    if (this.#current && known <= this.end) return subscriber.located(this.#partition, known, this.end);
    this.#unlocated.set(subscriber, from);
    if (!this.#locating) this.#locate().catch((error) => this.#fail(error));
  }

  /** Gives how many are left. */
  remove(subscriber: Subscriber): number {
    this.#unlocated.delete(subscriber);
    this.#asking.delete(subscriber);
    if (--this.#watchers === 0) this.#stop.abort(STOPPED);
    return this.#watchers;
  }

  /** One question serves all who came before it was asked, but for those who start at a time. */
  async #locate(): Promise<void> {
    this.#locating = true;
    for (const [asker, first] of this.#unlocated) {
      const untimed = (): [Subscriber, Position][] =>
        [...this.#unlocated].filter(([, from]) => typeof from !== 'object');
      const asking = (this.#asking = new Map(typeof first === 'object' ? [[asker, first]] : untimed()));
      for (const subscriber of asking.keys()) this.#unlocated.delete(subscriber);
      const startOnly = [...asking.values()].every((from) => from === 'earliest');
      const { offset, startOffset, endOffset, highWatermark } = await this.#topic.ask(
        this.#stop.signal,
        ({ cluster }, view, signal) => locate(cluster, view, this.#partition, first, { signal, startOnly }),
      );
      this.#start = startOffset;
      if (Number.isNaN(this.end)) this.#follow(endOffset).catch((error) => this.#fail(error));
      for (const [subscriber, from] of asking) {
        subscriber.located(this.#partition, offsetOf(from, startOffset, endOffset) ?? offset, highWatermark);
      }
      asking.clear();
    }
    this.#locating = false;
  }

  async #follow(end: number): Promise<void> {
    for (this.end = end; ;) {
      const highWatermark = await this.#wait();
      while (this.end < highWatermark && (await this.#share(highWatermark).catch(() => false))) this.#wakeThoseBehind();
      this.end = Math.max(this.end, highWatermark);
      this.#wakeThoseBehind();
    }
  }

  /** Gives the high watermark, once it has moved or after a while. */
  async #wait(): Promise<number> {
    const request = { offset: this.end, maxBytes: 0, waitMs: WAIT_MS };
    try {
      const { reply } = await this.#topic.ask(this.#stop.signal, ({ cluster }, view, signal) => {
        const doubt = (): void => void (this.#current = false);
        this.#current = true;
        return cluster
          .callLeader(view, this.#partition, 'fetch', (target) => ({ ...target, ...request }), {
            signal,
            onFailure: doubt,
          })
          .finally(doubt);
      });
      this.#start = reply.startOffset;
      return reply.highWatermark;
    } catch (error) {
      if (!hasCode(error, 'OFFSET_OUT_OF_RANGE')) throw error;
      // A recovery has lost records. Only those who had read them cannot go on.
      const known = Number(error.details.endOffset);
      for (const subscriber of this.#topic.subscribers)
        if (subscriber.offsetOf(this.#partition) > known) subscriber.fail(error);
      return (this.end = known);
    }
  }

  /** Fetches for those who have caught up, and says whether it gave them all that it got. */
  async #share(to: number): Promise<boolean> {
    const { topic, topicId, subscribers, context } = this.#topic;
    const sharers: Subscriber[] = [];
    for (const subscriber of subscribers) if (this.#shares(subscriber) && sharers.push(subscriber) === 2) break;
    if (sharers.length < 2) return false;
    const job = context.memory.work.reserve(CALLER, mostFetched(this.#topic));
    const client = context.clients.lease(sharers[0]!.session);
    try {
      await job.granted;
      const { spans, nextOffset, bytes } = await fetchOnce(client, {
        topic,
        topicId,
        partition: this.#partition,
        from: this.end,
        to,
      });
      job.resize(bytes);
      for (const span of spans) {
        const frames = await this.#framesOf(span);
        if (!frames) return false;
        await this.#deliver(frames, span === spans.at(-1) ? nextOffset : span.nextOffset);
      }
      return spans.length > 0;
    } finally {
      job.release();
      client.release();
    }
  }

  /** A quota counts fetches, so it would count a shared one only once. */
  #shares(subscriber: Subscriber): boolean {
    if (subscriber.offsetOf(this.#partition) !== this.end || !subscriber.receptive) return false;
    return !this.#topic.context.backend.limitsReads(subscriber.session.caller.identity);
  }

  async #framesOf(span: Span): Promise<Uint8Array | undefined> {
    const inflatedBytes = inflatedSize(span);
    if (inflatedBytes > MAX_SHARED_CHARACTERS) return undefined;
    const bytes = inflatedBytes > 0 ? await this.#topic.context.backend.inflate(span.bytes, undefined) : span.bytes;
    const texts: string[] = [];
    let size = 0;
    for (const cursor of recordsIn({ ...span, bytes })) {
      const text = wholeText(cursor, this.#partition);
      if (text === undefined || (size += text.length) > MAX_SHARED_CHARACTERS) return undefined;
      texts.push(text);
    }
    return textFrames(texts);
  }

  async #deliver(frames: Uint8Array, nextOffset: number): Promise<void> {
    let given = 0;
    for (const subscriber of this.#topic.subscribers) {
      if (this.#stop.signal.aborted || !this.#shares(subscriber)) continue;
      subscriber.take(this.#partition, frames, nextOffset);
      if ((given += frames.length) < DELIVERY_BYTES) continue;
      given = 0;
      await setImmediate();
    }
    this.end = nextOffset;
  }

  #wakeThoseBehind(): void {
    for (const subscriber of this.#topic.subscribers)
      if (subscriber.offsetOf(this.#partition) < this.end) subscriber.wake();
  }

  #fail(cause: unknown): void {
    if (this.#stop.signal.aborted) return;
    const reads = (subscriber: Subscriber): boolean =>
      this.#asking.has(subscriber) || this.#unlocated.has(subscriber) || subscriber.offsetOf(this.#partition) >= 0;
    for (const subscriber of this.#topic.subscribers) if (reads(subscriber)) subscriber.fail(toLogtopicError(cause));
  }
}

/** Only the leader knows where a time lies. */
function offsetOf(from: Position, startOffset: number, endOffset: number): number | undefined {
  if (from === 'earliest') return startOffset;
  if (from === 'latest') return endOffset;
  return typeof from === 'number' ? from : undefined;
}
