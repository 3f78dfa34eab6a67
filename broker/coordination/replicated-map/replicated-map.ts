import { LogtopicError } from '../../../protocol/errors.ts';
import type { Cancellation } from '../../partition/leadership.ts';
import { type Batch, type Entries, recordsOf } from './format.ts';
import { Journal } from './journal.ts';
import type { JournalOptions } from './journal.ts';

/** Waiters leave when they are cancelled; this is for those who never cancel while writes are stalled. */
const MAX_WAITERS = 50_000;
/** What an entry takes in memory beside its text, with the objects that a coordinator makes of it. */
const ENTRY_BYTES = 400;

/** The key and the value of each kind of entry. The kind `checkpoint` is taken. */
export type Schema = Record<string, { key: readonly (string | number)[]; value: object }>;

/** The map's part of the broker's memory budget. */
export interface MapMemory {
  /** A negative number gives memory back. */
  add(bytes: number): void;
  /** Throws OVERLOADED unless the map may grow by this much. What exists may go on a little longer. */
  require(bytes: number, forExisting: boolean): void;
}

export interface MapOptions extends JournalOptions {
  readonly memory?: MapMemory | undefined;
}

type Waiter = (error?: LogtopicError) => void;

/** `units` come first, with the values that they had when they were made. */
const newRound = (): { units: Batch[]; keys: Set<string>; waiters: Set<Waiter> } => ({
  units: [],
  keys: new Set(),
  waiters: new Set(),
});

/**
 * A map that is kept in a compacted partition by its leader. Changes show in memory at once, and reach the log in
 * rounds: one round is written at a time, and repeated until it is committed, so the log never holds them out of order.
 *
 * Whatever tells a caller something new must wait for `confirm`, which a deposed leader never passes.
 */
export class ReplicatedMap<S extends Schema> {
  /** The log's end once it had committed its first record. No two maps share it, even within one epoch. */
  readonly openedAt: number;
  readonly epoch: number;
  readonly ended: AbortSignal;
  readonly #memory: MapMemory | undefined;
  readonly #journal: Journal;
  readonly #entries: Entries;
  readonly #waiters = new Set<Waiter>();
  /** What is in no round yet. */
  #next = newRound();
  #writing = false;
  #bytes = 0;

  private constructor({ leadership, ended, memory }: MapOptions, journal: Journal) {
    this.epoch = leadership.epoch;
    this.ended = ended;
    this.#memory = memory;
    this.#journal = journal;
    this.#entries = journal.entries;
    this.openedAt = journal.endOffset;
    for (const [key, value] of this.#entries) this.#count(key, undefined, value);
    ended.addEventListener('abort', () => {
      memory?.add(-this.#bytes);
      this.#rejectAll(deposed());
    });
  }

  static async open<S extends Schema>(options: MapOptions): Promise<ReplicatedMap<S>> {
    return new ReplicatedMap(options, await Journal.open(options));
  }

  get size(): number {
    return this.#entries.size;
  }

  get version(): number {
    return this.#journal.version;
  }

  /** It is stored with the next change. No release that reads only an earlier version loads the map then. */
  raiseVersion(version: number): void {
    this.#journal.version = Math.max(this.version, version);
  }

  /** It looks through the whole map. */
  *entries<K extends keyof S>(kind: K): Generator<[S[K]['key'], S[K]['value']]> {
    const prefix = `[${JSON.stringify(kind)}`;
    for (const [key, value] of this.#entries) {
      if (key.startsWith(prefix)) yield [(JSON.parse(key) as (string | number)[]).slice(1), value];
    }
  }

  /** Null deletes. The value must not be changed afterwards. */
  set<K extends keyof S>(kind: K, parts: S[K]['key'], value: S[K]['value'] | null): void {
    const key = JSON.stringify([kind, ...parts]);
    this.#count(key, this.#entries.get(key), value ?? undefined);
    if (value === null) this.#entries.delete(key);
    else this.#entries.set(key, value);
    this.#next.keys.add(key);
    this.#start();
  }

  /** The log will have all of these changes or none, and those before them first. They must fit in one batch. */
  together(change: () => void): void {
    const { units, keys } = this.#next;
    for (const record of recordsOf(this.#entries, keys)) units.push([record]);
    keys.clear();
    change();
    units.push(recordsOf(this.#entries, keys));
    keys.clear();
  }

  /**
   * Gives `reply` once a write that began after the call is committed. So every change until now is durable, and no
   * other broker had taken over at the time of the call. After a rejection the changes may still be committed.
   */
  confirm<const T>(cancellation: Cancellation, reply: T): Promise<T> {
    return new Promise((resolve, reject) => {
      this.throwIfEnded();
      if (cancellation.cancelled) throw cancelled();
      if (this.#waiters.size >= MAX_WAITERS) {
        throw new LogtopicError('OVERLOADED', `${MAX_WAITERS} requests are already waiting for the coordinator's log.`);
      }
      const waiter: Waiter = (error) => {
        if (!this.#waiters.delete(waiter)) return;
        this.#next.waiters.delete(waiter);
        cancellation.onCancel = undefined;
        if (error) reject(error);
        else resolve(reply);
      };
      cancellation.onCancel = () => waiter(cancelled());
      this.#waiters.add(waiter);
      this.#next.waiters.add(waiter);
      this.#start();
    });
  }

  /** Runs `decision` at once, and holds back its outcome, a refusal too, until that is confirmed. */
  async decide<T>(cancellation: Cancellation, decision: () => T): Promise<T> {
    this.throwIfEnded();
    try {
      return decision();
    } finally {
      await this.confirm(cancellation, undefined);
    }
  }

  /** Throws OVERLOADED unless there is memory for so many more entries. */
  requireRoom(entries: number, forExisting: boolean): void {
    this.#memory?.require(entries * ENTRY_BYTES, forExisting);
  }

  throwIfEnded(): void {
    if (this.ended.aborted) throw deposed();
  }

  #count(key: string, before: object | undefined, after: object | undefined): void {
    if (!this.#memory || this.ended.aborted) return;
    const sizeOf = (value: object | undefined): number =>
      value ? ENTRY_BYTES + Buffer.byteLength(key + JSON.stringify(value)) : 0;
    const bytes = sizeOf(after) - sizeOf(before);
    this.#bytes += bytes;
    this.#memory.add(bytes);
  }

  #start(): void {
    if (this.#writing) return;
    this.#writing = true;
    // Not at once, so that all the changes of one decision share a round.
    queueMicrotask(() => void this.#writeRounds());
  }

  async #writeRounds(): Promise<void> {
    while (this.#next.units.length + this.#next.keys.size + this.#next.waiters.size > 0 && !this.ended.aborted) {
      const { units, keys, waiters } = this.#next;
      this.#next = newRound();
      await this.#journal.write(units, keys, this.#rejectAll);
      for (const waiter of waiters) waiter();
    }
    this.#writing = false;
  }

  readonly #rejectAll = (error: LogtopicError): void => this.#waiters.forEach((waiter) => waiter(error));
}

function deposed(): LogtopicError {
  return new LogtopicError('NOT_LEADER', 'This broker is no longer the coordinator.');
}

function cancelled(): LogtopicError {
  return new LogtopicError('CLOSED', 'The request was cancelled. It may still take effect.');
}
