/** To whom, and when, a working leader gives its leadership away. */

/** In failover timeouts: how long the preferred broker must have kept up, and the wait after a failed attempt. */
const STEADY_TIMEOUTS = 2;
const RETRY_TIMEOUTS = 15;
/** Replicas tend to fill up together, so a full leader first lets its followers say so. */
const FULL_TIMEOUTS = 0.375;

/** An in-sync follower that could be handed the leadership. */
export interface Successor {
  readonly broker: number;
  /** Its log is free of damage. */
  readonly intact: boolean;
  /** The other followers can reach it. Otherwise its epoch would stall until they were dropped from the ISR. */
  readonly reached: boolean;
  /** Whether its volume refuses the partition's records. Brokers of release 0.1.0 do not say. */
  readonly full?: boolean | undefined;
}

export interface Choice {
  readonly to: number;
  /** Whether this broker should leave the ISR in the same write. */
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
  // Leadership stays where it is unless writes could go on without the full replicas.
  const couldWrite = self.full && ranked.filter(({ full }) => full !== true).length >= minInSync;
  const roomy = couldWrite && ranked.find(({ full, intact }) => full === false && intact);
  if (roomy) return { to: roomy.broker, drop: false, urgent: true };
  // A full successor would only hand it back.
  if (!first.reached || (first.full && !self.full)) return undefined;
  const isLeaving = !preferred.includes(self.broker) && preferred.includes(first.broker);
  if (isLeaving || (first.intact && !first.full && first.broker === preferred[0]))
    return { to: first.broker, drop: false, urgent: false };
  return undefined;
}

/** When to try a choice that has stood since `wantedAt`. Attempts pause writes, so a failed one is not soon repeated. */
export function handOverAt(
  { urgent, drop }: Choice,
  self: { failing: boolean; full: boolean },
  { wantedAt, triedAt, timeoutMs }: { wantedAt: number; triedAt: number; timeoutMs: number },
): number {
  const dueAt = urgent
    ? triedAt + timeoutMs / (self.failing ? 8 : 1)
    : Math.max(wantedAt + STEADY_TIMEOUTS * timeoutMs, triedAt + RETRY_TIMEOUTS * timeoutMs);
  return self.full && !drop ? Math.max(dueAt, wantedAt + FULL_TIMEOUTS * timeoutMs) : dueAt;
}
