import type { LogTunables } from '../tunables.ts';

/** One log's producers, as the budget sees them. */
export interface ProducerShare {
  readonly producers: number;
  readonly entries: number;
  /** For how long its quietest producer has been silent, or -1 if it has none that may be forgotten. */
  readonly longestSilenceMs: number;
  forgetQuietest(): void;
  /** Drops some of the batches that are not their producers' latest. */
  thin(): void;
}

type Tunables = Pick<LogTunables, 'maxProducers' | 'sharedProducers' | 'reservedProducers' | 'producerSilenceMs'>;

/** Entries for each producer that there is room for. Most of a crowd need one, and a busy producer seventeen. */
const ENTRIES_PER_PRODUCER = 1.5;
/** However small the bounds on producers are. */
const LEAST_ENTRIES = 4096;

const forgettable = ({ producers, longestSilenceMs }: ProducerShare): number => (longestSilenceMs < 0 ? 0 : producers);

/** Bounds the producers that all logs of a broker remember together. One that writes to two logs counts twice. */
export class ProducerBudget {
  readonly #tunables: Tunables;
  readonly #counted = new Map<ProducerShare, { producers: number; entries: number }>();
  #producers = 0;
  #entries = 0;

  constructor(tunables: Tunables) {
    this.#tunables = tunables;
  }

  get limit(): number {
    return this.#tunables.sharedProducers + this.#tunables.reservedProducers * this.#counted.size;
  }

  join(share: ProducerShare): void {
    this.#counted.set(share, { producers: 0, entries: 0 });
    this.grew(share);
  }

  leave(share: ProducerShare): void {
    this.#count(share, { producers: 0, entries: 0 });
    this.#counted.delete(share);
  }

  /** Whether a leader may take on one more producer. `grew` then makes the room. */
  hasRoom(share: ProducerShare): boolean {
    const { maxProducers, reservedProducers, producerSilenceMs } = this.#tunables;
    if (share.producers >= maxProducers) return share.longestSilenceMs > producerSilenceMs;
    return share.producers < reservedProducers || this.#producers < this.limit || this.#silent() !== undefined;
  }

  shrank(share: ProducerShare): void {
    this.#count(share, share);
  }

  /**
   * A follower cannot refuse what its leaders took, so it may pass the limit. Only at twice that, which takes a long
   * history copied at once, does it forget producers that seem to be active.
   */
  grew(share: ProducerShare): void {
    while (share.producers > this.#tunables.maxProducers && share.longestSilenceMs >= 0) share.forgetQuietest();
    let added = this.#count(share, share);
    for (; added > 0 && this.#producers > this.limit; added--) {
      const loser = this.#silent() ?? (this.#producers > 2 * this.limit && this.#most(forgettable));
      if (!loser) break;
      loser.forgetQuietest();
    }
    while (this.#entries > Math.max(ENTRIES_PER_PRODUCER * Math.max(this.limit, this.#producers), LEAST_ENTRIES)) {
      this.#most(({ entries, producers }) => entries - producers)!.thin();
    }
  }

  /** Gives the producers that it has gained. A log that is still being recovered does not count. */
  #count(share: ProducerShare, { producers, entries }: { producers: number; entries: number }): number {
    const counted = this.#counted.get(share);
    if (!counted) return 0;
    const added = producers - counted.producers;
    this.#producers += added;
    this.#entries += entries - counted.entries;
    counted.producers = producers;
    counted.entries = entries;
    return added;
  }

  #silent(): ProducerShare | undefined {
    const quietest = this.#most(({ longestSilenceMs }) => longestSilenceMs);
    return quietest && quietest.longestSilenceMs > this.#tunables.producerSilenceMs ? quietest : undefined;
  }

  #most(measure: (share: ProducerShare) => number): ProducerShare | undefined {
    let [found, most]: [ProducerShare | undefined, number] = [undefined, 0];
    for (const share of this.#counted.keys()) {
      const value = measure(share);
      if (value > most) [found, most] = [share, value];
    }
    return found;
  }
}
