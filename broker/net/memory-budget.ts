import type { EventEmitter } from 'node:events';
import { LogtopicError } from '../../protocol/errors.ts';
import { PRICES } from './prices.ts';
import { tally, WorkQueue } from './work-queue.ts';
import type { Reservation } from './work-queue.ts';

/** What callers can make a broker hold. */
const USES = ['connections', 'requests', 'arriving', 'unanswered', 'unsent', 'json', 'groups'] as const;
export type Use = (typeof USES)[number];

/** The caller that the other brokers of the set count as. It is also the name in their tokens. */
export const REPLICAS = 'replica';

/** How full the budget may be, as a fraction, for whom. The less an asker holds, the longer it is served. */
export const LEVELS = {
  /** Beyond it, fewer received bytes are buffered. */
  roomy: 8 / 16,
  bulk: 10 / 16,
  modest: 11 / 16,
  afterShedding: 12 / 16,
  /** Beyond it, the connections that hold the most are ended. */
  shedding: 13 / 16,
  lightUse: 14 / 16,
  lightCaller: 15 / 16,
};

const MODEST_BYTES = 1024 * 1024;
const GROUPS_PART = 1 / 2;
const LIGHT_USE = 1 / 8;
const LIGHT_CALLER = 1 / 16;
/** Ending a connection for less than this would gain too little. */
const SHED_FROM_BYTES = 4096;
const SHED_STEP = 1 / 128;
const GARBAGE_STEP = 1 / 8;

/** One connection's part of the budget, or that of something which connections share. */
export class Account {
  readonly budget: MemoryBudget;
  /** An identity or, where the broker asks for no token, an address. */
  caller: string;
  bytes = 0;
  /** The part that ending the connection frees at once. */
  sheddable = 0;
  /** Ends the connection, without waiting for the peer. */
  shed: (() => void) | undefined;

  constructor(budget: MemoryBudget, caller: string) {
    this.budget = budget;
    this.caller = caller;
  }

  /** Asks for memory that is yet to be used. */
  take(use: Use, bytes: number): boolean {
    if (!this.budget.allows(this, use, bytes)) return false;
    this.add(use, bytes);
    return true;
  }

  /** Pays for a connection until `carrier` emits `close`. Throws OVERLOADED if there is no room for it. */
  payUntilClosed(carrier: EventEmitter, price: number): void {
    if (!this.take('connections', price)) throw this.budget.refuse('connections');
    carrier.once('close', () => this.add('connections', -price));
  }

  /** After `take` has failed, for one request at a time, so that a crowd slows a connection but does not stop it. */
  takeOne(bytes: number): boolean {
    const { budget } = this;
    const spare = bytes <= MODEST_BYTES && budget.bytes + bytes <= LEVELS.shedding * budget.limit;
    if (bytes > PRICES.request && !spare) return false;
    this.add('requests', bytes);
    return true;
  }

  /** Counts memory that is in use already. A negative number gives it back. */
  add(use: Use, bytes: number): void {
    if (bytes !== 0) this.budget.record(this, use, bytes);
  }
}

/**
 * The one bound on all that callers make a broker hold. What can be refused is asked for with `take`. What cannot, such
 * as bytes that have been read, is counted with `add`, and if that overfills the budget the largest holders are ended.
 */
export class MemoryBudget {
  readonly limit: number;
  readonly work: WorkQueue;
  /** All refusals share it, since a flood of them must cost little. */
  readonly refusal: LogtopicError;
  readonly #byUse = Object.fromEntries(USES.map((use) => [use, 0])) as Record<Use, number>;
  readonly #byCaller = new Map<string, number>();
  readonly #sheddable = new Set<Account>();
  readonly #refused: (what: string) => void;
  readonly #littered: (() => void) | undefined;
  #bytes = 0;
  #speedBytes = 0;
  #garbageBytes = 0;
  /** Looking for connections to end takes time, so it is done again only after some growth. */
  #shedAbove = 0;

  /** `littered` is called when large jobs and ended connections have left much to collect. */
  constructor(limit: number, refused: (what: string) => void, littered?: () => void) {
    this.limit = limit;
    this.#littered = littered;
    this.#refused = refused;
    const message = `The broker is short of memory: its callers may hold ${Math.round(limit / 2 ** 20)} MiB. Try again later.`;
    this.refusal = new LogtopicError('OVERLOADED', message, { details: { memoryBudget: limit } });
    this.work = new WorkQueue({
      limit,
      room: () => LEVELS.bulk * limit - this.#bytes,
      roomAlone: () => limit - this.#bytes + this.#byUse.arriving + this.#byUse.unanswered,
      refuse: () => this.refuse('work'),
      finished: (bytes) => this.#discard(bytes),
    });
  }

  /** Without what is reserved for work. */
  get bytes(): number {
    return this.#bytes;
  }

  get usage(): Readonly<Record<Use | 'work', number>> {
    return { ...this.#byUse, work: this.work.bytes };
  }

  isAbove(level: keyof typeof LEVELS): boolean {
    return this.#bytes > LEVELS[level] * this.limit;
  }

  open(caller: string): Account {
    return new Account(this, caller);
  }

  /** What groups store outlasts every connection, so it gets only a part of the budget. */
  forGroups(): { add(bytes: number): void; require(bytes: number, forExisting: boolean): void } {
    const account = this.open('groups');
    return {
      add: (bytes) => account.add('groups', bytes),
      require: (bytes, forExisting) => {
        const most = (forExisting ? GROUPS_PART * 1.1 : GROUPS_PART) * this.limit;
        if (account.bytes + bytes > most || this.#bytes + bytes > LEVELS.lightUse * this.limit)
          throw this.refuse('groups');
      },
    };
  }

  /** For a reply that may hold all that groups store, as objects and again as bytes. It always fits beside them. */
  reserveForGroups({ caller }: Account): Reservation {
    return this.work.reserve(caller, Math.min(3 * this.#byUse.groups, (GROUPS_PART * this.limit * 3) / 4));
  }

  /** For a buffer that a connection can do without. Unless it is refused, the result gives the memory back. */
  takeForSpeed(account: Account, bytes: number): (() => void) | undefined {
    const spare = account.caller === REPLICAS || this.#speedBytes + bytes <= LIGHT_USE * this.limit;
    if (!spare || !account.take('connections', bytes)) return undefined;
    this.#speedBytes += bytes;
    return () => {
      this.#speedBytes -= bytes;
      account.add('connections', -bytes);
    };
  }

  /** For a connection that has shown who it is. */
  reassign(account: Account, caller: string): void {
    tally(this.#byCaller, account.caller, -account.bytes);
    tally(this.#byCaller, (account.caller = caller), account.bytes);
  }

  /** Counts a refusal, and gives the error for it. */
  refuse(what: Use | 'work'): LogtopicError {
    this.#refused(what);
    return this.refusal;
  }

  /** Judges by what the account, its caller, the use and the whole would hold with these bytes more. */
  allows({ caller, bytes: held }: Account, use: Use, bytes: number): boolean {
    const { limit } = this;
    const total = this.#bytes + bytes;
    if (caller === REPLICAS) return total <= limit;
    // What is reserved for work passes by itself, so it counts only against those who hold much.
    if (held + bytes > MODEST_BYTES) return total + this.work.bytes <= LEVELS.bulk * limit;
    if ((this.#byCaller.get(caller) ?? 0) + bytes <= LIGHT_CALLER * limit) return total <= LEVELS.lightCaller * limit;
    if (this.#byUse[use] + bytes <= LIGHT_USE * limit) return total <= LEVELS.lightUse * limit;
    return total <= LEVELS.modest * limit;
  }

  /** Whether more of an account's writes may be taken in. They are otherwise slowed, not refused, to keep their order. */
  takesWrites(account: Account): boolean {
    if (!this.isAbove('shedding')) return true;
    const isLight = (this.#byCaller.get(account.caller) ?? 0) <= LIGHT_CALLER * this.limit;
    return this.#bytes <= this.limit && (isLight || this.#byUse.unanswered <= LIGHT_USE * this.limit);
  }

  record(account: Account, use: Use, bytes: number): void {
    account.bytes += bytes;
    this.#bytes += bytes;
    this.#byUse[use] += bytes;
    tally(this.#byCaller, account.caller, bytes);
    if (use === 'arriving' || use === 'unsent') {
      const was = account.sheddable > SHED_FROM_BYTES;
      const is = (account.sheddable += bytes) > SHED_FROM_BYTES;
      if (is && !was) this.#sheddable.add(account);
      else if (was && !is) this.#sheddable.delete(account);
    }
    if (this.#shedAbove === Infinity) return;
    if (bytes < 0) this.#shedAbove = Math.min(this.#shedAbove, this.#bytes + this.limit * SHED_STEP);
    if (this.#bytes <= this.#shedAbove || !this.isAbove('shedding')) return;
    this.#shedAbove = Infinity;
    // Not at once, since the caller may be in the middle of a write.
    queueMicrotask(() => this.#shed());
  }

  #discard(bytes: number): void {
    if ((this.#garbageBytes += bytes) < GARBAGE_STEP * this.limit) return;
    this.#garbageBytes = 0;
    this.#littered?.();
  }

  #shed(): void {
    this.#shedAbove = this.#bytes + this.limit * SHED_STEP;
    const weight = ({ caller }: Account): number => (caller === REPLICAS ? 0 : (this.#byCaller.get(caller) ?? 0));
    const isHeavy = (account: Account): boolean =>
      this.#bytes > this.limit || weight(account) > LIGHT_CALLER * this.limit;
    const holders = [...this.#sheddable].sort((a, b) => weight(b) - weight(a) || b.sheddable - a.sheddable);
    // Those that were ended a moment ago are about to give theirs back.
    let left = holders.reduce((sum, { shed, sheddable }) => sum - (shed ? 0 : sheddable), this.#bytes);
    if (left <= LEVELS.shedding * this.limit) return;
    for (const account of holders) {
      const { shed } = account;
      if (left <= LEVELS.afterShedding * this.limit || !isHeavy(account)) return;
      if (!shed) continue;
      left -= account.sheddable;
      account.shed = undefined;
      this.#discard(account.sheddable);
      shed();
    }
  }
}
