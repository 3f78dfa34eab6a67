import assert from 'node:assert/strict';
import { Client } from '../../client/client.ts';
import { sleep } from '../../protocol/clock.ts';
import type { Cluster } from './cluster.ts';
import type { Workload } from './workload.ts';

interface Written {
  offset: number;
  key: string | null;
  value: string | null;
}

const KEYS = 8;

/**
 * Real producers and a real consumer. No error may reach them; acknowledged records must survive once and in order;
 * nothing that was read may vanish; and in the end all copies must agree.
 */
export class RecordWorkload implements Workload {
  readonly #cluster: Cluster;
  readonly #names: string[];
  readonly #clients: Client[] = [];
  /** By partition, then offset. */
  readonly #acknowledged: Map<number, Written>[];
  readonly #read: Map<number, Written>[];
  readonly #readTo: number[];
  #positions = (): Record<number, number> => ({});
  #unacknowledged = 0;
  #writing = true;
  #sent = 0;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.#names = cluster.names.filter((name) => name.startsWith('orders-'));
    this.#acknowledged = this.#names.map(() => new Map<number, Written>());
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
    await cluster.until('all copies and the reader have every record', () =>
      this.#names.every((name, partition) => {
        const end = this.#acknowledged[partition]!.size;
        const logs = cluster.holders(name).map((broker) => broker.logs.get(name));
        // Its position, not its last record: a log may end in tombstones that went before the reader came.
        return logs.every((log) => log && log.highWatermark >= end) && this.#positions()[partition]! >= end;
      }),
    );
    await cluster.until('the cluster has settled', () => cluster.settled());
    for (const [partition, name] of this.#names.entries()) await this.#check(partition, name);
    await cluster.run(Promise.all(this.#clients.map((client) => client.close())));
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
    const compression = random.pick(['none', 'zstd'] as const);
    const producer = client.producer({ topic: 'orders', deliveryTimeoutMs: Infinity, batchBytes: 200, compression });
    const compacted = cluster.spec('orders-0').settings.cleanup !== 'delete';
    const lastOffsets = this.#names.map(() => -1);
    const pauseMs = cluster.timeoutMs * random.pick([0.25, 0.7, 1.5]);
    while (this.#writing) {
      // Bursts put records in flight at the moment of a change, which a steady trickle seldom does.
      for (let burst = random.chance(0.15) ? 8 : 1; burst > 0 && this.#writing && this.#unacknowledged < 40; burst--) {
        const partition = random.int(0, this.#names.length - 1);
        const record = {
          key: `k${random.int(1, KEYS)}`,
          value: compacted && random.chance(0.25) ? null : `v${this.#sent}`,
        };
        this.#sent++;
        this.#unacknowledged++;
        producer.send({ ...record, partition }).then(
          ({ offset }) => {
            this.#unacknowledged--;
            if (offset <= lastOffsets[partition]!)
              cluster.fail(`${record.value} was stored out of order, at ${offset}.`);
            if (this.#acknowledged[partition]!.has(offset)) cluster.fail(`Offset ${offset} was acknowledged twice.`);
            lastOffsets[partition] = offset;
            this.#acknowledged[partition]!.set(offset, { offset, ...record });
          },
          (error: unknown) => cluster.fail(`A producer saw an error: ${String(error)}`),
        );
        await sleep(clock, random.next() * 8);
      }
      await sleep(clock, random.next() * pauseMs);
    }
  }

  async #consume() {
    const cluster = this.#cluster;
    const { settings } = cluster.spec('orders-0');
    const skipExpired = settings.retentionBytes !== undefined;
    const onSkip = ({ partition, to }: { partition: number; to: number }) => (this.#readTo[partition] = to);
    const consumer = this.#connect().client.consume({ topic: 'orders', skipExpired, onSkip });
    this.#positions = () => consumer.positions();
    for await (const batch of consumer) {
      const { partition } = batch;
      for (const record of batch.records) {
        const due = this.#readTo[partition]!;
        const mayJump = skipExpired || settings.cleanup !== 'delete';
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

  async #check(partition: number, name: string) {
    const cluster = this.#cluster;
    const acknowledged = this.#acknowledged[partition]!;
    // Every record was acknowledged in the end, so an offset that none was given holds a duplicate.
    const all = Array.from({ length: acknowledged.size }, (_, offset) => {
      return acknowledged.get(offset) ?? assert.fail(`${name} has a record at ${offset} that was stored twice.`);
    });
    for (const record of this.#read[partition]!.values()) {
      assert.deepEqual(
        record,
        all[record.offset],
        `The reader saw a record at ${name}:${record.offset} that vanished.`,
      );
    }
    const { cleanup, retentionBytes } = cluster.spec(name).settings;
    const newest = [...new Map(all.map((record) => [record.key, record])).values()];
    const lasting = cleanup === 'delete' ? all : newest.filter(({ value }) => value !== null);
    for (const { offset } of retentionBytes === undefined ? lasting : []) {
      assert.ok(this.#read[partition]!.has(offset), `The reader never got ${name}:${offset}.`);
    }
    for (const broker of cluster.holders(name)) {
      const held = await cluster.run(cluster.records(broker, name));
      const { startOffset, endOffset } = broker.logs.get(name)!;
      const copy = `${broker.host}'s copy of ${name}`;
      assert.equal(endOffset, all.length, `${copy} ends at ${endOffset}, after ${all.length} records.`);
      assert.ok(startOffset === 0 || retentionBytes !== undefined, `${copy} has lost its start.`);
      for (const record of held) assert.deepEqual(record, all[record.offset], `${copy} differs at ${record.offset}.`);
      const kept = (records: Written[]) => records.filter(({ offset }) => offset >= startOffset);
      if (cleanup === 'delete') assert.deepEqual(kept(held), kept(all), `${copy} has lost records.`);
      else assert.deepEqual(tableOf(held), tableOf(all), `${copy} has lost or revived a key.`);
    }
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
