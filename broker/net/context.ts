import { collectGarbage } from '../system/collect-garbage.ts';
import type { NetMeter } from '../system/meter.ts';
import type { Logger } from '../system/system.ts';
import { InboundBudgets } from './inbound-budget.ts';
import type { InboundBudget } from './inbound-budget.ts';
import { LIMITS } from './limits.ts';
import type { Limits } from './limits.ts';
import { MemoryBudget } from './memory-budget.ts';
import { SliceSender } from './slice-sender.ts';
import type { Tls } from './tls.ts';

export interface NetOptions {
  readonly meter: NetMeter;
  readonly logger: Logger;
  /** False sends files by reading and writing. */
  readonly sendfile: boolean;
  readonly tls?: Tls | undefined;
  readonly limits?: Partial<Limits> | undefined;
}

/** What all of a broker's connections share, whichever port they came to. */
export interface NetContext extends NetOptions {
  readonly limits: Limits;
  /** That of the connection's identity. */
  readonly budget: InboundBudget;
  readonly budgets: InboundBudgets;
  readonly memory: MemoryBudget;
  readonly slices: SliceSender;
}

export function createNetContext(options: NetOptions): NetContext {
  const { meter, sendfile } = options;
  const limits = { ...LIMITS, ...options.limits };
  const memory = new MemoryBudget(
    limits.memoryBytes,
    (use) => meter.shortOfMemory(use),
    // The budget is a third of the process's allowance, so this is half of that.
    () => (process.memoryUsage.rss() > 1.5 * limits.memoryBytes ? collectGarbage() : undefined),
  );
  const budgets = new InboundBudgets(limits, memory);
  const { budget } = budgets.lease(undefined);
  return { ...options, limits, memory, budgets, budget, slices: new SliceSender(meter, sendfile) };
}
