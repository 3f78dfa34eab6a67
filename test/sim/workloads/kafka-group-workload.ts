import { sleep } from '../../../util/clock.ts';
import type { Random } from '../../support/random.ts';
import type { Cluster } from '../cluster.ts';
import { KafkaLedger } from './kafka-ledger.ts';
import { KafkaMember } from './kafka-member.ts';
import type { Workload } from './workload.ts';

const MOST_MEMBERS = 3;

/**
 * Members of a Kafka group that come, go, crash and stall while the cluster is being broken. No partition may have two
 * owners in a generation, no old generation may commit, and no acknowledged commit may be lost.
 */
export class KafkaGroupWorkload implements Workload {
  readonly #cluster: Cluster;
  readonly #random: Random;
  readonly #ledger: KafkaLedger;
  readonly #members = new Set<KafkaMember>();
  readonly #churning: Promise<void>;
  #busy = true;
  #hosts = 0;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.#random = cluster.random.fork();
    this.#ledger = new KafkaLedger(cluster.spec('orders-0').partitions, (message) => cluster.fail(message));
    this.#join();
    this.#join();
    this.#churning = this.#churn();
  }

  async finish() {
    const cluster = this.#cluster;
    this.#busy = false;
    await cluster.run(this.#churning);
    // A newcomer makes every member fetch its offsets, which the ledger checks, and commit again.
    this.#join();
    await cluster.until('the members share all partitions in one generation', () => {
      const all = [...this.#members].map(({ settled }) => settled);
      const owned = all.flatMap((one) => one?.partitions ?? []).sort();
      const together = all.every((one) => one && one.generation === all[0]!.generation);
      return together && String(owned) === String(this.#ledger.partitions);
    });
  }

  #join(instance = this.#random.chance(0.3) ? `pod-${this.#hosts}` : undefined) {
    const cluster = this.#cluster;
    const member = new KafkaMember(cluster, this.#ledger, `member-${this.#hosts++}`, instance);
    this.#members.add(member);
    cluster.note(member.host, 'joins', { instance });
    member.run().catch((error: unknown) => cluster.fail(`${member.host} saw an error: ${String(error)}`));
  }

  async #churn() {
    const [cluster, random] = [this.#cluster, this.#random];
    const pauseMs = cluster.timeoutMs * random.pick([1, 3, 6]);
    for (;;) {
      await sleep(cluster.clock, random.next() * pauseMs);
      if (!this.#busy) return;
      const { size } = this.#members;
      if (size === 0 || (size < MOST_MEMBERS && random.chance(0.4))) {
        this.#join();
        continue;
      }
      const member = random.pick([...this.#members]);
      const [kind, strike] = random.pick(Object.entries(this.#faults(member)));
      cluster.note('FAULT', `member ${kind}`, { host: member.host });
      strike();
    }
  }

  #faults(member: KafkaMember): Record<string, () => void> {
    const { network, clock, brokers, timeoutMs } = this.#cluster;
    const { host, environment } = member;
    const later = (undo: () => void) => clock.after(this.#random.next() * 6 * timeoutMs, undo);
    const kill = () => {
      this.#members.delete(member);
      environment.clock.kill();
      network.resetConnections(host);
    };
    return {
      kill,
      restart: () => (kill(), this.#join(member.instance)),
      stall: () => (environment.clock.pause(), later(() => environment.clock.resume())),
      partitionLink: () => later(network.partition(host, this.#random.pick(brokers).host)),
      reset: () => network.resetConnections(host),
      leave: () => (this.#members.delete(member), (member.leaving = true)),
    };
  }
}
