import { ADMIN_TIMEOUT_MS, describeTopic, recoverPartition } from './admin.ts';
import type { RecoverOptions, RecoveryPlan, TopicDescription } from './admin.ts';
import { Cluster } from './cluster.ts';
import type { ClusterOptions, WaitOptions } from './cluster.ts';
import { Consumer } from './consumer.ts';
import type { ConsumeOptions } from './consumer.ts';
import type { Environment } from './environment.ts';
import { GroupAdmin } from './group-admin.ts';
import { GroupConsumer } from './group-consumer.ts';
import type { GroupConsumeOptions } from './group-options.ts';
import { Producer } from './producer.ts';
import type { ProducerOptions } from './producer.ts';
import { onAbort } from './waiting.ts';

export type ClientOptions = ClusterOptions;

export interface Whoami {
  /** Such as `token:orders`. Null where the broker asks for no token. */
  readonly identity: string | null;
  /** Milliseconds since 1970. */
  readonly expiresAt?: number | undefined;
  /** One without `topic` holds for every topic, and one without `groups` for any group. */
  readonly rights: readonly {
    readonly topic?: string | undefined;
    readonly can: readonly string[];
    readonly groups?: readonly string[] | undefined;
  }[];
}

/** One broker set. It connects when first used, and all that it makes share its connections. */
export class Client {
  readonly groups: GroupAdmin;
  readonly #cluster: Cluster;
  readonly #members = new Set<GroupConsumer>();
  readonly #producers = new Set<Producer>();

  constructor(environment: Environment, options: ClientOptions) {
    this.#cluster = new Cluster(environment, options);
    this.groups = new GroupAdmin(this.#cluster);
  }

  producer(options: ProducerOptions): Producer {
    const producer: Producer = new Producer(this.#cluster, options, () => this.#producers.delete(producer));
    this.#producers.add(producer);
    return producer;
  }

  consume(options: ConsumeOptions): Consumer {
    this.#cluster.closing.throwIfAborted();
    return new Consumer(this.#cluster, options);
  }

  /** Shares the topic's partitions with the group's other members, and resumes from the group's offsets. */
  consumeGroup(options: GroupConsumeOptions): GroupConsumer {
    this.#cluster.closing.throwIfAborted();
    const member: GroupConsumer = new GroupConsumer(this.#cluster, options, () => this.#members.delete(member));
    this.#members.add(member);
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

  /** For a partition with no in-sync replica left: says which copy would lead, and with `confirm` makes it so. */
  recover(topic: string, partition: number, options: RecoverOptions = {}): Promise<RecoveryPlan> {
    return recoverPartition(this.#cluster, topic, partition, options);
  }

  /**
   * Leaves the groups, flushes the producers, ends the consumers' loops and closes every connection. It rejects if
   * a record given to `write` was not stored. An abort gives up what is unacknowledged.
   */
  async close({ signal }: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    const forget = onAbort(signal, () => this.#cluster.close());
    // Members go first, since their last callbacks may still produce.
    const leaving = [...this.#members].map((member) => member.leave());
    const outcomes = leaving.length > 0 ? await Promise.allSettled(leaving) : [];
    outcomes.unshift(...(await Promise.allSettled([...this.#producers].map((producer) => producer.close()))));
    forget();
    this.#cluster.close();
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }
}
