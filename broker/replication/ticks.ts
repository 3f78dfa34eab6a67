import type { Reply } from '../../protocol/messages/operations.ts';

/** Up to this many replicas, idle ones are looked at as often as ever. */
const FEW_REPLICAS = 50;
const MOST_SLOWDOWN = 20;

/** How many times less often an idle replica is looked at, so that all of them together cost little. */
export function slowdown(replicas: number): number {
  return Math.min(Math.max(1, replicas / FEW_REPLICAS), MOST_SLOWDOWN);
}

/** Which replicas need the next tick. One with nothing to do rests until it is woken, or its time is up. */
export class Ticks<T> {
  readonly awake = new Set<T>();
  /** Since when, the longest first. */
  readonly #resting = new Map<T, number>();

  add(replica: T): void {
    this.awake.add(replica);
  }

  delete(replica: T): void {
    this.awake.delete(replica);
    this.#resting.delete(replica);
  }

  rest(replica: T, now: number): void {
    if (this.awake.delete(replica)) this.#resting.set(replica, now);
  }

  wake(replica: T): void {
    if (this.#resting.delete(replica)) this.awake.add(replica);
  }

  /** Those that began to rest by this time. */
  restingSince(time: number): T[] {
    const found: T[] = [];
    for (const [replica, since] of this.#resting) {
      if (since > time) break;
      found.push(replica);
    }
    return found;
  }
}

/** The partitions that this broker vouches for as their leader. A peer is sent them only when they have changed. */
export class Vouched {
  readonly #epochs = new Map<string, number>();
  readonly #newId: () => string;
  #listId: string | undefined;

  constructor(newId: () => string) {
    this.#newId = newId;
  }

  set(name: string, epoch: number | undefined): void {
    if (this.#epochs.get(name) === epoch) return;
    if (epoch === undefined) this.#epochs.delete(name);
    else this.#epochs.set(name, epoch);
    this.#listId = undefined;
  }

  after(seen: string | undefined): Pick<Reply<'heartbeat'>, 'listId' | 'leading'> {
    const listId = (this.#listId ??= this.#newId());
    return {
      listId,
      leading: seen === listId ? undefined : [...this.#epochs].map(([name, epoch]) => ({ name, epoch })),
    };
  }
}
