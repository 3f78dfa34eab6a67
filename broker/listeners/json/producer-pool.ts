import type { Cluster } from '../../../client/cluster/cluster.ts';
import { Producer } from '../../../client/producer/producer.ts';
import type { TopicView } from '../../../client/cluster/topic-view.ts';
import type { Account } from '../../net/memory-budget.ts';
import { PRICES } from '../../net/prices.ts';

const MAX_IDLE_PRODUCERS = 64;
/** Long enough for a full leader to hand over. */
const DISK_FULL_MS = 2000;

export interface Lease {
  readonly view: TopicView;
  readonly producer: Producer;
  /** The most partitions that it can have written to. */
  partitions: number;
}

/**
 * Brokers remember only so many producer ids, so a POST must not use up a new one. Callers do not share a producer
 * at the same time either, since one caller's refused record would take the others in its batch with it.
 */
export class ProducerPool {
  readonly timeoutMs: number;
  readonly #cluster: Cluster;
  readonly #account: Account;
  readonly #idle: Lease[] = [];
  #closed = false;

  constructor(cluster: Cluster, account: Account, timeoutMs: number) {
    this.#cluster = cluster;
    this.#account = account;
    this.timeoutMs = timeoutMs;
  }

  take(view: TopicView): Lease {
    const index = this.#idle.findLastIndex((lease) => lease.view === view);
    if (index >= 0) return this.#idle.splice(index, 1)[0]!;
    const options = { topic: view.topic, deliveryTimeoutMs: this.timeoutMs, diskFullTimeoutMs: DISK_FULL_MS };
    return { view, producer: new Producer(this.#cluster, options), partitions: 0 };
  }

  /** Call it before sending. Throws OVERLOADED if there is no memory for the partitions that the records may go to. */
  widen(lease: Lease, records: number): void {
    const more = Math.min(records, lease.view.partitions.length - lease.partitions);
    if (more === 0) return;
    const { budget } = this.#account;
    if (budget.isAbove('afterShedding') && more > 1) throw budget.refuse('json');
    this.#account.add('json', more * PRICES.writtenPartition);
    lease.partitions += more;
  }

  giveBack(lease: Lease): void {
    this.#idle.push(lease);
    const most = this.#closed ? 0 : this.#account.budget.isAbove('bulk') ? 1 : MAX_IDLE_PRODUCERS;
    while (this.#idle.length > most) this.#end(this.#idle.shift()!);
  }

  close(): void {
    this.#closed = true;
    for (const lease of this.#idle.splice(0)) this.#end(lease);
  }

  #end({ producer, partitions }: Lease): void {
    this.#account.add('json', -partitions * PRICES.writtenPartition);
    // Each record's own failure has been reported already.
    producer.close().catch(() => {});
  }
}
