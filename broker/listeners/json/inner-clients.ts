import { Cluster } from '../../../client/cluster/cluster.ts';
import { secureRandom } from '../../../client/environment.ts';
import { topicReplaced } from '../../../client/cluster/topic-view.ts';
import type { TopicView } from '../../../client/cluster/topic-view.ts';
import { BoundedMap } from '../../../util/bounded-map.ts';
import { systemClock } from '../../../util/clock.ts';
import { INNER_URL, innerTransport } from './inner-transport.ts';
import type { Account } from '../../net/memory-budget.ts';
import { PRICES } from '../../net/prices.ts';
import { ProducerPool } from './producer-pool.ts';
import type { Backend, Caller, AuthenticatedSession } from '../authenticated-session.ts';

/** Kept for the next POST, so that it needs no new connections or producer ids. */
const MAX_IDLE = 64;
const LOOK_UP_MS = 5000;

/** The client library inside the broker, with one token. */
export class InnerClient {
  readonly cluster: Cluster;
  readonly producers: ProducerPool;
  /** The latest reading of the token. */
  caller: Caller;
  users = 0;
  /** Call it once for each lease. */
  readonly release: () => void;
  readonly #account: Account;
  /** The last that was seen of each name. */
  readonly #views = new Map<string, TopicView>();
  #bytes = 0;
  #closed = false;

  constructor(backend: Backend, { caller, account, context }: AuthenticatedSession, release: () => void) {
    const { limits, slices, memory } = context;
    this.caller = caller;
    this.release = release;
    // Without tokens it serves every address.
    this.#account = memory.open(caller.identity ? account.caller : 'JSON routes');
    const transport = innerTransport(backend, slices, this.#account, () => this.caller);
    const environment = { transport, clock: systemClock, random: secureRandom };
    this.cluster = new Cluster(environment, { url: INNER_URL, connectRetryMs: limits.jsonTimeoutMs });
    this.producers = new ProducerPool(this.cluster, this.#account, limits.jsonTimeoutMs);
    this.#count(PRICES.innerClient);
  }

  /** Asks which topic has this name now. */
  async lookUp(topic: string, options: Parameters<Cluster['topic']>[1]): Promise<TopicView> {
    const view = await this.cluster.topic(topic, options);
    if (!this.#views.has(topic) && !this.#closed) this.#count(view.partitions.length * PRICES.viewedPartition);
    this.#views.set(topic, view);
    return view;
  }

  /** Rejects with TOPIC_REPLACED if the name has gone to another topic. */
  async viewOf({ topic, topicId }: { topic: string; topicId: string }): Promise<TopicView> {
    const known = this.#views.get(topic);
    const view = known?.topicId === topicId ? known : await this.lookUp(topic, { timeoutMs: LOOK_UP_MS });
    if (view.topicId !== topicId) throw topicReplaced(topic, topicId, view.topicId);
    return view;
  }

  close(): void {
    this.#closed = true;
    this.producers.close();
    this.cluster.close();
    this.#count(-this.#bytes);
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    this.#account.add('json', bytes);
  }
}

/** The clients inside the broker: one for each token, so that nothing is written or looked up with another's rights. */
export class InnerClients {
  readonly #backend: Backend;
  readonly #clients = new Map<string | undefined, InnerClient>();
  readonly #idle = new BoundedMap<string | undefined, InnerClient>(MAX_IDLE, (client, token) => {
    this.#clients.delete(token);
    client.close();
  });
  #closed = false;

  constructor(backend: Backend) {
    this.#backend = backend;
  }

  lease(session: AuthenticatedSession): InnerClient {
    const client = this.#clients.get(session.caller.token) ?? this.#make(session);
    client.caller = session.caller;
    client.users++;
    this.#idle.delete(session.caller.token);
    if (this.#closed) client.close();
    return client;
  }

  close(): void {
    this.#closed = true;
    for (const client of this.#clients.values()) client.close();
  }

  #make(session: AuthenticatedSession): InnerClient {
    const { token } = session.caller;
    const client = new InnerClient(this.#backend, session, () => {
      if (--client.users === 0) this.#idle.set(token, client);
    });
    this.#clients.set(token, client);
    return client;
  }
}
