import { LogtopicError } from '../../../protocol/errors.ts';
import { FORMAT } from './checkpoint.ts';
import type { Checkpoint, PartitionOffsets, Pending } from './checkpoint.ts';
import type { LogContext } from '../context.ts';
import { isOutOfSpace, storageError } from '../directory/layout.ts';
import type { LogEvents, LogIdentity, LogSettings } from '../log.ts';
import type { MirroredFile } from './mirrored-file.ts';
import { applyPending } from '../recovery/pending.ts';
import type { ProducerFile } from '../producers/producer-file.ts';
import type { Producers } from '../producers/producers.ts';
import type { ReadView } from '../read/reader.ts';
import type { Recovered } from '../recovery/recovery.ts';
import { SegmentAccess } from '../segment/segment-access.ts';
import { SegmentList } from '../segment/segment-list.ts';
import { Segment } from '../segment/segment.ts';
import { Limiter } from '../../../util/limiter.ts';
import { segmentBytesOn } from '../directory/space-plan.ts';
import type { LogUsage } from '../directory/space-plan.ts';
import { SegmentWriter } from '../write/segment-writer.ts';

/** A larger checkpoint is stored that much less often. */
const CHEAP_CHECKPOINT_BYTES = 128 * 1024;

export interface StateParts {
  readonly identity: LogIdentity;
  readonly settings: LogSettings;
  readonly events: LogEvents;
  readonly recovered: Recovered;
  readonly checkpointFile: MirroredFile;
}

/** An open log in memory, and the steps that make it durable. Its foreground and background work share this. */
export class LogState implements ReadView {
  readonly context: LogContext;
  readonly identity: LogIdentity;
  readonly segments: SegmentList;
  readonly producers: Producers;
  readonly marks: PartitionOffsets;
  readonly writer: SegmentWriter;
  readonly access: SegmentAccess;
  settings: LogSettings;
  /** Tombstones below it may go. */
  tombstoneLimit = 0;
  /** A majority of the replicas finds all below it past the least lag of compaction. */
  compactionLimit = 0;
  /** The compaction under way. */
  compaction: AbortController | undefined;
  /** Why the log refuses everything. */
  stopped: LogtopicError | undefined;
  /** Whether the log's owner is told what happens to it. */
  reporting = false;
  /** By `Clock.elapsed`. */
  checkpointDueAt = 0;
  /** Whether the checkpoint's two copies differ. */
  halfSaved = false;
  readonly #events: LogEvents;
  readonly #file: MirroredFile;
  readonly #producerFile: ProducerFile;
  readonly #changes = new Limiter(1);

  constructor(context: LogContext, { identity, settings, events, recovered, checkpointFile }: StateParts) {
    this.context = context;
    this.identity = { topic: identity.topic, topicId: identity.topicId, partition: identity.partition };
    this.settings = settings;
    this.producers = recovered.producers;
    this.marks = recovered.offsets;
    this.segments = new SegmentList(context, recovered.segments);
    this.segments.changed = recovered.changed;
    this.writer = new SegmentWriter(context, this.segments.active, {
      progressed: () => this.progressed(),
      failed: (error) => this.fail(error),
    });
    this.access = new SegmentAccess(context, this.segments, this.writer, () =>
      context.meter.storageFailed(identity.topic),
    );
    this.#events = events;
    this.#file = checkpointFile;
    this.#producerFile = recovered.producerFile;
    this.producers.committedOffset = () => this.marks.highWatermark;
    context.producerBudget.join(this.producers);
  }

  get startOffset(): number {
    return this.marks.startOffset;
  }

  get writtenOffset(): number {
    return this.writer.writtenOffset;
  }

  get cacheBytes(): number {
    return this.settings.cacheBytes;
  }

  get segmentBytes(): number {
    return segmentBytesOn(this.context.space.totalBytes, this.settings);
  }

  get usage(): LogUsage {
    const { identity, settings, marks, segments } = this;
    return {
      topic: identity.topic,
      settings,
      sizeBytes: segments.sizeBytes,
      compactedOffset: marks.compactedOffset,
      segments: settings.cleanup === 'delete' ? [] : segments.all.map(({ summary }) => summary),
    };
  }

  /** Compaction leaves a damaged segment as it is, and a batch that it cannot shrink, so from there on nothing can be promised. */
  get cleanedOffset(): number {
    const { compactedOffset, startOffset } = this.marks;
    const { firstDamaged, uncleanedOffset } = this.segments;
    return Math.max(startOffset, Math.min(compactedOffset, uncleanedOffset, firstDamaged?.baseOffset ?? Infinity));
  }

  /** Whether the whole segment lies behind what the page cache is sized for. */
  isOld(segment: Segment): boolean {
    return this.segments.sizeBytes - segment.bytesBefore - segment.size > this.cacheBytes;
  }

  assertUsable(): void {
    if (this.stopped) throw this.stopped;
  }

  progressed(): void {
    if (this.reporting) this.#events.progressed();
  }

  stop(error: LogtopicError): void {
    this.stopped ??= error;
    this.writer.stop(this.stopped);
    this.compaction?.abort();
  }

  /** Gives the error that the log now refuses with. */
  fail(cause: unknown): LogtopicError {
    if (this.stopped) return this.stopped;
    const { path, logger, meter, name } = this.context;
    const error = storageError(path, cause);
    this.stop(error);
    meter.storageFailed(this.identity.topic);
    logger.error({ log: name, err: error }, 'A write or sync failed; the log takes nothing until it is opened again');
    if (this.reporting) this.#events.failed(error);
    return error;
  }

  /** Runs a job that touches the checkpoint or replaces segments, with no other beside it. */
  exclusively<T>(job: () => Promise<T>): Promise<T> {
    return this.#changes.run(() => {
      this.assertUsable();
      return job();
    });
  }

  idle(): Promise<void> {
    return this.#changes.idle();
  }

  roll(baseOffset = this.segments.active.endOffset): Segment {
    const next = Segment.empty(baseOffset, this.context.clock.now());
    this.segments.roll(next);
    this.writer.push(next);
    return next;
  }

  /**
   * Syncs, and stores the log as it was at the call. One copy is enough unless the files are about to stop matching
   * the last checkpoint. Running out of space rejects with DISK_FULL; any other failure also fails the log.
   */
  async checkpoint(copies: 'one' | 'both', pending?: Pending): Promise<Checkpoint> {
    const { clock, path, space, tunables } = this.context;
    const producers = this.#producerFile.snapshot(this.producers);
    const checkpoint: Checkpoint = {
      format: FORMAT,
      identity: this.identity,
      marks: this.marks,
      segments: this.segments.all.map((segment) => segment.snapshot()),
      ...producers.stored,
      pending,
    };
    let text = JSON.stringify(checkpoint);
    this.segments.changed = false;
    this.checkpointDueAt = clock.elapsed() + tunables.checkpointMs * Math.max(1, text.length / CHEAP_CHECKPOINT_BYTES);
    try {
      await this.writer.sync();
      if (!pending) await this.#saveIndexes();
      const instead = await producers.write();
      if (instead) text = JSON.stringify({ ...(JSON.parse(text) as Checkpoint), ...instead });
      if (this.#producerFile.hasReplaced) copies = 'both';
      this.halfSaved = true;
      await space.withReserve(() => this.#file.saveOneCopy(text));
      if (copies === 'both') await space.withReserve(() => this.#file.saveOneCopy(text));
      this.halfSaved = copies === 'one';
      await this.#producerFile.removeReplaced();
      return checkpoint;
    } catch (error) {
      this.segments.changed = true;
      throw isOutOfSpace(error) ? storageError(path, error) : this.fail(error);
    }
  }

  /**
   * Makes the files match the list, to which `arrivals` were just added, so that a power cut leaves the old log or the
   * new. Reads of those wait meanwhile. Any failure fails the log, since the checkpoint may say either.
   */
  async change(pending: Pending, arrivals: readonly Segment[]): Promise<void> {
    const applied = this.checkpoint('both', pending).then((checkpoint) => applyPending(this.context, checkpoint));
    for (const segment of arrivals) {
      segment.arriving = applied.then(
        () => void (segment.arriving = undefined),
        () => void (segment.retired = true),
      );
    }
    try {
      await applied;
      await this.checkpoint('both');
    } catch (error) {
      throw this.fail(error);
    }
  }

  /** From this offset on, all counts as not compacted yet. */
  forgetCompaction(from: number): void {
    const { marks } = this;
    this.compaction?.abort();
    const compactedOffset = (marks.compactedOffset = Math.min(this.cleanedOffset, marks.compactedOffset, from));
    marks.cleanings = marks.cleanings.map(({ offset, time }) => ({ offset: Math.min(offset, compactedOffset), time }));
  }

  /** Puts `kept` in place of the segments from `index` on, and goes on from `endOffset` in a new file. */
  cut(index: number, kept: Segment | undefined, endOffset: number): Promise<void> {
    const { marks, segments } = this;
    this.forgetCompaction(endOffset);
    marks.startOffset = Math.min(marks.startOffset, endOffset);
    marks.highWatermark = Math.min(marks.highWatermark, endOffset);
    this.tombstoneLimit = Math.min(this.tombstoneLimit, endOffset);
    this.compactionLimit = Math.min(this.compactionLimit, endOffset);
    this.producers.truncate(endOffset);
    kept?.indexTime();
    const active = Segment.empty(endOffset, this.context.clock.now());
    const arrivals = kept ? [kept, active] : [active];
    segments.replace(index, segments.all.length - index, arrivals);
    this.writer.moveTo(active);
    return this.change({ kind: 'cut' }, arrivals);
  }

  async #saveIndexes(): Promise<void> {
    const { disk, path, indexes } = this.context;
    try {
      for (const segment of this.segments.all.filter((each) => each.index?.saved === false)) {
        const index = segment.index!;
        await index.save(disk, path);
        // It may have grown since the snapshot, and once saved it may be unloaded.
        segment.summary.index = index.checksums;
        if (segment !== this.segments.active) indexes.touch(segment);
      }
    } catch (error) {
      // An index can wait, or be rebuilt.
      if (!isOutOfSpace(error)) throw error;
      this.segments.changed = true;
    }
  }
}

export function closedError(name: string): LogtopicError {
  return new LogtopicError('SHUTTING_DOWN', `The log of ${name} is closed. Try again, perhaps on another broker.`);
}
