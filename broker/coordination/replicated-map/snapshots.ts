import type { Entries } from './format.ts';

/** A snapshot starts once a replay would read twice the live records and this many more. */
const SLACK = 500;
/** The least that each round carries of a snapshot under way. */
const STEP = 200;

/**
 * Now and then every key is written again, a few with each round. A replay starts where the last whole pass began,
 * so loading takes time by the number of keys, however far behind compaction is.
 */
export class Snapshots {
  /** Where a replay may start once the rounds so far are written. */
  from: number;
  readonly #entries: Entries;
  #pass: { from: number; keys: Iterator<string> } | undefined;

  constructor(entries: Entries, from: number) {
    this.#entries = entries;
    this.from = from;
  }

  start(endOffset: number): void {
    this.#pass = { from: endOffset, keys: [...this.#entries.keys()].values() };
  }

  /** Adds a part of a snapshot, if one is due, to the keys of the round that will be written at `endOffset`. */
  extend(round: Set<string>, endOffset: number): void {
    if (!this.#pass && endOffset - this.from > 2 * this.#entries.size + SLACK) this.start(endOffset);
    for (let left = Math.max(STEP, round.size); this.#pass && left > 0; left--) {
      const next = this.#pass.keys.next();
      if (next.done) [this.from, this.#pass] = [this.#pass.from, undefined];
      else round.add(next.value);
    }
  }
}
