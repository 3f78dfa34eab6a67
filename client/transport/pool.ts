import { LogtopicError, toLogtopicError } from '../../protocol/errors.ts';
import type { Reply, Request } from '../../protocol/messages/operations.ts';
import { Connection } from './connection.ts';
import { dial, HEAD_START_MS, route } from './dialer.ts';
import type { Dialed, DialOptions, Route } from './dialer.ts';
import type { Environment } from '../environment.ts';
import { failoverRetryMs } from './retry-delay.ts';

export type Metadata = Reply<'metadata'>;

export interface PoolOptions {
  readonly urls: readonly string[];
  readonly silenceTimeoutMs: number;
  /** The metadata request that opens each connection. */
  readonly hello: () => Request<'metadata'>;
  /** Whether the answer shows that it comes from the same broker set as earlier ones. */
  readonly isOurs: (metadata: Metadata) => boolean;
  readonly onMetadata: (metadata: Metadata) => void;
  readonly onWaiting: (broker: number, overdueMs: number | undefined) => void;
}

interface Outage {
  readonly since: number;
  readonly retryAt: number;
  readonly error: LogtopicError;
}

const MAX_DIAL_MS = 5_000;
/** How long a piped connection may leave a ping unanswered before another route is tried beside it. */
const PIPE_PATIENCE_MS = 250;
/** A slow link looks like a frozen pipe, so a replacement that is followed by another this soon doubles the patience. */
const PATIENCE_MEMORY_MS = 60_000;

/** One connection to each broker, made when it is needed, by whichever route reaches that broker. */
export class Pool {
  readonly #environment: Environment;
  readonly #options: PoolOptions;
  readonly #closing = new AbortController();
  readonly #connections = new Map<number, Connection>();
  readonly #dialing = new Map<number | 'any', Promise<Connection>>();
  readonly #outages = new Map<number, Outage>();
  /** Who last answered at each bootstrap address. */
  readonly #answeredAt = new Map<string, number>();
  /** By broker, the last replacement of a silent pipe. */
  readonly #replaced = new Map<number, { readonly at: number; readonly patienceMs: number }>();
  #advertised = new Map<number, string>();
  #direct: 'untried' | 'works' | 'fails' = 'untried';

  constructor(environment: Environment, options: PoolOptions) {
    this.#environment = environment;
    this.#options = options;
  }

  /** Empty until a broker has answered. */
  get brokers(): number[] {
    return [...this.#advertised.keys()];
  }

  learn({ broker, brokers }: Metadata): void {
    this.#advertised = new Map(brokers.map(({ broker, url }) => [broker, url.replace(/\/+$/, '')]));
    if (!this.#advertised.has(broker)) this.#advertised.set(broker, '');
  }

  get(broker: number): Connection | undefined {
    return this.#connections.get(broker);
  }

  connectedFirst(brokers = this.brokers): number[] {
    return brokers.toSorted((a, b) => Number(!this.get(a)) - Number(!this.get(b)));
  }

  /** The broker is known to be back, so the next dial need not wait. */
  forgive(broker: number): void {
    this.#outages.delete(broker);
  }

  /** Connects to whoever answers at a bootstrap address. */
  bootstrap(): Promise<Connection> {
    return this.#share('any', () => this.#options.urls.map((base) => route('bootstrap', base)));
  }

  /** One attempt, shared by all callers. Soon after a failed one, it fails again without dialling. */
  connect(broker: number): Promise<Connection> {
    const open = this.#connections.get(broker);
    return open ? Promise.resolve(open) : this.#dialBroker(broker);
  }

  close(error: LogtopicError): void {
    this.#closing.abort(error);
    for (const connection of [...this.#connections.values()]) connection.close(error);
  }

  #share(target: number | 'any', routes: () => Route[]): Promise<Connection> {
    let dialing = this.#dialing.get(target);
    if (!dialing) {
      dialing = this.#dial(target, routes()).finally(() => this.#dialing.delete(target));
      this.#dialing.set(target, dialing);
    }
    return dialing;
  }

  #routesTo(broker: number): Route[] {
    const { urls } = this.#options;
    const own = urls.filter((base) => this.#answeredAt.get(base) === broker);
    const advertised = this.#advertised.get(broker) ?? '';
    // Someone who asked for TLS must not be sent round it.
    const allowed = urls.every((base) => base.startsWith('wss:')) ? /^wss:\/\// : /^wss?:\/\//;
    const direct = allowed.test(advertised) && !own.includes(advertised) ? [route('direct', advertised)] : [];
    const piped = urls.map((base) => route('piped', base, broker));
    const others = this.#direct === 'fails' ? [...piped, ...direct] : [...direct, ...piped];
    return [...own.map((base) => route('bootstrap', base)), ...others];
  }

  async #dial(target: number | 'any', routes: Route[]): Promise<Connection> {
    const { clock, random } = this.#environment;
    const options: DialOptions = {
      timeoutMs: Math.min(MAX_DIAL_MS, this.#options.silenceTimeoutMs),
      signal: this.#closing.signal,
      hello: this.#options.hello(),
      accept: (route, metadata) => this.#accept(target, route, metadata),
      onClose: () => this.#dropClosed(),
    };
    try {
      const won = await dial(this.#environment, routes, options);
      // The broker may have started between the two attempts, and a pipe would burden another broker for good.
      const unpiped = won.route.kind === 'piped' ? won.failed.find(({ kind }) => kind !== 'piped') : undefined;
      const again = { ...options, timeoutMs: HEAD_START_MS };
      const better = unpiped && (await dial(this.#environment, [unpiped], again).catch(() => undefined));
      if (better) won.channel.close();
      return this.#adopt(better ?? won);
    } catch (cause) {
      const error = toLogtopicError(cause);
      if (target !== 'any') {
        const now = clock.elapsed();
        const since = this.#outages.get(target)?.since ?? now;
        this.#outages.set(target, { since, retryAt: now + failoverRetryMs(now - since, random), error });
      }
      throw error;
    }
  }

  #accept(target: number | 'any', { kind, base }: Route, metadata: Metadata): void {
    if (kind === 'bootstrap') this.#answeredAt.set(base, metadata.broker);
    if (target !== 'any' && metadata.broker !== target) {
      throw new LogtopicError('CONNECTION_LOST', `Broker ${metadata.broker} answered at ${base}, not ${target}.`);
    }
    // From where the client stands, an advertised address such as 127.0.0.1:9490 may be someone else's broker.
    if (kind === 'direct' && !this.#options.urls.includes(base) && !this.#options.isOurs(metadata)) {
      throw new LogtopicError('CONNECTION_LOST', `The broker at ${base} does not belong to this broker set.`);
    }
  }

  #adopt({ route, channel, metadata }: Dialed): Connection {
    const { broker } = metadata;
    if (this.#closing.signal.aborted) channel.close();
    this.#closing.signal.throwIfAborted();
    if (channel.closed) throw new LogtopicError('CONNECTION_LOST', `${route.base} closed the connection at once.`);
    if (route.kind === 'direct') this.#direct = 'works';
    if (route.kind === 'piped' && this.#direct === 'untried') this.#direct = 'fails';
    this.#outages.delete(broker);

    if (this.#connections.get(broker)?.silent) this.#giveUpOn(broker);
    let connection = this.#connections.get(broker);
    if (connection) {
      channel.close();
    } else {
      connection = new Connection(channel, {
        clock: this.#environment.clock,
        broker,
        silenceTimeoutMs: this.#options.silenceTimeoutMs,
        onSilent: route.kind === 'piped' ? (silentMs) => this.#bypass(broker, silentMs) : undefined,
        onWaiting: (overdueMs) => this.#options.onWaiting(broker, overdueMs),
      });
      this.#connections.set(broker, connection);
    }
    this.#options.onMetadata(metadata);
    return connection;
  }

  /** The broker in the middle may be what is frozen, and then no failover comes to the rescue. */
  #bypass(broker: number, silentMs: number): void {
    if (silentMs >= this.#patienceMs(broker)) this.#dialBroker(broker).catch(() => {});
  }

  #patienceMs(broker: number): number {
    const last = this.#replaced.get(broker);
    const recent = last && this.#environment.clock.elapsed() - last.at < PATIENCE_MEMORY_MS;
    return recent ? 2 * last.patienceMs : PIPE_PATIENCE_MS;
  }

  #giveUpOn(broker: number): void {
    this.#replaced.set(broker, { at: this.#environment.clock.elapsed(), patienceMs: this.#patienceMs(broker) });
    const message = `The connection to broker ${broker} fell silent, though the broker answers a new one.`;
    this.#connections.get(broker)?.close(new LogtopicError('CONNECTION_LOST', message));
  }

  #dialBroker(broker: number): Promise<Connection> {
    const outage = this.#outages.get(broker);
    if (outage && this.#environment.clock.elapsed() < outage.retryAt) return Promise.reject(outage.error);
    return this.#share(broker, () => this.#routesTo(broker));
  }

  #dropClosed(): void {
    for (const connection of this.#connections.values()) {
      if (!connection.closed) continue;
      this.#connections.delete(connection.broker);
      connection.close();
    }
  }
}
