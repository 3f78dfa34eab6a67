import { within } from '../util/clock.ts';
import { hasCode, messageOf } from '../protocol/errors.ts';
import { ADMIN_TIMEOUT_MS, describeTopic, recoverPartition } from './admin.ts';
import type { RecoverOptions, RecoveryPlan, TopicDescription } from './admin.ts';
import { Cluster } from './cluster/cluster.ts';
import type { ClusterOptions, WaitOptions } from './cluster/cluster.ts';
import { ConsumedRecord } from './consumer/consumed-batch.ts';
import { Consumer } from './consumer/consumer.ts';
import type { ConsumeOptions } from './consumer/consumer.ts';
import type { Environment } from './environment.ts';
import { GroupAdmin } from './group/admin.ts';
import { GroupConsumer, isFinishingBatch } from './group/group-consumer.ts';
import type { GroupConsumeOptions } from './group/options.ts';
import { invalid } from './options.ts';
import type { ProducerOptions, SendOptions } from './producer/options.ts';
import type { Acknowledgement } from './producer/outgoing-batch.ts';
import { isIdle, Producer } from './producer/producer.ts';
import type { BusyProducers } from './producer/producer.ts';
import type { Producible } from './producer/record.ts';
import { NAME_CHECKS } from './option-names.ts';
import { Table } from './consumer/table.ts';
import type { TableOptions } from './consumer/table.ts';
import { TopicAdmin } from './topics.ts';
import { abortable, onAbort } from '../util/abort.ts';
import { deferred } from '../util/deferred.ts';
import { type TransactionFunction, type TransactionOptions, Transactions } from './transaction/transactions.ts';
import type { WorkHandler, WorkOptions } from './work/options.ts';
import { Worker } from './work/worker.ts';
import type { WorkerHost } from './work/worker.ts';

/** How long `close` waits for a closed group consumer's loop. After that the closing goes on behind it. */
const LAST_BATCH_MS = 3_000;
/** A loop that has not come back by then may have been dropped, or may itself wait for the client to close. */
const LAST_BATCH_LIMIT_MS = 30_000;
const MOST_IDLE_PRODUCERS = 1_000;

export type ClientOptions = ClusterOptions;

export interface Whoami {
  /** Such as `token:orders`. Null where the broker asks for no token. */
  readonly identity: string | null;
  /** Milliseconds since 1970. */
  readonly expiresAt?: number | undefined;
  /** One without `topic` holds for every topic, and one without `groups` for any group. */
  readonly rights: readonly {
    readonly topic?: string | undefined;
    /** It reaches created topics only, and a last `*` in `topic` stands for any ending. */
    readonly created?: boolean | undefined;
    readonly can: readonly string[];
    readonly groups?: readonly string[] | undefined;
    readonly transactionalIds?: readonly string[] | undefined;
  }[];
}

/** One broker set. It connects when first used, and all that it makes share its connections. */
export class Client {
  readonly admin: TopicAdmin;
  readonly groups: GroupAdmin;
  readonly #cluster: Cluster;
  readonly #transactions: Transactions;
  /** Each with what resolves once it has left. */
  readonly #members = new Map<GroupConsumer, Promise<void>>();
  readonly #workers = new Set<Worker>();
  readonly #producers: BusyProducers = { all: new Set(), closing: false };
  /** The producers behind `send`, by topic. The most recently used comes last. */
  readonly #shared = new Map<string, Producer>();

  constructor(environment: Environment, options: ClientOptions) {
    this.#cluster = new Cluster(environment, options);
    this.#transactions = new Transactions(this.#cluster);
    this.admin = new TopicAdmin(this.#cluster);
    this.groups = new GroupAdmin(this.#cluster);
    this.#check('connect', options);
  }

  /** Resolves once the record is acknowledged. Calls share a producer, so they are batched and keep their order. */
  async send(topic: string, record: Producible, options?: SendOptions): Promise<Acknowledgement> {
    const producer = this.#shared.get(topic) ?? this.producer({ topic });
    this.#shared.delete(topic);
    if (this.#shared.size >= MOST_IDLE_PRODUCERS) this.#forgetIdleProducer();
    this.#shared.set(topic, producer);
    try {
      return await producer.send(record instanceof ConsumedRecord ? record.forward() : record, options);
    } catch (error) {
      // That producer is tied to a topic that is gone. The next call finds whichever has the name now.
      if (hasCode(error, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC') && this.#shared.get(topic) === producer) {
        this.#shared.delete(topic);
        producer.close().catch(() => {});
      }
      throw error;
    }
  }

  /**
   * What the function sends, to any topics of the broker set, shows together or not at all. It commits when the function
   * returns, and aborts if that throws. Any rejection but TRANSACTION_UNKNOWN means that none of it will ever show.
   */
  transaction<T>(work: TransactionFunction<T>): Promise<T>;
  transaction<T>(options: TransactionOptions, work: TransactionFunction<T>): Promise<T>;
  async transaction<T>(
    first: TransactionOptions | TransactionFunction<T>,
    second?: TransactionFunction<T>,
  ): Promise<T> {
    const [options, work] = typeof first === 'function' ? [{}, first] : [first, second!];
    if (typeof options !== 'object' || options === null)
      throw invalid(
        'The first argument of transaction',
        options,
        "an object such as { id: 'billing-0' }, or a function",
      );
    if (second !== undefined && work !== second)
      throw invalid('The last argument of transaction', second, 'its function');
    this.#check('transaction', options);
    return this.#transactions.run(options, work);
  }

  /** Calls the handler for each record, as a member of a group: concurrently, in order for each key, with retries. */
  work<T = unknown>(options: WorkOptions<T>, handler: WorkHandler<T>): Worker {
    this.#check('work', options);
    this.#check('retry', options.retry);
    const host: WorkerHost = {
      cluster: this.#cluster,
      send: (topic, record) => this.send(topic, record),
      topics: this.#transactions.topics,
      onEnded: () => this.#workers.delete(worker),
    };
    const worker = new Worker(host, options, handler as WorkHandler);
    this.#workers.add(worker);
    return worker;
  }

  /** A live, read-only map of a compacted topic. It resolves once it has all that the topic held at the call. */
  async table(options: TableOptions): Promise<Table> {
    this.#check('table', options);
    return Table.open(this.#cluster, options);
  }

  producer(options: ProducerOptions): Producer {
    this.#check('producer', options);
    return new Producer(this.#cluster, options, this.#producers);
  }

  consume(options: ConsumeOptions): Consumer {
    this.#check('consume', options);
    return new Consumer(this.#cluster, options);
  }

  /** Shares the topic's partitions with the group's other members, and resumes from the group's offsets. */
  consumeGroup(options: GroupConsumeOptions): GroupConsumer {
    this.#check('consumeGroup', options);
    const left = deferred();
    const member: GroupConsumer = new GroupConsumer(this.#cluster, options, () => {
      this.#members.delete(member);
      left.resolve();
    });
    this.#members.set(member, left.promise);
    return member;
  }

  /** The names of the broker set's topics, in order. */
  async topics({ signal, timeoutMs = ADMIN_TIMEOUT_MS }: WaitOptions = {}): Promise<string[]> {
    const { reply } = await this.#cluster.callAny('metadata', {}, { signal, timeoutMs });
    return reply.topics.map(({ topic }) => topic).sort();
  }

  /** Whom the brokers take this client for, and what it may do. */
  async whoami({ signal, timeoutMs = ADMIN_TIMEOUT_MS }: WaitOptions = {}): Promise<Whoami> {
    return (await this.#cluster.callAny('whoami', {}, { signal, timeoutMs })).reply;
  }

  describe(topic: string, options: WaitOptions = {}): Promise<TopicDescription> {
    return describeTopic(this.#cluster, topic, options);
  }

  /** For a partition with no in-sync replica left: says which replica would lead, and with `confirm` makes it so. */
  recover(topic: string, partition: number, options: RecoverOptions = {}): Promise<RecoveryPlan> {
    return recoverPartition(this.#cluster, topic, partition, options);
  }

  /**
   * Drains the workers, leaves the groups, lets transactions end, flushes the producers, ends the consumers' loops and closes every connection. It rejects if
   * a record given to `write` was not stored. An abort gives up what is unacknowledged.
   */
  async close({ signal }: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    const forget = onAbort(signal, () => this.#cluster.close());
    const lastBatches = [...this.#members].flatMap(([member, left]) =>
      isFinishingBatch(member) ? [this.#lastBatch(member, left)] : [],
    );
    const closed = this.#close(lastBatches).finally(forget);
    if (lastBatches.length === 0) return closed;
    // The caller may be the very loop that has the batch, and nothing tells it from a signal handler.
    const finished = within(this.#cluster.clock, LAST_BATCH_MS, Promise.all(lastBatches));
    if (await Promise.race([finished, Promise.allSettled([closed])])) return closed;
    closed.catch((error: unknown) => this.#cluster.warn(`The client did not close cleanly. ${messageOf(error)}`));
    await Promise.all([...this.#workers].map((worker) => worker.close()));
    await Promise.all([...this.#producers.all].map((producer) => producer.flush()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(lastBatches: readonly Promise<void>[]): Promise<void> {
    // Members go first, since their handlers and last callbacks may still produce.
    const leaving = [
      ...[...this.#workers].map((worker) => worker.close()),
      ...[...this.#members.keys()].flatMap((member) => (isFinishingBatch(member) ? [] : [member.leave()])),
      ...lastBatches,
    ];
    const { ended } = this.#transactions;
    if (ended) leaving.push(within(this.#cluster.clock, LAST_BATCH_LIMIT_MS, ended).then(() => {}));
    const outcomes = leaving.length > 0 ? await Promise.allSettled(leaving) : [];
    this.#producers.closing = true;
    outcomes.unshift(...(await Promise.allSettled([...this.#producers.all].map((producer) => producer.close()))));
    this.#cluster.close();
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }

  /** Resolves once the member has left. Its loop reports whether the last commit was stored. */
  async #lastBatch(member: GroupConsumer, left: Promise<void>): Promise<void> {
    const { clock, closing } = this.#cluster;
    await within(clock, LAST_BATCH_LIMIT_MS, abortable(left, closing)).catch(() => {});
    await member.leave().catch(() => {});
  }

  /** One that is busy stays, or its successor's records could overtake its own. */
  #forgetIdleProducer(): void {
    for (const [topic, producer] of this.#shared) if (isIdle(producer)) return void this.#shared.delete(topic);
  }

  #check(call: keyof typeof NAME_CHECKS, options: unknown): void {
    this.#cluster.closing.throwIfAborted();
    if (typeof options === 'string' && call !== 'retry') {
      throw invalid(`The argument of ${call}`, options, `an object such as { topic: ${JSON.stringify(options)} }`);
    }
    NAME_CHECKS[call](this.#cluster.warn, options);
  }
}
