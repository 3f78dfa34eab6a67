import type { Answer, Call } from '../../protocol/channel.ts';
import type { Clock } from '../../util/clock.ts';
import { hasCode, LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { TopicPartition } from '../../protocol/messages/fields.ts';
import { COORDINATOR_TOPIC } from '../../protocol/messages/group.ts';
import type { Operation, Request } from '../../protocol/messages/operations.ts';
import { SUSPECT_MS } from '../transport/connection.ts';
import type { Connection, SendOptions } from '../transport/connection.ts';
import type { Environment } from '../environment.ts';
import { MetadataCache } from './metadata.ts';
import { once } from '../mistakes.ts';
import type { Warn } from '../mistakes.ts';
import { duration, parseUrls, topicName } from '../options.ts';
import { Pool } from '../transport/pool.ts';
import { Retry, timedOut } from './retry.ts';
import { lookUp } from './topic-lookup.ts';
import type { TopicView } from './topic-view.ts';
import { abortable, onAbort } from '../../util/abort.ts';
import { Notifier } from '../../util/notifier.ts';

export interface ClusterOptions {
  /** Any one broker, or several: `ws://host:9480`, `wss://…`, or the same with `http`. */
  url: string | readonly string[];
  /** How long to keep trying while no broker has ever answered. Default 2,000. */
  connectRetryMs?: number | undefined;
  /** How long a broker may leave a ping unanswered before its connection is replaced. Default 10,000. */
  silenceTimeoutMs?: number | undefined;
  /** How often a busy client looks for added partitions and moved leaders. Default 5,000. */
  metadataMaxAgeMs?: number | undefined;
  /** Told, at most every 10 s, of a failure that has been retried for over 3 s. */
  onRetry?: ((error: LogtopicError) => void) | undefined;
  /** Told once of each likely mistake, such as an unknown option. By default it is printed. */
  onWarning?: ((message: string) => void) | undefined;
}

export interface LookUpOptions extends WaitOptions {
  /** Make the topic, where topics are made on first use. */
  create?: boolean;
  /** Called while the topic is missing and the caller may not make it. Without this, that is FORBIDDEN at once. */
  onAwait?: () => void;
}

export interface WaitOptions {
  signal?: AbortSignal | undefined;
  /** When to stop retrying and reject with TIMEOUT. By default, never. */
  timeoutMs?: number | undefined;
}

/** What a request to a partition's leader needs to say. */
export interface LeaderAddress extends TopicPartition {
  readonly epoch: number;
}

interface Attempts {
  readonly signal: AbortSignal | undefined;
  readonly retry: Retry;
  /** The last failure, to explain a timeout. */
  last?: LogtopicError;
}

const REPORT_AFTER_MS = 3_000;
const REPORT_EVERY_MS = 10_000;

/** A broker set as a client sees it: who leads what, a connection to each broker, and calls that follow leaders. */
export class Cluster {
  readonly environment: Environment;
  readonly clock: Clock;
  readonly warn: Warn;
  /** The addresses, for messages. */
  readonly #where: string;
  readonly #connectRetryMs: number;
  readonly #onRetry: ClusterOptions['onRetry'];
  readonly #pool: Pool;
  readonly #metadata: MetadataCache;
  readonly #closing = new AbortController();
  #starting: Promise<void> | undefined;
  #reportedAt = -Infinity;

  constructor(environment: Environment, options: ClusterOptions) {
    this.environment = environment;
    this.clock = environment.clock;
    this.warn = once(options.onWarning ?? environment.warn ?? (() => {}));
    const urls = parseUrls(options.url);
    this.#where = urls.join(' or ');
    this.#connectRetryMs = duration('connectRetryMs', options.connectRetryMs ?? 2_000);
    this.#onRetry = options.onRetry;
    this.#pool = new Pool(environment, {
      urls,
      silenceTimeoutMs: duration('silenceTimeoutMs', options.silenceTimeoutMs ?? 10_000, 1),
      hello: () => ({ topics: this.#metadata.topics() }),
      isOurs: (metadata) => this.#metadata.isOurs(metadata),
      onMetadata: (metadata) => this.#metadata.merge(metadata),
      onWaiting: (broker, overdueMs) =>
        overdueMs === undefined ? this.#metadata.freshen() : this.#metadata.refresh(SUSPECT_MS / 2, broker),
    });
    const maxAgeMs = duration('metadataMaxAgeMs', options.metadataMaxAgeMs ?? 5_000);
    this.#metadata = new MetadataCache(environment.clock, this.#pool, maxAgeMs);
  }

  /** Aborts, with a CLOSED error, when the client closes. */
  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  /** Asks a broker which topic has this name now. Keep the view: it stays up to date while it is used. */
  topic(name: string, options: LookUpOptions = {}): Promise<TopicView> {
    return this.#run(`Topic ${name} could not be looked up`, options, (attempts) =>
      this.#lookUp(topicName(name), options, attempts),
    );
  }

  /**
   * Calls the partition's leader, whoever that is or becomes, and tries again after any retriable error. So the
   * request must be safe to repeat. A `waitMs` in it is taken as how long the broker may stay quiet.
   */
  callLeader<O extends Operation>(
    view: TopicView,
    partition: number,
    op: O,
    request: Request<O> | ((address: LeaderAddress) => Request<O>),
    options: WaitOptions & { onFailure?: () => void } = {},
  ): Promise<Answer<O>> {
    const { topic, topicId } = view;
    const who = topic === COORDINATOR_TOPIC ? 'The group coordinator' : `The leader of ${topic}-${partition}`;
    return this.#run(`${who} did not answer the ${op} request`, options, async (attempts) => {
      for (;;) {
        const leader = view.partitions[partition]?.leader;
        try {
          const connection = this.leaderOf(view, partition) ?? (await this.reach(view, partition, attempts.signal));
          const address = { topic, topicId, partition, epoch: view.partitions[partition]!.epoch };
          const made =
            typeof request === 'function' ? (request as (address: LeaderAddress) => Request<O>)(address) : request;
          const { waitMs } = made as { waitMs?: number };
          return await this.send(connection, view, partition, op, made, { waitMs, signal: attempts.signal }).answer;
        } catch (error) {
          attempts.signal?.throwIfAborted();
          if (!attempts.retry.allows(error)) throw error;
          options.onFailure?.();
          await this.backOff(view, partition, leader, attempts.retry, (attempts.last = error), attempts.signal);
        }
      }
    });
  }

  /** Calls any broker, and the next one after a retriable error. */
  callAny<O extends Operation>(op: O, request: Request<O>, options: WaitOptions = {}): Promise<Answer<O>> {
    return this.#run(`No broker at ${this.#where} answered the ${op} request`, options, async (attempts) => {
      await this.#start(attempts.signal);
      const brokers = this.#pool.connectedFirst();
      for (let turn = 0; ; turn++) {
        try {
          return await this.callBroker(brokers[turn % brokers.length]!, op, request, attempts.signal);
        } catch (error) {
          if (!(error instanceof LogtopicError && error.retriable)) throw error;
          attempts.last = error;
          await this.#wait(attempts.retry.nextDelayMs(), attempts.signal);
        }
      }
    });
  }

  /** One attempt at one broker. */
  async callBroker<O extends Operation>(
    broker: number,
    op: O,
    request: Request<O>,
    signal?: AbortSignal,
  ): Promise<Answer<O>> {
    await this.#start(signal);
    const connection = await abortable(this.#pool.connect(broker), signal);
    return connection.send(op, request, { signal }).answer;
  }

  /** The open connection to the partition's leader, if there is one. */
  leaderOf(view: TopicView, partition: number): Connection | undefined {
    const leader = view.partitions[partition]?.leader ?? null;
    return leader === null || view.replaced ? undefined : this.#pool.get(leader);
  }

  /** One short attempt to connect to the leader. A slow dial goes on behind it, while the caller looks for news. */
  async reach(view: TopicView, partition: number, signal?: AbortSignal): Promise<Connection> {
    this.#closing.signal.throwIfAborted();
    if (view.replaced) throw view.replaced;
    this.#metadata.use(view);
    const leader = view.partitions[partition]?.leader;
    if (leader === undefined) throw view.noSuchPartition(partition);
    if (leader === null) {
      throw new LogtopicError('LEADER_NOT_READY', `Partition ${view.topic}-${partition} has no leader at present.`);
    }
    const notifier = new Notifier();
    let failure: LogtopicError | undefined;
    this.#pool.connect(leader).then(notifier.notify, (error) => {
      failure = toLogtopicError(error);
      notifier.notify();
    });
    await this.#wait(SUSPECT_MS, signal, notifier).finally(view.onMove(partition, notifier.notify));
    const connection = this.leaderOf(view, partition);
    if (connection) return connection;
    throw failure ?? new LogtopicError('TIMEOUT', `Broker ${leader} is not answering a new connection.`);
  }

  /** Sends at once. The call is cancelled if another broker turns out to lead, since the old one may never answer. */
  send<O extends Operation>(
    connection: Connection,
    view: TopicView,
    partition: number,
    op: O,
    request: Request<O>,
    options: SendOptions,
  ): Call<O> {
    const call = connection.send(op, request, options);
    const forget = view.onMove(partition, () => call.cancel(view.movedFrom(connection.broker, partition)));
    call.answer.then(forget, forget);
    this.#metadata.use(view);
    return call;
  }

  /** After `tried` failed as the partition's leader: asks around, and waits a little or until there is a new one. */
  async backOff(
    view: TopicView,
    partition: number,
    tried: number | null | undefined,
    retry: Retry,
    error: LogtopicError,
    signal?: AbortSignal,
  ): Promise<void> {
    const moved = (): boolean => view.partitions[partition]?.leader !== tried;
    if (!moved() && !view.replaced) {
      const delayMs = retry.nextDelayMs();
      this.#metadata.refresh(delayMs / 2);
      this.#report(retry, error);
      const notifier = new Notifier();
      await this.#wait(delayMs, signal, notifier).finally(view.onMove(partition, notifier.notify));
    }
    if (moved()) retry.hurry();
  }

  /** For a caller that is about to rely on the view without making a call. */
  use(view: TopicView): void {
    this.#metadata.use(view);
  }

  close(): void {
    const error = new LogtopicError('CLOSED', 'The client was closed.');
    this.#closing.abort(error);
    this.#pool.close(error);
  }

  async #run<T>(
    what: string,
    { signal, timeoutMs }: WaitOptions,
    work: (attempts: Attempts) => Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    this.#closing.signal.throwIfAborted();
    const retry = new Retry(this.environment);
    if (timeoutMs === undefined || timeoutMs === Infinity) return work({ signal, retry });
    const limit = new AbortController();
    const attempts: Attempts = { signal: limit.signal, retry };
    const timer = this.clock.after(duration('timeoutMs', timeoutMs), () =>
      limit.abort(timedOut(what, timeoutMs, attempts.last)),
    );
    const forget = onAbort(signal, () => limit.abort(signal?.reason));
    try {
      return await work(attempts);
    } finally {
      timer.cancel();
      forget();
    }
  }

  async #lookUp(name: string, { create = false, onAwait }: LookUpOptions, attempts: Attempts): Promise<TopicView> {
    const { signal, retry } = attempts;
    await this.#start(signal);
    const view = await lookUp(this.#pool.connectedFirst(), {
      clock: this.clock,
      retry,
      ask: async (broker) => {
        const asking = this.callBroker(broker, 'metadata', { topics: [name], create }, signal);
        const { reply } = await asking.catch((error: unknown) => {
          if (!hasCode(error, 'LEADER_NOT_READY') || error.details.right === undefined) throw error;
          if (!onAwait) throw new LogtopicError('FORBIDDEN', error.message, { details: error.details });
          onAwait();
          throw error;
        });
        const [refusal] = reply.forbidden ?? [];
        if (refusal) throw new LogtopicError('FORBIDDEN', refusal.message, { details: { topic: name } });
        return this.#metadata.viewFrom(reply, name);
      },
      wait: (notifier, ms) => this.#wait(ms, signal, notifier),
      onFailure: (error) => this.#report(retry, (attempts.last = error)),
    });
    if (view) return view;
    const message =
      `There is no topic ${JSON.stringify(name)} at ${this.#where}. ` +
      `Check the name, or declare a LogTopic that has it.`;
    throw new LogtopicError('UNKNOWN_TOPIC', message, { details: { topic: name } });
  }

  #start(signal: AbortSignal | undefined): Promise<void> {
    if (this.#pool.brokers.length > 0) return Promise.resolve();
    this.#starting ??= this.#firstConnection().finally(() => (this.#starting = undefined));
    return abortable(this.#starting, signal);
  }

  /** An address that has never worked is most likely wrong, so this gives up soon. */
  async #firstConnection(): Promise<void> {
    const retry = new Retry(this.environment);
    const giveUpAt = this.clock.elapsed() + this.#connectRetryMs;
    for (;;) {
      try {
        await this.#pool.bootstrap();
        return;
      } catch (error) {
        if (!retry.allows(error)) throw error;
        if (this.clock.elapsed() >= giveUpAt) {
          const { code, details } = error;
          if (code === 'UNAUTHENTICATED' || code === 'OVERLOADED')
            throw new LogtopicError(code, error.message, { details });
          const message =
            `Cannot reach a broker at ${this.#where}. ${error.message} ` +
            `Check the address, or start a local broker with: logtopic serve`;
          throw new LogtopicError(error.code, message, { cause: error, retriable: false });
        }
        await this.#wait(retry.nextDelayMs());
      }
    }
  }

  async #wait(ms: number, signal?: AbortSignal, notifier = new Notifier()): Promise<void> {
    this.#closing.signal.throwIfAborted();
    await notifier.wait(signal, { clock: this.clock, ms }).finally(onAbort(this.#closing.signal, notifier.notify));
    this.#closing.signal.throwIfAborted();
  }

  #report(retry: Retry, error: LogtopicError): void {
    const now = this.clock.elapsed();
    if (retry.failingMs < REPORT_AFTER_MS || now - this.#reportedAt < REPORT_EVERY_MS) return;
    this.#reportedAt = now;
    this.#onRetry?.(error);
  }
}
