import assert from 'node:assert/strict';
import { Client } from '../../../client/client.ts';
import { MIN_POOLED_BYTES } from '../../../util/buffer-pool.ts';
import { sleep } from '../../../util/clock.ts';
import { CODECS } from '../../../protocol/codecs/codecs.ts';
import type { Cluster } from '../cluster.ts';
import { soonestRemovals, StartWatch } from '../removals.ts';
import type { Workload } from './workload.ts';

interface Written {
  offset: number;
  key: string | null;
  value: string | null;
}

interface Sent {
  readonly record: Written;
  /** Which producer sent it, and its place among all calls of `send`. */
  readonly producer: object;
  readonly call: number;
  readonly sentAt: number;
}

const KEYS = 8;
/** Where every record rolls a segment, the load can keep a leader's disk so busy that no follower's could gain on it. */
const EASES_AFTER_SENDS = 2_000;

/**
 * Real producers and a real consumer. No error may reach them; acknowledged records must survive once, in the
 * order of the calls that sent them; nothing that was read may vanish; nothing may be removed early; and in the end all replicas must agree.
 */
export class RecordWorkload implements Workload {
  readonly #cluster: Cluster;
  readonly #names: string[];
  readonly #clients: Client[] = [];
  /** By partition, then offset. */
  readonly #acknowledged: Map<number, Sent>[];
  readonly #read: Map<number, Written>[];
  readonly #readTo: number[];
  readonly #large: boolean;
  readonly #soonest: ReturnType<typeof soonestRemovals>;
  readonly #starts: StartWatch;
  #positions = (): Record<number, number> => ({});
  #unacknowledged = 0;
  #writing = true;
  #sent = 0;

  /** With `large`, batches are big enough for the buffer pools, so that a buffer given back too early shows. */
  constructor(cluster: Cluster, { large = false } = {}) {
    this.#cluster = cluster;
    this.#large = large;
    this.#soonest = soonestRemovals(cluster.settings);
    this.#starts = new StartWatch(cluster);
    this.#names = cluster.names.filter((name) => name.startsWith('orders-'));
    this.#acknowledged = this.#names.map(() => new Map<number, Sent>());
    this.#read = this.#names.map(() => new Map<number, Written>());
    this.#readTo = this.#names.map(() => 0);
    const failed = (error: unknown) => cluster.fail(`An application saw an error: ${String(error)}`);
    for (let left = cluster.random.int(1, 2); left > 0; left--) this.#produce().catch(failed);
    this.#consume().catch(failed);
  }

  get acknowledgements() {
    return this.#sent - this.#unacknowledged;
  }

  async finish() {
    const cluster = this.#cluster;
    const before = this.#sent;
    await cluster.until('writes resume', () => this.acknowledgements > before);
    this.#writing = false;
    await cluster.until('every record is acknowledged', () => this.#unacknowledged === 0);
    await cluster.until('all replicas and the reader have every record', () =>
      this.#names.every((name, partition) => {
        const end = this.#acknowledged[partition]!.size;
        const logs = cluster.holders(name).map((broker) => broker.logs.get(name));
        // Its position, not its last record: a log may end in tombstones that went before the reader came.
        return logs.every((log) => log && log.highWatermark >= end) && this.#positions()[partition]! >= end;
      }),
    );
    await cluster.until('the cluster has settled', () => cluster.settled());
    for (const [partition, name] of this.#names.entries()) await this.#check(partition, name);
    await this.#awaitExpiry();
    await cluster.run(Promise.all(this.#clients.map((client) => client.close())));
  }

  /** Retention must also happen, in spite of one clock that is or was wrong. */
  async #awaitExpiry() {
    const cluster = this.#cluster;
    const { cleanup, retentionMs = Infinity } = cluster.spec('orders-0').settings;
    if (cleanup === 'compact' || retentionMs > 10 * cluster.timeoutMs || cluster.brokers.length < 3) return;
    const logs = () => this.#names.flatMap((name) => cluster.holders(name).map((broker) => broker.logs.get(name)));
    await cluster.until('all has expired', () => logs().every((log) => log && log.startOffset === log.endOffset));
    for (const [partition, name] of this.#names.entries())
      this.#starts.check(name, this.#log(partition), this.#soonest.anyMs);
  }

  #connect() {
    const { urls, random } = this.#cluster;
    const environment = this.#cluster.environment('app');
    const url = random.chance(0.3) ? random.pick(urls) : urls;
    const client = new Client(environment, { url, connectRetryMs: Infinity });
    this.#clients.push(client);
    return { client, clock: environment.clock };
  }

  async #produce() {
    const cluster = this.#cluster;
    const random = cluster.random.fork();
    const { client, clock } = this.#connect();
    const sizes = this.#large
      ? { batchBytes: 4 * MIN_POOLED_BYTES, compression: random.chance(0.5) ? random.pick(CODECS) : undefined }
      : { batchBytes: random.pick([80, 200]), compression: random.pick(['none', 'zstd'] as const) };
    const producer = client.producer({ topic: 'orders', deliveryTimeoutMs: Infinity, ...sizes });
    const compacted = this.#soonest.supersededMs < Infinity;
    const valueOf = (text: string) => (this.#large ? text.padEnd(random.int(1, 2 * MIN_POOLED_BYTES), text) : text);
    const lastOffsets = this.#names.map(() => -1);
    const pauseMs = cluster.timeoutMs * random.pick([0.25, 0.7, 1.5]);
    while (this.#writing) {
      // Bursts put records in flight at the moment of a change, which a steady trickle seldom does.
      for (let burst = random.chance(0.15) ? 8 : 1; burst > 0 && this.#writing && this.#unacknowledged < 40; burst--) {
        const partition = random.int(0, this.#names.length - 1);
        const record = {
          key: `k${random.int(1, KEYS)}`,
          value: compacted && random.chance(0.25) ? null : valueOf(`v${this.#sent}`),
        };
        const sent = { producer, call: this.#sent++, sentAt: clock.elapsed() };
        this.#unacknowledged++;
        producer.send({ ...record, partition }).then(
          ({ offset }) => {
            this.#unacknowledged--;
            if (offset <= lastOffsets[partition]!)
              cluster.fail(`Send ${sent.call} was acknowledged out of order, at ${offset}.`);
            if (this.#acknowledged[partition]!.has(offset)) cluster.fail(`Offset ${offset} was acknowledged twice.`);
            lastOffsets[partition] = offset;
            this.#acknowledged[partition]!.set(offset, { ...sent, record: { offset, ...record } });
          },
          (error: unknown) => cluster.fail(`A producer saw an error: ${String(error)}`),
        );
        await sleep(clock, random.next() * 8);
      }
      await sleep(clock, random.next() * pauseMs * (this.#sent > EASES_AFTER_SENDS ? 4 : 1));
    }
  }

  async #consume() {
    const cluster = this.#cluster;
    const skipExpired = this.#expires;
    const onSkip = ({ partition, to }: { partition: number; to: number }) => (this.#readTo[partition] = to);
    const consumer = this.#connect().client.consume({
      topic: 'orders',
      skipExpired,
      onSkip,
      reuseBuffers: this.#large,
    });
    this.#positions = () => consumer.positions();
    for await (const batch of consumer) {
      const { partition } = batch;
      for (const record of batch.records) {
        const due = this.#readTo[partition]!;
        const mayJump = skipExpired || this.#soonest.supersededMs < Infinity;
        if (record.offset < due || (record.offset > due && !mayJump)) {
          cluster.fail(`The reader of partition ${partition} got offset ${record.offset} where ${due} was due.`);
        }
        this.#read[partition]!.set(record.offset, {
          offset: record.offset,
          key: record.keyText(),
          value: record.text(),
        });
        this.#readTo[partition] = record.offset + 1;
      }
    }
  }

  /** Whether retention may take records during the run. */
  get #expires() {
    return this.#soonest.anyMs < 100 * this.#cluster.timeoutMs;
  }

  /** Every record was acknowledged in the end, so an offset that none was given holds a duplicate. */
  #log(partition: number) {
    const acknowledged = this.#acknowledged[partition]!;
    return Array.from({ length: acknowledged.size }, (_, offset) => {
      return (
        acknowledged.get(offset) ?? assert.fail(`orders-${partition} has a record at ${offset} that was stored twice.`)
      );
    });
  }

  async #check(partition: number, name: string) {
    const cluster = this.#cluster;
    const sent = this.#log(partition);
    const all = sent.map(({ record }) => record);
    const lastCalls = new Map<object, number>();
    for (const { producer, call, record } of sent) {
      const last = lastCalls.get(producer) ?? -1;
      assert.ok(last < call, `${name}:${record.offset} is from send ${call}, but follows that of send ${last}.`);
      lastCalls.set(producer, call);
    }
    for (const record of this.#read[partition]!.values()) {
      assert.deepEqual(
        record,
        all[record.offset],
        `The reader saw a record at ${name}:${record.offset} that vanished.`,
      );
    }
    const { anyMs, supersededMs, tombstoneMs } = this.#soonest;
    const newest = new Set(new Map(all.map((record) => [record.key, record])).values());
    const lasting = supersededMs === Infinity ? all : [...newest].filter(({ value }) => value !== null);
    for (const { offset } of this.#expires ? [] : lasting) {
      assert.ok(this.#read[partition]!.has(offset), `The reader never got ${name}:${offset}.`);
    }
    for (const broker of cluster.holders(name)) {
      const held = await cluster.run(cluster.records(broker, name));
      const { startOffset, endOffset } = broker.logs.get(name)!;
      const replica = `${broker.host}'s replica of ${name}`;
      assert.equal(endOffset, all.length, `${replica} ends at ${endOffset}, after ${all.length} records.`);
      for (const record of held)
        assert.deepEqual(record, all[record.offset], `${replica} differs at ${record.offset}.`);
      const kept = (records: Written[]) => records.filter(({ offset }) => offset >= startOffset);
      if (supersededMs === Infinity) assert.deepEqual(kept(held), kept(all), `${replica} has lost records.`);
      else assert.deepEqual(tableOf(kept(held)), tableOf(kept(all)), `${replica} has lost or revived a key.`);
      const offsets = new Set(held.map(({ offset }) => offset));
      for (const { record, sentAt } of sent.slice(startOffset)) {
        const leastMs = newest.has(record) ? Math.max(supersededMs, tombstoneMs) : supersededMs;
        const mayBeGone = cluster.clock.elapsed() - sentAt >= leastMs;
        assert.ok(offsets.has(record.offset) || mayBeGone, `${replica} lost ${record.offset} before ${leastMs} ms.`);
      }
    }
    this.#starts.check(name, sent, anyMs);
  }
}

function tableOf(records: Written[]) {
  const table = new Map<string | null, string>();
  for (const { key, value } of records) {
    if (value === null) table.delete(key);
    else table.set(key, value);
  }
  return table;
}
