import type { Log } from '../../broker/log/log.ts';
import type { LogTunables } from '../../broker/log/tunables.ts';
import { readSlice } from '../../broker/system/slice.ts';
import { partitionName } from '../../crds/partition.ts';
import type { PartitionSettings, PartitionSpec } from '../../crds/partition.ts';
import type { Operation } from '../../protocol/messages/operations.ts';
import { batchesIn, endOffset } from '../../protocol/records/batch.ts';
import type { Marker } from '../../protocol/records/markers.ts';
import { decodeRecords } from '../../protocol/records/records.ts';
import type { Clock } from '../../util/clock.ts';
import { Random } from '../support/random.ts';
import { SimBroker } from './broker.ts';
import { SimBucket } from './fakes/bucket.ts';
import { SimClock } from './fakes/clock.ts';
import { SimNetwork } from './fakes/network.ts';
import { SimStore } from './fakes/store.ts';

export interface ClusterOptions {
  seed: number;
  brokers: number;
  specs: PartitionSpec[];
  /** What the settings of the first spec's topic may be changed to. */
  otherSettings?: PartitionSettings[];
  tuning?: Partial<LogTunables> | undefined;
  /** Given every fault and log line as it happens. */
  trace?: ((line: string) => void) | undefined;
}

/** For a workload that looks, or meddles, inside the brokers. */
export interface Watchers {
  /** Gives nothing to have the request served as ever. */
  request?<T>(
    arrived: { op: Operation; request: unknown; payload: Uint8Array; clock: Clock },
    serve: () => Promise<T>,
  ): Promise<T> | undefined;
  commit?(broker: SimBroker, name: string, log: Log): void;
  marker?(name: string, marker: Marker, offset: number): void;
  stored?(name: string): void;
  warning?(message: string, fields: object): void;
}

const decoder = new TextDecoder();
export const textOf = (bytes: Uint8Array | null) => bytes && decoder.decode(bytes);

/** A broker set of the real code on a simulated disk, network, clock and store, with the checks that always hold. */
export class Cluster {
  readonly random: Random;
  readonly clock = new SimClock();
  readonly network: SimNetwork;
  readonly store: SimStore;
  readonly bucket: SimBucket;
  readonly brokers: SimBroker[];
  readonly timeoutMs: number;
  /** All that the first spec's topic may have during the run. The checks hold it to what they all promise. */
  readonly settings: PartitionSettings[];
  readonly logTuning: Partial<LogTunables>;
  readonly watchers: Watchers = {};
  readonly #trace: ClusterOptions['trace'];
  readonly #committed = new Map<string, number>();
  /** After the store went back in time: the revision beyond which its sets can be believed again. */
  readonly #distrusted = new Map<string, number>();
  #failure: Error | undefined;

  constructor({ seed, brokers, specs, otherSettings = [], tuning, trace }: ClusterOptions) {
    this.random = new Random(seed);
    this.#trace = trace;
    this.settings = [specs[0]!.settings, ...otherSettings];
    this.timeoutMs = specs[0]!.settings.failoverTimeoutMs;
    this.logTuning = {
      tickMs: this.timeoutMs,
      checkpointMs: 2 * this.timeoutMs,
      volumeSyncFromFiles: 1,
      volumeSyncPatienceMs: this.timeoutMs / 4,
      volumeSyncRestMs: this.timeoutMs,
      indexIntervalBytes: 256,
      maxOpenFiles: 4,
      reserveBytes: 64,
      checkpointProducerEntries: 4,
      compactionMemoryBytes: 16 * 1024,
      compactionRetryMs: 2 * this.timeoutMs,
      scrubDelayMs: 4 * this.timeoutMs,
      scrubRestMs: 10 * this.timeoutMs,
      abortedPerFile: 2,
      hangingTransactionMs: 4 * this.timeoutMs,
      archiveChunkBytes: 400,
      archiveOrphanMs: 40 * this.timeoutMs,
      ...tuning,
    };
    this.network = new SimNetwork(this.clock, this.random.fork());
    this.store = new SimStore(this.clock, this.random.fork(), this.timeoutMs);
    this.bucket = new SimBucket(this.clock, new Random(seed + 0.5));
    this.store.onChange = (name) => {
      this.note('store', name, this.status(name) ?? {});
      this.watchers.stored?.(name);
      this.#checkIsr(name);
      this.#finishMove(name);
    };
    this.brokers = Array.from({ length: brokers }, (_, id) => new SimBroker(this, id));
    for (const spec of specs) void this.store.memory.apply(spec);
  }

  get names() {
    return [...this.store.current.keys()];
  }

  get urls() {
    return this.brokers.map(({ host }) => `ws://${host}`);
  }

  status(name: string) {
    return this.store.current.get(name)?.status;
  }

  spec(name: string) {
    return this.store.current.get(name)!.spec;
  }

  holders(name: string) {
    return this.spec(name).replicas.flatMap(({ broker, state }) => (state === 'delete' ? [] : [this.brokers[broker]!]));
  }

  /** What a client process on this host needs. */
  environment(host: string) {
    const clock = this.clock.process();
    return { clock, transport: this.network.transport(host, clock), random: this.random.fork().next };
  }

  /** Whether every replica of every partition is whole, in sync, and led by a leader that takes writes. */
  settled() {
    return (
      this.brokers.every(({ service }) => service?.replicas.writable) &&
      this.names.every((name) => {
        const status = this.status(name);
        if (this.spec(name).replicas.some(({ state }) => state === 'leaving')) return false;
        return this.holders(name).every((broker) => {
          const state = broker.state(name);
          const inIsr = status?.inSync.some(
            (one) => one.broker === broker.id && one.incarnation === state?.incarnation,
          );
          return inIsr && state?.status?.revision === status?.revision && broker.logs.get(name)?.damaged.length === 0;
        });
      })
    );
  }

  /** Runs until the condition holds, looking every so often, and throws if it takes more than `timeouts`. */
  async until(what: string, condition: () => boolean, timeouts = 200) {
    const deadline = this.clock.elapsed() + timeouts * this.timeoutMs;
    while (!condition()) {
      if (this.clock.elapsed() > deadline) throw new Error(`Gave up waiting until ${what}.\n${this.describe()}`);
      await this.advance(this.timeoutMs / 10);
    }
  }

  async advance(durationMs: number) {
    await this.clock.runUntil(() => this.#failure !== undefined, durationMs);
    if (this.#failure) throw this.#failure;
  }

  async run<T>(work: Promise<T>) {
    const result = await this.clock.run(work, 200 * this.timeoutMs);
    if (this.#failure) throw this.#failure;
    return result;
  }

  /** For checks made inside the code under test, which would catch an exception. */
  fail(message: string) {
    this.#failure ??= new Error(`At ${this.clock.elapsed().toFixed(1)} ms: ${message}`);
  }

  note(who: string, what: string, fields: object = {}) {
    this.#trace?.(`${this.clock.elapsed().toFixed(1).padStart(9)} ${who}: ${what} ${JSON.stringify(fields)}`);
  }

  logged(host: string, level: string, message: string, fields: object) {
    this.note(host, `${level}: ${message}`, fields);
    if (level === 'info') return;
    this.watchers.warning?.(message, fields);
    const text = JSON.stringify(fields);
    // Brokers survive their own bugs by retrying; here a bug must show.
    if (message === 'request failed' || /Unexpected failure|Cannot read properties|is not a function/.test(text)) {
      this.fail(`${host}: ${message} ${text}`);
    }
  }

  highWatermark(name: string) {
    return this.#committed.get(name) ?? 0;
  }

  committed(name: string, offset: number) {
    if (offset <= (this.#committed.get(name) ?? 0)) return;
    this.#committed.set(name, offset);
    this.#checkIsr(name);
  }

  /** Gives the topic `orders` these settings. */
  configure(settings: PartitionSettings) {
    this.note('FAULT', 'new settings', settings);
    for (const { spec } of [...this.store.current.values()]) {
      if (spec.topic === 'orders') void this.store.memory.apply({ ...spec, settings });
    }
  }

  /** Whether every acknowledgement of the partition waits for syncs. */
  syncs(name: string) {
    const { topic, settings } = this.spec(name);
    return [settings, ...(topic === 'orders' ? this.settings : [])].every(({ durability }) => durability === 'fsync');
  }

  /** Starts moving a replica. The cluster plays the operator's part in finishing it. */
  move(name: string, from: number, to: number) {
    const spec = this.spec(name);
    const others = spec.replicas.filter(({ broker }) => broker !== from && broker !== to);
    const replicas = [...others, { broker: to, state: 'joining' }, { broker: from, state: 'leaving' }] as const;
    void this.store.memory.apply({ ...spec, replicas });
  }

  #finishMove(name: string) {
    const { spec, status } = this.store.current.get(name)!;
    const inSync = (broker: number) => status?.inSync.some((replica) => replica.broker === broker);
    const done = spec.replicas.every(
      ({ broker, state }) => inSync(broker) === (state !== 'leaving' && state !== 'delete'),
    );
    if (!done || !spec.replicas.some(({ state }) => state === 'leaving')) return;
    const replicas = spec.replicas.map(({ broker, state }) =>
      inSync(broker) || !state ? { broker } : { broker, state: 'delete' as const },
    );
    void this.store.memory.apply({ ...spec, replicas });
  }

  /** Restores an old status, or none. */
  async rewindStore(name: string, index: number | undefined) {
    const history = this.store.history.get(name) ?? [];
    this.#distrusted.set(name, Math.max(0, ...history.map(({ revision }) => revision)));
    await this.store.rewind(name, index === undefined ? undefined : history[index]);
  }

  /** For scenarios that go beyond what the product promises to survive. */
  forgive(name: string) {
    this.#distrusted.set(name, Infinity);
  }

  /** One replica's committed records. */
  async records(broker: SimBroker, name: string) {
    const log = broker.logs.get(name)!;
    const records: { offset: number; key: string | null; value: string | null }[] = [];
    for (let next = log.startOffset; next < log.highWatermark;) {
      const from = Math.max(next, log.startOffset);
      // Retention goes on during the read.
      const read = await log.read(from, log.highWatermark, 1 << 20).catch((error: unknown) => {
        if (log.startOffset <= from) throw error;
        return 'expired' as const;
      });
      if (read === 'expired') continue;
      if (!read) break;
      for (const batch of batchesIn(await readSlice(read.slice))) {
        for (const { offset, key, value } of decodeRecords(batch)) {
          if (offset >= next) records.push({ offset, key: textOf(key), value: textOf(value) });
        }
        next = endOffset(batch);
      }
    }
    return records;
  }

  describe() {
    const lines = this.names.flatMap((name) => [
      `${name}: ${JSON.stringify(this.status(name))}`,
      ...this.holders(name).map((broker) => {
        const { topic: _t, topicId: _i, partition: _p, ...report } = broker.report(name) ?? {};
        return `  ${broker.host} ${broker.state(name)?.incarnation}: ${JSON.stringify(report)}`;
      }),
    ]);
    return lines.join('\n');
  }

  /** The rule that failover rests on: any in-sync replica may lead, so every one has all that is committed. */
  #checkIsr(name: string) {
    const stored = this.store.current.get(name);
    const committed = this.#committed.get(name) ?? 0;
    const distrusted = this.#distrusted.get(name) ?? 0;
    for (const { broker, incarnation, since } of stored?.status?.inSync ?? []) {
      const host = this.brokers[broker]!;
      const log = host.logs.get(name);
      if (!log || since <= distrusted) continue;
      const held = this.syncs(name) ? log.syncedOffset : log.endOffset;
      if (held >= committed || host.state(name)?.incarnation !== incarnation) continue;
      if (host.report(partitionName(stored!.spec.topic, stored!.spec.partition))?.role === 'offline') continue;
      this.fail(`${host.host} is in sync for ${name} with records up to ${held}, but ${committed} are committed.`);
    }
  }
}
