import * as batch from '../../../protocol/records/batch.ts';
import { hasCode } from '../../../protocol/errors.ts';
import { blank, withDeleteHorizon } from '../../../protocol/records/markers.ts';
import { filterBatch, RecordCursor } from '../../../protocol/records/records.ts';
import type { Disk } from '../../system/disk.ts';
import { unless } from '../../system/errno.ts';
import type { System } from '../../system/system.ts';
import { CleanedFile } from './cleaned-file.ts';
import type { CleanHooks, CleanJob, CleanOutcome, CleanSource } from './cleaner.ts';
import { planFor } from '../recovery/inspection.ts';
import { CLEANED_FILE, isUnreadable, MAX_SEGMENT_SPAN } from '../directory/layout.ts';
import { segmentPath, SPILL_FILE } from '../directory/layout.ts';
import { pacer } from '../../../util/pacer.ts';
import { scan } from '../recovery/scanner.ts';
import { addToDigest } from '../segment/segment.ts';
import type { SegmentSummary } from '../segment/segment.ts';
import { Survivors } from './survivors.ts';
import { TransactionRules } from './transaction-rules.ts';

/** A segment to clean, and what the first reading found. */
interface Source extends CleanSource {
  /** The number of its first record, and how many it has. */
  readonly first: number;
  records: number;
  /** Markers, and records from before the topic was compacted that have no key. No other record supersedes them. */
  keyless: number;
  /** Whether a transactional batch in it is to be dropped or stamped. */
  untidy: boolean;
  readonly rewind: () => void;
  tombstoneOffset: number | undefined;
}

class DamageFound extends Error {
  readonly baseOffset: number;

  constructor(baseOffset: number) {
    super(`The segment at offset ${baseOffset} is damaged.`);
    this.baseOffset = baseOffset;
  }
}

/** Reads the job's segments once to find each key's newest record, and again to rewrite those that need it. */
export async function clean(
  system: Pick<System, 'disk' | 'clock'>,
  job: CleanJob,
  hooks: CleanHooks,
): Promise<CleanOutcome> {
  const pass = new Pass(system, job, hooks);
  try {
    return { kind: 'done', tombstones: await pass.rewrite(await pass.survey()) };
  } catch (error) {
    if (error instanceof DamageFound) return { kind: 'damaged', baseOffset: error.baseOffset };
    throw error;
  } finally {
    await pass.close();
  }
}

class Pass {
  readonly #disk: Disk;
  readonly #job: CleanJob;
  readonly #swap: CleanHooks['swap'];
  readonly #pace: (bytes: number) => Promise<void>;
  readonly #survivors: Survivors;
  readonly #transactions: TransactionRules;
  #output: CleanedFile | undefined;
  #tombstonesBelow: number;

  constructor({ disk, clock }: Pick<System, 'disk' | 'clock'>, job: CleanJob, { signal, swap }: CleanHooks) {
    this.#disk = disk;
    this.#job = job;
    this.#swap = swap;
    this.#transactions = new TransactionRules(disk, job);
    this.#tombstonesBelow = job.tombstonesBelow;
    this.#pace = pacer(clock, job.bytesPerSecond, signal);
    this.#survivors = new Survivors({
      disk,
      spillPath: `${job.path}/${SPILL_FILE}`,
      memoryBytes: job.memoryBytes,
      records: job.segments.reduce((sum, { summary }) => sum + summary.records, 0),
      pace: this.#pace,
    });
  }

  async survey(): Promise<Source[]> {
    const sources: Source[] = [];
    const cursor = new RecordCursor();
    let number = 0;
    for (const segment of this.#job.segments) {
      const found = { records: 0, keyless: 0, untidy: false, tombstoneOffset: undefined };
      const source: Source = { ...segment, ...found, first: number, rewind: this.#transactions.mark() };
      for await (const bytes of this.#batches(source)) {
        const verdict = batch.isTransactional(bytes) ? await this.#transactions.judge(bytes) : 'committed';
        if (verdict !== 'committed') {
          source.untidy ||= verdict !== 'keep';
          source.keyless += batch.recordCount(bytes);
          number += batch.recordCount(bytes);
          continue;
        }
        for (cursor.open(bytes); cursor.next(); number++) {
          if (cursor.keyLength < 0) {
            source.keyless++;
            continue;
          }
          if (cursor.valueLength < 0) source.tombstoneOffset ??= cursor.offset;
          if (this.#survivors.add(cursor.key()!, number)) await this.#survivors.spill();
        }
      }
      source.records = number - source.first;
      sources.push(source);
    }
    await this.#survivors.finish();
    return sources;
  }

  /** Oldest first, so that a power cut never leaves a value whose tombstone has gone. */
  async rewrite(sources: readonly Source[]): Promise<[number, number | undefined][]> {
    const untouched: [number, number | undefined][] = [];
    for (const [index, source] of sources.entries()) {
      const { summary } = source;
      if (this.#output && !this.#merges(this.#output.reach, summary)) await this.#finishOutput();
      const next = sources[index + 1]?.summary;
      if (!this.#output && !(next && this.#merges(summary, next)) && (await this.#isClean(source))) {
        untouched.push([summary.baseOffset, source.tombstoneOffset]);
        continue;
      }
      const path = `${this.#job.path}/${CLEANED_FILE}`;
      this.#output ??= new CleanedFile(await this.#disk.open(path, 'create'), this.#job, source, this.#pace);
      await this.#copy(source, this.#output);
    }
    await this.#finishOutput();
    return untouched;
  }

  async close(): Promise<void> {
    await this.#output?.close();
    await this.#survivors.close();
  }

  #merges(first: SegmentSummary, next: SegmentSummary): boolean {
    return (
      first.endOffset === next.baseOffset &&
      first.size + next.size <= Math.min(this.#job.segmentBytes, MAX_SEGMENT_SPAN) &&
      next.endOffset - first.baseOffset <= MAX_SEGMENT_SPAN &&
      next.appendTime - first.firstAppendTime <= this.#job.mergeMs
    );
  }

  async #isClean({ first, records, keyless, untidy, tombstoneOffset }: Source): Promise<boolean> {
    if (untidy || (tombstoneOffset ?? Infinity) < this.#tombstonesBelow) return false;
    const survivors = this.#survivors;
    for (let number = first, others = 0; number < first + records; number++) {
      if (!survivors.covers(number, 1)) await survivors.cover(number, 1);
      if (!survivors.isNewest(number) && ++others > keyless) return false;
    }
    return true;
  }

  async #copy(source: Source, output: CleanedFile): Promise<void> {
    const survivors = this.#survivors;
    let number = source.first;
    source.rewind();
    for await (const bytes of this.#batches(source)) {
      const count = batch.recordCount(bytes);
      if (!survivors.covers(number, count)) await survivors.cover(number, count);
      const verdict = batch.isTransactional(bytes) ? await this.#transactions.judge(bytes) : 'committed';
      if (verdict === 'committed') await output.add(this.#filter(bytes, number, output));
      else if (verdict === 'stamp') await output.add(withDeleteHorizon(bytes, this.#job.deleteHorizon));
      else
        await output.add(
          verdict === 'drop' ? blank(Uint8Array.from(bytes.subarray(0, batch.BATCH_HEADER_BYTES))) : bytes,
        );
      number += count;
    }
    output.absorb(source.summary);
  }

  #filter(bytes: Uint8Array, number: number, output: CleanedFile): Uint8Array {
    const keep = (record: RecordCursor): boolean => {
      const newest = this.#survivors.isNewest(number++);
      if (record.keyLength < 0) return true;
      if (!newest || record.valueLength >= 0) return newest;
      if (record.offset < this.#tombstonesBelow) return false;
      output.summary.tombstoneOffset ??= record.offset;
      return true;
    };
    try {
      return filterBatch(bytes, 0, keep);
    } catch (error) {
      if (!hasCode(error, 'TOO_LARGE')) throw error;
      // Its producer compressed it better than we can. It stays whole, and so do the tombstones that follow it.
      output.summary.uncleanedOffset ??= batch.baseOffset(bytes);
      this.#tombstonesBelow = Math.min(this.#tombstonesBelow, batch.baseOffset(bytes));
      return bytes;
    }
  }

  async #finishOutput(): Promise<void> {
    if (!this.#output) return;
    const cleaned = await this.#output.finish();
    this.#output = undefined;
    await this.#swap(cleaned);
  }

  /** Checked as the scrub checks them: rewriting gives a batch a new CRC, which would hide its damage for good. */
  async *#batches({ summary, old }: Source): AsyncGenerator<Uint8Array, void> {
    const failed = (error: unknown): never => {
      throw isUnreadable(error) ? new DamageFound(summary.baseOffset) : error;
    };
    const path = segmentPath(this.#job.path, summary.baseOffset, 'log');
    const file = await unless('ENOENT', this.#disk.open(path, 'read')).catch(failed);
    if (!file) throw new DamageFound(summary.baseOffset);
    try {
      let position = 0;
      const pace = async (bytes: number): Promise<void> => {
        if (old && bytes > 0) await file.dropCache(0, (position += bytes));
        await this.#pace(bytes);
      };
      let digest = 0;
      for await (const item of scan(file, { ...planFor(summary), stopAtDamage: true, pace })) {
        if (item.kind === 'damage') throw new DamageFound(summary.baseOffset);
        digest = addToDigest(digest, batch.baseOffset(item.bytes));
        yield item.bytes;
      }
      if (digest !== (summary.digest ?? digest)) throw new DamageFound(summary.baseOffset);
    } catch (error) {
      failed(error);
    } finally {
      await file.close();
    }
  }
}
