import type { Outlet } from '../../../broker/listeners/wire/session.ts';
import { readSlice } from '../../../broker/system/slice.ts';
import { MIN_POOLED_BYTES, takeBuffer } from '../../../util/buffer-pool.ts';
import type { Clock } from '../../../util/clock.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Link, LinkEvents, Transport } from '../../../protocol/transport.ts';
import type { Random } from '../../support/random.ts';
import type { SimClock } from './clock.ts';

interface Listener {
  readonly clock: Clock;
  accept(outlet: Outlet, url: string): { receive(message: Uint8Array): void; close(): void };
}

const EMPTY = new Uint8Array(0);

/** Even a small payload is in a pooled buffer, so that giving one back too early corrupts a log, which a run notices. */
function joined(head: Uint8Array, payload: Uint8Array) {
  const length = head.length + payload.length;
  const message = takeBuffer(payload.length > 0 ? Math.max(length, MIN_POOLED_BYTES) : length).subarray(0, length);
  message.set(head);
  message.set(payload, head.length);
  return message;
}

/** One direction of a connection. Like TCP, it keeps the order, and a partition only holds things up. */
class Pipe {
  readonly #network: SimNetwork;
  readonly #hosts: readonly string[];
  readonly #queue: (() => void)[] = [];
  #lastAt = 0;
  #held = 0;
  /** The receiving process's clock, so that it gets nothing while it is paused or dead. */
  receiver: Clock | undefined;

  constructor(network: SimNetwork, hosts: readonly string[], receiver?: Clock) {
    this.#network = network;
    this.#hosts = hosts;
    this.receiver = receiver;
  }

  send(deliver: () => void) {
    this.#queue.push(deliver);
    this.#held++;
    this.flush();
  }

  flush() {
    const network = this.#network;
    if (!network.passes(this.#hosts)) return network.stalled.add(this);
    const now = network.clock.elapsed();
    for (; this.#held > 0; this.#held--) {
      this.#lastAt = Math.max(this.#lastAt, now + network.latency());
      (this.receiver ?? network.clock).after(this.#lastAt - now, () => this.#queue.shift()!());
    }
    return network.stalled.delete(this);
  }
}

interface Connection {
  readonly hosts: readonly string[];
  /** Tells both ends that it is over, as far as the network lets the news through. */
  reset(): void;
}

/** Hosts go by name, and `ws://NAME` reaches one. It may delay, partition one way or both, and reset connections. */
export class SimNetwork {
  readonly clock: SimClock;
  readonly stalled = new Set<Pipe>();
  /** Hosts that can dial out but not be dialled, as when DNS still has an old address. */
  readonly unresolved = new Set<string>();
  latencyMs: readonly [number, number] = [0.1, 2];
  readonly #random: Random;
  readonly #listeners = new Map<string, Listener>();
  readonly #connections = new Set<Connection>();
  /** Each partition, with the ways that it blocks. They may overlap. */
  readonly #partitions = new Set<readonly string[]>();
  #blocked = new Set<string>();
  readonly #off = new Set<string>();

  constructor(clock: SimClock, random: Random) {
    this.clock = clock;
    this.#random = random;
  }

  latency() {
    return this.latencyMs[0] + this.#random.next() ** 3 * (this.latencyMs[1] - this.latencyMs[0]);
  }

  passes(hosts: readonly string[]) {
    if (this.#partitions.size + this.#off.size === 0) return true;
    return hosts.every((host, i) => !this.#off.has(host) && !this.#blocked.has(`${host}>${hosts[i + 1]}`));
  }

  /** Nothing gets from `from` to `to`. Gives what heals this partition alone. */
  partitionOneWay(from: string, to: string) {
    return this.#block([`${from}>${to}`]);
  }

  partition(a: string, ...others: string[]) {
    return this.#block(others.flatMap((b) => [`${a}>${b}`, `${b}>${a}`]));
  }

  /** The host sends and answers nothing, not even a refusal. */
  unplug(host: string) {
    this.#off.add(host);
  }

  plugIn(host: string) {
    this.#off.delete(host);
    this.#flush();
  }

  /** Ends every partition. Hosts that are unplugged stay so. */
  heal() {
    this.#partitions.clear();
    this.#partitionsChanged();
  }

  listen(host: string, listener: Listener) {
    this.#listeners.set(host, listener);
  }

  /** The host's process has gone: its connections end, and new ones are refused. */
  vacate(host: string) {
    this.#listeners.delete(host);
    this.resetConnections(host);
  }

  resetConnections(host: string) {
    for (const connection of this.#connections) if (connection.hosts.includes(host)) connection.reset();
  }

  transport(host: string, clock: Clock): Transport {
    return { connect: (url, events, signal) => this.#connect(host, clock, url, events, signal) };
  }

  #block(ways: readonly string[]) {
    this.#partitions.add(ways);
    this.#partitionsChanged();
    return () => {
      if (this.#partitions.delete(ways)) this.#partitionsChanged();
    };
  }

  #partitionsChanged() {
    this.#blocked = new Set([...this.#partitions].flat());
    this.#flush();
  }

  #flush() {
    for (const pipe of [...this.stalled]) pipe.flush();
  }

  #connect(from: string, clock: Clock, url: string, events: LinkEvents, signal: AbortSignal) {
    const [, first, piped] = /^ws:\/\/([^/]+)[^?]*(?:\?broker=(\d+))?/.exec(url)!;
    const hosts = [...new Set([from, first!, ...(piped ? [`broker-${piped}`] : [])])];
    const up = new Pipe(this, hosts);
    const down = new Pipe(this, hosts.toReversed(), clock);
    const lost = () => new LogtopicError('CONNECTION_LOST', `The connection to ${url} was reset.`);
    return new Promise<Link>((resolve, reject) => {
      signal.throwIfAborted();
      let server: ReturnType<Listener['accept']> | undefined;
      let state: 'connecting' | 'open' | 'closed' = 'connecting';
      let broken = false;
      const connection = {
        hosts,
        reset: (error = lost()) => {
          if (broken) return;
          broken = true;
          this.#connections.delete(connection);
          up.send(() => server?.close());
          down.send(() => {
            if (state === 'open') events.closed(error);
            else reject(error);
            state = 'closed';
          });
        },
      };
      const close = () => {
        state = 'closed';
        connection.reset();
      };
      const abort = () => {
        close();
        reject(signal.reason as Error);
      };
      const link: Link = {
        send(head, payload = EMPTY) {
          const message = joined(head, payload);
          if (!broken) up.send(() => server?.receive(message));
        },
        close,
      };
      const deliver = (message: Uint8Array) => broken || down.send(() => state === 'open' && events.message(message));
      signal.addEventListener('abort', abort);
      if (this.unresolved.has(first!)) return;
      this.#connections.add(connection);
      up.send(() => {
        if (broken) return;
        const listener = this.#listeners.get(hosts.at(-1)!);
        if (!this.#listeners.has(first!)) {
          return connection.reset(new LogtopicError('CONNECTION_REFUSED', `Nothing listens at ${url}.`));
        }
        if (!listener) return connection.reset();
        up.receiver = listener.clock;
        listener.clock.after(0, () => {
          if (broken) return;
          down.send(() => {
            signal.removeEventListener('abort', abort);
            if (state !== 'connecting') return;
            state = 'open';
            resolve(link);
          });
          server = listener.accept(
            orderedOutlet(deliver, () => connection.reset()),
            url,
          );
        });
      });
    });
  }
}

/** Reads slices late, as `sendfile` does, and keeps other replies behind them. */
function orderedOutlet(deliver: (message: Uint8Array) => void, reset: () => void): Outlet {
  let queue = Promise.resolve();
  let waiting = 0;
  return {
    send(head, payload = EMPTY) {
      if (waiting === 0 && payload instanceof Uint8Array) return deliver(joined(head, payload));
      waiting++;
      queue = queue
        .then(async () => deliver(joined(head, payload instanceof Uint8Array ? payload : await readSlice(payload))))
        .catch(reset)
        .finally(() => waiting--);
    },
    fail(error) {
      throw error;
    },
  };
}
