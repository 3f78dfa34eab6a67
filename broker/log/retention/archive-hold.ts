import type { Given } from '../parts.ts';

type Needs = Given<'settings' | 'space', { segments: 'all' | 'at' }>;

/** Keeps retention and compaction away from what the archive does not hold yet. */
export class ArchiveHold {
  readonly #needs: Needs;
  #offset = 0;
  #early = false;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  /** Nothing from here on may be removed. */
  get offset(): number {
    return this.#needs.settings().archive ? this.#offset : Infinity;
  }

  /** Where a volume that is short of room has the log start. The archive serves the rest. */
  get earlyStart(): number {
    const { segments, settings, space } = this.#needs;
    const drops = this.#early && space.wantsRoom && settings().archive?.keepLocalMs !== undefined;
    return drops ? segments.all[segments.all.length >> 1]!.baseOffset : 0;
  }

  /** Says whether that is a step back. */
  allow(offset: number, early: boolean): boolean {
    const before = this.offset;
    [this.#offset, this.#early] = [offset, early];
    return this.offset < before;
  }

  /** How far a log may start that would start at `offset`. The hold itself may lie inside a batch. */
  limit(offset: number): number {
    return offset <= this.offset ? offset : this.#needs.segments.at(this.offset).baseOffset;
  }
}
