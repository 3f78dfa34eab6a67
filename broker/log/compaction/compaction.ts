import type { Given } from '../parts.ts';
import { CLEANED_FILE, createEmpty, segmentPath, SPILL_FILE } from '../directory/layout.ts';
import { segmentBytesOn } from '../directory/space-plan.ts';
import { compacts, retentionMsOf } from '../retention/retention.ts';
import { SegmentIndex } from '../segment/segment-index.ts';
import { Segment } from '../segment/segment.ts';
import type { Cleaned, Cleaner, CleanJob, CleanOutcome } from './cleaner.ts';
import { dirtyBytesOf, planCompaction, rollsToCompact } from './compaction-plan.ts';
import type { CompactionPlan, Pressure } from './compaction-plan.ts';

type Needs = Given<
  'clock' | 'disk' | 'identity' | 'logger' | 'meter' | 'name' | 'path' | 'settings' | 'space' | 'tunables',
  {
    access: 'check';
    checkpointer: 'changeFiles' | 'save';
    hold: 'offset';
    lifecycle: 'exclusively' | 'fail' | 'stopped';
    offsets: 'startOffset' | 'stableOffset';
    progress: 'advance' | 'begin' | 'end' | 'limits' | 'signal' | 'stored';
    segments: 'active' | 'all' | 'at' | 'bytesAfter' | 'indexOf' | 'replace';
    transactions: 'aborted' | 'doubtful';
    writer: 'roll' | 'sync' | 'syncedOffset';
  }
> & { readonly cleaner: Cleaner };

/** One log's side of compaction: it decides when, hands the job to the cleaner, and swaps in what comes back. */
export class Compaction {
  readonly #needs: Needs;
  #running: Promise<void> | undefined;
  #retryAt = -Infinity;
  /** Until then, pressure starts no compaction for a few new bytes, such as the trickle of groups' commits. */
  #restsUntil = -Infinity;
  /** Whether pressure has closed a segment since the last compaction. */
  #rolled = false;
  #reclaimedBytes = 0;
  /** Someone has asked for all below it to be compacted. */
  #askedOffset = 0;

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  isDue(): boolean {
    return this.#rollIsDue() || this.#plan() !== undefined;
  }

  run(): Promise<void> {
    // The compaction follows at the next tick, by when the closed segment is committed.
    if (this.#rollIsDue()) return this.#roll();
    const plan = this.#plan();
    if (plan) this.#running = this.#run(plan);
    return this.idle();
  }

  async compactSoon(): Promise<number> {
    const { endOffset } = this.#needs.segments.active;
    await this.#roll();
    this.#rolled = false;
    return (this.#askedOffset = endOffset);
  }

  async idle(): Promise<void> {
    await this.#running;
  }

  get isRunning(): boolean {
    return this.#needs.progress.signal !== undefined;
  }

  /** What the compaction under way takes of the volume. */
  async scratchBytes(): Promise<number> {
    const { disk, path } = this.#needs;
    return ((await disk.size(`${path}/${CLEANED_FILE}`)) ?? 0) + ((await disk.size(`${path}/${SPILL_FILE}`)) ?? 0);
  }

  get #mayRun(): boolean {
    const { clock, lifecycle, settings } = this.#needs;
    return compacts(settings()) && !lifecycle.stopped && clock.elapsed() >= this.#retryAt;
  }

  get #pressure(): Pressure {
    const { clock, identity, progress, segments, space } = this.#needs;
    const full = space.takesNoMore(identity.topic);
    if (!full && !space.pressed) return 'none';
    const few = dirtyBytesOf(segments.all, progress.stored.compactedOffset) < space.minFreeBytes / 8;
    if (few && clock.elapsed() < this.#restsUntil) return 'none';
    return full ? 'full' : 'pressed';
  }

  #rollIsDue(): boolean {
    const { progress, segments } = this.#needs;
    const { compactedOffset } = progress.stored;
    return this.#mayRun && !this.#rolled && rollsToCompact(segments.all, compactedOffset, this.#pressure);
  }

  #roll(): Promise<void> {
    const { lifecycle, segments, writer } = this.#needs;
    this.#rolled = true;
    return lifecycle.exclusively(() => {
      if (segments.active.size > 0) writer.roll();
      return writer.sync();
    });
  }

  #plan(): CompactionPlan | undefined {
    if (!this.#mayRun) return undefined;
    const { clock, hold, offsets, progress, segments, writer } = this.#needs;
    const { agedOffset, tombstoneLimit } = progress.limits;
    const settings = this.#needs.settings();
    // An aborted record must not supersede a committed one.
    const doubt = this.#needs.transactions.doubtful.find(({ to }) => to > offsets.startOffset);
    const lagLimit = settings.minCompactionLagMs > 0 ? agedOffset : Infinity;
    return planCompaction(segments.all, {
      ...progress.stored,
      settings,
      pressure: this.#askedOffset > progress.stored.compactedOffset ? 'full' : this.#pressure,
      now: clock.now(),
      startOffset: offsets.startOffset,
      safeOffset: Math.min(offsets.stableOffset, writer.syncedOffset, lagLimit, hold.offset, doubt?.from ?? Infinity),
      tombstoneLimit,
    });
  }

  /** Never rejects. */
  async #run(plan: CompactionPlan): Promise<void> {
    const { cleaner, clock, disk, identity, lifecycle, logger, meter, name, path, progress, tunables } = this.#needs;
    const signal = progress.begin();
    const started = clock.elapsed();
    const report = (outcome: 'done' | 'failed'): void =>
      meter.compacted(identity.topic, outcome, this.#reclaimedBytes, (clock.elapsed() - started) / 1000);
    this.#reclaimedBytes = 0;
    try {
      const swap = (cleaned: Cleaned): Promise<void> => lifecycle.exclusively(() => this.#swap(cleaned, plan, signal));
      const outcome = await cleaner.run(this.#job(plan), { signal, swap });
      if (outcome.kind === 'damaged') await this.#checkDamage(outcome.baseOffset, signal);
      else await lifecycle.exclusively(() => this.#finish(plan, outcome, signal));
      report('done');
      this.#rolled = false;
      this.#restsUntil = clock.elapsed() + tunables.compactionRetryMs;
    } catch (err) {
      if (!signal.aborted) {
        this.#retryAt = clock.elapsed() + tunables.compactionRetryMs;
        logger.error({ log: name, err }, 'A compaction failed, and will be tried again');
        report('failed');
      }
      // After a failure in mid-swap, the next start needs the cleaned file.
      for (const scratch of lifecycle.stopped ? [] : [CLEANED_FILE, SPILL_FILE]) {
        await disk.remove(`${path}/${scratch}`).catch((error: unknown) => lifecycle.fail(error));
      }
    } finally {
      progress.end();
    }
  }

  #job(plan: CompactionPlan): CleanJob {
    const { clock, path, segments, space, transactions, tunables } = this.#needs;
    const settings = this.#needs.settings();
    const isOld = (segment: Segment): boolean => segments.bytesAfter(segment) > settings.cacheBytes;
    const retentionMs = retentionMsOf(settings);
    return {
      path,
      segments: plan.segments.map((segment) => ({ summary: { ...segment.summary }, old: isOld(segment) })),
      tombstonesBelow: plan.tombstonesBelow,
      aborted: transactions.aborted.stored,
      deleteHorizon: Math.floor(clock.now() + settings.tombstoneRetentionMs),
      passedHorizon: plan.cleanedEverywhereAt + settings.tombstoneRetentionMs,
      segmentBytes: segmentBytesOn(space.totalBytes, settings),
      // A segment expires by its newest record, so merging must not keep old ones much longer than rolling would.
      mergeMs: retentionMs === Infinity ? Infinity : Math.min(settings.segmentMs, retentionMs),
      indexIntervalBytes: tunables.indexIntervalBytes,
      memoryBytes: tunables.compactionMemoryBytes,
      bytesPerSecond: tunables.compactionBytesPerSecond,
    };
  }

  async #checkDamage(baseOffset: number, signal: AbortSignal): Promise<never> {
    signal.throwIfAborted();
    const { access, segments } = this.#needs;
    await access.check(segments.at(baseOffset));
    throw new Error(`The segment at offset ${baseOffset} is damaged; the next compaction leaves it as it is`);
  }

  async #swap({ summary, index }: Cleaned, plan: CompactionPlan, signal: AbortSignal): Promise<void> {
    const { checkpointer, disk, path, segments } = this.#needs;
    const { baseOffset, endOffset } = summary;
    signal.throwIfAborted();
    const sources = plan.segments.filter((each) => each.baseOffset >= baseOffset && each.baseOffset < endOffset);
    await createEmpty(disk, segmentPath(path, baseOffset, 'sparse'));
    await disk.syncDirectory(path);
    signal.throwIfAborted();
    // A record may be dropped only for a later one that can still be read.
    if (plan.segments.some((each) => each.baseOffset >= baseOffset && (each.retired || each.damage.length > 0))) {
      throw new Error('A segment was found damaged while it was being compacted');
    }
    const cleaned = new Segment(summary, SegmentIndex.unsaved(baseOffset, index));
    segments.replace(segments.indexOf(baseOffset), sources.length, [cleaned]);
    await checkpointer.changeFiles({ kind: 'swap', baseOffset, endOffset }, [cleaned]);
    this.#reclaimedBytes += Math.max(0, sources.reduce((sum, source) => sum + source.size, 0) - summary.size);
  }

  async #finish(plan: CompactionPlan, outcome: CleanOutcome & { kind: 'done' }, signal: AbortSignal): Promise<void> {
    const { checkpointer, clock, progress, segments, settings } = this.#needs;
    signal.throwIfAborted();
    for (const [baseOffset, tombstone] of outcome.tombstones) segments.at(baseOffset).noteFirstTombstone(tombstone);
    progress.advance({ offset: plan.endOffset, time: clock.now() }, settings().tombstoneRetentionMs);
    await checkpointer.save('both');
  }
}
