import { within } from '../../../util/clock.ts';
import { messageOf } from '../../../protocol/errors.ts';
import type { Leader } from './leader.ts';
import type { Successor } from '../../partition/leadership.ts';
import { successorsWithRoom } from '../rules/room.ts';
import { placeOf } from './role-context.ts';
import type { RoleContext } from './role-context.ts';
import { staying } from '../rules/statuses.ts';

/** In failover timeouts: how long the preferred broker must have kept up, and the wait after a failed attempt. */
const STEADY_TIMEOUTS = 2;
const RETRY_TIMEOUTS = 15;
/** Replicas tend to fill up together, so a full leader first lets its followers say so. */
const FULL_TIMEOUTS = 0.375;

interface Choice {
  readonly to: number;
  /** Whether this broker should leave the set in the same write. */
  readonly drop: boolean;
  readonly urgent: boolean;
}

/** Who should lead instead, if anyone. */
export function chooseSuccessor(
  self: { broker: number; failing: boolean; damaged: boolean; full?: boolean },
  successors: readonly Successor[],
  preferred: readonly number[],
  minInSync = 1,
): Choice | undefined {
  const rank = (broker: number): number => (preferred.includes(broker) ? preferred.indexOf(broker) : preferred.length);
  const ranked = successors.toSorted(
    (a, b) =>
      Number(b.intact) - Number(a.intact) ||
      Number(a.full === true) - Number(b.full === true) ||
      Number(b.reached) - Number(a.reached) ||
      rank(a.broker) - rank(b.broker),
  );
  const first = ranked[0];
  if (!first) return undefined;
  if (self.failing) return { to: first.broker, drop: true, urgent: true };
  if (self.damaged && first.intact) return { to: first.broker, drop: true, urgent: true };
  const roomy = self.full ? successorsWithRoom(ranked, minInSync)[0] : undefined;
  if (roomy) return { to: roomy.broker, drop: false, urgent: true };
  // A full successor would only hand it back.
  if (!first.reached || (first.full && !self.full)) return undefined;
  const isLeaving = !preferred.includes(self.broker) && preferred.includes(first.broker);
  if (isLeaving || (first.intact && !first.full && first.broker === preferred[0]))
    return { to: first.broker, drop: false, urgent: false };
  return undefined;
}

/** Gives the lead away when another member should have it. The successor swaps itself in. */
export class HandOver {
  readonly #seat: RoleContext;
  readonly #leader: Leader;
  #running: Promise<void> | undefined;
  #wanted: { to: number; since: number } | undefined;
  #triedAt = -Infinity;

  constructor(seat: RoleContext, leader: Leader) {
    this.#seat = seat;
    this.#leader = leader;
  }

  /** Gives the attempt under way, if there is one. */
  tick(now: number): Promise<void> | undefined {
    if (this.#running) return this.#running;
    const { context, entry, copy } = this.#seat;
    const timeoutMs = entry.spec.settings.failoverTimeoutMs;
    const failing = this.#seat.retiring() || this.#leader.diskHangs(now);
    const self = { broker: context.broker, failing, damaged: copy.log.damaged.length > 0, full: copy.log.full };
    const choice = chooseSuccessor(self, this.#leader.successors(), staying(entry.spec), copy.state.status?.minInSync);
    if (choice?.to !== this.#wanted?.to) this.#wanted = choice && { to: choice.to, since: now };
    if (!choice || !this.#wanted) return undefined;
    // Each attempt pauses writes, so one that failed is not repeated soon.
    const dueAt = choice.urgent
      ? this.#triedAt + timeoutMs / (failing ? 8 : 1)
      : Math.max(this.#wanted.since + STEADY_TIMEOUTS * timeoutMs, this.#triedAt + RETRY_TIMEOUTS * timeoutMs);
    if (now < dueAt) return undefined;
    if (self.full && !choice.drop && now < this.#wanted.since + FULL_TIMEOUTS * timeoutMs) return undefined;
    this.#running = this.#attempt(choice, timeoutMs).finally(() => {
      this.#leader.paused = false;
      this.#triedAt = context.system.clock.elapsed();
      this.#running = undefined;
    });
    return this.#running;
  }

  async #attempt({ to, drop, urgent }: Choice, timeoutMs: number): Promise<void> {
    const { context, entry, notes } = this.#seat;
    const { clock, logger } = context.system;
    try {
      // While the store is away an attempt can only pause writes, and cost the right to resume after a restart.
      if (!urgent) await entry.refresh();
      if (this.#leader.ended.aborted) return;
      notes.withdraw();
      this.#leader.paused = true;
      await this.#leader.drain(timeoutMs / 8);
      const request = { ...placeOf(entry.spec, context.broker), epoch: this.#leader.epoch, dropLeader: drop };
      const answer = await within(clock, timeoutMs, context.peers.get(to).call('takeOver', request));
      // Adopting ends the lead at once. Storing the status may take as long as a hung disk likes.
      if (answer?.reply.status) this.#seat.adopt(answer.reply.status).catch(() => undefined);
    } catch (error) {
      logger.warn({ partition: entry.name, to, error: messageOf(error) }, 'could not hand over the lead');
    }
  }
}
