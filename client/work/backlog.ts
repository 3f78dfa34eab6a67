import { murmur2 } from '../../protocol/records/murmur2.ts';
import { detach } from '../consumer/consumed-batch.ts';
import type { ConsumedRecord, RecordReader } from '../consumer/consumed-batch.ts';

export type Order = 'key' | 'partition' | 'none';

/** One record, from when it is taken up until it is done. */
export interface Task {
  record: ConsumedRecord;
  /** Whether it waits, for an earlier task or a retry; and whether its record has bytes of its own. */
  parked: boolean;
  copied: boolean;
  /** Tasks with the same number run one at a time. */
  sequence: number | undefined;
  /** How many attempts have begun. */
  attempts: number;
  /** Its neighbours among the unfinished tasks, by offset. */
  older: Task | undefined;
  newer: Task | undefined;
  /** The next task of its sequence. */
  successor: Task | undefined;
}

export interface BacklogLimits {
  /** How many tasks may wait, for an earlier one of their key or for a retry. */
  readonly records: number;
  /** How much fetched memory those may keep alive. */
  readonly bytes: () => number;
}

type Records = Pick<RecordReader, 'next'>;

function bufferOf({ value, key, headers }: ConsumedRecord): ArrayBufferLike | undefined {
  return (value ?? key ?? headers.find((header) => header.value)?.value)?.buffer;
}

/** Decides which of one partition's records may start, and how far the group may commit. No I/O and no clock. */
export class Backlog {
  readonly #order: Order;
  readonly #limits: BacklogLimits;
  /** The last task of each sequence that has one. */
  readonly #last = new Map<number, Task>();
  /** How many waiting tasks lie in each buffer. */
  readonly #buffers = new Map<ArrayBufferLike, number>();
  /** The first record that has not been taken up, and those after it. */
  #next: ConsumedRecord | undefined;
  #rest: Records | undefined;
  #oldest: Task | undefined;
  #newest: Task | undefined;
  /** Whether the oldest task has had no other beside it. Its key, most of its cost, is looked at only if one comes. */
  #lone = false;
  #waiting = 0;
  #waitingBytes = 0;
  #startedBelow = 0;
  #stopAt = Infinity;

  constructor(order: Order, limits: BacklogLimits) {
    this.#order = order;
    this.#limits = limits;
  }

  /** The offset of the oldest record that is not done, if there is one. */
  get unfinished(): number | undefined {
    return (this.#oldest?.record ?? this.#next)?.offset;
  }

  /** Whether every record that it was given has been taken up. */
  get wantsRecords(): boolean {
    return this.#next === undefined;
  }

  /** About how much fetched memory its waiting and untaken records keep alive. */
  get heldBytes(): number {
    const buffer = this.#next && bufferOf(this.#next);
    return this.#waitingBytes + (buffer && !this.#buffers.has(buffer) ? buffer.byteLength : 0);
  }

  get stopping(): boolean {
    return this.#stopAt < Infinity;
  }

  /** This, `take` and `passOn` throw at a record that cannot be decoded, and then nothing from there on may begin. */
  add(records: Records, firstOffset: number): void {
    this.#rest = records;
    this.#advance(firstOffset);
  }

  /** The next record that may start now. Those that it passes over wait for their turn, while there is room. */
  take(): Task | undefined {
    while (this.#next && this.#waiting < this.#limits.records) {
      if (this.#waiting > 0 && this.#waitingBytes > this.#limits.bytes()) return undefined;
      const record = this.#next;
      if (record.offset >= this.#stopAt) return undefined;
      this.#advance(record.offset);
      const task: Task = {
        record,
        parked: false,
        copied: false,
        sequence: undefined,
        attempts: 0,
        older: this.#newest,
        newer: undefined,
        successor: undefined,
      };
      this.#newest = task;
      if (this.#lone) this.#enlist(task.older!);
      this.#lone = !task.older;
      if (!task.older) return (this.#oldest = task);
      task.older.newer = task;
      const before = this.#enlist(task);
      if (!before) return task;
      before.successor = task;
      this.park(task);
    }
    return undefined;
  }

  /** Counts an attempt, unless the task lies beyond where the partition stops. */
  begin(task: Task): boolean {
    const { offset } = task.record;
    if (offset >= this.#stopAt) return false;
    if (offset >= this.#startedBelow) this.#startedBelow = offset + 1;
    task.attempts++;
    return true;
  }

  /** As `finish`, `take` and `begin` together, where the task is the only one: it goes on with the next record. */
  passOn(task: Task): boolean {
    const record = this.#next;
    if (!this.#lone || !record || record.offset >= this.#stopAt) return false;
    this.#advance(record.offset);
    task.record = record;
    task.copied = false;
    task.attempts = 0;
    return this.begin(task);
  }

  /** Gives the task that was waiting for this one, if any. */
  finish(task: Task): Task | undefined {
    const { older, newer, successor, sequence } = task;
    if (older) older.newer = newer;
    else this.#oldest = newer;
    if (newer) newer.older = older;
    else this.#newest = older;
    this.#lone = false;
    if (successor) this.unpark(successor);
    else if (sequence !== undefined) this.#last.delete(sequence);
    return successor;
  }

  park(task: Task): void {
    task.parked = true;
    this.#count(task.record, 1);
  }

  unpark(task: Task): void {
    task.parked = false;
    this.#count(task.record, -1);
  }

  /** So that waiting tasks keep no fetch in memory. */
  copyWaiting(): void {
    for (let task = this.#oldest; task; task = task.newer) {
      if (!task.parked || task.copied) continue;
      this.unpark(task);
      task.record = detach(task.record);
      task.copied = true;
      this.park(task);
    }
  }

  /** Gives the offset of the first, from which to fetch again. There must be one. */
  dropUntaken(): number {
    const { offset } = this.#next!;
    this.#next = this.#rest = undefined;
    return offset;
  }

  /** Only what is older than something that has begun may still begin, so that a commit covers all that was done. */
  drain(): void {
    this.stopAt(this.#startedBelow);
  }

  stopAt(offset: number): void {
    this.#stopAt = Math.min(this.#stopAt, offset);
  }

  stopsBefore({ record }: Task): boolean {
    return record.offset >= this.#stopAt;
  }

  #advance(from: number): void {
    try {
      this.#next = this.#rest!.next();
    } catch (error) {
      this.stopAt(from);
      throw error;
    }
    if (!this.#next) this.#rest = undefined;
  }

  /** Makes a task the last of its sequence, and gives the one that was. */
  #enlist(task: Task): Task | undefined {
    const sequence = (task.sequence = this.#sequenceOf(task.record));
    if (sequence === undefined) return undefined;
    const before = this.#last.get(sequence);
    this.#last.set(sequence, task);
    return before;
  }

  /** Keys whose hashes collide merely take turns. Thirty bits are what the engine keeps without allocating. */
  #sequenceOf({ key }: ConsumedRecord): number | undefined {
    if (this.#order === 'partition') return 0;
    return this.#order === 'key' && key !== null ? murmur2(key) >>> 2 : undefined;
  }

  #count(record: ConsumedRecord, change: 1 | -1): void {
    this.#waiting += change;
    const buffer = bufferOf(record);
    if (!buffer) return;
    const before = this.#buffers.get(buffer) ?? 0;
    if (before + change === 0) this.#buffers.delete(buffer);
    else this.#buffers.set(buffer, before + change);
    if (before === 0 || before + change === 0) this.#waitingBytes += change * buffer.byteLength;
  }
}
