import assert from 'node:assert/strict';
import type { PartitionSettings } from '../../crds/partition.ts';
import type { Cluster } from './cluster.ts';

/** The soonest, after it was sent, that any of the topic's settings lets each kind of record go. */
export function soonestRemovals(all: readonly PartitionSettings[]) {
  const deleting = all.filter(({ cleanup }) => cleanup !== 'compact');
  const compacting = all.filter(({ cleanup }) => cleanup !== 'delete');
  return {
    anyMs: Math.min(...deleting.map((one) => (one.retentionBytes === undefined ? (one.retentionMs ?? Infinity) : 0))),
    supersededMs: Math.min(...compacting.map((one) => one.minCompactionLagMs)),
    tombstoneMs: Math.min(...compacting.map((one) => one.tombstoneRetentionMs)),
  };
}

/** Notes, by the true clock, whenever a replica's start moves on. */
export class StartWatch {
  readonly #seen: { host: string; name: string; startOffset: number; at: number }[] = [];
  readonly #highest = new Map<string, number>();
  readonly #cluster: Cluster;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    const look = () => {
      this.#look();
      cluster.clock.after(cluster.timeoutMs / 2, look);
    };
    look();
  }

  /** No replica may ever have given up a record that was younger than `leastMs`. */
  check(name: string, records: readonly { sentAt: number }[], leastMs: number) {
    this.#look();
    for (const { host, startOffset, at } of this.#seen.filter((one) => one.name === name)) {
      const ageMs = Math.round(at - records[startOffset - 1]!.sentAt);
      assert.ok(ageMs >= leastMs, `${host} removed ${name}:${startOffset - 1} after ${ageMs} ms, not ${leastMs}.`);
    }
  }

  #look() {
    for (const { host, logs } of this.#cluster.brokers) {
      for (const [name, { startOffset }] of logs) {
        if (startOffset <= (this.#highest.get(name) ?? 0)) continue;
        this.#highest.set(name, startOffset);
        this.#seen.push({ host, name, startOffset, at: this.#cluster.clock.elapsed() });
      }
    }
  }
}
