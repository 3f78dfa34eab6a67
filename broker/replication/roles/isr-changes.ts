import { sleep } from '../../../util/clock.ts';
import { messageOf } from '../../../protocol/errors.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition } from '../../store/store.ts';
import type { Replica } from '../replica/replica.ts';
import { isUsable, sameStatus } from '../rules/statuses.ts';

interface Proposer {
  readonly partition: { readonly ended: AbortSignal };
  readonly status: PartitionStatus;
  /** The status to write, decided on what holds at the moment of the call. */
  revised(spec: PartitionSpec): PartitionStatus | undefined;
  advance(): void;
}

/** Writes a leader's changes of the ISR to the store, one at a time, and finds out each one's fate. */
export class IsrChanges {
  readonly #replica: Replica;
  readonly #leader: Proposer;
  #running: Promise<void> | undefined;
  #startedAt = 0;
  #proposed: PartitionStatus | undefined;

  constructor(replica: Replica, leader: Proposer) {
    this.#replica = replica;
    this.#leader = leader;
  }

  /** Sent, and not yet known to have landed or to be unable to. */
  get proposed(): PartitionStatus | undefined {
    return this.#proposed;
  }

  get idle(): boolean {
    return !this.#running;
  }

  /** Whether the change under way has taken so long that the store must be out of reach. */
  stuck(now: number): boolean {
    return this.#running !== undefined && now - this.#startedAt > this.#replica.timeoutMs / 2;
  }

  /** Starts the change that is due, if any. Resolves when the one under way is over. */
  review(): Promise<void> | undefined {
    if (this.#running || !this.#leader.revised(this.#replica.spec)) return this.#running;
    this.#startedAt = this.#replica.context.system.clock.elapsed();
    this.#running = this.#change()
      // It rejects only when the leadership ends.
      .catch(() => undefined)
      .finally(() => (this.#running = undefined));
    return this.#running;
  }

  async #change(): Promise<void> {
    const { entry } = this.#replica;
    const current = (stored?: StoredPartition): StoredPartition | undefined =>
      sameStatus(stored?.status, this.#leader.status) ? stored : undefined;
    const seen = current(entry.stored) ?? (await this.#persist(async () => current(await entry.refresh())));
    const next = this.#leader.revised(seen.spec);
    if (!next) return;

    for (const { broker } of next.inSync) this.#replica.notes.add('voters', broker);
    this.#proposed = next;
    // Repeating the same swap forces the version to move: if not by this write, then by the one that is late.
    await this.#persist(async () => {
      const status = ((await entry.swap(seen, next)) ?? (await entry.refresh()))?.status;
      if (!isUsable(status, this.#replica.state)) return undefined;
      await this.#replica.adopt(status);
      return status;
    });
    this.#proposed = undefined;
    this.#leader.advance();
  }

  /** Tries until there is a result, or the leadership ends. */
  async #persist<T>(attempt: () => Promise<T | undefined>): Promise<T> {
    const { context, name } = this.#replica;
    const { ended } = this.#leader.partition;
    const { clock, logger } = context.system;
    for (let tries = 1; ; tries++) {
      try {
        const result = await attempt();
        ended.throwIfAborted();
        if (result !== undefined) return result;
      } catch (error) {
        ended.throwIfAborted();
        if (tries === 1) logger.warn({ partition: name, error: messageOf(error) }, 'cannot change the ISR');
      }
      await sleep(clock, (Math.min(tries, 10) * this.#replica.timeoutMs) / 20, ended);
    }
  }
}
