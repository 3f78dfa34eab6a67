import { hasCode, LogtopicError } from '../../protocol/errors.ts';
import { Notifier } from '../../util/notifier.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { ConsumedRecord } from '../consumer/consumed-batch.ts';
import type { ProducerOptions } from '../producer/options.ts';
import type { Acknowledgement } from '../producer/outgoing-batch.ts';
import { Producer } from '../producer/producer.ts';
import type { InTransaction } from '../producer/producer.ts';
import type { Producible } from '../producer/record.ts';
import type { KnownTopics } from './known-topics.ts';

/** What a transaction's function is given. */
export interface Transaction {
  /**
   * Resolves once the record is stored, though nobody sees it before the commit. That waits for every send, awaited or
   * not, and one that fails aborts the transaction.
   */
  readonly send: (topic: string, record: Producible) => Promise<Acknowledgement>;
}

/** The records of one transaction, on their way to their partitions. */
export class Sends implements Transaction {
  /** Whether the coordinator may have heard of it. */
  used = false;
  readonly #cluster: Cluster;
  readonly #topics: KnownTopics;
  readonly #transaction: InTransaction;
  readonly #settings: Omit<ProducerOptions, 'topic'>;
  readonly #producers = new Map<string, Producer>();
  readonly #abandoned = new AbortController();
  readonly #allSettled = new Notifier();
  #unsettled = 0;
  #failure: { error: unknown } | undefined;
  #ended = false;

  constructor(
    cluster: Cluster,
    topics: KnownTopics,
    transaction: Omit<InTransaction, 'lookUp'>,
    settings: Omit<ProducerOptions, 'topic'>,
  ) {
    this.#cluster = cluster;
    this.#topics = topics;
    this.#transaction = { ...transaction, lookUp: topics.lookUp };
    this.#settings = { ...settings, signal: this.#abandoned.signal };
  }

  readonly send = (topic: string, record: Producible): Promise<Acknowledgement> => {
    if (this.#ended) {
      const message = 'This transaction has ended. Send inside its function, and await whatever sends later.';
      const refused = Promise.reject(new LogtopicError('INVALID_TRANSACTION_STATE', message));
      // The function may go on after an abort, which has been reported.
      if (this.#abandoned.signal.aborted) refused.catch(() => undefined);
      return refused;
    }
    let sending: Promise<Acknowledgement>;
    try {
      if (this.#failure) throw this.#failure.error;
      sending = this.#producerOf(topic).send(record instanceof ConsumedRecord ? record.forward() : record);
    } catch (error) {
      sending = Promise.reject(error as Error);
    }
    this.#unsettled++;
    sending.then(this.#settled, (error: unknown) => {
      if (hasCode(error, 'TOPIC_REPLACED', 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION')) this.#topics.forget(topic);
      this.#failure ??= { error };
      this.#abandoned.abort();
      this.#settled();
    });
    return sending;
  };

  /** Takes no more, and resolves once all are stored. */
  async finish(): Promise<void> {
    this.#ended = true;
    while (this.#unsettled > 0) await this.#allSettled.wait();
    if (this.#failure) throw this.#failure.error;
  }

  abandon(): void {
    this.#ended = true;
    this.#abandoned.abort();
  }

  readonly #settled = (): void => {
    if (--this.#unsettled === 0) this.#allSettled.notify();
  };

  #producerOf(topic: string): Producer {
    if (!this.#producers.has(topic))
      this.#producers.set(
        topic,
        new Producer(this.#cluster, { ...this.#settings, topic }, undefined, this.#transaction),
      );
    this.used = true;
    return this.#producers.get(topic)!;
  }
}
