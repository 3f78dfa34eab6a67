import * as batch from '../../../protocol/records/batch.ts';
import { sleep } from '../../../util/clock.ts';
import type { Clock, Timer } from '../../../util/clock.ts';
import { LogtopicError, toLogtopicError } from '../../../protocol/errors.ts';
import { scanUpTo, scanWhole, valueOf } from './batch-scan.ts';
import type { Scan, ScanKind, Scanned, ScanValues } from './batch-scan.ts';
import { ScanQueue } from './scan-queue.ts';
import type { ScanClient } from './scan-queue.ts';
import type { LogTunables } from '../tunables.ts';

/** Runs scans beside the event loop. It is given one at a time. */
export interface ScanThread {
  run(scan: Scan): Promise<Scanned>;
  close(): Promise<void>;
}

export interface ScanAsker {
  readonly client: ScanClient;
  /** A scan that is cancelled while it waits rejects with CONNECTION_LOST. */
  readonly cancellation?: { cancelled: boolean; onCancel?: (() => void) | undefined };
}

interface Job extends ScanAsker {
  readonly scan: Scan;
  readonly resolve: (scanned: Scanned) => void;
  readonly reject: (error: LogtopicError) => void;
}

const MIB = 1024 * 1024;
/** Batches that were read from a log and wait for a scan. Those that came in a request count as part of it. */
const MAX_READ_BYTES = { all: 32 * MIB, client: 8 * MIB };
const JOB_BYTES = 4096;
const QUOTA_POLL_MS = 20;
const THE_BROKER: ScanAsker = { client: {} };

/** A stand-in for a thread, for where there is none. */
export function inProcessScanThread(clock: Clock, delayMs = (): number => 0): ScanThread {
  return { run: (scan) => sleep(clock, delayMs()).then(() => scanWhole(scan)), close: () => Promise.resolve() };
}

/**
 * Decides where and when a batch's records are looked at. A plain batch costs no more than the bytes that brought it,
 * and is scanned at once. A compressed one may cost thousands of times more, and only inflating it tells. So the event
 * loop inflates up to a limit, for a few milliseconds in each turn, and leaves larger batches to the thread.
 */
export class ScanScheduler {
  readonly #clock: Clock;
  readonly #tunables: Pick<LogTunables, 'inlineScanBytes' | 'inlineScanMs'>;
  readonly #thread: ScanThread;
  readonly #forLoop = new ScanQueue<Job>();
  readonly #forThread = new ScanQueue<Job>();
  readonly #readBytes = new Map<ScanClient, number>();
  #allReadBytes = 0;
  /** Since the event loop last had a turn for certain. */
  #spentMs = 0;
  #nextTurn: Timer | undefined;
  #quotaPoll: Timer | undefined;
  #threadBusy = false;
  #closed = false;

  constructor(clock: Clock, tunables: Pick<LogTunables, 'inlineScanBytes' | 'inlineScanMs'>, thread: ScanThread) {
    this.#clock = clock;
    this.#tunables = tunables;
    this.#thread = thread;
  }

  /** For a batch that came in a request. Gives no promise if it could be done at once. */
  run<K extends ScanKind>(scan: Scan<K>, asker: ScanAsker): Scanned<K> | Promise<Scanned<K>> {
    if (!(batch.attributes(scan.bytes) & batch.Attribute.codec)) return scanWhole(scan);
    const mayStart = !this.#nextTurn && !asker.client.chargeWaitMs;
    const scanned = mayStart ? this.#tryOnLoop(scan, asker.client) : undefined;
    return scanned ?? (this.#enqueue(mayStart ? this.#forThread : this.#forLoop, scan, asker) as Promise<Scanned<K>>);
  }

  /** For a batch that was read from a log. Rejects with OVERLOADED if too many of those wait. */
  async read<K extends ScanKind>(scan: Scan<K>, asker = THE_BROKER): Promise<ScanValues[K]> {
    const { client } = asker;
    const own = this.#readBytes.get(client) ?? 0;
    const compressed = batch.attributes(scan.bytes) & batch.Attribute.codec;
    if (compressed && (own >= MAX_READ_BYTES.client || this.#allReadBytes >= MAX_READ_BYTES.all)) {
      throw new LogtopicError('OVERLOADED', 'Too many compressed batches wait to be inflated. Try again shortly.');
    }
    const scanned = this.run(scan, asker);
    if (!(scanned instanceof Promise)) return valueOf(scanned);
    const bytes = scan.bytes.length + JOB_BYTES;
    this.#hold(client, bytes);
    return valueOf(await scanned.finally(() => this.#hold(client, -bytes)));
  }

  close(): Promise<void> {
    this.#closed = true;
    this.#nextTurn?.cancel();
    this.#quotaPoll?.cancel();
    for (const job of [...this.#forLoop.takeAll(), ...this.#forThread.takeAll()]) job.reject(stopping());
    return this.#thread.close();
  }

  #hold(client: ScanClient, bytes: number): void {
    const own = (this.#readBytes.get(client) ?? 0) + bytes;
    this.#allReadBytes += bytes;
    if (own > 0) this.#readBytes.set(client, own);
    else this.#readBytes.delete(client);
  }

  #tryOnLoop<K extends ScanKind>(scan: Scan<K>, client: ScanClient): Scanned<K> | undefined {
    const { inlineScanBytes, inlineScanMs } = this.#tunables;
    if (scan.bytes.length > inlineScanBytes) return undefined;
    const startedAt = this.#clock.elapsed();
    const scanned = scanUpTo(scan, inlineScanBytes);
    this.#spentMs += this.#clock.elapsed() - startedAt;
    if (this.#spentMs >= inlineScanMs) this.#nextTurn = this.#clock.after(0, () => this.#turn());
    if (scanned) charge(client, scan, scanned);
    return scanned;
  }

  #turn(): void {
    this.#nextTurn = undefined;
    this.#spentMs = 0;
    this.#work();
  }

  #enqueue(queue: ScanQueue<Job>, scan: Scan, { client, cancellation }: ScanAsker): Promise<Scanned> {
    return new Promise<Scanned>((resolve, reject) => {
      if (this.#closed) throw stopping();
      if (cancellation?.cancelled) throw withdrawn();
      const job = { scan, client, resolve, reject };
      queue.add(job);
      if (cancellation) {
        cancellation.onCancel = () => {
          if (this.#forLoop.remove(job) || this.#forThread.remove(job)) reject(withdrawn());
        };
      }
      this.#work();
    });
  }

  #work(): void {
    if (this.#closed) return;
    for (let job; !this.#nextTurn && (job = this.#forLoop.take());) {
      const scanned = this.#tryOnLoop(job.scan, job.client);
      if (scanned) job.resolve(scanned);
      else this.#forThread.add(job);
    }
    const heavy = this.#threadBusy ? undefined : this.#forThread.take();
    if (heavy) void this.#runOnThread(heavy);
    const waitsForQuota = (!this.#nextTurn && !this.#forLoop.empty) || (!this.#threadBusy && !this.#forThread.empty);
    if (!waitsForQuota) return;
    this.#quotaPoll ??= this.#clock.after(QUOTA_POLL_MS, () => {
      this.#quotaPoll = undefined;
      this.#work();
    });
  }

  async #runOnThread({ scan, client, resolve, reject }: Job): Promise<void> {
    this.#threadBusy = true;
    try {
      const scanned = await this.#thread.run(scan);
      charge(client, scan, scanned);
      resolve(scanned);
    } catch (error) {
      reject(this.#closed ? stopping() : toLogtopicError(error));
    }
    this.#threadBusy = false;
    this.#work();
  }
}

/** The batch's own bytes were counted as they came or went. */
function charge(client: ScanClient, { bytes }: Scan, { inflatedBytes }: Scanned): void {
  if (inflatedBytes > bytes.length) client.charge?.(inflatedBytes - bytes.length);
}

export const withdrawn = (): LogtopicError =>
  new LogtopicError('CONNECTION_LOST', 'The request was withdrawn before its batch was checked.');
const stopping = (): LogtopicError => new LogtopicError('SHUTTING_DOWN', 'The broker is stopping. Try another.');
