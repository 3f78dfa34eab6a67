import type { BrokerReport, ReplicaReport } from '../snapshot.ts';

const SAMPLE_EVERY_MS = 5_000;
const SHORTEST_SPAN_MS = 15_000;
const WINDOW_MS = 5 * 60_000;

interface Interval {
  readonly from: number;
  readonly bytes: ReadonlyMap<string, number>;
}

/** Only these count: a replica that catches up appends what was written long ago. */
function replicasInSync(reports: ReadonlyMap<number, BrokerReport>): (ReplicaReport & { key: string })[] {
  return [...reports].flatMap(([broker, { replicas }]) =>
    replicas
      .filter(({ inSync }) => inSync)
      .map((replica) => ({ ...replica, key: `${broker}/${replica.topicId}/${replica.partition}` })),
  );
}

/** One broker set's recent write rates, from how far its replicas' counters move between reports. */
export class WriteRates {
  #counters = new Map<string, number>();
  #sampledAt: number | undefined;
  #intervals: Interval[] = [];

  /** Bytes a second, by topic. Empty until the samples span long enough to mean something. */
  update(reports: ReadonlyMap<number, BrokerReport>, now: number): Map<string, number> {
    if (reports.size > 0 && now - (this.#sampledAt ?? -Infinity) >= SAMPLE_EVERY_MS) this.#sample(reports, now);
    // The next sample may be a whole resync away, and must not miss what a new replica takes until then.
    for (const { key, appendedBytes } of replicasInSync(reports)) {
      if (!this.#counters.has(key)) this.#counters.set(key, appendedBytes);
    }
    const spanMs = (this.#sampledAt ?? 0) - (this.#intervals[0]?.from ?? Infinity);
    const rates = new Map<string, number>();
    for (const { bytes } of spanMs < SHORTEST_SPAN_MS ? [] : this.#intervals) {
      for (const [topic, count] of bytes) rates.set(topic, (rates.get(topic) ?? 0) + (count * 1000) / spanMs);
    }
    return rates;
  }

  #sample(reports: ReadonlyMap<number, BrokerReport>, now: number): void {
    const counters = new Map<string, number>();
    const bytes = new Map<string, number>();
    for (const { key, topic, role, appendedBytes } of replicasInSync(reports)) {
      counters.set(key, appendedBytes);
      const grown = Math.max(0, appendedBytes - (this.#counters.get(key) ?? appendedBytes));
      if (role === 'leader') bytes.set(topic, (bytes.get(topic) ?? 0) + grown);
    }
    this.#intervals = this.#intervals.filter(({ from }) => now - from <= WINDOW_MS);
    if (this.#sampledAt !== undefined) this.#intervals.push({ from: this.#sampledAt, bytes });
    [this.#counters, this.#sampledAt] = [counters, now];
  }
}
