import { hasCode } from '../../../protocol/errors.ts';
import * as batch from '../../../protocol/records/batch.ts';
import { sleep, within } from '../../../util/clock.ts';
import type { Clock } from '../../../util/clock.ts';
import type { Log, ReadableLog, StableRead, TimedOffset } from '../../log/log.ts';
import { expiredError } from '../../log/read/reader.ts';
import type { ScanAsker, ScanScheduler } from '../../log/scan/scan-scheduler.ts';
import type { FileSlice } from '../../system/disk.ts';
import { unavailable } from '../bucket/bucket.ts';
import { copyShared } from '../bucket/copy-shared.ts';
import type { ArchiveRead, ArchiveReader } from './archive-reader.ts';

/** Then the reader is told to ask again, by when the load has gone on. */
const PATIENCE_MS = 5_000;
const SEEK_BYTES = 16 * 1024;

interface Tiers {
  readonly name: string;
  readonly log: Log;
  readonly clock: Clock;
  readonly scans: ScanScheduler;
  /** Below the local log's, where only the archive has the records. */
  readonly startOffset: () => number;
  readonly reader: () => ArchiveReader;
}

/** A leader's whole log: its own segments, and before them the archive. */
export class TieredLog implements ReadableLog {
  readonly #tiers: Tiers;
  readonly #log: Log;

  constructor(tiers: Tiers) {
    this.#tiers = tiers;
    this.#log = tiers.log;
  }

  get startOffset(): number {
    return this.#tiers.startOffset();
  }

  get stableOffset(): number {
    return this.#log.stableOffset;
  }

  get format(): number {
    return this.#log.format;
  }

  read(offset: number, limit: number, maxBytes: number, across?: boolean): Promise<StableRead | undefined> {
    return this.#read(offset, maxBytes, (from) => this.#log.read(from, limit, maxBytes, across));
  }

  readStable(offset: number, maxBytes: number, across?: boolean): Promise<StableRead | undefined> {
    return this.#read(offset, maxBytes, (from) => this.#log.readStable(from, maxBytes, across));
  }

  /** Damaged ranges are passed over. */
  async findTime(time: number, limit: number, asker?: ScanAsker, first = 0): Promise<TimedOffset | undefined> {
    for (let from = first; ;) {
      const localStart = this.#log.startOffset;
      if ((from = Math.max(from, this.startOffset)) >= localStart) {
        const found = await this.#log.findTime(time, limit, asker, from);
        // The record may have left the volume meanwhile.
        if (this.#log.startOffset <= Math.max(from, this.startOffset)) return found;
        continue;
      }
      from = await this.#patiently(this.#tiers.reader().seek(time, from, localStart));
      const found = from < localStart ? await this.#findAt(time, from, asker) : from;
      if (typeof found !== 'number') return found;
      from = found;
    }
  }

  async findLargestTime(limit: number, asker?: ScanAsker, first = 0): Promise<TimedOffset | undefined> {
    const local = await this.#log.findLargestTime(limit, asker, first);
    if (this.startOffset >= this.#log.startOffset) return local;
    const { archive } = this.#tiers.reader();
    const contents = archive.contents ?? (await this.#patiently(archive.look()));
    let largest = -1;
    for (let piece, from = first; (piece = contents.pieceFrom(from)); from = piece.to)
      largest = Math.max(largest, piece.object.maxTimestamp);
    if (largest < 0 || largest < (local?.timestamp ?? 0)) return local;
    return (await this.findTime(largest, limit, asker, first)) ?? local;
  }

  /** Gives the record, or where to go on looking. */
  async #findAt(time: number, from: number, asker: ScanAsker | undefined): Promise<TimedOffset | number> {
    let read: ArchiveRead;
    try {
      read = await this.#fromArchive(from, SEEK_BYTES);
    } catch (error) {
      if (!hasCode(error, 'DATA_DAMAGED', 'OFFSET_EXPIRED')) throw error;
      return Number(error.details.to ?? error.details.startOffset);
    }
    try {
      for (const bytes of batch.batchesIn(read.bytes)) {
        if (batch.maxTimestamp(bytes) < time) continue;
        const found = await this.#tiers.scans.read(
          { kind: 'find', bytes: new Uint8Array(bytes), offset: from, time },
          asker,
        );
        if (found) return found;
      }
      return read.nextOffset;
    } finally {
      read.release();
    }
  }

  async #read(
    offset: number,
    maxBytes: number,
    locally: (offset: number) => Promise<StableRead | undefined>,
  ): Promise<StableRead | undefined> {
    for (let from = offset; ;) {
      if (from >= this.#log.startOffset) {
        try {
          const found = await locally(from);
          return found && from > offset ? { ...found, sparse: true } : found;
        } catch (error) {
          if (!hasCode(error, 'OFFSET_EXPIRED')) throw error;
        }
      }
      const { startOffset } = this;
      if (from < startOffset) throw expiredError(this.#tiers.name, from, startOffset);
      const { bytes, nextOffset, thinned, aborted, release } = await this.#fromArchive(from, maxBytes);
      if (bytes.length > 0)
        return {
          slice: sliceOf(bytes, release, this.#tiers.clock),
          sparse: thinned || from > offset,
          thinned,
          aborted,
        };
      release();
      from = nextOffset;
    }
  }

  #fromArchive(offset: number, maxBytes: number): Promise<ArchiveRead> {
    const reading = this.#tiers.reader().read(offset, this.#log.startOffset, maxBytes);
    return this.#patiently(reading, ({ release }) => release());
  }

  async #patiently<T>(work: Promise<T>, discard?: (late: T) => void): Promise<T> {
    const { clock, url } = this.#tiers.reader().archive.place;
    const result = await within(clock, PATIENCE_MS, work);
    if (result !== undefined) return result;
    work.then(discard, () => undefined);
    throw unavailable('StoreUnreachable', `These records are in ${url}, which has yet to answer. Try again shortly.`);
  }
}

function sliceOf(bytes: Uint8Array, release: () => void, clock: Clock): FileSlice {
  const read = async (into: Uint8Array, position: number): Promise<number> => {
    // As with a file, other clients get a turn between the pieces.
    await sleep(clock, 0);
    const part = bytes.subarray(position, position + into.length);
    copyShared(part, into, 0);
    return part.length;
  };
  const size = (): Promise<number> => Promise.resolve(bytes.length);
  const file = { descriptor: undefined, read, size, dropCache: () => Promise.resolve() };
  return { file, position: 0, size: bytes.length, old: false, release };
}
