/** Up to this many logs, all are looked after at every tick. */
export const FEW_LOGS = 100;
const LONGEST_ROUND = 10;
/** For so many ticks after its end has moved, a log counts as busy. */
const BUSY_TICKS = 10;

/** Whose upkeep is looked at in a tick: every busy log's, and the idle ones' by turns, so that many cost little. */
export class Rota<T extends { readonly log: { readonly endOffset: number } }> {
  /** Whether the logs may use the volume otherwise than when this was last true. */
  changed = true;
  readonly #seen = new WeakMap<T, { endOffset: number; tick: number }>();
  readonly #turns = new Map<string, number>();
  #busy: T[] = [];
  #idle: T[] = [];
  #round = 1;
  #tick = 0;

  tick(logs: readonly T[], urgent: boolean): void {
    const tick = ++this.#tick;
    this.#round = urgent ? 1 : Math.min(Math.ceil(logs.length / FEW_LOGS) || 1, LONGEST_ROUND);
    [this.#busy, this.#idle] = [[], []];
    for (const each of logs) {
      const { endOffset } = each.log;
      let seen = this.#seen.get(each);
      if (seen?.endOffset !== endOffset) this.#seen.set(each, (seen = { endOffset, tick }));
      (this.#round === 1 || tick - seen.tick < BUSY_TICKS ? this.#busy : this.#idle).push(each);
    }
    this.changed = this.#busy.length > 0 || tick % this.#round === 0;
  }

  /** Each job has its own turns, so that one that runs for long passes nobody over. */
  take(job: string): T[] {
    const turn = this.#turns.get(job) ?? 0;
    this.#turns.set(job, turn + 1);
    return [...this.#busy, ...this.#idle.filter((_, index) => (index + turn) % this.#round === 0)];
  }
}
