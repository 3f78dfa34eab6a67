import type { PartitionSpec } from './partition.ts';
import type { ResolvedTopic } from './resolve.ts';

/** Where a broker's pod runs. */
export interface Site {
  readonly node?: string;
  readonly zone?: string;
}

export interface PlacementInput {
  readonly partitions: number;
  readonly replicas: number;
  readonly brokers: number;
  /** The brokers that hold each partition now. As few as possible are changed. */
  readonly current?: readonly (readonly number[] | undefined)[];
  /** By broker. Keeping a partition's replicas on different nodes and zones comes before evenness. */
  readonly sites?: readonly (Site | undefined)[];
  /** Brokers that are down. One gets or keeps a replica only if no other can take it. */
  readonly down?: ReadonlySet<number>;
  /** Where a tie starts, so that small topics on one broker set do not all begin at broker 0. */
  readonly first?: number;
}

/** How much a replica on `broker` would share the fate of those on `others`. A shared node is worse than a zone. */
function crowding(sites: PlacementInput['sites'], broker: number, others: readonly number[]): number {
  const site = sites?.[broker];
  if (!site) return 0;
  let total = 0;
  for (const other of others) {
    if (other === broker) continue;
    if (site.node !== undefined && site.node === sites[other]?.node) total += 100;
    if (site.zone !== undefined && site.zone === sites[other]?.zone) total += 1;
  }
  return total;
}

/** The brokers of each partition, preferred leader first. Placing its own result again changes nothing. */
export function place(input: PlacementInput): number[][] {
  const { partitions, brokers, current = [], sites, down, first = 0 } = input;
  const replicas = Math.min(input.replicas, brokers);
  const rows = Array.from({ length: partitions }, (_, p) => (current[p] ?? []).filter((broker) => broker < brokers));
  const load = new Array<number>(brokers).fill(0);
  for (const row of rows) for (const broker of row) load[broker]!++;

  /** Lower is better. The broker's own replica of this partition must not be counted in `load`. */
  const cost = (broker: number, others: readonly number[]): number =>
    down?.has(broker) ? Number.MAX_VALUE : crowding(sites, broker, others) * (partitions + 1) + load[broker]!;
  const cheapest = (others: readonly number[]): number => {
    let best = { broker: 0, cost: Infinity };
    for (let step = 0; step < brokers; step++) {
      const broker = (first + step) % brokers;
      const price = others.includes(broker) ? Infinity : cost(broker, others);
      if (price < best.cost) best = { broker, cost: price };
    }
    return best.broker;
  };

  for (const row of rows) {
    while (row.length > replicas) {
      const worst = row.reduce((a, b) => (cost(b, row) >= cost(a, row) ? b : a));
      row.splice(row.indexOf(worst), 1);
      load[worst]!--;
    }
    while (row.length < replicas) load[row[row.push(cheapest(row)) - 1]!]!++;
  }
  // Each change lowers the crowding, or keeps it and evens the load, so this ends. Followers go before leaders.
  for (let changed = true; changed;) {
    changed = false;
    for (let index = replicas - 1; index >= 0; index--) {
      for (const row of rows) {
        const held = row[index]!;
        const others = row.filter((broker) => broker !== held);
        load[held]!--;
        const best = cheapest(others);
        if (cost(best, others) < cost(held, others)) [row[index], changed] = [best, true];
        load[row[index]!]!++;
      }
    }
  }
  spreadLeaders(rows, brokers);
  return rows;
}

/** Reorders rows until no chain of hand-overs leads from a broker to one that leads at least two fewer. */
function spreadLeaders(rows: number[][], brokers: number): void {
  const led = Array.from({ length: brokers }, () => new Set<number[]>());
  for (const row of rows) led[row[0]!]!.add(row);

  const relieve = (source: number): boolean => {
    const reachedBy = new Map<number, number[] | undefined>([[source, undefined]]);
    for (const broker of reachedBy.keys()) {
      if (led[broker]!.size + 1 < led[source]!.size) {
        for (let to = broker, row = reachedBy.get(to); row; row = reachedBy.get(to)) {
          const from = row[0]!;
          row[row.indexOf(to)] = from;
          row[0] = to;
          led[from]!.delete(row);
          led[to]!.add(row);
          to = from;
        }
        return true;
      }
      for (const row of led[broker]!) {
        if (reachedBy.size === brokers) break;
        for (const next of row) if (!reachedBy.has(next)) reachedBy.set(next, row);
      }
    }
    return false;
  };
  for (let changed = true; changed;) {
    changed = false;
    for (let broker = 0; broker < brokers; broker++) while (relieve(broker)) changed = true;
  }
}

/** A number that follows from a topic's name, for `PlacementInput.first`. */
export function firstBrokerOf(topic: string, brokers: number): number {
  return [...topic].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 1_000_003, 0) % brokers;
}

export interface SpecOptions {
  readonly brokers: number;
  readonly topicId: string;
  /** The topic's stored partitions. They keep every replica they have, and gain some if they have too few. */
  readonly existing?: readonly PartitionSpec[];
}

/** The topic's partitions. Nothing is moved or dropped here: that takes several steps, which the operator makes. */
export function partitionSpecs(topic: ResolvedTopic, options: SpecOptions): PartitionSpec[] {
  const { brokers, topicId, existing = [] } = options;
  const stored = new Map(existing.map((spec) => [spec.partition, spec.replicas]));
  const partitions = existing.reduce((most, spec) => Math.max(most, spec.partitions), topic.partitions);
  const current = Array.from({ length: partitions }, (_, p) => stored.get(p)?.map(({ broker }) => broker));
  const first = firstBrokerOf(topic.name, brokers);
  return place({ partitions, replicas: topic.replicas, brokers, current, first }).map((row, partition) => {
    const kept = stored.get(partition) ?? [];
    const added = row.filter((broker) => !current[partition]?.includes(broker)).map((broker) => ({ broker }));
    const replicas = [...kept, ...added.slice(0, Math.max(0, topic.replicas - kept.length))];
    return { ...factsOf(topic, partition), topicId, partition, partitions, replicas };
  });
}

/** What each of a topic's partitions says of it. */
export function factsOf(
  topic: ResolvedTopic,
  partition: number,
): Omit<PartitionSpec, 'topicId' | 'partition' | 'partitions' | 'replicas'> {
  const { name, objectName, settings, stated, creation, declared } = topic;
  return {
    topic: name,
    settings,
    stated,
    ...(objectName !== name && { logTopic: objectName }),
    ...(creation !== undefined && { creation }),
    ...(partition === 0 && declared !== undefined && { declared }),
  };
}
