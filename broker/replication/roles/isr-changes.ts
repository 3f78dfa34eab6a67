import { sleep } from '../../../util/clock.ts';
import { messageOf } from '../../../protocol/errors.ts';
import type { PartitionSpec, PartitionStatus, StoredPartition } from '../../store/store.ts';
import type { RoleContext } from './role-context.ts';
import { isUsable, sameStatus } from '../rules/statuses.ts';

interface Proposer {
  readonly ended: AbortSignal;
  status(): PartitionStatus;
  /** The status to write, decided on what holds at the moment of the call. */
  decide(spec: PartitionSpec): PartitionStatus | undefined;
  settled(): void;
}

/** Writes a leader's changes of the in-sync set to the store, one at a time, and finds out each one's fate. */
export class IsrChanges {
  readonly #seat: RoleContext;
  readonly #leader: Proposer;
  #running: Promise<void> | undefined;
  #startedAt = 0;
  #proposed: PartitionStatus | undefined;

  constructor(seat: RoleContext, leader: Proposer) {
    this.#seat = seat;
    this.#leader = leader;
  }

  /** Sent, and not yet known to have landed or to be unable to. */
  get proposed(): PartitionStatus | undefined {
    return this.#proposed;
  }

  /** Whether the change under way has taken so long that the store must be out of reach. */
  stuck(now: number): boolean {
    return this.#running !== undefined && now - this.#startedAt > this.#seat.entry.spec.settings.failoverTimeoutMs / 2;
  }

  /** Starts the change that is due, if any. Resolves when the one under way is over. */
  review(): Promise<void> | undefined {
    if (this.#running || !this.#leader.decide(this.#seat.entry.spec)) return this.#running;
    this.#startedAt = this.#seat.context.system.clock.elapsed();
    this.#running = this.#change()
      // It rejects only when the leadership ends.
      .catch(() => undefined)
      .finally(() => (this.#running = undefined));
    return this.#running;
  }

  async #change(): Promise<void> {
    const { entry } = this.#seat;
    const current = (stored?: StoredPartition): StoredPartition | undefined =>
      sameStatus(stored?.status, this.#leader.status()) ? stored : undefined;
    const seen = current(entry.stored) ?? (await this.#persist(async () => current(await entry.refresh())));
    const next = this.#leader.decide(seen.spec);
    if (!next) return;

    for (const { broker } of next.inSync) this.#seat.notes.add('voters', broker);
    this.#proposed = next;
    // Repeating the same swap forces the version to move: if not by this write, then by the one that is late.
    await this.#persist(async () => {
      const status = ((await entry.swap(seen, next)) ?? (await entry.refresh()))?.status;
      if (!isUsable(status, this.#seat.copy.state)) return undefined;
      await this.#seat.adopt(status);
      return status;
    });
    this.#proposed = undefined;
    this.#leader.settled();
  }

  /** Tries until there is a result, or the leadership ends. */
  async #persist<T>(attempt: () => Promise<T | undefined>): Promise<T> {
    const { context, entry } = this.#seat;
    const { clock, logger } = context.system;
    for (let tries = 1; ; tries++) {
      try {
        const result = await attempt();
        this.#leader.ended.throwIfAborted();
        if (result !== undefined) return result;
      } catch (error) {
        this.#leader.ended.throwIfAborted();
        if (tries === 1)
          logger.warn({ partition: entry.name, error: messageOf(error) }, 'cannot change the in-sync set');
      }
      await sleep(clock, (Math.min(tries, 10) * entry.spec.settings.failoverTimeoutMs) / 20, this.#leader.ended);
    }
  }
}
