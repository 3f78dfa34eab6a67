import assert from 'node:assert/strict';
import { Client } from '../../../client/client.ts';
import type { GroupConsumer } from '../../../client/group/group-consumer.ts';
import type { GroupConsumeOptions } from '../../../client/group/options.ts';
import { sleep } from '../../../util/clock.ts';
import { hasCode } from '../../../protocol/errors.ts';
import type { Random } from '../../support/random.ts';
import type { ProcessClock } from '../fakes/clock.ts';
import type { Cluster } from '../cluster.ts';
import { GroupLedger } from './group-ledger.ts';
import { ATTEMPTS, DEAD_LETTERS, WorkLedger } from './work-ledger.ts';
import type { Workload } from './workload.ts';

interface App {
  readonly group: string;
  readonly host: string;
  readonly name: string | undefined;
  readonly clock: ProcessClock;
  readonly client: Client;
  readonly consumer: Pick<GroupConsumer, 'assignment' | 'close'>;
  /** Set to make the loop's body stop halfway through its next batch. */
  abandon?: boolean;
}

const MOST_MEMBERS = 3;

/**
 * Real group consumers that come, go, crash and stall while the cluster is being broken. No partition may have two
 * owners that can commit, no acknowledged commit may be lost, and every record must reach every group.
 */
export class GroupWorkload implements Workload {
  readonly #cluster: Cluster;
  readonly #random: Random;
  readonly #ledger: GroupLedger;
  /** Set where the members are workers, not loops. */
  readonly #work: WorkLedger | undefined;
  readonly #groups: string[];
  readonly #apps = new Set<App>();
  readonly #admin: Client;
  readonly #sessionTimeoutMs: number;
  readonly #expireAfterMs: number | undefined;
  /** The acknowledged values, by partition and offset. */
  readonly #written: string[][];
  readonly #seen: { partition: number; offset: number; value: string | null }[] = [];
  readonly #running: Promise<void>[];
  #busy = true;
  #hosts = 0;

  /** The groups are to expire only after the run has ended, so one that does has lost its commits. */
  constructor(cluster: Cluster, expireAfterMs?: number, kind: 'loop' | 'work' = 'loop') {
    this.#expireAfterMs = expireAfterMs;
    this.#cluster = cluster;
    this.#random = cluster.random.fork();
    this.#ledger = new GroupLedger((message) => cluster.fail(message));
    this.#work = kind === 'work' ? new WorkLedger(this.#ledger, (message) => cluster.fail(message)) : undefined;
    this.#groups = this.#random.chance(0.2) ? ['billing', 'audit'] : ['billing'];
    this.#sessionTimeoutMs = cluster.timeoutMs * this.#random.pick([2, 5]);
    this.#written = cluster.names.filter((name) => name.startsWith('orders-')).map(() => []);
    const { client, clock } = this.#connect('app');
    this.#admin = client;
    for (const group of this.#groups) for (let i = 0; i < 2; i++) this.#join(group, this.#pickName());
    this.#running = [this.#produce(clock), this.#churn(clock), this.#watch(clock)].map((task) =>
      task.catch((error: unknown) => cluster.fail(`An application saw an error: ${String(error)}`)),
    );
  }

  async finish() {
    const cluster = this.#cluster;
    this.#busy = false;
    await cluster.run(Promise.all(this.#running));
    await cluster.until('every group has committed every record, and shares the partitions evenly', () =>
      this.#groups.every((group) => {
        if (this.#members(group).length === 0) this.#join(group, undefined);
        const counts = this.#members(group).map(({ consumer }) => consumer.assignment().length);
        const even = Math.max(...counts) - Math.min(...counts) <= 1;
        return even && this.#written.every(({ length }, i) => this.#ledger.stored(group, i) === length);
      }),
    );
    for (const { partition, offset, value } of this.#seen) assert.equal(value, this.#written[partition]![offset]);
    for (const group of this.#groups) {
      const { partitions } = await cluster.run(this.#admin.groups.describe(group, { timeoutMs: Infinity }));
      const offsets = partitions.map(({ offset }) => offset ?? 0);
      const ends = this.#written.map(({ length }) => length);
      assert.deepEqual(offsets, ends, `${group} ends at other offsets than its topic.`);
    }
    if (this.#work) assert.deepEqual(await cluster.run(this.#deadLetters()), this.#work.poisoned);
    await cluster.run(this.#admin.close());
  }

  async #deadLetters() {
    const found = new Set<string>();
    for await (const { records } of this.#admin.consume({ topic: DEAD_LETTERS, untilEnd: true })) {
      for (const record of records) found.add(`${record.header('logtopic-dead-group')} ${record.text()}`);
    }
    return found;
  }

  #connect(host: string) {
    const { urls } = this.#cluster;
    const { clock, transport, random } = this.#cluster.environment(host);
    const url = this.#random.chance(0.3) ? this.#random.pick(urls) : urls;
    const environment = { clock, random, transport: this.#ledger.tap(transport) };
    return { clock, client: new Client(environment, { url, connectRetryMs: Infinity }) };
  }

  #members(group: string) {
    return [...this.#apps].filter((app) => app.group === group);
  }

  /** Names sometimes clash, as when a pod is replaced while it still runs. */
  #pickName() {
    return this.#random.chance(0.3) ? `pod-${this.#random.int(0, 2)}` : undefined;
  }

  #join(group: string, name: string | undefined) {
    const host = `member-${this.#hosts++}`;
    const { client, clock } = this.#connect(host);
    const commit = this.#random.pick(['auto', 'auto', 'manual'] as const);
    const timing = { sessionTimeoutMs: this.#sessionTimeoutMs, commitIntervalMs: this.#random.pick([0, 250]) };
    const options = { group, topic: 'orders', name, expireAfterMs: this.#expireAfterMs, ...timing };
    const consumer = this.#work
      ? this.#startWorker(client, clock, options)
      : client.consumeGroup({ ...options, commit });
    const app = { group, host, name, clock, client, consumer };
    this.#apps.add(app);
    this.#cluster.note(host, 'joins', { group, name, commit, member: consumer.member });
    void ('finished' in consumer ? consumer.finished : this.#consume(app, consumer, commit === 'manual'))
      .catch((error: unknown) => {
        const leaving = !this.#apps.has(app) && hasCode(error, 'TIMEOUT');
        if (leaving || (name !== undefined && hasCode(error, 'MEMBER_FENCED'))) return;
        this.#cluster.fail(`${host} saw an error: ${String(error)}`);
      })
      .finally(() => {
        this.#apps.delete(app);
        return client.close();
      });
  }

  #startWorker(client: Client, clock: ProcessClock, options: GroupConsumeOptions) {
    const random = this.#random.fork();
    const retry = { attempts: ATTEMPTS, delayMs: 20 };
    const handler = this.#work!.handler(options.group, clock, random, () => this.#handlingMs(random, 200));
    return client.work({ ...options, concurrency: random.pick([1, 3, 16]), retry, deadLetter: DEAD_LETTERS }, handler);
  }

  #handlingMs(random: Random, mostMs: number) {
    return this.#busy && random.chance(0.02) ? 1.5 * this.#sessionTimeoutMs : random.next() * mostMs;
  }

  async #consume(app: App, consumer: GroupConsumer, manual: boolean) {
    const random = this.#random.fork();
    for await (const batch of consumer) {
      await sleep(app.clock, this.#handlingMs(random, 10));
      for (const record of batch.records) {
        if (app.abandon && random.chance(0.5)) return;
        this.#ledger.handle(app.group, batch.partition, record.offset);
        this.#seen.push({ partition: batch.partition, offset: record.offset, value: record.text() });
      }
      if (app.abandon) app.consumer.close();
      if (!manual) continue;
      await consumer.commit(batch).catch((error: unknown) => {
        if (!hasCode(error, 'MEMBER_FENCED')) throw error;
      });
    }
  }

  async #produce(clock: ProcessClock) {
    const producer = this.#admin.producer({ topic: 'orders', deliveryTimeoutMs: Infinity });
    const open = new Set<Promise<unknown>>();
    for (let sent = 0; this.#busy; sent++) {
      const partition = this.#random.int(0, this.#written.length - 1);
      const record = this.#work?.record(partition, sent, this.#random) ?? { partition, value: `v${sent}` };
      const { value } = record;
      const sending: Promise<unknown> = producer.send(record).then(({ offset }) => {
        this.#written[partition]![offset] = value;
        open.delete(sending);
      });
      open.add(sending);
      if (open.size >= 20) await Promise.race(open);
      // Workers get bursts, or their records would never overlap.
      if (this.#work && this.#random.chance(0.75)) continue;
      await sleep(clock, this.#random.next() * (this.#work ? 2.5 : 0.8) * this.#cluster.timeoutMs);
    }
    await Promise.all(open);
  }

  /** The ledger checks the answers. */
  async #watch(clock: ProcessClock) {
    while (this.#busy) {
      await sleep(clock, this.#random.next() * 5 * this.#cluster.timeoutMs);
      await this.#admin.groups.describe(this.#random.pick(this.#groups), { timeoutMs: Infinity }).catch((error) => {
        if (!hasCode(error, 'UNKNOWN_GROUP')) throw error;
      });
    }
  }

  async #churn(clock: ProcessClock) {
    const random = this.#random;
    const pauseMs = this.#cluster.timeoutMs * random.pick([0.5, 2, 6]);
    while (this.#busy) {
      const group = random.pick(this.#groups);
      const members = this.#members(group);
      if (members.length === 0 || (members.length < MOST_MEMBERS && random.chance(0.4))) {
        this.#join(group, this.#pickName());
      } else {
        const app = random.pick(members);
        const [kind, strike] = random.pick(Object.entries(this.#memberFaults(app)));
        this.#cluster.note('FAULT', `member ${kind}`, { host: app.host });
        strike();
      }
      await sleep(clock, random.next() * pauseMs);
    }
  }

  #memberFaults(app: App): Record<string, () => void> {
    const { network, clock, brokers } = this.#cluster;
    const later = (undo: () => void) => clock.after(this.#random.next() * 2 * this.#sessionTimeoutMs, undo);
    const kill = () => {
      this.#apps.delete(app);
      app.clock.kill();
      network.resetConnections(app.host);
    };
    return {
      kill,
      restart: () => (kill(), this.#join(app.group, app.name)),
      powerCut: () => (network.unplug(app.host), kill()),
      stall: () => (app.clock.pause(), later(() => app.clock.resume())),
      cutOff: () => (network.unplug(app.host), later(() => app.clock.state !== 'killed' && network.plugIn(app.host))),
      partitionLink: () => later(network.partition(app.host, this.#random.pick(brokers).host)),
      reset: () => network.resetConnections(app.host),
      close: () => (this.#apps.delete(app), app.consumer.close()),
      abandon: () => {
        this.#apps.delete(app);
        app.abandon = true;
        later(() => app.consumer.close());
      },
    };
  }
}
