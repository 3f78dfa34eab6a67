import type { ConsumedRecord } from '../../../client/consumer/consumed-batch.ts';
import type { WorkHandler } from '../../../client/work/options.ts';
import { sleep } from '../../../util/clock.ts';
import type { Clock } from '../../../util/clock.ts';
import type { Random } from '../../support/random.ts';
import type { GroupLedger } from './group-ledger.ts';

export const DEAD_LETTERS = 'dead';
export const ATTEMPTS = 3;
const KEYS = 3;

/** Each value names the one before it of its key and partition, so that a handler can check the order by itself. */
export class WorkLedger {
  /** By `GROUP VALUE`: what must be in the dead-letter topic in the end. */
  readonly poisoned = new Set<string>();
  readonly #ledger: GroupLedger;
  readonly #fail: (message: string) => void;
  readonly #last = new Map<string, number>();
  /** As `GROUP NUMBER` and `GROUP PARTITION:OFFSET`. */
  readonly #done = new Set<string>();

  constructor(ledger: GroupLedger, fail: (message: string) => void) {
    this.#ledger = ledger;
    this.#fail = fail;
  }

  record(partition: number, number: number, random: Random) {
    const key = `${partition}-${random.int(1, KEYS)}`;
    const value = JSON.stringify({ number, after: this.#last.get(key), poison: random.chance(0.05) });
    this.#last.set(key, number);
    return { partition, key, value };
  }

  /** For one member. `delayMs` gives how long the next call takes. */
  handler(group: string, clock: Clock, random: Random, delayMs: () => number): WorkHandler {
    const running = new Set<string>();
    return async (record, { signal, attempt }) => {
      const { number, after, poison } = record.json() as { number: number; after?: number; poison: boolean };
      const key = record.keyText()!;
      if (running.has(key)) this.#fail(`${group} has two handlers at once for key ${key}.`);
      if (after !== undefined && !this.#done.has(`${group} ${after}`)) {
        this.#fail(`${group} began record ${number} of key ${key} before record ${after} was done.`);
      }
      running.add(key);
      await sleep(clock, delayMs());
      running.delete(key);
      // Returning early, as well as throwing, must not count once the signal has aborted.
      if (signal.aborted) return random.chance(0.5) ? undefined : signal.throwIfAborted();
      if (attempt < ATTEMPTS && (poison || random.chance(0.1))) throw new Error('try again');
      this.#finish(group, number, record);
      if (!poison) return;
      this.poisoned.add(`${group} ${record.text()}`);
      throw new Error('poison');
    };
  }

  /** The group's ledger hears of records in order, and refuses a commit beyond those. */
  #finish(group: string, number: number, { partition, offset }: ConsumedRecord) {
    this.#done.add(`${group} ${number}`).add(`${group} ${partition}:${offset}`);
    const history = this.#ledger.history(group, partition);
    while (this.#done.has(`${group} ${partition}:${history.handled}`)) history.handled++;
  }
}
