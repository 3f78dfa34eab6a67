import { Channel } from '../../protocol/channel.ts';
import type { Answer, CallOptions } from '../../protocol/channel.ts';
import type { Clock } from '../../util/clock.ts';
import { hasCode, LogtopicError, messageOf } from '../../protocol/errors.ts';
import { WIRE_PATH } from '../../protocol/frame.ts';
import type { Operation, Request } from '../../protocol/messages/operations.ts';
import type { Transport } from '../../protocol/transport.ts';
import type { Liveness } from './rules/progress.ts';

interface PeersOptions {
  readonly broker: number;
  readonly clock: Clock;
  readonly transport: Transport;
  readonly brokerUrl: (broker: number) => string;
  readonly failoverTimeoutMs: () => number;
  /** A peer's host has just begun to refuse connections. */
  readonly onRefused: () => void;
  /** A peer gave the time by its wall clock, when asked at `askedAt`. */
  readonly onTime: (broker: number, time: number, askedAt: number) => void;
}

/** The one connection on which this broker asks things of another, and the one heartbeat on it. */
class Peer implements Liveness {
  readonly #options: PeersOptions;
  readonly #broker: number;
  readonly #url: string;
  readonly #stopped = new AbortController();
  #channel: Channel | undefined;
  #dialling: Promise<void> | undefined;
  #failure: unknown;
  #failures = 0;
  #nextAt = -Infinity;
  #beating = false;
  /** Whose heartbeats reach it. The first release does not say. */
  #callers: readonly number[] | undefined;
  #listId: string | undefined;
  #leading = new Map<string, number>();
  /** When its heartbeat last reached this broker. */
  calledAt = -Infinity;
  /** The newest storage format that it knew when it last answered. */
  format: number | undefined;
  refusedAt: number | undefined;
  /** When it had last been heard from, as of the last tick at which it was steady. */
  steadyAt = -Infinity;
  /** Whether it has ceased to vouch for any partition since the last tick. */
  #lapsed = false;

  constructor(options: PeersOptions, broker: number) {
    this.#options = options;
    this.#broker = broker;
    this.#url = options.brokerUrl(broker) + WIRE_PATH;
    this.#dial();
  }

  get heardAt(): number {
    return Math.max(this.calledAt, this.#channel?.heardAt ?? -Infinity);
  }

  get connected(): boolean {
    return this.#channel !== undefined;
  }

  isCalledBy(broker: number): boolean {
    return this.#callers?.includes(broker) ?? true;
  }

  /** Heartbeats queue behind batches, so any bytes from the peer renew what its last heartbeat said. */
  vouchedAt(name: string, epoch: number): number {
    return this.#channel && this.#leading.get(name) === epoch ? this.#channel.heardAt : -Infinity;
  }

  /** It has called us, so it is up. */
  called(): void {
    this.calledAt = this.#options.clock.elapsed();
    this.refusedAt = undefined;
    if (!this.#channel) this.#dial();
  }

  async call<O extends Operation>(op: O, request: Request<O>, options?: CallOptions): Promise<Answer<O>> {
    if (!this.#channel) await this.#dialling;
    if (this.#channel) return this.#channel.call(op, request, options);
    throw new LogtopicError('CONNECTION_LOST', `${this.#url} cannot be reached: ${messageOf(this.#failure)}`);
  }

  tick(now: number): void {
    const timeoutMs = this.#options.failoverTimeoutMs();
    const channel = this.#channel;
    if (channel && this.#beating && now - channel.heardAt > timeoutMs) {
      channel.close(new LogtopicError('CONNECTION_LOST', `${this.#url} said nothing for ${timeoutMs} ms.`));
    } else if (now >= this.#nextAt) {
      if (channel) this.#beat(channel);
      else this.#dial();
    }
  }

  /** Once a tick. While it is steady, no replica has to watch it. */
  isSteady(now: number): boolean {
    const heardAt = this.#lapsed ? -Infinity : (this.#channel?.heardAt ?? -Infinity);
    this.#lapsed = false;
    if (now - heardAt > this.#options.failoverTimeoutMs() / 2) return false;
    this.steadyAt = heardAt;
    return true;
  }

  close(): void {
    this.#stopped.abort();
    this.#channel?.close();
  }

  #dial(): void {
    if (this.#stopped.signal.aborted) return;
    this.#dialling ??= this.#connect().finally(() => (this.#dialling = undefined));
  }

  async #connect(): Promise<void> {
    const { transport, clock, failoverTimeoutMs, onRefused } = this.#options;
    const startedAt = clock.elapsed();
    try {
      const channel = await Channel.open({
        transport,
        clock,
        url: this.#url,
        connectTimeoutMs: failoverTimeoutMs(),
        signal: this.#stopped.signal,
        onClose: (error) => this.#lost(error),
      });
      if (this.#stopped.signal.aborted || channel.closed) return channel.close();
      this.#channel = channel;
      this.refusedAt = undefined;
      this.#beat(channel);
    } catch (error) {
      this.#failure = error;
      this.#nextAt = clock.elapsed() + (Math.min(++this.#failures, 10) * failoverTimeoutMs()) / 40;
      const news = this.refusedAt === undefined;
      this.refusedAt = hasCode(error, 'CONNECTION_REFUSED') ? startedAt : undefined;
      if (news && this.refusedAt !== undefined) onRefused();
    }
  }

  #lost(error: LogtopicError): void {
    const worked = this.#listId !== undefined;
    this.#channel = undefined;
    this.#failure = error;
    this.#listId = undefined;
    this.#leading = new Map();
    this.#lapsed = true;
    // Dialling at once is what tells a dead process from a broken connection.
    if (worked) this.#dial();
  }

  #beat(channel: Channel): void {
    if (this.#beating) return;
    const { broker, clock, failoverTimeoutMs, onTime } = this.#options;
    const askedAt = clock.elapsed();
    this.#beating = true;
    this.#nextAt = askedAt + failoverTimeoutMs() / 8;
    channel.call('heartbeat', { from: broker, seen: this.#listId }).then(
      ({ reply }) => {
        this.#beating = false;
        this.#failures = 0;
        if (channel.closed) return;
        if (reply.time !== undefined) onTime(this.#broker, reply.time, askedAt);
        this.format = reply.format ?? 1;
        this.#listId = reply.listId;
        this.#callers = reply.calledBy;
        if (!reply.leading) return;
        const leading = new Map(reply.leading.map(({ name, epoch }) => [name, epoch]));
        for (const [name, epoch] of this.#leading) this.#lapsed ||= leading.get(name) !== epoch;
        this.#leading = leading;
      },
      () => {
        this.#beating = false;
        channel.close();
      },
    );
  }
}

/** The other brokers of the set. Each is dialled when first mentioned. */
export class Peers {
  readonly #options: PeersOptions;
  readonly #peers = new Map<number, Peer>();
  #closed = false;

  constructor(options: PeersOptions) {
    this.#options = options;
  }

  get(broker: number): Peer {
    let peer = this.#peers.get(broker);
    if (!peer) {
      if (this.#closed) throw new LogtopicError('SHUTTING_DOWN', `Broker ${this.#options.broker} is stopping.`);
      peer = new Peer(this.#options, broker);
      this.#peers.set(broker, peer);
    }
    return peer;
  }

  find(broker: number): Peer | undefined {
    return this.#peers.get(broker);
  }

  called(broker: number): void {
    this.#peers.get(broker)?.called();
  }

  /** The brokers whose heartbeats reach this one. */
  callers(now: number): number[] {
    const since = now - this.#options.failoverTimeoutMs() / 2;
    return [...this.#peers].flatMap(([broker, peer]) => (peer.calledAt > since ? [broker] : []));
  }

  /** The brokers that this one reaches, but whose heartbeats do not reach it. */
  unheard(now: number): number[] {
    const callers = this.callers(now);
    return [...this.#peers].flatMap(([broker, peer]) => (peer.connected && !callers.includes(broker) ? [broker] : []));
  }

  /** Whether every peer that we can reach has reached us. Until then, a failover to this broker could stall. */
  get mutual(): boolean {
    // One that is up and has never called may still resolve our name to the address of an earlier pod.
    return [...this.#peers.values()].every((peer) => !peer.connected || peer.calledAt > -Infinity);
  }

  /** Connects to these brokers, and hangs up on all others. */
  keep(brokers: ReadonlySet<number>): void {
    for (const broker of brokers) if (broker !== this.#options.broker) this.get(broker);
    for (const [broker, peer] of this.#peers) {
      if (brokers.has(broker)) continue;
      peer.close();
      this.#peers.delete(broker);
    }
  }

  /** Says whether all are steady. */
  tick(now: number): boolean {
    for (const peer of this.#peers.values()) peer.tick(now);
    return [...this.#peers.values()].filter((peer) => !peer.isSteady(now)).length === 0;
  }

  close(): void {
    this.#closed = true;
    for (const peer of this.#peers.values()) peer.close();
  }
}
