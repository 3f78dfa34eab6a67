import type { Timer } from '../../../util/clock.ts';
import { LogtopicError } from '../../../protocol/errors.ts';
import type { Volume } from '../../system/disk.ts';
import type { Meter } from '../../system/meter.ts';
import type { System } from '../../system/system.ts';
import type { OpenLog } from '../assemble.ts';
import { AgeClock } from '../retention/age-clock.ts';
import type { Cleaner } from '../compaction/cleaner.ts';
import { clean } from '../compaction/clean.ts';
import type { DirectoryContext } from '../context.ts';
import { FilePool } from '../segment/file-pool.ts';
import { beginRemoval, finishRemoval, listLogs, locateLog, logName, readLogIdentity } from './identity.ts';
import { FEW_LOGS, Rota } from './rota.ts';
import { IndexCache } from '../segment/index-cache.ts';
import { asStorageError, LOCK_FILE, REMOVING_FILE, storageError } from './layout.ts';
import type { Log, LogDirectory, LogEvents, LogIdentity, LogSettings } from '../log.ts';
import { openLog } from '../recovery/open-log.ts';
import { patientDisk } from './patient-disk.ts';
import { ProducerBudget } from '../producers/producer-budget.ts';
import { inProcessScanThread, ScanScheduler } from '../scan/scan-scheduler.ts';
import type { ScanThread } from '../scan/scan-scheduler.ts';
import { Scrubber } from '../recovery/scrubber.ts';
import { Space } from './space.ts';
import { DEFAULT_TUNABLES } from '../tunables.ts';
import type { LogTunables } from '../tunables.ts';
import { syncEachFile } from '../write/syncer.ts';
import type { Syncer } from '../write/syncer.ts';
import { VolumeSyncer } from '../write/volume-syncer.ts';

export interface LogDirectoryOptions extends Partial<LogTunables> {
  /** It must exist. */
  readonly path: string;
  readonly system: System;
  readonly meter: Meter;
  /** Where compaction runs. By default in this thread, on the system's disk; a broker passes `threadCleaner()`. */
  readonly cleaner?: Cleaner;
  /** Where large batches are inflated. By default in this thread; a broker passes `workerScanThread()`. */
  readonly scanThread?: ScanThread;
  readonly syncer?: Syncer;
}

/** Rejects with DATA_LOCKED if another broker has the directory open. */
export async function openLogDirectory(options: LogDirectoryOptions): Promise<LogDirectory> {
  const { path, system, meter, cleaner: ownCleaner, scanThread, syncer: ownSyncer, ...overrides } = options;
  const cleaner = ownCleaner ?? { run: (job, hooks) => clean(system, job, hooks), close: () => Promise.resolve() };
  const given = Object.entries(overrides).filter(([, value]) => value !== undefined);
  const tunables: LogTunables = { ...DEFAULT_TUNABLES, ...Object.fromEntries(given) };
  const lock = await system.disk.lock(`${path}/${LOCK_FILE}`).catch(asStorageError(path));
  if (!lock) {
    const message = `Another broker has ${path} open. Stop it, or give this one a data directory of its own.`;
    throw new LogtopicError('DATA_LOCKED', message, { details: { path } });
  }
  const space = new Space(system, path, tunables);
  let clock: AgeClock;
  let volume: Volume | undefined;
  try {
    clock = await AgeClock.open(system, path, tunables);
    await space.measure();
    // Before any segment is written, so that it hears of every failure.
    volume = ownSyncer ? undefined : await system.disk.openVolume?.(path);
  } catch (error) {
    await lock.release();
    throw storageError(path, error);
  }
  const syncer = ownSyncer ?? (volume ? new VolumeSyncer(volume, { ...system, clock, tunables }) : syncEachFile);
  const indexes = new IndexCache(tunables.indexCacheBytes);
  const producerBudget = new ProducerBudget(tunables);
  const scans = new ScanScheduler(clock, tunables, scanThread ?? inProcessScanThread(clock));
  const stop = new AbortController();
  const shed = (): Promise<void> => files.shed();
  const disks = {
    disk: patientDisk(system, { shed, giveUp: stop.signal }),
    hastyDisk: patientDisk(system, { shed, giveUp: AbortSignal.abort() }),
  };
  const files = new FilePool(disks.disk, tunables.maxOpenFiles);
  const context = { ...system, ...disks, clock, syncer, meter, tunables, space, files, indexes, scans, producerBudget };
  return new Directory(context, { path, cleaner, lock, stop });
}

interface Held {
  readonly path: string;
  readonly cleaner: Cleaner;
  readonly lock: { release(): Promise<void> };
  /** Aborted as the directory closes. */
  readonly stop: AbortController;
}

type Job = 'measure' | 'clock' | 'upkeep' | 'compact' | 'reread' | 'scrub';

type NamedLog = OpenLog & { readonly identity: LogIdentity };

class Directory implements LogDirectory {
  readonly clock: AgeClock;
  readonly scans: ScanScheduler;
  readonly tunables: LogTunables;
  readonly #context: DirectoryContext;
  readonly #held: Held;
  readonly #logs = new Map<string, NamedLog>();
  readonly #rota = new Rota<NamedLog>();
  /** The last opening or removal that was asked for, by log, until it is done. */
  readonly #turns = new Map<string, Promise<unknown>>();
  readonly #jobs = new Map<Job, Promise<void>>();
  #timer: Timer;
  #scrubDueAt: number;
  #closing: Promise<void> | undefined;

  constructor(context: DirectoryContext, held: Held) {
    this.clock = context.clock;
    this.scans = context.scans;
    this.tunables = context.tunables;
    this.#context = context;
    this.#held = held;
    this.#scrubDueAt = context.clock.elapsed() + context.tunables.scrubDelayMs;
    this.#timer = context.clock.after(context.tunables.tickMs, () => this.#tick());
  }

  get space(): LogDirectory['space'] {
    const { totalBytes, freeBytes, full, refusedTopics } = this.#context.space;
    return { totalBytes, freeBytes, full, refusedTopics };
  }

  open(identity: LogIdentity, settings: LogSettings, events: LogEvents): Promise<Log> {
    return this.#withClosedLog(identity, async (name, path) => {
      const { topic, topicId, partition, created } = identity;
      const own = { topic, topicId, partition, ...(created && { created }) };
      const context = { ...this.#context, identity: own, name, path };
      const onClosed = (): void => void this.#logs.delete(name);
      const { cleaner, path: dataPath } = this.#held;
      const open = await openLog(context, { cleaner, dataPath, settings, events, onClosed });
      this.#logs.set(name, { ...open, identity: own });
      if (this.#logs.size <= FEW_LOGS) this.#planSpace();
      return open.log;
    });
  }

  list(topic?: string): Promise<LogIdentity[]> {
    const known = (name: string): LogIdentity | undefined => this.#logs.get(name)?.identity;
    return listLogs(this.#context.disk, this.#held.path, { topic, known }).catch(asStorageError(this.#held.path));
  }

  remove(identity: LogIdentity): Promise<void> {
    const { disk } = this.#context;
    return this.#withClosedLog(identity, async (_, path) => {
      if ((await disk.size(`${path}/${REMOVING_FILE}`)) === undefined) {
        if ((await readLogIdentity(disk, path))?.topicId !== identity.topicId) return;
        await beginRemoval(disk, path);
      }
      if (await finishRemoval(disk, path)) return;
      await disk.removeDirectory(path);
      await disk.syncDirectory(this.#held.path);
    });
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  async #close(): Promise<void> {
    this.#timer.cancel();
    this.#held.stop.abort();
    await Promise.all(this.#turns.values());
    const outcomes = await Promise.allSettled([...this.#logs.values()].map(({ log }) => log.close()));
    await Promise.all(this.#jobs.values());
    // Without it, the next start only takes longer to trust the wall clock.
    await this.clock.save().catch(() => {});
    await this.#context.files.settled();
    await this.#context.syncer.close?.();
    await this.#held.cleaner.close();
    await this.#context.scans.close();
    await this.#held.lock.release();
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }

  async #withClosedLog<T>(identity: LogIdentity, job: (name: string, path: string) => Promise<T>): Promise<T> {
    const name = logName(identity);
    let path = `${this.#held.path}/${name}`;
    // Names that differ only in letter case may be one directory.
    const key = name.toLowerCase();
    if (this.#closing)
      throw new LogtopicError('SHUTTING_DOWN', `${this.#held.path} is closed. Try again after a restart.`);
    const result = (this.#turns.get(key) ?? Promise.resolve()).then(async () => {
      await this.#logs.get(name)?.log.closing?.catch(() => {});
      if (this.#logs.has(name)) throw new LogtopicError('INTERNAL', `${path} is still open. Close it first.`);
      path = await locateLog(this.#context.disk, this.#held.path, identity);
      return job(name, path);
    });
    const turn = result.catch(() => {});
    this.#turns.set(key, turn);
    try {
      return await result;
    } catch (error) {
      throw storageError(path, error);
    } finally {
      if (this.#turns.get(key) === turn) this.#turns.delete(key);
    }
  }

  /** Each kind of work goes through the logs one at a time, so that it never takes much of the disk. */
  #tick(): void {
    const { clock, space, tunables } = this.#context;
    this.#timer = clock.after(tunables.tickMs, () => this.#tick());
    this.#context.files.fit();
    this.#rota.tick([...this.#logs.values()], space.full || space.pressed);
    if (this.#rota.changed) this.#planSpace();
    this.#start('measure', () => space.measure(() => this.#scratchBytes()));
    if (clock.saveIsDue) this.#start('clock', () => clock.save());
    for (const { producers } of this.#rota.take('expire')) producers.expire();
    this.#start('upkeep', () => this.#runDue('upkeep', ({ upkeep }) => upkeep));
    this.#start('compact', () => this.#runDue('compact', ({ compaction }) => compaction));
    this.#start('reread', () => this.#runDue('reread', ({ scrubber }) => scrubber));
    if (clock.elapsed() < this.#scrubDueAt) return;
    this.#start('scrub', async () => {
      const scrubbers = [...this.#logs.values()].map(({ scrubber }) => scrubber);
      await Scrubber.round(this.#context, scrubbers, this.#held.stop.signal);
      this.#scrubDueAt = clock.elapsed() + tunables.scrubRestMs;
    });
  }

  #planSpace(): void {
    this.#context.space.plan([...this.#logs.values()].map(({ log }) => log.usage));
  }

  async #scratchBytes(): Promise<number> {
    const compacting = [...this.#logs.values()].find(({ compaction }) => compaction.isRunning);
    return (await compacting?.compaction.scratchBytes()) ?? 0;
  }

  async #runDue(job: Job, pick: (open: OpenLog) => { isDue(): boolean; run(): Promise<void> }): Promise<void> {
    for (const open of this.#rota.take(job)) {
      const work = pick(open);
      if (this.#closing || open.log.closing || !work.isDue()) continue;
      // A failure has either failed the log, which says so, or comes of a full volume, which has been reported.
      await work
        .run()
        .catch((err: unknown) =>
          this.#context.logger.debug({ log: logName(open.identity), err }, 'Upkeep did not finish'),
        );
    }
  }

  #start(job: Job, work: () => Promise<void>): void {
    if (this.#jobs.has(job)) return;
    const running = work()
      .catch((err: unknown) => this.#context.logger.warn({ path: this.#held.path, job, err }, 'Background work failed'))
      .finally(() => this.#jobs.delete(job));
    this.#jobs.set(job, running);
  }
}
