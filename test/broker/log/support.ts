import { openLogDirectory } from '../../../broker/log/directory/directory.ts';
import type { LogDirectoryOptions } from '../../../broker/log/directory/directory.ts';
import { segmentName } from '../../../broker/log/directory/layout.ts';
import type { SegmentKind } from '../../../broker/log/directory/layout.ts';
import type { Log, LogDirectory, LogRead, LogSettings } from '../../../broker/log/log.ts';
import type { Disk } from '../../../broker/system/disk.ts';
import { noMeter } from '../../support/meter.ts';
import type { Meter } from '../../../broker/system/meter.ts';
import { nodeDisk } from '../../../broker/system/node-disk.ts';
import { buildBatch } from '../../../protocol/records/batch-builder.ts';
import type { RecordInput } from '../../../protocol/records/batch-builder.ts';
import { batchesIn, endOffset } from '../../../protocol/records/batch.ts';
import { sleep, systemClock } from '../../../util/clock.ts';
import { hasCode } from '../../../protocol/errors.ts';
import type { LogtopicError } from '../../../protocol/errors.ts';
import { decodeRecords } from '../../../protocol/records/records.ts';
import { SimClock } from '../../sim/fakes/clock.ts';
import type { ProcessClock } from '../../sim/fakes/clock.ts';
import { SimVolume } from '../../sim/fakes/disk.ts';
import { Random } from '../../support/random.ts';

export const HOUR = 3_600_000;
export const DAY = 24 * HOUR;
export const ORDERS = { topic: 'orders', topicId: 'id-1', partition: 0 };
export const LOG_PATH = '/data/orders-0';
export const SETTINGS: LogSettings = {
  cleanup: 'delete',
  minCompactionLagMs: 0,
  maxCompactionLagMs: HOUR,
  tombstoneRetentionMs: DAY,
  segmentBytes: 1024,
  segmentMs: DAY,
  timestamps: 'create',
  maxBatchBytes: 1024 * 1024,
  cacheBytes: 1024 * 1024,
};
export const NO_EVENTS = { progressed() {}, failed() {} };

export const fileOf = (baseOffset: number, kind: SegmentKind = 'log') => `${LOG_PATH}/${segmentName(baseOffset, kind)}`;
export const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);
const text = (bytes: Uint8Array | null) => (bytes === null ? null : Buffer.from(bytes).toString());

export type Tuning = Omit<LogDirectoryOptions, 'path' | 'system' | 'meter'>;

export interface RigOptions {
  seed?: number;
  settings?: Partial<LogSettings>;
  tuning?: Tuning;
  capacityBytes?: number;
  wrapDisk?: (disk: Disk) => Disk;
}

/** One log on a simulated volume and clock, with all that it reported. */
export class Rig {
  readonly clock = new SimClock();
  readonly volume: SimVolume;
  readonly lines: { level: string; message: string; fields: object }[] = [];
  readonly failures: LogtopicError[] = [];
  readonly compactions: string[] = [];
  readonly counted = { expired: 0, reclaimed: 0, scrubbed: 0, storageFailed: 0 };
  settings: LogSettings;
  process!: ProcessClock;
  disk!: Disk;
  directory!: LogDirectory;
  log!: Log;
  readonly #options: RigOptions;
  readonly #random: Random;

  constructor(options: RigOptions = {}) {
    this.#options = options;
    this.#random = new Random(options.seed ?? 1);
    this.volume = new SimVolume({ random: this.#random.fork(), capacityBytes: options.capacityBytes ?? 2 ** 40 });
    this.settings = { ...SETTINGS, ...options.settings };
  }

  /** Starts a process, which opens the directory. */
  async mount() {
    const { wrapDisk = (disk) => disk, tuning } = this.#options;
    const skewMs = this.process?.skewMs ?? 0;
    const clock = (this.process = Object.assign(this.clock.process(), { skewMs }));
    const disk = (this.disk = wrapDisk(this.volume.attach(clock)));
    const line = (level: string) => (fields: object, message: string) => this.lines.push({ level, message, fields });
    const logger = { debug() {}, info: line('info'), warn: line('warn'), error: line('error') };
    const meter: Meter = {
      ...noMeter,
      compacted: (_, outcome, bytes) => (this.compactions.push(outcome), (this.counted.reclaimed += bytes)),
      expired: (_, bytes) => (this.counted.expired += bytes),
      scrubbed: (bytes) => (this.counted.scrubbed += bytes),
      storageFailed: () => this.counted.storageFailed++,
    };
    const system = { disk, clock, logger, random: this.#random.next, bootId: 'boot' };
    const small = { indexIntervalBytes: 200, reserveBytes: 4096, scrubDelayMs: Infinity, clockDoubtMs: 0 };
    return (this.directory = await openLogDirectory({ path: '/data', system, meter, ...small, ...tuning }));
  }

  async open() {
    const events = { progressed() {}, failed: (error: LogtopicError) => this.failures.push(error) };
    return (this.log = this.lead(await this.directory.open(ORDERS, this.settings, events)));
  }

  /** Does for a log what the leader of a partition with one replica does: its own clock is the majority. */
  lead(log: Log) {
    const { process } = this;
    const tick = () => {
      agreeAlone(log);
      process.after(this.#options.tuning?.tickMs ?? 1000, tick);
    };
    process.after(0, tick);
    return log;
  }

  async start() {
    await this.mount();
    return this.open();
  }

  /** Ends the process, lets `meanwhile` at the volume, and starts another. */
  async restart(how: 'close' | 'crash' | 'powerCut', meanwhile?: () => unknown) {
    if (how === 'close') await this.directory.close();
    else this.volume[how]();
    this.process.kill();
    await meanwhile?.();
    return this.start();
  }

  configure(settings: Partial<LogSettings>) {
    this.log.configure((this.settings = { ...this.settings, ...settings }));
  }

  /** Lets virtual time pass. */
  pass(durationMs: number) {
    return sleep(this.clock, durationMs);
  }

  /** Moves the wall clock on at once, and lets the background work catch up. */
  async jump(durationMs: number) {
    this.process.skewMs += durationMs;
    agreeAlone(this.log);
    await this.pass(10_000);
  }

  batch(records: RecordInput[], options: Parameters<typeof buildBatch>[1] = {}) {
    return buildBatch(records, { timestamp: this.process.now(), ...options });
  }

  /** Appends a batch for each record, and syncs and commits them. */
  async write(records: RecordInput[], epoch = 1) {
    for (const record of records) this.log.append(this.batch([record]), epoch);
    await this.settle();
  }

  /** As `write`. Each record's value is its offset, and its batch takes 100 bytes. */
  fill(count: number, epoch = 1) {
    const { endOffset } = this.log;
    return this.write(range(endOffset, endOffset + count).map(numbered), epoch);
  }

  async settle() {
    await this.log.sync();
    this.log.commit(this.log.endOffset);
  }

  segmentFiles() {
    return this.volume.files().filter((path) => path.endsWith('.log'));
  }

  /** Rewrites a file behind the log's back. */
  edit(path: string, change: (bytes: Uint8Array) => Uint8Array) {
    this.volume.put(path, change(this.volume.peek(path)!));
  }

  remove(...paths: string[]) {
    const disk = this.volume.attach();
    return Promise.all(paths.map((path) => disk.remove(path)));
  }
}

function agreeAlone(log: Log) {
  const { records, superseded } = log.ages();
  log.advanceStart(records?.offset ?? 0);
  log.allowCompaction(superseded?.offset ?? 0);
}

export const numbered = (offset: number) => ({ value: String(offset).padStart(32, '.') });

/** A test body that runs in virtual time, with the log already open. */
export function simulated(options: RigOptions, body: (rig: Rig) => Promise<unknown>) {
  return async () => {
    const rig = new Rig(options);
    await rig.clock.run(
      rig.start().then(() => body(rig)),
      400 * DAY,
    );
  };
}

export function openReal(path: string, tuning: Tuning = {}, meter = noMeter) {
  const logger = { debug() {}, info() {}, warn() {}, error() {} };
  const system = { disk: nodeDisk, clock: systemClock, logger, random: new Random(1).next, bootId: 'boot' };
  return openLogDirectory({ path, system, meter, ...tuning });
}

export async function bytesOf({ slice }: LogRead) {
  const bytes = new Uint8Array(slice.size);
  try {
    return bytes.subarray(0, await slice.file.read(bytes, slice.position));
  } finally {
    slice.release();
  }
}

export function recordsIn(bytes: Uint8Array) {
  return [...batchesIn(bytes)]
    .flatMap((batch) => decodeRecords(batch))
    .map(({ offset, key, value, timestamp }) => ({ offset, key: text(key), value: text(value), timestamp }));
}

/** Reads as a consumer does. With `pastDamage` it verifies first, and resumes after each damaged range. */
export async function readAll(log: Log, { from = log.startOffset, maxBytes = 700, pastDamage = false } = {}) {
  const records: ReturnType<typeof recordsIn> = [];
  for (let offset = from; ;) {
    try {
      if (pastDamage) await log.verify(offset, maxBytes);
      const read = await log.read(offset, log.writtenOffset, maxBytes);
      if (!read) return records;
      const bytes = await bytesOf(read);
      records.push(...recordsIn(bytes).filter((record) => record.offset >= offset));
      offset = endOffset([...batchesIn(bytes)].at(-1)!);
    } catch (error) {
      if (!pastDamage || !hasCode(error, 'DATA_DAMAGED')) throw error;
      offset = error.details.to as number;
    }
  }
}

/** The offsets of a log that `fill` wrote, having checked that each has its own value. */
export async function offsetsIn(log: Log, options?: Parameters<typeof readAll>[1]) {
  return (await readAll(log, options)).map(({ offset, value }) => {
    if (value !== numbered(offset).value) throw new Error(`Offset ${offset} holds ${value}.`);
    return offset;
  });
}

/** Copies all that the follower lacks, as replication does. */
export async function copy(leader: Log, follower: Log, maxBytes = 700) {
  for (let read; (read = await leader.read(follower.endOffset, leader.writtenOffset, maxBytes));) {
    follower.appendCopied(await bytesOf(read), { epoch: 100, sparse: read.sparse });
  }
  await follower.sync();
  follower.commit(leader.highWatermark);
}

export function thrownBy(action: () => unknown) {
  try {
    action();
  } catch (error) {
    return error as LogtopicError;
  }
  throw new Error('Nothing was thrown.');
}
