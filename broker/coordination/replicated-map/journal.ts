import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import { sleep } from '../../../util/clock.ts';
import { LogtopicError, messageOf, toLogtopicError } from '../../../protocol/errors.ts';
import type { Cancellation, Leadership } from '../../partition/leadership.ts';
import type { System } from '../../system/system.ts';
import { FORMAT_VERSION } from '../groups/records.ts';
import type { CheckpointRecord } from '../groups/records.ts';
import { CHECKPOINT_KEY, findStart, replay } from './replay.ts';

const BATCH_BYTES = 256 * 1024;
const RECORD_OVERHEAD_BYTES = 10;
const RETRY_MS = 200;
/** A snapshot starts once a replay would read twice the live records and this many more. */
const SNAPSHOT_SLACK = 500;
/** The least that each write carries of a snapshot under way. */
const SNAPSHOT_STEP = 200;
/** Waiters leave when they are cancelled; this is for those who never cancel while writes are stalled. */
const MAX_WAITERS = 50_000;

/** What an entry takes in memory beside its text, with the objects that the coordinator makes of it. */
const ENTRY_BYTES = 400;

/** The groups' part of the broker's memory budget. */
export interface GroupMemory {
  /** A negative number gives memory back. */
  add(bytes: number): void;
  /** Throws OVERLOADED unless the groups may grow by this much. A group that exists may go on a little longer. */
  require(bytes: number, forExisting: boolean): void;
}

export interface JournalOptions {
  memory?: GroupMemory | undefined;
  system: Pick<System, 'clock' | 'logger'>;
  leadership: Leadership;
  /** Aborts when the leadership ends or the broker stops. */
  signal: AbortSignal;
}

type Entry = { readonly key: string; readonly value: string | null };
type Waiter = (error?: LogtopicError) => void;

/**
 * A map that is kept in the offsets partition. Changes show in memory at once, and reach the log in rounds: one
 * round is written at a time, and repeated until it is committed, so the log never holds them out of order.
 *
 * Now and then every key is written again, a few with each round. Each batch ends with a checkpoint that says where
 * the last whole pass began, so loading takes time by the number of keys, however far behind compaction is.
 */
export class Journal {
  /** The log's end once it had committed its first record. No two coordinators share it, even within one epoch. */
  readonly openedAt: number;
  readonly #options: JournalOptions;
  readonly #entries: Map<string, object>;
  readonly #waiters = new Set<Waiter>();
  #dirty = new Set<string>();
  /** Those whose changes are in no round yet. */
  #next = new Set<Waiter>();
  #writing = false;
  #bytes = 0;
  #from: number;
  #endOffset: number;
  #snapshot: { from: number; keys: Iterator<string> } | undefined;

  private constructor(options: JournalOptions, entries: Map<string, object>, from: number, endOffset: number) {
    this.#options = options;
    this.#entries = entries;
    this.#from = from;
    this.openedAt = this.#endOffset = endOffset;
    for (const [key, value] of entries) this.#count(key, undefined, value);
    options.signal.addEventListener('abort', () => options.memory?.add(-this.#bytes), { once: true });
    options.signal.addEventListener('abort', () => this.#settle(this.#waiters, deposed()), { once: true });
  }

  /** Commits a record in this epoch, which settles what earlier leaders left, and loads all before it. */
  static async open(options: JournalOptions): Promise<Journal> {
    const { leadership, system } = options;
    const from = await findStart(leadership);
    const first = buildBatch([{ key: CHECKPOINT_KEY, value: checkpoint(from), timestamp: now(system) }]);
    const { baseOffset, endOffset } = await leadership.produce(first, 'all');
    let replayed = await replay(leadership, from, baseOffset);
    const damaged = replayed.damaged.length > 0;
    if (damaged) {
      replayed = await replay(leadership, 0, baseOffset);
      system.logger.error({ damaged: replayed.damaged }, 'the offsets log is damaged; groups may be at older offsets');
    }
    replayed.entries.delete(CHECKPOINT_KEY);
    const journal = new Journal(options, replayed.entries, from, endOffset);
    if (damaged) journal.#startSnapshot();
    return journal;
  }

  get entries(): ReadonlyMap<string, object> {
    return this.#entries;
  }

  /** Null deletes. The value must not be changed afterwards. */
  set(key: string, value: object | null): void {
    this.#count(key, this.#entries.get(key), value ?? undefined);
    if (value === null) this.#entries.delete(key);
    else this.#entries.set(key, value);
    this.#dirty.add(key);
    this.#start();
  }

  /**
   * Resolves once a write that began after the call is committed. So every change until now is durable, and no
   * other broker had taken over at the time of the call. After a rejection the changes may still be committed.
   */
  confirm(cancellation: Cancellation): Promise<void> {
    return new Promise((resolve, reject) => {
      this.throwIfEnded();
      if (cancellation.cancelled) throw cancelled();
      if (this.#waiters.size >= MAX_WAITERS) {
        throw new LogtopicError('OVERLOADED', `${MAX_WAITERS} group requests are already waiting for the offsets log.`);
      }
      const waiter: Waiter = (error) => {
        if (!this.#waiters.delete(waiter)) return;
        this.#next.delete(waiter);
        cancellation.onCancel = undefined;
        if (error) reject(error);
        else resolve();
      };
      cancellation.onCancel = () => waiter(cancelled());
      this.#waiters.add(waiter);
      this.#next.add(waiter);
      this.#start();
    });
  }

  /** Throws OVERLOADED unless there is memory for so many more entries. */
  requireRoom(entries: number, forExisting: boolean): void {
    this.#options.memory?.require(entries * ENTRY_BYTES, forExisting);
  }

  throwIfEnded(): void {
    if (this.#options.signal.aborted) throw deposed();
  }

  #count(key: string, before: object | undefined, after: object | undefined): void {
    const { memory, signal } = this.#options;
    if (!memory || signal.aborted) return;
    const sizeOf = (value: object | undefined): number =>
      value ? ENTRY_BYTES + Buffer.byteLength(key + JSON.stringify(value)) : 0;
    const bytes = sizeOf(after) - sizeOf(before);
    this.#bytes += bytes;
    memory.add(bytes);
  }

  #start(): void {
    if (this.#writing) return;
    this.#writing = true;
    // Not at once, so that all the changes of one decision share a round.
    queueMicrotask(() => void this.#run());
  }

  async #run(): Promise<void> {
    while ((this.#dirty.size > 0 || this.#next.size > 0) && !this.#options.signal.aborted) {
      const waiters = this.#next;
      const keys = this.#dirty;
      this.#next = new Set();
      this.#dirty = new Set();
      const from = this.#addSnapshot(keys);
      for (const batch of this.#split(keys, from)) await this.#write(batch);
      this.#from = from;
      this.#settle(waiters);
    }
    this.#writing = false;
  }

  #startSnapshot(): void {
    this.#snapshot = { from: this.#endOffset, keys: [...this.#entries.keys()].values() };
  }

  /** Adds part of a snapshot to a round. Gives where replay may start once the round is written. */
  #addSnapshot(keys: Set<string>): number {
    if (!this.#snapshot && this.#endOffset - this.#from > 2 * this.#entries.size + SNAPSHOT_SLACK)
      this.#startSnapshot();
    if (!this.#snapshot) return this.#from;
    for (let left = Math.max(SNAPSHOT_STEP, keys.size); left > 0; left--) {
      const next = this.#snapshot.keys.next();
      if (next.done) {
        const { from } = this.#snapshot;
        this.#snapshot = undefined;
        return from;
      }
      keys.add(next.value);
    }
    return this.#from;
  }

  /** Only the last batch may announce a new start, since the log may end after any of them. */
  #split(keys: Set<string>, from: number): Entry[][] {
    const batches: Entry[][] = [[]];
    let bytes = 0;
    for (const key of keys) {
      if (bytes >= BATCH_BYTES) {
        batches.push([]);
        bytes = 0;
      }
      const stored = this.#entries.get(key);
      const value = stored === undefined ? null : JSON.stringify(stored);
      batches.at(-1)!.push({ key, value });
      bytes += RECORD_OVERHEAD_BYTES + Buffer.byteLength(key) + Buffer.byteLength(value ?? '');
    }
    for (const batch of batches)
      batch.push({ key: CHECKPOINT_KEY, value: checkpoint(batch === batches.at(-1) ? from : this.#from) });
    return batches;
  }

  /** Returns once the batch is committed or the leadership has ended. A repeat does no harm: it sets the same values. */
  async #write(entries: readonly Entry[]): Promise<void> {
    const { leadership, system, signal } = this.#options;
    for (let attempt = 0; !signal.aborted; attempt++) {
      try {
        // Stamped anew each time: a stamp from a clock that has since been put back would be refused for ever.
        const batch = buildBatch(entries, { timestamp: now(system) });
        this.#endOffset = (await leadership.produce(batch, 'all')).endOffset;
        return;
      } catch (cause) {
        if (signal.aborted) return;
        if (attempt === 0) system.logger.warn({ error: messageOf(cause) }, 'cannot write group offsets; trying again');
        const { code, message } = toLogtopicError(cause);
        const error = new LogtopicError(code, `Cannot store group offsets. ${message}`, { cause, retriable: true });
        this.#settle(this.#waiters, error);
        await sleep(system.clock, RETRY_MS, signal).catch(() => undefined);
      }
    }
  }

  #settle(waiters: Set<Waiter>, error?: LogtopicError): void {
    for (const waiter of waiters) waiter(error);
  }
}

function now({ clock }: JournalOptions['system']): number {
  return Math.floor(clock.now());
}

function checkpoint(from: number): string {
  return JSON.stringify({ version: FORMAT_VERSION, from } satisfies CheckpointRecord);
}

function deposed(): LogtopicError {
  return new LogtopicError('NOT_LEADER', 'This broker no longer coordinates groups.');
}

function cancelled(): LogtopicError {
  return new LogtopicError('CLOSED', 'The request was cancelled. It may still take effect.');
}
