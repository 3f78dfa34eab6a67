import { ADMIN_TIMEOUT_MS, describeTopic, recoverPartition } from './admin.ts';
import type { RecoverOptions, RecoveryPlan, TopicDescription } from './admin.ts';
import { Cluster } from './cluster.ts';
import type { ClusterOptions, WaitOptions } from './cluster.ts';
import { Consumer } from './consumer.ts';
import type { ConsumeOptions } from './consumer.ts';
import type { Environment } from './environment.ts';
import { Producer } from './producer.ts';
import type { ProducerOptions } from './producer.ts';
import { onAbort } from './waiting.ts';

export type ClientOptions = ClusterOptions;

/** One broker set. It connects when first used, and all that it makes share its connections. */
export class Client {
  readonly #cluster: Cluster;
  readonly #producers = new Set<Producer>();

  constructor(environment: Environment, options: ClientOptions) {
    this.#cluster = new Cluster(environment, options);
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

  /** The names of the broker set's topics, in order. */
  async topics({ signal, timeoutMs = ADMIN_TIMEOUT_MS }: WaitOptions = {}): Promise<string[]> {
    const { reply } = await this.#cluster.callAny('metadata', {}, { signal, timeoutMs });
    return reply.topics.map(({ topic }) => topic).sort();
  }

  describe(topic: string, options: WaitOptions = {}): Promise<TopicDescription> {
    return describeTopic(this.#cluster, topic, options);
  }

  /** For a partition with no in-sync replica left: says which copy would lead, and with `confirm` makes it so. */
  recover(topic: string, partition: number, options: RecoverOptions = {}): Promise<RecoveryPlan> {
    return recoverPartition(this.#cluster, topic, partition, options);
  }

  /**
   * Flushes the producers, ends the consumers' loops and closes every connection. It rejects if a record given to
   * `write` was not stored. An abort gives up what is unacknowledged.
   */
  async close({ signal }: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    const closing = [...this.#producers].map((producer) => producer.close());
    const forget = onAbort(signal, () => this.#cluster.close());
    const outcomes = await Promise.allSettled(closing);
    forget();
    this.#cluster.close();
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }
}
