import { LogtopicError } from '../../protocol/errors.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { RecordReader } from '../consumer/consumed-batch.ts';
import { Fetcher, partitionKey, prefetchBytesOf } from '../consumer/fetcher.ts';
import type { FetchOptions, Readings } from '../consumer/fetcher.ts';
import type { PartitionReader } from '../consumer/partition-reader.ts';
import type { Position } from '../consumer/position.ts';
import type { TopicView } from '../cluster/topic-view.ts';
import { Queue } from '../../util/queue.ts';
import { Backlog } from './backlog.ts';
import type { Task } from './backlog.ts';
import type { WorkContext, WorkSettings } from './options.ts';
import { Outbox } from './outbox.ts';
import { PartitionWork, Run } from './partition-work.ts';

export interface DispatcherOptions {
  readonly cluster: Cluster;
  readonly fetch: FetchOptions;
  readonly settings: WorkSettings;
  /** By `clock.elapsed`, from when the coordinator may have given the partitions to others. */
  readonly trustedUntil: () => number;
  /** Begins an attempt, which must end in one call of `done`, `retry` or `fail`, and not before this returns. */
  readonly attempt: (run: Run, task: Task) => void;
  readonly send: WorkContext['send'];
  /** A partition has found its start, or has nothing left to do. */
  readonly onNews: () => void;
  /** There is more to commit. */
  readonly onProgress: () => void;
  readonly onError: (error: unknown) => void;
}

/** Handlers that never wait for I/O would otherwise keep heartbeats from the event loop. */
const TURN_MS = 10;
const WATCH_MS = 100;
/** Waiting records are what a drain has to finish, so there are only enough to keep the handlers busy. */
const LEAST_WAITING = 100;
const WAITING_PER_HANDLER = 4;

/** Shares a worker's handlers among its partitions. To the group it stands in for the fetcher that it wraps. */
export class Dispatcher implements Readings {
  readonly #options: DispatcherOptions;
  readonly #fetcher: Fetcher;
  readonly #partitions = new Map<string, PartitionWork>();
  /** Runs with records to take up, and room for them. */
  readonly #open = new Set<Run>();
  /** Tasks whose turn has come, and that need only a handler. */
  readonly #due = new Queue<{ run: Run; task: Task }>();
  /** By partition, handlers that were given up and have yet to return. Its keys wait for them. */
  readonly #stragglers = new Map<string, number>();
  #running = 0;
  #dispatching = false;
  /** When work began in this turn of the event loop. */
  #turnAt: number | undefined;
  #watching = false;

  constructor(options: DispatcherOptions) {
    this.#options = options;
    this.#fetcher = new Fetcher(options.cluster, options.fetch, options.onNews);
  }

  add(view: TopicView, partition: number, from: Position, options: { untilEnd: boolean }): PartitionWork {
    const { settings, fetch, send } = this.#options;
    const limits = {
      records: Math.max(LEAST_WAITING, WAITING_PER_HANDLER * settings.concurrency),
      bytes: () => prefetchBytesOf(fetch) / this.#partitions.size,
    };
    const newRun = (work: PartitionWork): Run =>
      new Run(work, new Backlog(settings.order, limits), this.#checkSession, send);
    const reader = this.#fetcher.add(view, partition, from, options);
    const work = new PartitionWork(
      partitionKey(view.topic, partition),
      reader,
      newRun,
      settings.exactlyOnce ? new Outbox(limits.bytes) : undefined,
    );
    this.#partitions.set(work.key, work);
    return work;
  }

  remove(topic: string, partition: number): void {
    const work = this.#partitions.get(partitionKey(topic, partition))!;
    this.#fetcher.remove(topic, partition);
    work.closing = true;
    work.run.backlog.drain();
    work.checkDrained();
  }

  release(topic: string, partition: number): void {
    const work = this.#partitions.get(partitionKey(topic, partition));
    if (!work) return;
    this.#partitions.delete(work.key);
    this.#abandon(work, lost(work, 'has gone to another member'));
  }

  /** The group calls this whenever it has news. It hands over no batches. */
  poll(): undefined {
    this.#dispatch();
  }

  async drained(topic: string, partition: number): Promise<void> {
    await this.#partitions.get(partitionKey(topic, partition))?.drained.promise;
  }

  /** Outboxes that were full may have room. */
  resume(): void {
    for (const { run, reader, outbox } of this.#partitions.values()) {
      if (outbox?.full || run.abandoned) continue;
      if (!run.backlog.wantsRecords) this.#open.add(run);
      if (run.active === 0) reader.setPaused(false);
    }
    this.#dispatch();
  }

  /** Aborts every handler's signal, and waits for none of them. */
  abandonAll(reason: (work: PartitionWork) => unknown): void {
    for (const work of this.#partitions.values()) {
      if (work.run.active > 0 && !work.run.abandoned) this.#abandon(work, reason(work));
    }
  }

  /** The short way from one record to the next. If it gives true, the task is that record's, and has begun. */
  passOn(run: Run, task: Task): boolean {
    if (run.abandoned || this.#due.length > 0 || this.#turnAt === undefined || !this.#mayStart()) return false;
    if (run.partition.outbox?.full) return false;
    try {
      if (!run.backlog.passOn(task)) return false;
    } catch (error) {
      this.#options.onError(error);
      return false;
    }
    this.#options.onProgress();
    return true;
  }

  done(run: Run, task: Task): void {
    if (this.#ended(run)) {
      const wasOldest = task.older === undefined;
      const successor = run.backlog.finish(task);
      if (successor) this.#due.push({ run, task: successor });
      else run.active--;
      if (!run.backlog.wantsRecords) this.#open.add(run);
      run.partition.reader.setPaused(false);
      if (wasOldest) this.#options.onProgress();
      if (run.active === 0) this.#rested(run);
    }
    this.#dispatch();
  }

  /** Its key waits meanwhile, but its handler is free for other records. */
  retry(run: Run, task: Task, delayMs: number): void {
    if (this.#ended(run)) {
      const again = (): void => {
        this.#unpark(run, task);
        this.#due.push({ run, task });
        this.#dispatch();
      };
      run.backlog.park(task);
      run.retries.set(task, this.#options.cluster.clock.after(delayMs, again));
      this.#dropRetries(run);
    }
    this.#dispatch();
  }

  /** The record stays unfinished, so nothing after it in its partition is worth beginning. */
  fail(run: Run, task: Task, error: unknown): void {
    if (this.#ended(run)) {
      run.backlog.stopAt(task.record.offset);
      this.#options.onError(error);
      this.#dropRetries(run);
      this.#drop(run);
    }
    this.#dispatch();
  }

  readonly #checkSession = (): void => {
    if (this.#options.cluster.clock.elapsed() < this.#options.trustedUntil()) return;
    this.abandonAll((work) => lost(work, 'may have gone to another member'));
  };

  /** Frees the handler, and says whether its outcome counts. */
  #ended(run: Run): boolean {
    this.#running--;
    if (!run.abandoned) {
      run.running--;
      return true;
    }
    const { key } = run.partition;
    const left = this.#stragglers.get(key)! - 1;
    if (left > 0) this.#stragglers.set(key, left);
    else this.#stragglers.delete(key);
    return false;
  }

  #abandon(work: PartitionWork, reason: unknown): void {
    const { run, key } = work;
    if (run.abandoned) return;
    if (run.running > 0) this.#stragglers.set(key, (this.#stragglers.get(key) ?? 0) + run.running);
    this.#open.delete(run);
    work.abandon(reason);
  }

  #unpark(run: Run, task: Task): void {
    run.retries.get(task)!.cancel();
    run.retries.delete(task);
    run.backlog.unpark(task);
  }

  #dropRetries(run: Run): void {
    if (!run.backlog.stopping) return;
    for (const task of run.retries.keys()) {
      if (!run.backlog.stopsBefore(task)) continue;
      this.#unpark(run, task);
      this.#drop(run);
    }
  }

  #drop(run: Run): void {
    if (--run.active === 0) this.#rested(run);
  }

  #rested({ partition }: Run): void {
    partition.checkDrained();
    if (partition.finished) this.#options.onNews();
  }

  #dispatch(): void {
    if (this.#dispatching) return;
    this.#dispatching = true;
    try {
      while (this.#running < this.#options.settings.concurrency && this.#mayStart() && this.#startNext());
    } catch (error) {
      this.#options.onError(error);
    } finally {
      this.#dispatching = false;
    }
  }

  #mayStart(): boolean {
    const now = this.#options.cluster.clock.elapsed();
    return now < this.#options.trustedUntil() && (this.#turnAt === undefined || now - this.#turnAt < TURN_MS);
  }

  /** False if there is nothing to do. */
  #startNext(): boolean {
    const due = this.#due.shift();
    if (due) {
      if (!due.run.abandoned) this.#start(due.run, due.task);
      return true;
    }
    for (const run of this.#open) {
      const task = run.partition.outbox?.full ? undefined : run.backlog.take();
      if (task) {
        run.active++;
        this.#start(run, task);
        return true;
      }
      this.#open.delete(run);
    }
    return this.#takeBatch();
  }

  #takeBatch(): boolean {
    const batch = this.#fetcher.poll((reader) => this.#wantsRecords(reader));
    if (!batch) return false;
    const work = this.#partitions.get(partitionKey(batch.topic, batch.partition))!;
    try {
      work.run.backlog.add(new RecordReader(batch), batch.firstOffset);
    } catch (error) {
      // Or the position would lie past records that could not be decoded.
      work.reader.seek(batch.firstOffset);
      throw error;
    }
    this.#open.add(work.run);
    return true;
  }

  #wantsRecords({ view, partition }: PartitionReader): boolean {
    const key = partitionKey(view.topic, partition);
    return this.#partitions.get(key)!.run.backlog.wantsRecords && !this.#stragglers.has(key);
  }

  #start(run: Run, task: Task): void {
    if (!run.backlog.begin(task)) return this.#drop(run);
    const { clock } = this.#options.cluster;
    if (this.#turnAt === undefined) {
      this.#turnAt = clock.elapsed();
      clock.after(0, () => {
        this.#turnAt = undefined;
        this.#dispatch();
      });
    }
    if (!this.#watching) this.#watch();
    this.#running++;
    run.running++;
    this.#options.attempt(run, task);
  }

  /** Runs for as long as any task is active. */
  #review(): void {
    this.#checkSession();
    const all = [...this.#partitions.values()];
    const stuck = ({ run }: PartitionWork): boolean => !run.backlog.wantsRecords && !this.#open.has(run);
    // What stuck partitions have fetched ahead must not keep the others from fetching.
    const starving =
      this.#running < this.#options.settings.concurrency && all.some((work) => !stuck(work) && work.reader.starved);
    const held = all.reduce((sum, { run }) => sum + run.backlog.heldBytes, 0);
    if (starving || held > prefetchBytesOf(this.#options.fetch)) for (const work of all) work.shed(stuck(work));
    this.#watching = false;
    if (all.some(({ run }) => run.active > 0 && !run.abandoned)) this.#watch();
  }

  #watch(): void {
    this.#watching = true;
    this.#options.cluster.clock.after(WATCH_MS, () => this.#review());
  }
}

function lost({ reader }: PartitionWork, what: string): LogtopicError {
  const [{ topic }, { partition }] = [reader.view, reader];
  const message = `Partition ${topic}-${partition} ${what} of the group, so this record will be handled again.`;
  return new LogtopicError('MEMBER_FENCED', message, { details: { topic, partition } });
}
