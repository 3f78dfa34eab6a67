import type { File } from '../../system/disk.ts';
import type { Checkpoint, PartitionOffsets } from '../state/checkpoint.ts';
import type { Uses } from '../context.ts';
import { Transactions } from '../transactions/transactions.ts';
import { inspectAsCompacted, inspectSalvaging } from './inspection.ts';
import { asStorageError, createEmpty, segmentName, segmentPath, withFile } from '../directory/layout.ts';
import type { SegmentFiles, SegmentKind } from '../directory/layout.ts';
import { ProducerFile } from '../producers/producer-file.ts';
import { Producers } from '../producers/producers.ts';
import { relearnProducers, relearnTransactions } from './relearn.ts';
import { Salvage } from './salvage.ts';
import { scan } from './scanner.ts';
import { SegmentIndex } from '../segment/segment-index.ts';
import { Segment, WIDE_GAP } from '../segment/segment.ts';
import type { SegmentSummary } from '../segment/segment.ts';

type Needs = Uses<'clock' | 'disk' | 'logger' | 'name' | 'path' | 'producerBudget' | 'space' | 'tunables'>;

export interface Recovered {
  readonly segments: Segment[];
  readonly producers: Producers;
  readonly producerFile: ProducerFile;
  readonly transactions: Transactions;
  readonly offsets: PartitionOffsets;
  /** Whether the files are still to be truncated to match `segments`. */
  readonly needsTruncation: boolean;
  /** Whether anything differs from the checkpoint. */
  readonly changed: boolean;
}

export interface Found {
  readonly checkpoint: Checkpoint | undefined;
  readonly files: ReadonlyMap<number, SegmentFiles>;
  /** The segments came from elsewhere and may be compacted, with no file to say so. */
  readonly foreignGaps: boolean;
  /** Whether an end that the disk cannot read may be truncated. Otherwise the log stays closed until it reads. */
  readonly replaceable: boolean;
}

/**
 * Works out what a log holds. What the checkpoint describes is trusted unseen, and only the rest is scanned. Bad bytes
 * are a torn tail only in the last segment, beyond the checkpoint; anywhere else they had been synced, and are damage.
 */
export class Recovery {
  readonly #needs: Needs;
  readonly #found: Found;
  readonly #producers: Producers;
  readonly #producerFile: ProducerFile;
  readonly #transactions: Transactions;
  readonly #segments: Segment[] = [];
  #tail: PartitionOffsets['tail'] = 'whole';
  #changed = false;

  constructor(needs: Needs, found: Found) {
    this.#needs = needs;
    this.#found = found;
    this.#transactions = new Transactions(needs);
    this.#producers = new Producers(needs);
    this.#producerFile = new ProducerFile(this.#producers, needs);
  }

  async run(): Promise<Recovered> {
    const { checkpoint, files } = this.#found;
    const knowsProducers = await this.#producerFile.load(checkpoint);
    this.#transactions.restore(checkpoint?.transactions);
    const known = new Map(checkpoint?.segments.map((summary) => [summary.baseOffset, summary]));
    const first = checkpoint?.segments[0]!.baseOffset ?? 0;
    const present: number[] = [];
    for (const [baseOffset, kinds] of files) {
      // Retention stores its checkpoint before it removes anything.
      if (baseOffset < first) await this.#removeExpired(baseOffset, kinds);
      else if (kinds.log) present.push(baseOffset);
    }
    const bases = [...new Set([...known.keys(), ...present])].sort((a, b) => a - b);
    // With no checkpoint and no segment left, the first is what is missing.
    if (bases.length === 0) bases.push(0);
    for (const [index, baseOffset] of bases.entries()) {
      const summary = known.get(baseOffset);
      const kinds = files.get(baseOffset) ?? {};
      const next = bases[index + 1];
      if (baseOffset < (this.#segments.at(-1)?.endOffset ?? 0) && !kinds.log) continue;
      const whole = kinds.log && kinds.index && kinds.timeindex && next !== undefined && files.get(next)?.log;
      if (whole && summary?.endOffset === next && known.has(next)) this.#segments.push(new Segment(summary));
      else await this.#recover({ baseOffset, summary, kinds, next, nextFile: present.find((at) => at > baseOffset) });
    }
    if (!knowsProducers) {
      await relearnProducers(this.#needs, this.#segments, this.#producers);
      this.#changed = true;
    }
    if (!(await this.#transactions.aborted.isIntact())) {
      await relearnTransactions(this.#needs, this.#segments, this.#transactions);
      this.#changed = true;
    }
    return this.#finish();
  }

  async #removeExpired(baseOffset: number, kinds: SegmentFiles): Promise<void> {
    const { disk, path } = this.#needs;
    for (const kind of Object.keys(kinds)) await disk.remove(segmentPath(path, baseOffset, kind as SegmentKind));
  }

  async #recover(found: FoundSegment): Promise<void> {
    const { disk, path, space, logger, name } = this.#needs;
    const { baseOffset, kinds, next } = found;
    const filePath = segmentPath(path, baseOffset, 'log');
    if (!kinds.log) {
      logger.error({ log: name, file: segmentName(baseOffset, 'log') }, 'A segment file is missing');
      await space.withReserve(() => createEmpty(disk, filePath));
      await disk.syncDirectory(path);
      if (next === undefined) this.#tail = 'damaged';
    }
    const loading = withFile(disk.open(filePath, 'write'), (file) => this.#load(file, found));
    const segment = await loading.catch(asStorageError(filePath));
    if (next !== undefined) {
      this.#changed = true;
      const { endOffset, size } = segment;
      const { files, foreignGaps } = this.#found;
      const meant = foreignGaps || (next - endOffset >= WIDE_GAP && files.get(next)?.sparse);
      if (endOffset < next && meant) segment.markSparse(next);
      else if (endOffset < next) segment.addDamage({ from: endOffset, to: next, position: size, resume: size });
      if (!meant && next > (this.#found.checkpoint?.segments.at(-1)!.endOffset ?? 0))
        this.#transactions.lose({ from: endOffset, to: next });
      segment.indexTime();
    }
    for (const { from, to } of segment.damage) {
      const fields = { log: name, segment: baseOffset, from, to };
      logger.error(fields, 'Stored records are damaged; the file is kept, and the rest is served');
    }
    segment.measured = true;
    this.#segments.push(segment);
  }

  async #load(file: File, found: FoundSegment): Promise<Segment> {
    const { clock, tunables } = this.#needs;
    const { baseOffset, summary, kinds, next, nextFile } = found;
    const size = await file.size();
    if (next === undefined && size > (summary?.size ?? 0)) {
      // What a crash left unsynced must be durable before it is reported. And after a failed sync, pages that never
      // reached the device still look clean and valid: only a read from the device tells the truth.
      await file.sync();
      await file.dropCache(0, 0);
    }
    if (summary && kinds.sparse && nextFile !== undefined && size !== summary.size) {
      const grew = size > summary.size && summary === this.#found.checkpoint!.segments.at(-1);
      const actual = grew ? undefined : await inspectAsCompacted(file, summary, nextFile, tunables.indexIntervalBytes);
      if (actual) return actual;
    }
    const segment = summary ? await this.#loadKnown(file, size, summary) : Segment.empty(baseOffset, clock.now());
    if (next === undefined && size < segment.size) this.#tail = 'damaged';
    if (size > segment.size) await this.#scanOn(file, size, segment, found);
    return segment;
  }

  async #loadKnown(file: File, size: number, summary: SegmentSummary): Promise<Segment> {
    const { disk, path } = this.#needs;
    const index = await SegmentIndex.load(disk, path, summary.baseOffset, summary.index);
    if (index?.saved === false) this.#changed = true;
    if (index && size >= summary.size) return new Segment({ ...summary }, index);
    this.#changed = true;
    const { damage, index: rebuilt } = await inspectSalvaging(file, summary, this.#needs);
    return new Segment({ ...summary, damage: damage.length > 0 ? damage : undefined }, rebuilt);
  }

  /** Adds what the file holds beyond the checkpoint. */
  async #scanOn(file: File, size: number, segment: Segment, { kinds, next }: FoundSegment): Promise<void> {
    const { clock, logger, name, tunables } = this.#needs;
    const { checkpoint, foreignGaps, replaceable } = this.#found;
    const salvage = replaceable ? new Salvage(file, this.#needs) : undefined;
    const { size: position, endOffset: offset, summary } = segment;
    const sparse = kinds.sparse === true || summary.sparse === true || foreignGaps;
    // With no checkpoint nobody knows what was synced, so only what no good batch follows is truncated.
    const stopAtDamage = next === undefined && checkpoint !== undefined;
    this.#changed = true;
    segment.beginIfEmpty(clock.now());
    for await (const item of scan(salvage ?? file, { position, offset, size, endOffset: next, sparse, stopAtDamage })) {
      if (item.kind === 'batch') {
        segment.add(item.bytes, tunables.indexIntervalBytes);
        this.#producers.record(item.bytes);
        this.#transactions.record(item.bytes);
        segment.noteAppendTime(clock.now());
      } else if (next !== undefined || item.resume < size) {
        segment.addDamage(item);
        this.#transactions.lose(item);
      } else {
        const fields = { log: name, offset: item.from, bytes: size - item.position, reason: item.reason };
        logger.warn(fields, 'Truncating a torn write at the end of the log');
        if (salvage?.holes.length) this.#tail = 'damaged';
        if (this.#tail === 'whole') this.#tail = 'cut';
      }
    }
    if (kinds.sparse) segment.markSparse();
  }

  #finish(): Recovered {
    const segments = this.#segments;
    const last = segments.at(-1)!;
    const { endOffset } = last;
    const needsTruncation = this.#tail !== 'whole';
    if (needsTruncation) {
      if (endOffset === last.baseOffset) segments.pop();
      else last.indexTime();
      segments.push(Segment.empty(endOffset, this.#needs.clock.now()));
    }
    const stored = this.#found.checkpoint?.marks;
    const startOffset = Math.min(Math.max(stored?.startOffset ?? 0, segments[0]!.baseOffset), endOffset);
    const offsets = {
      startOffset,
      highWatermark: Math.min(Math.max(stored?.highWatermark ?? 0, startOffset), endOffset),
      compactedOffset: Math.min(stored?.compactedOffset ?? 0, endOffset),
      cleanings: stored?.cleanings ?? [],
      appendTimes: stored?.appendTimes,
      tail: stored?.tail === 'damaged' || !needsTruncation ? (stored?.tail ?? 'whole') : this.#tail,
    };
    return {
      segments,
      producers: this.#producers,
      producerFile: this.#producerFile,
      transactions: this.#transactions,
      offsets,
      needsTruncation,
      changed: this.#changed || !stored,
    };
  }
}

interface FoundSegment {
  readonly baseOffset: number;
  readonly summary: SegmentSummary | undefined;
  readonly kinds: SegmentFiles;
  /** The base of the next segment that there is or should be, and of the next that there is. */
  readonly next: number | undefined;
  readonly nextFile: number | undefined;
}
