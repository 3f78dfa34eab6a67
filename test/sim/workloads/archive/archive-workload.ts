import type { Client } from '../../../../client/client.ts';
import type { PartitionSettings } from '../../../../crds/partition.ts';
import { hasCode } from '../../../../protocol/errors.ts';
import { sleep } from '../../../../util/clock.ts';
import type { Random } from '../../../support/random.ts';
import { textOf } from '../../cluster.ts';
import type { Cluster } from '../../cluster.ts';
import type { Fate } from '../../fakes/store.ts';
import { connect } from '../transactions/apps.ts';
import type { Workload } from '../workload.ts';
import { recoverFromStale, restore } from './disasters.ts';
import type { Read } from './ledger.ts';
import { Watch } from './watch.ts';

export interface ArchiveCase {
  readonly transactions: boolean;
  readonly recovers: boolean;
  readonly restores: boolean;
  /** The settings with which it gets its archive, if it starts without. */
  readonly later: PartitionSettings | undefined;
}

const ABORT = new Error('The application has changed its mind.');

/** Writes and replays an archived topic while its bucket fails. Then it may lose the ISR, and restore a copy. */
export class ArchiveWorkload implements Workload {
  readonly #cluster: Cluster;
  readonly #case: ArchiveCase;
  readonly #random: Random;
  readonly #watches: Watch[];
  readonly #client: Client;
  #running = 0;
  #writing = true;
  /** Aborts the replays, which cannot be judged across a recovery. */
  #reading = new AbortController();
  #bucketFails = true;

  constructor(cluster: Cluster, chosen: ArchiveCase) {
    this.#cluster = cluster;
    this.#case = chosen;
    this.#random = cluster.random.fork();
    this.#client = connect(cluster, 'app').client;
    this.#watches = cluster.names.filter((name) => name.startsWith('orders-')).map((name) => new Watch(cluster, name));
    cluster.watchers.stored = (name) => this.#watches.find((watch) => watch.name === name)?.stored();
    cluster.bucket.onChange = (key, removing) => {
      const watch = this.#watches.find(({ folder }) => key.startsWith(folder));
      if (!removing) cluster.note('bucket', cluster.bucket.objects.has(key) ? 'put' : 'removed', { key });
      if (removing) watch?.removing(key);
      else watch?.changed();
    };
    const { later } = chosen;
    if (later) cluster.clock.after(this.#random.next() * 10 * cluster.timeoutMs, () => cluster.configure(later));
    this.#troubleBucket();
    this.#watches.forEach((watch, partition) => this.#start(this.#write(watch, partition)));
    if (chosen.transactions) this.#start(this.#transact());
    this.#start(this.#replay());
  }

  async finish() {
    const [cluster, watches] = [this.#cluster, this.#watches];
    await cluster.until('it has an archive', () => cluster.spec('orders-0').settings.archive !== undefined);
    await cluster.advance(cluster.timeoutMs);
    this.#reading.abort();
    if (this.#case.recovers) await this.#recover();
    this.#writing = this.#bucketFails = false;
    const caughtUp = ({ name }: Watch) => {
      const report = cluster.brokers[cluster.status(name)!.leader]!.report(name);
      return report?.role === 'leader' && !report.archive?.reason && report.archive?.endOffset === report.endOffset;
    };
    await cluster.until('all is archived', () => this.#running === 0 && cluster.settled() && watches.every(caughtUp));
    this.#reading = new AbortController();
    const ends = [];
    for (const [partition, watch] of watches.entries()) {
      ends.push((await cluster.run(this.#check(watch, 'orders', partition))).to);
      // A transaction's timeout may have added a marker since.
      const reaches = () => watch.contents.endOffset >= ends[partition]!;
      if (!reaches()) await cluster.until(`the archive of ${watch.name} reaches its end`, reaches);
      watch.changed();
    }
    if (this.#case.restores) await this.#restore(ends);
  }

  #start(work: Promise<void>) {
    this.#running++;
    work.then(
      () => this.#running--,
      (error: unknown) => this.#cluster.fail(`An application failed: ${String(error)}`),
    );
  }

  #troubleBucket() {
    const { bucket, clock, timeoutMs, brokers } = this.#cluster;
    const random = this.#random;
    const { host: only } = random.pick(brokers);
    const fates: Record<string, (host: string) => Fate> = {
      well: () => 'normal',
      slow: () => 'normal',
      away: () => 'lost',
      awayForOne: (host) => (host === only ? 'lost' : 'normal'),
      unreliable: () => (random.chance(0.75) ? 'normal' : random.pick<Fate>(['lost', 'unanswered', 'late', 'late'])),
    };
    const mood = this.#bucketFails && random.chance(0.6) ? random.pick(Object.keys(fates)) : 'well';
    Object.assign(bucket, { fate: fates[mood], latencyMs: mood === 'slow' ? timeoutMs / 4 : 5, lateMs: 6 * timeoutMs });
    this.#cluster.note('FAULT', `the bucket is ${mood}`);
    if (this.#bucketFails) clock.after(random.next() * 3 * timeoutMs, () => this.#troubleBucket());
  }

  #draw({ ledger, name }: Watch, transactional: boolean) {
    const deletes =
      !transactional && this.#cluster.spec(name).settings.cleanup !== 'delete' && this.#random.chance(0.25);
    const value = deletes ? null : `${ledger.size}`.padEnd(this.#random.pick([60, 300]), '.');
    // Keys drift, so that some are deleted for good.
    const key = `key-${Math.floor(ledger.size / 8) + this.#random.int(0, 3)}`;
    return ledger.send({ key, value, transactional });
  }

  #pause(share: number) {
    return sleep(this.#cluster.clock, this.#random.next() * share * this.#cluster.timeoutMs);
  }

  /** Only a recovery may make a write fail. */
  #tolerate = (error: unknown) => {
    if (this.#watches.every(({ losses }) => losses.length === 0)) throw error;
  };

  async #write(watch: Watch, partition: number) {
    const producer = this.#client.producer({ topic: 'orders', partition, deliveryTimeoutMs: Infinity });
    for (; this.#writing; await this.#pause(0.6)) {
      // Together, so that some batches have several records.
      const sends = Array.from({ length: this.#random.pick([1, 1, 3]) }, async () => {
        const sent = this.#draw(watch, false);
        const { key, value } = sent;
        sent.offset = (await producer.send({ key, value })).offset;
      });
      await Promise.all(sends).catch(this.#tolerate);
    }
  }

  async #transact() {
    for (; this.#writing; await this.#pause(1)) {
      const partition = this.#random.int(0, this.#watches.length - 1);
      const sent = this.#draw(this.#watches[partition]!, true);
      const options = { id: 'writer', timeoutMs: 4 * this.#cluster.timeoutMs };
      const committing = this.#client.transaction(options, async ({ send }) => {
        const { offset } = await send('orders', { partition, key: sent.key, value: sent.value });
        await this.#pause(0.6);
        if (this.#random.chance(0.4)) throw ABORT;
        return offset;
      });
      await committing.then(
        (offset) => (sent.offset = offset),
        (error: unknown) => (sent.aborted = !hasCode(error, 'TRANSACTION_UNKNOWN')),
      );
    }
  }

  async #replay() {
    for (const { signal } = this.#reading; !signal.aborted; await this.#pause(8)) {
      const partition = this.#random.int(0, this.#watches.length - 1);
      await this.#check(this.#watches[partition]!, 'orders', partition).catch((error: unknown) => {
        if (!signal.aborted) throw error;
      });
    }
  }

  /** Reads a partition from its start to its end. */
  async #check(watch: Watch, topic: string, partition: number) {
    const cluster = this.#cluster;
    const records: Read[] = [];
    let from = 0;
    const consumer = this.#client.consume({
      topic,
      partitions: [partition],
      from: 0,
      untilEnd: true,
      skipExpired: true,
      onSkip: (skipped) => (from = skipped.to),
      signal: this.#reading.signal,
    });
    for await (const batch of consumer)
      records.push(
        ...batch.records.map(({ offset, key, value }) => ({ offset, key: textOf(key), value: textOf(value) })),
      );
    const to = consumer.positions()[partition] ?? from;
    // Without keepLocal, the volumes' retention comes first, and the floor follows.
    const mirrors = cluster.settings.some(
      ({ retentionMs, retentionBytes, archive }) =>
        !archive?.keepLocalMs && (retentionBytes ?? (retentionMs ?? Infinity) < 60_000),
    );
    const early = !mirrors && from > watch.allowedFloor && `offsets below ${from} have expired before their time`;
    const fault = early || watch.ledger.fault(records, from, to, false);
    if (fault) cluster.fail(`In ${topic}-${partition}, ${fault}.`);
    return { records, from, to };
  }

  async #recover() {
    const cluster = this.#cluster;
    await cluster.until('it is settled', () => cluster.settled());
    const { client: admin } = connect(cluster, 'admin');
    const heal = await recoverFromStale(cluster, this.#watches, admin, this.#random);
    const excuse = () =>
      this.#watches.forEach(({ losses, ledger }) => losses.forEach(({ offset }) => ledger.lose(offset)));
    await heal(excuse);
    await cluster.until('it has recovered', () => (excuse(), cluster.settled()));
    excuse();
    await cluster.advance(this.#random.next() * 8 * cluster.timeoutMs);
  }

  async #restore(ends: readonly number[]) {
    const [cluster, client] = [this.#cluster, this.#client];
    const targets = ends.map((to, partition) => ({ topic: 'orders', partition, to }));
    await cluster.run(client.groups.reset('billing', targets));
    const isSaved = () =>
      cluster.bucket
        .keys('orders/')
        .some((key) => key.includes('/topic/') && textOf(cluster.bucket.objects.get(key)!.bytes)!.includes('billing'));
    await cluster.until("the group's offsets are saved", isSaved);
    this.#bucketFails = true;
    this.#troubleBucket();
    const whole = await restore(cluster, this.#watches, this.#random);
    this.#bucketFails = false;
    if (!whole) return;
    const { partitions } = await cluster.run(client.groups.describe('billing'));
    for (const [partition, watch] of this.#watches.entries()) {
      const { records, from, to: end } = await cluster.run(this.#check(watch, 'restored', partition));
      const { offset } = partitions.find((row) => row.topic === 'restored' && row.partition === partition) ?? {};
      const fault = watch.ledger.fault(records, from, end, true);
      if (fault) throw new Error(`In restored-${partition}, ${fault}.`);
      if (end < ends[partition]! || offset !== ends[partition])
        throw new Error(`restored-${partition} ends at ${end}, and its group is at ${offset}, not ${ends[partition]}.`);
    }
  }
}
