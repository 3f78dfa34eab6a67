import { within } from '../../../util/clock.ts';
import { messageOf } from '../../../protocol/errors.ts';
import type { Partition } from '../../partition/partition.ts';
import type { Replica } from '../replica/replica.ts';
import { chooseSuccessor, handOverAt } from '../rules/election/hand-over.ts';
import type { Choice, Successor } from '../rules/election/hand-over.ts';
import { staying } from '../rules/statuses.ts';

interface Incumbent {
  readonly partition: Partition;
  diskHangs(now: number): boolean;
  successors(): Successor[];
}

/** Gives the leadership away when another in-sync replica should have it. The successor swaps itself in. */
export class HandOver {
  /** Set during an attempt, so that the successor has every record. */
  pausesWrites = false;
  readonly #replica: Replica;
  readonly #leader: Incumbent;
  #running: Promise<void> | undefined;
  #wanted: { to: number; since: number } | undefined;
  #triedAt = -Infinity;

  constructor(replica: Replica, leader: Incumbent) {
    this.#replica = replica;
    this.#leader = leader;
  }

  get idle(): boolean {
    return !this.#running && !this.#wanted;
  }

  /** Gives the attempt under way, if there is one. */
  tick(now: number): Promise<void> | undefined {
    if (this.#running) return this.#running;
    const { context, spec, log, state, retiring, timeoutMs } = this.#replica;
    const failing = retiring || this.#leader.diskHangs(now);
    const self = { broker: context.broker, failing, damaged: log.damaged.length > 0, full: log.full };
    const choice = chooseSuccessor(self, this.#leader.successors(), staying(spec), state.status?.minInSync);
    if (choice?.to !== this.#wanted?.to) this.#wanted = choice && { to: choice.to, since: now };
    if (!choice || !this.#wanted) return undefined;
    if (now < handOverAt(choice, self, { wantedAt: this.#wanted.since, triedAt: this.#triedAt, timeoutMs })) return;
    this.#running = this.#attempt(choice, timeoutMs).finally(() => {
      this.pausesWrites = false;
      this.#triedAt = context.system.clock.elapsed();
      this.#running = undefined;
    });
    return this.#running;
  }

  async #attempt({ to, drop, urgent }: Choice, timeoutMs: number): Promise<void> {
    const { context, entry, notes, log } = this.#replica;
    const { partition } = this.#leader;
    const { clock, logger } = context.system;
    try {
      // While the store is away an attempt can only pause writes, and cost the right to resume after a restart.
      if (!urgent) await entry.refresh();
      if (partition.ended.aborted) return;
      notes.withdraw();
      this.pausesWrites = true;
      await partition.waitForCommit(log.endOffset, timeoutMs / 8);
      const request = { ...entry.named, epoch: partition.epoch, dropLeader: drop };
      const answer = await within(clock, timeoutMs, context.peers.get(to).call('takeOver', request));
      // Adopting ends the leadership at once. Storing the status may take as long as a hung disk likes.
      if (answer?.reply.status) this.#replica.adopt(answer.reply.status).catch(() => undefined);
    } catch (error) {
      logger.warn({ partition: entry.name, to, error: messageOf(error) }, 'could not hand over the leadership');
    }
  }
}
