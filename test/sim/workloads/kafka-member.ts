import { Channel } from '../../../protocol/channel.ts';
import { sleep, within } from '../../../util/clock.ts';
import type { ClassicFault } from '../../../protocol/messages/kafka.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Operation, Reply, Request } from '../../../protocol/messages/operations.ts';
import type { Cluster } from '../cluster.ts';
import type { KafkaLedger } from './kafka-ledger.ts';
import { KAFKA_PATH } from './kafka-session.ts';

const GROUP = 'billing';
const TOPIC = 'orders';

/** A consumer of Kafka's classic protocol. It reads nothing: each round, it commits one further in all that it owns. */
export class KafkaMember {
  readonly host: string;
  readonly instance: string | undefined;
  readonly environment: ReturnType<Cluster['environment']>;
  /** Set while it has an assignment, in which it has committed. */
  settled: { generation: number; partitions: number[] } | undefined;
  /** Makes it leave the group and end. */
  leaving = false;
  readonly #cluster: Cluster;
  readonly #ledger: KafkaLedger;
  readonly #sessionTimeoutMs: number;
  #channel: Channel | undefined;
  #broker = 0;
  #member = '';
  #joins = 0;

  constructor(cluster: Cluster, ledger: KafkaLedger, host: string, instance: string | undefined) {
    this.host = host;
    this.instance = instance;
    this.environment = cluster.environment(host);
    this.#cluster = cluster;
    this.#ledger = ledger;
    this.#sessionTimeoutMs = 3 * cluster.timeoutMs;
  }

  async run() {
    while (!this.leaving) {
      const assigned = await this.#join();
      if (assigned) await this.#work(assigned.generation, assigned.partitions);
      this.settled = undefined;
    }
    await this.#call('classicLeave', { group: GROUP, members: [this.#who] });
    this.#channel?.close();
  }

  get #who() {
    return { member: this.#member, instance: this.instance };
  }

  async #join() {
    const joining = await this.#call('classicJoin', {
      group: GROUP,
      ...this.#who,
      newMember: `${this.host}.${this.#joins++}`,
      confirmId: true,
      maySkipAssignment: true,
      clientId: this.host,
      host: this.host,
      sessionTimeoutMs: this.#sessionTimeoutMs,
      rebalanceTimeoutMs: this.#sessionTimeoutMs,
      protocolType: 'consumer',
      protocols: [{ name: 'roundrobin', metadata: '' }],
      topics: [TOPIC],
    });
    if (!joining) return undefined;
    this.#member = joining.member;
    if (!joining.joined) return void this.#obey(joining.fault);
    const { generation, members, skipAssignment } = joining.joined;
    const assignments = (skipAssignment ? [] : members).map(({ member }, index) => {
      const partitions = this.#ledger.partitions.filter((partition) => partition % members.length === index);
      return { member, assignment: btoa(JSON.stringify(partitions)), owns: [{ topic: TOPIC, partitions }] };
    });
    const syncing = await this.#call('classicSync', { group: GROUP, ...this.#who, generation, assignments });
    if (!syncing?.synced) return void this.#obey(syncing?.fault);
    const partitions: number[] = JSON.parse(atob(syncing.synced.assignment) || '[]');
    this.#ledger.assigned(this.instance ?? this.#member, generation, partitions);
    return { generation, partitions };
  }

  async #work(generation: number, partitions: number[]) {
    const check = this.#ledger.fetching();
    const fetched = await this.#call('classicOffsets', { group: GROUP });
    if (!fetched) return;
    const stored = check(fetched);
    for (let round = 1; !this.leaving; round++) {
      const place = { group: GROUP, ...this.#who, generation };
      if (round === 1 || this.environment.random() < 0.4) {
        const offsets = partitions.map((partition) => ({
          topic: TOPIC,
          partition,
          offset: stored[partition]! + round,
        }));
        const accepted = this.#ledger.committing(generation, offsets);
        const reply = await this.#call('classicCommit', { ...place, offsets });
        // The commit may still arrive, and undo a later one. Going on under a new id has it refused.
        if (!reply) return this.#obey('UNKNOWN_MEMBER_ID');
        if (reply.fault) return this.#obey(reply.fault);
        accepted();
        this.settled = { generation, partitions };
      }
      await sleep(this.environment.clock, this.#sessionTimeoutMs / 4);
      const fault = (await this.#call('classicHeartbeat', place))?.fault;
      if (fault) return this.#obey(fault);
    }
  }

  #obey(fault: ClassicFault | undefined) {
    if (fault === 'UNKNOWN_MEMBER_ID' || fault === 'FENCED_INSTANCE_ID') this.#member = '';
    if (
      fault === 'INCONSISTENT_GROUP_PROTOCOL' ||
      fault === 'GROUP_ID_NOT_FOUND' ||
      fault === 'GROUP_MAX_SIZE_REACHED'
    ) {
      this.#cluster.fail(`${this.host} was told ${fault}.`);
    }
  }

  /** Gives nothing if the outcome is unknown. The next call then goes to the next broker. */
  async #call<O extends Operation>(op: O, request: Request<O>): Promise<Reply<O> | undefined> {
    const { timeoutMs, brokers } = this.#cluster;
    const { clock } = this.environment;
    try {
      const url = `ws://broker-${this.#broker}${KAFKA_PATH}`;
      this.#channel ??= await Channel.open({ ...this.environment, url, connectTimeoutMs: timeoutMs });
      const waitMs = op === 'classicJoin' || op === 'classicSync' ? 2 * this.#sessionTimeoutMs : timeoutMs;
      const answer = await within(clock, waitMs, this.#channel.call(op, request));
      if (answer) return answer.reply;
    } catch (error) {
      if (!(error instanceof LogtopicError) || !error.retriable) throw error;
    }
    this.#channel?.close();
    this.#channel = undefined;
    this.#broker = (this.#broker + 1) % brokers.length;
    await sleep(clock, timeoutMs / 5);
    return undefined;
  }
}
