/** When a fetch waits and what it reads: for consumers and followers, over one partition or many, from any listener. */
import { sleep } from '../../../util/clock.ts';
import { waitForNews } from '../../partition/waiting.ts';
import type { PartitionFetch } from '../../partition/waiting.ts';
import type { Cancellation, Session } from '../session.ts';
import { ReplyBudget } from './reply-budget.ts';
import type { Share } from './reply-budget.ts';

const READS_AT_ONCE = 16;
/** A read that finds nothing never waits, so thousands of them would hold up the event loop. */
const READS_PER_TURN = 256;
/** Under a quota or on a busy disk, a reply goes out unfilled, or its client would give up on it and ask again. */
const SLOW_READ_MS = 500;

export interface FetchLimits {
  /** Without it, any news ends the wait. */
  readonly minBytes?: number;
  readonly maxBytes: number;
  readonly waitMs: number;
}

/** How many of one reader's reads may run together. It grows while they are quick. */
export interface Pace {
  width: number;
}

const read = ({ partition, maxBytes }: Share): Promise<PartitionFetch['found']> =>
  Promise.resolve(partition.read(maxBytes));

/**
 * Leaves in each partition what it has `found`, once there are `minBytes` in all, the reply is full, a partition has
 * failed, the time is up or the wait is cancelled. A partition without news costs no read.
 */
export async function fetchAll(
  session: Session,
  partitions: readonly PartitionFetch[],
  { minBytes = 0, maxBytes, waitMs }: FetchLimits,
  cancellation: Cancellation,
  pace: Pace = { width: 1 },
): Promise<Pick<ReplyBudget, 'bytes' | 'failed'>> {
  const { clock } = session.context.system;
  const deadline = clock.elapsed() + waitMs;
  for (let leftMs = waitMs; ;) {
    const waiting = waitForNews(clock, partitions, leftMs, cancellation);
    if (waiting) await waiting;
    const reply = new ReplyBudget(partitions, maxBytes);
    const startedAt = clock.elapsed();
    for (let pauseAt = READS_PER_TURN; !reply.done;) {
      if (reply.served >= pauseAt) {
        pauseAt += READS_PER_TURN;
        await sleep(clock, 0);
      }
      const round = reply.nextRound(pace.width);
      if (round.length === 1) reply.take(round[0]!, await read(round[0]!));
      else (await Promise.all(round.map(read))).forEach((found, index) => reply.take(round[index]!, found));
      if (reply.bytes === 0) continue;
      const slow = clock.elapsed() - startedAt > SLOW_READ_MS;
      pace.width = slow ? 1 : Math.min(pace.width + 1, READS_AT_ONCE);
      reply.full ||= slow;
    }
    leftMs = Math.ceil(deadline - clock.elapsed());
    if (reply.bytes >= minBytes || reply.full || reply.failed || leftMs <= 0 || cancellation.cancelled) return reply;
  }
}
