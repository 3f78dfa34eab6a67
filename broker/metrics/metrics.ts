import { getHeapStatistics } from 'node:v8';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { GroupLagRow } from '../../protocol/messages/group.ts';
import type { Reply } from '../../protocol/messages/operations.ts';
import type { NetMeter, Meter } from '../system/meter.ts';

type Report = Pick<Reply<'inspect'>, 'ready' | 'disk' | 'clock' | 'replicas'>;
type Replica = Report['replicas'][number];
/** A gauge's name, its help, and how to read it from a row. A missing value leaves the series out. */
type Column<Row> = readonly [name: string, help: string, read: (row: Row) => number | boolean | null | undefined];

/** What a scrape finds out. It is empty while the broker starts. */
export interface Observed {
  readonly report?: Report | undefined;
  readonly lag?: readonly GroupLagRow[] | undefined;
  readonly inboundBytes?: number | undefined;
  readonly memory?: { readonly limit: number; readonly usage: Readonly<Record<string, number>> } | undefined;
  /** Both in milliseconds since 1970. */
  readonly certificate?: { readonly startsAt: number; readonly expiresAt: number } | undefined;
}

const LATENCY_BUCKETS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];
const LOOP_PROBE_MS = 100;
const ELECTION_CAUSES = ['failover', 'hand-over', 'survey', 'recover'];

const inSeconds = (ms: number | undefined): number | null => (ms === undefined ? null : ms / 1000);

const BROKER: Column<Observed>[] = [
  ['ready', 'Whether the broker is ready, as /readyz says.', ({ report }) => report?.ready ?? false],
  ['disk_size_bytes', 'Size of the data volume.', ({ report }) => report?.disk.totalBytes],
  ['disk_free_bytes', 'Free space on the data volume.', ({ report }) => report?.disk.freeBytes],
  [
    'clock_skew_seconds',
    "How far the wall clock is ahead of the other brokers', or of running time where there are none.",
    ({ report }) => inSeconds(report?.clock?.skewMs),
  ],
  ['clock_trusted', 'Whether data ages by the wall clock.', ({ report }) => report?.clock?.trusted],
  ['inbound_buffered_bytes', 'Received and not yet answered.', ({ inboundBytes }) => inboundBytes],
  ['memory_budget_bytes', 'The most that callers can make the broker hold.', ({ memory }) => memory?.limit],
  [
    'certificate_start_timestamp_seconds',
    'When the TLS certificate in use became valid, since 1970.',
    ({ certificate }) => inSeconds(certificate?.startsAt),
  ],
  [
    'certificate_expiry_timestamp_seconds',
    'When the TLS certificate in use expires, since 1970.',
    ({ certificate }) => inSeconds(certificate?.expiresAt),
  ],
  ['process_resident_memory_bytes', 'Resident memory of the process.', () => process.memoryUsage.rss()],
  ['process_peak_resident_memory_bytes', 'Most resident memory so far.', () => process.resourceUsage().maxRSS * 1024],
  ['process_heap_used_bytes', 'JavaScript heap in use.', () => getHeapStatistics().used_heap_size],
  ['process_start_time_seconds', 'When the process started, since 1970.', () => performance.timeOrigin / 1000],
];

const MEMORY: Column<{ use: string; bytes: number }>[] = [
  ['memory_held_bytes', 'What counts against the memory budget.', ({ bytes }) => bytes],
];

const PARTITION: Column<Replica>[] = [
  ['partition_leader', 'Whether this replica leads the partition.', ({ role }) => role === 'leader'],
  [
    'partition_serving',
    'Whether this replica leads or follows.',
    ({ role }) => role === 'leader' || role === 'follower',
  ],
  ['partition_offline', 'Whether this replica is out of service.', ({ role }) => role === 'offline'],
  ['partition_in_sync', 'Whether this replica is in the ISR.', ({ inSync }) => inSync],
  ['partition_writable', 'Whether this replica leads and takes writes.', ({ writable }) => writable ?? false],
  ['partition_replicas', 'How many replicas the partition is to have.', ({ copies }) => copies],
  ['partition_in_sync_replicas', 'Size of the ISR, from the leader.', (row) => row.inSyncCopies],
  ['partition_epoch', 'The leader epoch that this replica knows.', ({ epoch }) => epoch],
  ['partition_start_offset', 'The first offset that this replica keeps.', ({ startOffset }) => startOffset],
  ['partition_end_offset', 'One past the last record of this replica.', ({ endOffset }) => endOffset],
  ['partition_high_watermark', 'One past the last committed record.', ({ highWatermark }) => highWatermark],
  [
    'partition_archive_lag_seconds',
    'The age of the oldest stable record that is not archived, from the leader.',
    (row) => inSeconds(row.archive?.behindMs),
  ],
  [
    'partition_archive_interval_seconds',
    'How often the leader is to upload.',
    (row) => inSeconds(row.archive?.everyMs),
  ],
  [
    'partition_archive_size_bytes',
    'What the partition has in its archive, from the leader.',
    (row) => row.archive?.sizeBytes,
  ],
  [
    'partition_archive_damaged_ranges',
    'Ranges of offsets that are known to be missing or damaged in the archive.',
    (row) => row.archive?.damaged.length,
  ],
  [
    'partition_archive_failing',
    'Whether the last attempt to write the archive failed, from the leader.',
    (row) => row.archive && row.archive.reason !== undefined,
  ],
  [
    'partition_last_stable_offset',
    'How far readers of committed records may read. Absent until the first transaction.',
    (row) => row.lastStableOffset,
  ],
  [
    'partition_open_transaction_seconds',
    'For how long the oldest open transaction has been open. Absent until the first transaction.',
    (row) => (row.lastStableOffset === undefined ? null : (row.openTransaction?.ageMs ?? 0) / 1000),
  ],
  ['partition_size_bytes', 'Size of this replica on disk.', ({ sizeBytes }) => sizeBytes],
  ['partition_damaged_ranges', 'Ranges of offsets that this replica cannot read.', ({ damaged }) => damaged.length],
  [
    'partition_damaged_offsets',
    'Offsets that this replica cannot read.',
    ({ damaged }) => damaged.reduce((sum, { from, to }) => sum + to - from, 0),
  ],
];

const GROUP: Column<GroupLagRow>[] = [
  ['group_committed_offset', 'The next offset that the group will handle.', (row) => row.offset],
  ['group_lag_records', 'Offsets that the group has not committed.', (row) => row.lagRecords],
  [
    'group_lag_seconds',
    'Time since the append of the oldest record that the group has not committed.',
    (row) => row.lagSeconds,
  ],
  [
    'group_retention_headroom_seconds',
    'How long the group may stand still before retention deletes a record it needs.',
    (row) => row.secondsUntilOvertaken,
  ],
  ['group_expired_records', 'Offsets that retention has deleted ahead of the group.', (row) => row.expiredRecords],
  ['group_offsets_past_end', "How far the group's offset lies past the partition's end.", (row) => row.offsetsPastEnd],
];

/**
 * The only module that knows prom-client. Its default metrics are left out: their names lack our prefix, and some
 * fail `promtool check metrics`.
 */
export class Metrics {
  readonly meter: Meter & NetMeter;
  readonly #registry = new Registry();
  readonly #showBroker = this.#gauges(BROKER, []);
  readonly #showMemory = this.#gauges(MEMORY, ['use']);
  readonly #showPartitions = this.#gauges(PARTITION, ['topic', 'partition']);
  readonly #showGroups = this.#gauges(GROUP, ['group', 'topic', 'partition']);
  readonly #cpu = this.#counter('process_cpu_seconds', 'CPU time of the process, user and system.');
  readonly #appended = this.#counter(
    'partition_appended_bytes',
    'Bytes appended to this replica.',
    'topic',
    'partition',
  );
  readonly #probe: NodeJS.Timeout;
  /** The counters that are labelled by topic, each with the other labels of one of its series. */
  readonly #byTopic: [Counter, Record<string, string>][] = [];
  #topics = new Set<string>();
  #countProduced?: () => void;

  constructor() {
    this.meter = { ...this.#netMeter(), ...this.#brokerMeter() };
    const delay = this.#histogram('event_loop_delay', `How late a timer ran, sampled every ${LOOP_PROBE_MS} ms.`);
    let last = performance.now();
    this.#probe = setInterval(() => {
      const now = performance.now();
      delay.observe(Math.max(0, now - last - LOOP_PROBE_MS) / 1000);
      last = now;
    }, LOOP_PROBE_MS).unref();
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  render(observed: Observed): Promise<string> {
    const replicas = observed.report?.replicas ?? [];
    this.#showBroker([observed]);
    this.#showMemory(Object.entries(observed.memory?.usage ?? {}).map(([use, bytes]) => ({ use, bytes })));
    this.#showPartitions(replicas);
    this.#showGroups(observed.lag ?? []);
    this.#countProduced?.();
    if (observed.report) this.#followTopics(new Set(replicas.map(({ topic }) => topic)));
    const { user, system } = process.cpuUsage();
    this.#cpu.reset();
    this.#cpu.inc((user + system) / 1e6);
    this.#appended.reset();
    for (const { topic, partition, appendedBytes } of replicas) this.#appended.inc({ topic, partition }, appendedBytes);
    return this.#registry.metrics();
  }

  stop(): void {
    clearInterval(this.#probe);
  }

  /** Prometheus misses the first rise of a series that does not start at 0, and a deleted topic's must not pile up. */
  #followTopics(topics: Set<string>): void {
    for (const [counter, labels] of this.#byTopic) {
      for (const topic of topics) counter.inc({ topic, ...labels }, 0);
      for (const topic of this.#topics) if (!topics.has(topic)) counter.remove({ topic, ...labels });
    }
    this.#topics = topics;
  }

  #brokerMeter(): Meter {
    const records = this.#counter('produced_records', 'Records acknowledged to producers.', 'topic');
    const bytes = this.#counter('produced_bytes', 'Bytes of batches acknowledged to producers.', 'topic');
    // Checking and hashing the labels for each batch took a fortieth of the event loop.
    const sums = new Map<string, { count: number; size: number }>();
    this.#countProduced = () => {
      for (const [topic, { count, size }] of sums) {
        records.inc({ topic }, count);
        bytes.inc({ topic }, size);
      }
      sums.clear();
    };
    const produce = this.#histogram('produce_duration', 'From receiving a batch to acknowledging it.');
    const refusals = this.#counter('refusals', 'Requests answered with an error.', 'operation', 'code');
    const sync = this.#histogram('fsync_duration', 'How long a sync of a log took.');
    const replication = this.#histogram(
      'replication_duration',
      'From giving a follower batches until it confirms them.',
    );
    const locating = this.#histogram('fetch_locate_duration', "Finding a fetch's batches, once there are some.");
    const passes = this.#counter('compactions', 'Compaction passes.', 'topic', 'outcome');
    const reclaimed = this.#counter('compaction_reclaimed_bytes', 'Bytes that compaction removed.', 'topic');
    const compacting = this.#counter('compaction_seconds', 'Time spent in compaction passes.', 'topic');
    const expired = this.#counter('expired_bytes', 'Bytes that retention removed.', 'topic');
    const scrubbed = this.#counter('scrubbed_bytes', 'Bytes that the background scrub has checked.');
    const failures = this.#counter(
      'storage_failures',
      'Failed writes and syncs, and reads that kept failing.',
      'topic',
    );
    const elections = this.#counter('elections', 'Times that this broker became a leader.', 'topic', 'cause');
    const transactions = this.#counter(
      'transactions',
      'Transactions that this broker decided as the coordinator.',
      'outcome',
    );
    for (const outcome of ['committed', 'aborted', 'timed-out']) transactions.inc({ outcome }, 0);
    for (const counter of [records, bytes, reclaimed, compacting, expired, failures]) this.#byTopic.push([counter, {}]);
    for (const outcome of ['done', 'failed']) this.#byTopic.push([passes, { outcome }]);
    for (const cause of ELECTION_CAUSES) this.#byTopic.push([elections, { cause }]);
    return {
      produced(topic, count, size, seconds) {
        const sum = sums.get(topic) ?? sums.set(topic, { count: 0, size: 0 }).get(topic)!;
        sum.count += count;
        sum.size += size;
        produce.observe(seconds);
      },
      refused: (operation, code) => refusals.inc({ operation, code }),
      synced: (seconds) => sync.observe(seconds),
      replicated: (seconds) => replication.observe(seconds),
      located: (seconds) => locating.observe(seconds),
      compacted(topic, outcome, reclaimedBytes, seconds) {
        passes.inc({ topic, outcome });
        reclaimed.inc({ topic }, Math.max(0, reclaimedBytes));
        compacting.inc({ topic }, seconds);
      },
      expired: (topic, size) => expired.inc({ topic }, size),
      scrubbed: (size) => scrubbed.inc(size),
      storageFailed: (topic) => failures.inc({ topic }),
      transactionEnded: (outcome) => transactions.inc({ outcome }),
      elected: (topic, cause) => elections.inc({ topic, cause }),
    };
  }

  #netMeter(): Omit<NetMeter, 'refused'> {
    const connections = new Gauge({ ...this.#named('connections', 'Open connections.'), labelNames: ['route'] });
    const dropped = this.#counter('dropped_connections', 'Connections that the broker ended.', 'reason');
    const short = this.#counter('memory_refusals', 'Refusals for want of room in the memory budget.', 'use');
    const fetched = this.#counter('fetched_bytes', 'Bytes of batches sent to readers and replicas.', 'path', 'source');
    const sending = this.#histogram('fetch_send_duration', "Reading a fetch's batches and handing them to the socket.");
    return {
      connected(route) {
        connections.inc({ route });
        return () => connections.dec({ route });
      },
      dropped: (reason) => dropped.inc({ reason }),
      shortOfMemory: (use) => short.inc({ use }),
      sent(path, source, bytes, seconds) {
        fetched.inc({ path, source }, bytes);
        sending.observe(seconds);
      },
    };
  }

  #named(name: string, help: string): { name: string; help: string; registers: Registry[] } {
    return { name: `logtopic_${name}`, help, registers: [this.#registry] };
  }

  #counter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter({ ...this.#named(`${name}_total`, help), labelNames });
  }

  #histogram(name: string, help: string): Histogram {
    return new Histogram({ ...this.#named(`${name}_seconds`, help), buckets: LATENCY_BUCKETS });
  }

  /** Gives a function that replaces every series of the gauges, so that those of a deleted row go with it. */
  #gauges<Row>(columns: Column<Row>[], labelNames: (keyof Row & string)[]): (rows: readonly Row[]) => void {
    const gauges = columns.map(([name, help]) => new Gauge<string>({ ...this.#named(name, help), labelNames }));
    return (rows) => {
      for (const gauge of gauges) {
        gauge.reset();
        // Resetting a gauge with no labels leaves it at 0, and an unknown free space must not read as a full disk.
        if (labelNames.length === 0) gauge.remove();
      }
      for (const row of rows) {
        const labels = Object.fromEntries(labelNames.map((name) => [name, String(row[name])]));
        for (const [index, [, , read]] of columns.entries()) {
          const value = read(row);
          if (value !== null && value !== undefined) gauges[index]!.set(labels, Number(value));
        }
      }
    };
  }
}
