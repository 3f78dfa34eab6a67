import type { LogState } from '../state/log-state.ts';

/** Follows up on one log's failed reads: it has their segments checked, and later sees if the disk has recovered. */
export class Rereading {
  readonly #state: LogState;
  #dueAt = 0;

  constructor(state: LogState) {
    this.#state = state;
  }

  isDue(): boolean {
    const { access, stopped } = this.#state;
    return !stopped && (access.suspects.size > 0 || this.#retryIsDue());
  }

  async run(): Promise<void> {
    const state = this.#state;
    const { access, context, segments } = state;
    for (const segment of [...access.suspects]) {
      await access.check(segment).finally(() => access.suspects.delete(segment));
    }
    if (!this.#retryIsDue()) return;
    this.#dueAt = context.clock.elapsed() + context.tunables.rereadMs;
    for (const segment of segments.all.filter(({ damage }) => damage.length > 0)) {
      // Compaction has passed it over, so it may hold values that later records supersede.
      await access.reread(segment, () => state.forgetCompaction(segment.baseOffset));
    }
  }

  #retryIsDue(): boolean {
    const { context, segments } = this.#state;
    return segments.firstDamaged !== undefined && context.clock.elapsed() >= this.#dueAt;
  }
}
