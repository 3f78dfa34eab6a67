import type { Limits } from './limits.ts';
import { LEVELS } from './memory-budget.ts';
import type { Account, MemoryBudget } from './memory-budget.ts';

/** A stream that is paused still takes one more read. */
const READ_AHEAD_BYTES = 64 * 1024;

/** One connection's part of the memory that received bytes take up. */
export class InboundShare {
  /** Bytes of a message that is still arriving. */
  arriving = 0;
  /** Bytes of whole messages that have not been answered. */
  pending = 0;
  /** Called when a share that was told to wait should ask again. */
  readonly wake: () => void;
  readonly account: Account;
  /** False for a socket that is read without a stream. */
  readsAhead = true;
  finishingTicks = 0;
  #aheadBytes = 0;

  constructor(account: Account, wake: () => void) {
    this.account = account;
    this.wake = wake;
  }

  resize(arriving: number, pending: number): void {
    this.account.add('arriving', arriving - this.arriving);
    this.account.add('unanswered', pending - this.pending);
    this.arriving = arriving;
    this.pending = pending;
  }

  setPaused(paused: boolean): void {
    const aheadBytes = paused && this.readsAhead ? READ_AHEAD_BYTES : 0;
    this.account.add('arriving', aheadBytes - this.#aheadBytes);
    this.#aheadBytes = aheadBytes;
  }
}

/** What the budgets of all identities have in common. */
interface Shared {
  readonly limits: Limits;
  readonly memory: MemoryBudget;
  bytes: number;
  /** How many budgets hold any. */
  busy: number;
}

/** Enough for a ping or a fetch. */
const SMALL_RESERVE_BYTES = 4096;
/** Of the memory budget, however much else it holds. */
const LEAST_PART = 1 / 16;

/** One budget for each identity, each an equal part of the whole, so that one that stalls holds up only itself. */
export class InboundBudgets {
  readonly #shared: Shared;
  readonly #byName = new Map<string | undefined, { budget: InboundBudget; users: number }>();

  constructor(limits: Limits, memory: MemoryBudget) {
    this.#shared = { limits, memory, bytes: 0, busy: 0 };
  }

  get bytes(): number {
    return this.#shared.bytes;
  }

  /** Callers without a name share one. */
  lease(name: string | undefined): { budget: InboundBudget; release: () => void } {
    const entry = this.#byName.get(name) ?? {
      budget: new InboundBudget(this.#shared, name !== undefined),
      users: 0,
    };
    this.#byName.set(name, entry);
    entry.users++;
    return { budget: entry.budget, release: () => void entry.users-- };
  }

  /** Forgets those that nothing uses. */
  tidy(): void {
    for (const [name, { budget, users }] of this.#byName)
      if (users === 0 && budget.bytes === 0) this.#byName.delete(name);
  }
}

/** Decides which connections may be read, so that received bytes stay bounded for each and for the broker. */
export class InboundBudget {
  readonly #shared: Shared;
  readonly #ofOneCaller: boolean;
  readonly #waiting = new Set<InboundShare>();
  #arriving = 0;
  #pending = 0;
  /** Half-received messages alone can fill the budget. Then one at a time gets to finish, or none ever would. */
  #finishing: InboundShare | undefined;

  constructor(shared: Shared, ofOneCaller: boolean) {
    this.#shared = shared;
    this.#ofOneCaller = ofOneCaller;
  }

  get bytes(): number {
    return this.#arriving + this.#pending;
  }

  get #limit(): number {
    const { limits, memory, bytes, busy } = this.#shared;
    const room = Math.max(LEVELS.roomy * memory.limit - (memory.bytes - bytes), LEAST_PART * memory.limit);
    return Math.min(limits.inboundBytes, room) / Math.max(1, busy);
  }

  /** Memory that is set aside for what has yet to arrive must leave room for those who do send. */
  mayReserve(bytes: number): boolean {
    return this.bytes < this.#limit && this.#arriving + bytes <= this.#limit / 4;
  }

  /** Call it once a tick. It says whether others have waited too long for the share's unfinished message. */
  overstays(share: InboundShare): boolean {
    share.finishingTicks = this.#finishing === share && this.#waiting.size > 0 ? share.finishingTicks + 1 : 0;
    return share.finishingTicks > this.#shared.limits.lastTurnTicks;
  }

  /** Records the share's new size, and says whether its connection may be read. */
  update(share: InboundShare, arriving: number, pending: number): boolean {
    const freed = arriving < share.arriving || pending < share.pending;
    if (this.#finishing === share && arriving < share.arriving) this.#finishing = undefined;
    const before = this.bytes;
    this.#arriving += arriving - share.arriving;
    this.#pending += pending - share.pending;
    this.#shared.bytes += this.bytes - before;
    this.#shared.busy += Math.sign(this.bytes) - Math.sign(before);
    share.resize(arriving, pending);
    if (freed) this.#wakeOthers(share);

    const { inboundBytesPerConnection, inboundReserveBytes } = this.#shared.limits;
    const full = pending >= inboundBytesPerConnection;
    // The reserve shields connections from other callers. It must not let one caller's many connections add up.
    const small = this.#ofOneCaller || this.#shared.memory.isAbove('bulk');
    const reserve = small ? Math.min(SMALL_RESERVE_BYTES, inboundReserveBytes) : inboundReserveBytes;
    const admitted = !full && ((pending === 0 && arriving <= reserve) || this.#admits(share));
    if (admitted || full) this.#waiting.delete(share);
    else this.#waiting.add(share);
    share.setPaused(!admitted);
    return admitted;
  }

  release(share: InboundShare): void {
    this.update(share, 0, 0);
  }

  #admits(share: InboundShare): boolean {
    if (this.bytes < this.#limit) return true;
    if (share.arriving > 0 && this.#mayFinishOne) this.#finishing = share;
    return this.#finishing === share;
  }

  get #mayFinishOne(): boolean {
    return this.#finishing === undefined && this.#pending < this.#limit / 2;
  }

  #wakeOthers(except: InboundShare): void {
    for (const share of this.#waiting) {
      if (this.bytes >= this.#limit && !this.#mayFinishOne) return;
      if (share !== except) share.wake();
    }
  }
}
