import { lost } from '../../../client/consumer/partition-reader.ts';
import type { Position } from '../../../client/consumer/position.ts';
import type { TopicView } from '../../../client/cluster/topic-view.ts';
import { failoverRetryMs } from '../../../client/transport/retry-delay.ts';
import { deferred } from '../../../util/deferred.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import type { WebSocketConnection } from '../websocket/connection.ts';
import { fetchOnce, mostFetched } from './inner-fetch.ts';
import type { Fetched } from './inner-fetch.ts';
import { JsonSender } from './sender.ts';
import { PRICES } from '../../net/prices.ts';
import { TopicTails } from './shared-tails.ts';
import type { ReadContext, Subscriber } from './shared-tails.ts';
import type { AuthenticatedSession } from '../authenticated-session.ts';

const MAX_BAD_REPLIES = 5;

const State = {
  unread: 0,
  /** It starts at whatever is earliest by the time of its first fetch, which retention may move. */
  floating: 1,
  fixed: 2,
} as const;

export interface StreamOwner {
  /** False while nothing may be sent. Call `wake` when that ends. */
  mayDeliver(): boolean;
  /** A partition's start is known. */
  located(): void;
  sent(partition: number, offset: number): void;
  grew(partitions: number): void;
  fail(error: LogtopicError): void;
}

/** Partitions that are left alone for a moment, after a failure that may pass. */
interface Setback {
  readonly since: number;
  readonly partitions: Set<number>;
  readonly badReplies: Map<number, number>;
  timer: NodeJS.Timeout | undefined;
}

/** Where one JSON reader is in each of its partitions. It fetches by itself, one at a time, those where it is behind. */
export class JsonStream implements Subscriber {
  readonly session: AuthenticatedSession;
  /** Set while a record is being sent in pieces. */
  occupied: Promise<void> | undefined;
  readonly #context: ReadContext;
  readonly #owner: StreamOwner;
  readonly #tails: TopicTails;
  #offsets: number[];
  #states: number[];
  #unlocated = 0;
  #turn = 0;
  /** The partition being fetched, until it is removed. */
  #current: number | undefined;
  #connection: WebSocketConnection | undefined;
  #sender: JsonSender | undefined;
  #setback: Setback | undefined;
  #catchingUp = false;
  #closed = false;

  /** Throws unless the caller may read the topic. */
  constructor(context: ReadContext, session: AuthenticatedSession, view: TopicView, owner: StreamOwner) {
    const { length } = view.partitions;
    context.backend.requireRead(session.caller.identity, view.topic);
    if (!session.account.take('json', length * PRICES.readPartition)) throw context.memory.refuse('json');
    this.session = session;
    this.#context = context;
    this.#owner = owner;
    this.#offsets = new Array<number>(length).fill(NaN);
    this.#states = new Array<number>(length).fill(State.unread);
    this.#tails = context.tails.get(view.topicId) ?? new TopicTails(context, view);
    this.#tails.subscribers.add(this);
  }

  /** As many as any reader of the topic has heard of. */
  get partitions(): number {
    return this.#tails.partitions;
  }

  get isLocated(): boolean {
    return this.#unlocated === 0;
  }

  get receptive(): boolean {
    const connection = this.#connection;
    return connection !== undefined && !connection.congested && !this.occupied && this.#owner.mayDeliver();
  }

  offsetOf(partition: number): number {
    return this.#offsets[partition] ?? NaN;
  }

  add(partition: number, from: Position): void {
    if (this.#closed || this.#states[partition]) return;
    while (this.#states.length <= partition) {
      this.session.account.add('json', PRICES.readPartition);
      this.#offsets.push(NaN);
      this.#states.push(State.unread);
    }
    const tail = this.#tails.open(partition);
    this.#states[partition] = from === 'earliest' ? State.floating : State.fixed;
    this.#unlocated++;
    tail.add(this, from);
  }

  remove(partition: number): void {
    if (!this.#states[partition]) return;
    if (Number.isNaN(this.#offsets[partition])) this.#unlocated--;
    if (this.#current === partition) this.#current = undefined;
    this.#offsets[partition] = NaN;
    this.#states[partition] = State.unread;
    this.#tails.unwatch(partition, this);
  }

  serve(connection: WebSocketConnection): void {
    this.#connection = connection;
    this.wake();
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    for (const partition of this.#states.keys()) this.remove(partition);
    this.session.account.add('json', -this.#states.length * PRICES.readPartition);
    [this.#offsets, this.#states] = [[], []];
    this.#tails.leave(this);
    this.#sender?.withdraw();
    clearTimeout(this.#setback?.timer);
  }

  located(partition: number, offset: number, endOffset: number): void {
    if (offset > endOffset && this.#states[partition] !== State.floating) {
      const { topic } = this.#tails;
      const message = `Cannot read ${topic}-${partition} from offset ${offset}: it ends at ${endOffset}. Give an offset up to that.`;
      return this.fail(
        new LogtopicError('OFFSET_OUT_OF_RANGE', message, { details: { topic, partition, offset, endOffset } }),
      );
    }
    this.#offsets[partition] = offset;
    this.#unlocated--;
    this.#owner.located();
    if (offset < this.#tails.endOf(partition)) this.wake();
  }

  take(partition: number, frames: Uint8Array, nextOffset: number): void {
    this.#connection!.sendFrames(frames);
    this.#advance(partition, nextOffset);
  }

  grew(partitions: number): void {
    this.#owner.grew(partitions);
  }

  fail(error: LogtopicError): void {
    if (this.#closed) return;
    this.close();
    this.#owner.fail(error);
  }

  wake(): void {
    if (this.#catchingUp || !this.#connection) return;
    this.#catchUp(this.#connection).catch((error) => this.fail(toLogtopicError(error)));
  }

  async #catchUp(connection: WebSocketConnection): Promise<void> {
    this.#catchingUp = true;
    for (let partition; connection.open && this.#owner.mayDeliver();) {
      if (connection.congested) await connection.room();
      else if ((partition = this.#nextBehind()) === undefined) break;
      else await this.#read(connection, partition);
    }
    this.#catchingUp = false;
  }

  #nextBehind(): number | undefined {
    const { length } = this.#offsets;
    for (let step = 0; step < length; step++) {
      const partition = (this.#turn = (this.#turn + 1) % length);
      if (!(this.#offsets[partition]! < this.#tails.endOf(partition)) || this.#setback?.partitions.has(partition))
        continue;
      if (this.#tails.hasLeader(partition)) return partition;
      this.#postpone(partition);
    }
    return undefined;
  }

  async #read(connection: WebSocketConnection, partition: number): Promise<void> {
    const sender = (this.#sender = new JsonSender(this.#context, this.session, connection));
    this.#current = partition;
    const isCurrent = (): boolean => this.#current === partition;
    const delivery = {
      partition,
      wanted: () => isCurrent() && this.#owner.mayDeliver(),
      sent: (offset: number) => void (isCurrent() && this.#advance(partition, offset)),
      occupy: () => this.#occupy(),
    };
    try {
      const fetched = await sender.fetch(mostFetched(this.#tails), () => this.#fetch(partition));
      if (!fetched) return this.#postpone(partition);
      this.#setback?.badReplies.delete(partition);
      if (this.#setback?.partitions.size === 0 && this.#setback.badReplies.size === 0) this.#setback = undefined;
      for (const span of fetched.spans) if (!(await sender.send(span, delivery))) return;
      delivery.sent(fetched.nextOffset);
    } catch (error) {
      if (error === this.#context.memory.refusal) throw error;
      if (isCurrent()) this.#recover(partition, toLogtopicError(error));
    } finally {
      this.#sender = undefined;
      sender.release();
    }
  }

  async #fetch(partition: number): Promise<Fetched> {
    if (this.#current !== partition) return { spans: [], nextOffset: NaN, bytes: 0 };
    const { topic, topicId } = this.#tails;
    const range = { from: this.#offsets[partition]!, to: this.#tails.endOf(partition) };
    const verify = this.#setback?.badReplies.has(partition) || undefined;
    const client = this.#context.clients.lease(this.session);
    return fetchOnce(client, { topic, topicId, partition, ...range, verify }).finally(client.release);
  }

  /** Throws if the reader cannot go on. */
  #recover(partition: number, error: LogtopicError): void {
    const expired = error.code === 'OFFSET_EXPIRED';
    const [from, to] = [this.#offsets[partition]!, error.details[expired ? 'startOffset' : 'to']];
    if (hasCode(error, 'OFFSET_EXPIRED', 'DATA_DAMAGED') && typeof to === 'number' && to > from) {
      if (expired && this.#states[partition] === State.floating) return void (this.#offsets[partition] = to);
      throw lost({ topic: this.#tails.topic, partition, from, to, reason: expired ? 'expired' : 'damaged' }, error);
    }
    if (!error.retriable) throw error;
    this.#postpone(partition);
    if (error.code !== 'CORRUPT_BATCH') return;
    const { badReplies } = this.#setback!;
    if (badReplies.set(partition, (badReplies.get(partition) ?? 0) + 1).get(partition)! >= MAX_BAD_REPLIES) throw error;
  }

  #postpone(partition: number): void {
    const now = performance.now();
    const setback = (this.#setback ??= { since: now, partitions: new Set(), badReplies: new Map(), timer: undefined });
    setback.partitions.add(partition);
    if (this.#closed) return;
    setback.timer ??= setTimeout(
      () => {
        setback.timer = undefined;
        setback.partitions.clear();
        this.wake();
      },
      failoverRetryMs(now - setback.since, Math.random),
    );
  }

  #advance(partition: number, offset: number): void {
    // Shared records may have followed its own while those still waited for the peer.
    if (offset < this.#offsets[partition]!) return;
    this.#offsets[partition] = offset;
    this.#states[partition] = State.fixed;
    this.#owner.sent(partition, offset);
  }

  #occupy(): () => void {
    const { promise, resolve } = deferred();
    this.occupied = promise;
    return () => {
      this.occupied = undefined;
      resolve();
    };
  }
}
