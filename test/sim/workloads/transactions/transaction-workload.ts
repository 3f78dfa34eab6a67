import assert from 'node:assert/strict';
import { hasCode } from '../../../../protocol/errors.ts';
import { buildBatch } from '../../../../protocol/records/batch-builder.ts';
import { sleep } from '../../../../util/clock.ts';
import type { Cluster } from '../../cluster.ts';
import { soonestRemovals } from '../../removals.ts';
import type { Workload } from '../workload.ts';
import { billing, connect, INVOICES, isPoison, transferring, UNBILLED } from './apps.ts';
import type { App } from './apps.ts';
import { KafkaProducer } from './kafka-producer.ts';
import { nameOf, readAsKafkaDoes, TransactionLedger } from './ledger.ts';
import type { Read, Transfer } from './ledger.ts';
import { meddle } from './meddler.ts';

export type Role = 'named' | 'anonymous' | 'kafka-1' | 'kafka-2' | 'worker';

/** Written past the coordinator, as a loss of its records would leave one. */
const ORPHAN = { idHigh: 0, idLow: 1, epoch: 0, sequence: 0, transactional: true };

/**
 * Transfers, and a worker that bills them, by processes that crash and stall while the cluster is being broken and their
 * requests are delayed and repeated. Nothing aborted may be read, no commit torn, lost or repeated, and no reader held up for good.
 */
export class TransactionWorkload implements Workload {
  readonly #cluster: Cluster;
  readonly #roles: readonly Role[];
  readonly #random;
  readonly #ledger: TransactionLedger;
  readonly #stopMeddling: () => void;
  readonly #apps = new Map<App, { role: Role; host: string }>();
  readonly #counts = { 'kafka-1': new Map<Transfer, number>(), 'kafka-2': new Map<Transfer, number>() };
  readonly #seen = new Map<string, Read[]>();
  readonly #readers: (() => Record<number, number>)[] = [];
  readonly #client;
  readonly #churning: Promise<void>;
  #busy = true;
  #hosts = 0;

  constructor(cluster: Cluster, roles: readonly Role[]) {
    this.#cluster = cluster;
    this.#roles = roles;
    this.#random = cluster.random.fork();
    this.#ledger = new TransactionLedger(cluster);
    this.#stopMeddling = meddle(cluster, this.#ledger);
    this.#client = connect(cluster, 'app').client;
    cluster.watchers.warning = (message, fields) => {
      const { producerId } = fields as { producerId?: string };
      if (message.startsWith('aborted a transaction') && Number(producerId) !== ORPHAN.idLow)
        cluster.fail(`A transaction was left hanging: ${JSON.stringify(fields)}`);
    };
    for (const role of roles) this.#start(role);
    for (const topic of ['orders', 'ledger']) this.#read(topic).catch(this.#failed);
    this.#churning = this.#churn();
  }

  async finish() {
    const [cluster, ledger] = [this.#cluster, this.#ledger];
    this.#busy = false;
    this.#stopMeddling();
    await cluster.run(this.#churning);
    const before = ledger.transfers.length;
    await cluster.until('transactions commit again', () => {
      this.#restart();
      return ledger.transfers.slice(before).some(({ state }) => state === 'committed');
    });
    await this.#stop((role) => role !== 'worker');
    if (this.#random.chance(0.2) && !this.#roles.includes('worker')) await this.#endWithNoRoom();
    await this.#untilStable(ledger.names);
    await cluster.until('the readers have reached the end', () =>
      ledger.names.every((name) => {
        const { topic, partition } = cluster.spec(name);
        return this.#readers[topic === 'orders' ? 0 : 1]!()[partition]! >= cluster.highWatermark(name);
      }),
    );
    await this.#checkReplicas();
    await this.#checkCounts();
    if (this.#roles.includes('worker')) await this.#checkInvoices();
    await cluster.run(this.#client.close());
  }

  readonly #failed = (error: unknown) => this.#cluster.fail(`An application saw an error: ${String(error)}`);

  #start(role: Role) {
    const [cluster, ledger] = [this.#cluster, this.#ledger];
    const host = `${role}-host-${this.#hosts++}`;
    const pauseMs = cluster.timeoutMs * this.#random.pick([0.05, 0.3, 1]);
    let app: App;
    if (role === 'worker') app = billing(cluster, host);
    else if (role === 'named' || role === 'anonymous')
      app = transferring(cluster, ledger, host, role === 'named' ? role : undefined, pauseMs);
    else {
      const producer = new KafkaProducer(cluster, ledger, host, role, role === 'kafka-1' ? 1 : 2, this.#counts[role]);
      app = {
        clock: producer.environment.clock,
        finished: producer.run(pauseMs),
        stop: () => (producer.stopping = true),
      };
    }
    this.#apps.set(app, { role, host });
    app.finished.then(() => this.#apps.delete(app) && this.#busy && this.#restart(), this.#failed);
  }

  #restart() {
    for (const role of this.#roles) if (![...this.#apps.values()].some((each) => each.role === role)) this.#start(role);
  }

  async #stop(which: (role: Role) => boolean) {
    for (const [app, { role }] of this.#apps) if (which(role)) app.stop();
    await this.#cluster.until(
      'the applications have stopped',
      () => ![...this.#apps.values()].some(({ role }) => which(role)),
    );
  }

  async #read(topic: string) {
    const consumer = this.#client.consume({ topic, skipExpired: true });
    this.#readers.push(() => consumer.positions());
    for await (const { records, partition } of consumer) {
      const name = nameOf({ topic, partition });
      for (const record of records) {
        const read = { offset: record.offset, key: record.keyText(), value: record.text() };
        this.#ledger.read('The reader', name, read);
        if (!this.#seen.get(name)?.push(read)) this.#seen.set(name, [read]);
      }
    }
  }

  async #churn() {
    const [cluster, random] = [this.#cluster, this.#random];
    const pauseMs = cluster.timeoutMs * random.pick([2, 4, 8]);
    for (;;) {
      await sleep(cluster.clock, random.next() * pauseMs);
      if (!this.#busy) return;
      this.#restart();
      const [app, { role, host }] = random.pick([...this.#apps]);
      const [kind, strike] = random.pick(Object.entries(this.#faults(app, role, host)));
      cluster.note('FAULT', `application ${kind}`, { host });
      strike();
    }
  }

  #faults(app: App, role: Role, host: string): Record<string, () => void> {
    const [cluster, random] = [this.#cluster, this.#random];
    const { network, clock, brokers, timeoutMs } = cluster;
    const later = (undo: () => void) => clock.after(random.next() * 6 * timeoutMs, undo);
    const stall = () => (app.clock.pause(), later(() => app.clock.state === 'paused' && app.clock.resume()));
    const another = () => this.#apps.size < this.#roles.length + 2 && this.#start(role);
    return {
      restart: () => {
        app.clock.kill();
        network.resetConnections(host);
        this.#apps.delete(app);
        another();
      },
      stall,
      zombie: () => (stall(), another()),
      twin: another,
      partitionLink: () => later(network.partition(host, random.pick(brokers).host)),
      reset: () => network.resetConnections(host),
      orphan: () => void this.#leaveOrphan().catch(() => undefined),
      trim: () => void this.#trim().catch(() => undefined),
      damageIndex() {
        const { volume } = random.pick(brokers);
        const path = random.pick(volume.files().filter((each) => each.endsWith('.txnindex')));
        // Opening a log again may cost records that were not synced, and faults that do strike one at a time.
        if (path && volume.peek(path)?.length && cluster.names.every((name) => cluster.syncs(name)))
          volume.flipBit(path, 0);
      },
    };
  }

  async #leaveOrphan() {
    const leader = this.#cluster.brokers[this.#cluster.status('ledger-0')?.leader ?? 0]!;
    const partition = leader.service!.replicas.leadership({ topic: 'ledger', partition: 0 });
    await leader.logs.get('ledger-0')!.raiseFormat();
    await partition.produce(buildBatch([{ key: 'k1', value: 'orphan' }], { producer: ORPHAN }), 'all');
  }

  /** Only where records may go at any time anyway. */
  async #trim() {
    const cluster = this.#cluster;
    if (soonestRemovals(cluster.settings).anyMs > 0) return;
    const leader = cluster.brokers[cluster.status('orders-0')?.leader ?? 0]!;
    await leader
      .service!.replicas.leadership({ topic: 'orders', partition: 0 })
      .trim(undefined, cluster.timeoutMs, { cancelled: false });
  }

  /** A transaction that is open when the room runs out can still end. */
  async #endWithNoRoom() {
    const cluster = this.#cluster;
    await cluster.until('the cluster has settled', () => cluster.settled());
    const { settings } = cluster.spec('orders-0');
    const transfer = this.#ledger.draw(this.#random);
    let stored = false;
    let release = () => {};
    const ending = this.#client.transaction({ timeoutMs: 100 * cluster.timeoutMs }, async ({ send }) => {
      for (const entry of transfer.entries)
        entry.offset = (
          await send(entry.topic, { partition: entry.partition, key: entry.key, value: entry.value })
        ).offset;
      stored = true;
      await new Promise<void>((resolve) => (release = resolve));
    });
    ending.catch(this.#failed);
    await cluster.until('the last transfer is stored', () => stored);
    cluster.configure({ ...settings, sharedBytes: 1 });
    await cluster.advance(3 * cluster.timeoutMs);
    this.#ledger.settle(transfer, 'unknown');
    release();
    await cluster.run(ending);
    this.#ledger.settle(transfer, 'committed');
    await this.#untilStable(this.#ledger.names);
    cluster.configure(settings);
  }

  async #untilStable(names: readonly string[]) {
    const cluster = this.#cluster;
    const isStable = (name: string) =>
      cluster
        .holders(name)
        .every(
          ({ logs }) =>
            logs.get(name)?.stableOffset === cluster.highWatermark(name) &&
            logs.get(name)!.endOffset === cluster.highWatermark(name),
        );
    await cluster.until(
      'the last stable offset has reached the end everywhere',
      () => cluster.settled() && names.every(isStable),
    );
  }

  async #checkReplicas() {
    const [cluster, ledger] = [this.#cluster, this.#ledger];
    const replicas = [];
    for (const name of ledger.names) {
      for (const broker of cluster.holders(name)) {
        const read = () => cluster.run(readAsKafkaDoes(broker.logs.get(name)!));
        // A damaged index is found only by a read, and mended by opening the log again.
        const found = await read().catch(async (error: unknown) => {
          if (!hasCode(error, 'STORAGE_FAILED')) throw error;
          await this.#untilStable(ledger.names);
          return read();
        });
        for (const each of found) ledger.read(broker.host, name, each);
        replicas.push({ name, who: broker.host, found, startOffset: broker.logs.get(name)!.startOffset });
      }
    }
    await cluster.advance(0);
    for (const { name, who, found, startOffset } of replicas) {
      const { anyMs, supersededMs } = soonestRemovals(
        name === 'ledger-0' ? [cluster.spec(name).settings] : cluster.settings,
      );
      const compacted = supersededMs < Infinity;
      ledger.requireWhole(who, name, found, { startOffset, compacted });
      if (anyMs > 1_000 * cluster.timeoutMs)
        ledger.requireWhole('The reader', name, this.#seen.get(name) ?? [], { compacted });
    }
  }

  /** A transfer of unknown outcome may have left no trace but its count. */
  async #checkCounts() {
    for (const [group, counts] of Object.entries(this.#counts).filter(([, { size }]) => size > 0)) {
      const describing = this.#client.groups.describe(group, { timeoutMs: Infinity }).catch((error: unknown) => {
        if (!hasCode(error, 'UNKNOWN_GROUP')) throw error;
      });
      const end = (await this.#cluster.run(describing))?.partitions[0]?.offset ?? 0;
      const committed = [...counts].flatMap(([{ state, shown }, count]) =>
        state === 'committed' || shown ? count : [],
      );
      assert.equal(new Set(committed).size, committed.length, `${group} committed a count twice: ${committed.join()}`);
      assert.ok(Math.max(-1, ...committed) < end, `${group} has offset ${end} after committing ${committed.join()}.`);
      for (let count = 0; count < end; count++) {
        const mayBe = [...counts].some(
          ([{ state }, each]) => each === count && (state === 'committed' || state === 'unknown'),
        );
        assert.ok(mayBe, `${group} has offset ${end}, but ${count} was never committed.`);
      }
    }
  }

  async #checkInvoices() {
    const cluster = this.#cluster;
    const orders = this.#ledger.names.filter((name) => name.startsWith('orders-'));
    const readAll = async (topic: string) => {
      const values = [];
      for await (const { records } of this.#client.consume({ topic, untilEnd: true }))
        values.push(...records.map((record) => record.text()));
      return values.sort();
    };
    for (let left = 200; ; left--) {
      const { partitions } = await cluster.run(
        this.#client.groups.describe('billing', { timeoutMs: Infinity }).catch(() => ({ partitions: [] })),
      );
      if (partitions.length === orders.length && partitions.every(({ lagRecords }) => lagRecords === 0)) break;
      assert.ok(left > 0, `The workers have stopped at ${JSON.stringify(partitions)}.`);
      await cluster.advance(cluster.timeoutMs);
    }
    await this.#stop(() => true);
    await this.#untilStable([`${INVOICES}-0`, `${UNBILLED}-0`]);
    const values = orders.flatMap((name) => this.#ledger.due(name).map(({ value }) => value)).sort();
    assert.deepEqual(
      await cluster.run(readAll(INVOICES)),
      values.filter((value) => !isPoison(value)),
      'The invoices are not those of the orders.',
    );
    assert.deepEqual(
      await cluster.run(readAll(UNBILLED)),
      values.filter(isPoison),
      'The dead letters are not those of the orders.',
    );
  }
}
