import { groupBy } from '../../../../util/collections.ts';

export interface Subscriber {
  readonly member: string;
  readonly topics: readonly string[];
}

export interface Assignable {
  readonly topic: string;
  /** Who has it, or is about to get it. */
  readonly holder: string | undefined;
  /** Whether the holder is reading it now, so that a move would pause it. */
  readonly settled: boolean;
}

interface Load {
  readonly member: string;
  count: number;
  /** Indexes of its partitions, by topic. Those at the end are the cheapest to move. */
  readonly held: Map<string, number[]>;
}

type Readers = ReadonlyMap<string, readonly Load[]>;

/**
 * Gives each partition's member, or `undefined` where nobody subscribes. The result is as even as the subscriptions
 * allow, and a partition leaves its holder only to make it more even.
 */
export function assign(subscribers: readonly Subscriber[], partitions: readonly Assignable[]): (string | undefined)[] {
  const loads = new Map<string, Load>();
  const readers = new Map<string, Load[]>();
  for (const { member, topics } of subscribers) {
    const load: Load = { member, count: 0, held: new Map(topics.map((topic) => [topic, []])) };
    loads.set(member, load);
    for (const topic of load.held.keys()) {
      if (!readers.has(topic)) readers.set(topic, []);
      readers.get(topic)!.push(load);
    }
  }

  const free: { topic: string; index: number }[] = [];
  for (const pass of [true, false]) {
    partitions.forEach(({ topic, holder, settled }, index) => {
      if (settled !== pass) return;
      const load = holder === undefined ? undefined : loads.get(holder);
      if (load?.held.has(topic)) give(load, topic, index);
      else if (readers.has(topic)) free.push({ topic, index });
    });
  }
  // Topics with the fewest readers go first, while those readers still have room.
  free.sort((a, b) => readers.get(a.topic)!.length - readers.get(b.topic)!.length);
  for (const { topic, index } of free) give(lightest(readers.get(topic)!, topic), topic, index);
  level(new Set(loads.values()), readers, partitions);

  const result = partitions.map((): string | undefined => undefined);
  for (const { member, held } of loads.values()) {
    for (const indexes of held.values()) for (const index of indexes) result[index] = member;
  }
  return result;
}

/** Kafka's `range`: the same member gets the same numbers of topics that have as many partitions, so that it can join them. */
export function assignByRange(
  subscribers: readonly (Subscriber & { readonly name?: string | undefined })[],
  partitions: readonly { readonly topic: string; readonly partition: number }[],
): (string | undefined)[] {
  const ordered = subscribers.toSorted((a, b) => ((a.name ?? a.member) < (b.name ?? b.member) ? -1 : 1));
  const readers = groupBy(
    ordered.flatMap(({ member, topics }) => topics.map((topic) => ({ member, topic }))),
    ({ topic }) => topic,
  );
  const byTopic = groupBy(partitions, ({ topic }) => topic);
  return partitions.map(({ topic, partition }) => {
    const among = readers.get(topic) ?? [];
    return among[Math.min(among.length - 1, Math.floor((partition * among.length) / byTopic.get(topic)!.length))]
      ?.member;
  });
}

function give(load: Load, topic: string, index: number): void {
  load.held.get(topic)!.push(index);
  load.count++;
}

/** Among equals it picks whoever has least of this topic, since topics differ in how busy they are. */
function lightest(loads: readonly Load[], topic: string): Load {
  return loads.reduce((best, load) => {
    const order = load.count - best.count || load.held.get(topic)!.length - best.held.get(topic)!.length;
    return order < 0 ? load : best;
  });
}

/** Takes from the busiest member for as long as someone with two fewer can be reached. */
function level(open: Set<Load>, readers: Readers, partitions: readonly Assignable[]): void {
  while (open.size > 1) {
    const busiest = [...open].reduce((best, load) => (load.count > best.count ? load : best));
    const { taker, givers } = findTaker(busiest, open, readers);
    if (!taker) {
      // All of these are within one of the busiest, and can pass nothing to the rest.
      for (const load of givers.keys()) open.delete(load);
      continue;
    }
    for (let to = taker; to !== busiest; to = givers.get(to)!) moveOne(givers.get(to)!, to, partitions);
  }
}

/** With different subscriptions, relief may need a chain: A passes a partition to B, and B another to C. */
function findTaker(busiest: Load, open: Set<Load>, readers: Readers): { taker?: Load; givers: Map<Load, Load> } {
  const givers = new Map([[busiest, busiest]]);
  const tried = new Set<string>();
  for (let ring = [busiest]; ring.length > 0;) {
    const next: Load[] = [];
    for (const giver of ring) {
      for (const [topic, indexes] of giver.held) {
        if (indexes.length === 0 || tried.has(topic)) continue;
        tried.add(topic);
        for (const reader of readers.get(topic)!) {
          if (givers.has(reader) || !open.has(reader)) continue;
          givers.set(reader, giver);
          next.push(reader);
        }
      }
    }
    const taker = next.reduce((best, load) => (load.count < best.count ? load : best), busiest);
    if (taker.count <= busiest.count - 2) return { taker, givers };
    ring = next;
  }
  return { givers };
}

function moveOne(from: Load, to: Load, partitions: readonly Assignable[]): void {
  let best = { topic: '', gain: -Infinity };
  for (const [topic, indexes] of from.held) {
    const theirs = to.held.get(topic);
    if (!theirs || indexes.length === 0) continue;
    const painless = !partitions[indexes.at(-1)!]!.settled;
    const gain = indexes.length - theirs.length + (painless ? 2 * partitions.length : 0);
    if (gain > best.gain) best = { topic, gain };
  }
  from.count--;
  give(to, best.topic, from.held.get(best.topic)!.pop()!);
}
