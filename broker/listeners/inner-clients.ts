import { Cluster } from '../../client/cluster.ts';
import { secureRandom } from '../../client/environment.ts';
import { systemClock } from '../../protocol/clock.ts';
import { INNER_URL, innerTransport } from './inner-transport.ts';
import { ProducerPool } from './json-writer.ts';
import { SharedTails } from './shared-tails.ts';
import type { Backend, Caller, Visit } from './visit.ts';

export interface InnerClient {
  readonly cluster: Cluster;
  readonly producers: ProducerPool;
  readonly tails: SharedTails;
  /** Call it once, when done. */
  readonly release: () => void;
}

interface Entry extends Omit<InnerClient, 'release'> {
  /** The latest reading of the token. */
  caller: Caller;
  users: number;
}

/** Kept for the next POST, so that it needs no new connections or producer ids. */
const MAX_IDLE = 64;

/** The clients inside the broker: one for each token, so that nothing is ever done with another caller's rights. */
export class InnerClients {
  readonly #backend: Backend;
  readonly #entries = new Map<string | undefined, Entry>();
  readonly #idle = new Set<Entry>();
  #closed = false;

  constructor(backend: Backend) {
    this.#backend = backend;
  }

  lease(visit: Visit): InnerClient {
    const entry = this.#entries.get(visit.caller.token) ?? this.#make(visit);
    entry.caller = visit.caller;
    entry.users++;
    this.#idle.delete(entry);
    if (this.#closed) entry.cluster.close();
    const { cluster, producers, tails } = entry;
    return { cluster, producers, tails, release: () => this.#release(entry) };
  }

  close(): void {
    this.#closed = true;
    for (const { cluster } of this.#entries.values()) cluster.close();
  }

  #make({ caller, context: { limits, slices } }: Visit): Entry {
    const transport = innerTransport(this.#backend, slices, () => entry.caller);
    const environment = { transport, clock: systemClock, random: secureRandom };
    const cluster = new Cluster(environment, { url: INNER_URL, connectRetryMs: limits.jsonTimeoutMs });
    const producers = new ProducerPool(cluster, limits.jsonTimeoutMs);
    // A quota counts fetches, so it would count a shared one only once.
    const tails = new SharedTails(cluster, () => !this.#backend.limitsReads(entry.caller.identity));
    const entry: Entry = { cluster, producers, tails, caller, users: 0 };
    this.#entries.set(caller.token, entry);
    return entry;
  }

  #release(entry: Entry): void {
    if (--entry.users > 0 || this.#idle.add(entry).size <= MAX_IDLE) return;
    const oldest = this.#idle.values().next().value!;
    this.#idle.delete(oldest);
    this.#entries.delete(oldest.caller.token);
    oldest.cluster.close();
  }
}
