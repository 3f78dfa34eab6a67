import type { System } from '../../system/system.ts';
import { clean } from './clean.ts';
import type { Cleaned, Cleaner, CleanJob, CleanOutcome } from './cleaner.ts';
import { addCleaning, dirtyBytesOf, planCompaction, rollsToCompact } from './compaction-plan.ts';
import type { CompactionPlan, Pressure } from './compaction-plan.ts';
import { CLEANED_FILE, createEmpty, segmentPath, SPILL_FILE } from '../directory/layout.ts';
import type { LogState } from '../state/log-state.ts';
import { compacts, retentionMsOf } from '../retention/retention.ts';
import { SegmentIndex } from '../segment/segment-index.ts';
import { Segment } from '../segment/segment.ts';

export function inProcessCleaner(system: Pick<System, 'disk' | 'clock'>): Cleaner {
  return { run: (job, hooks) => clean(system, job, hooks), close: () => Promise.resolve() };
}

/** One log's side of compaction: it decides when, hands the job to the cleaner, and swaps in what comes back. */
export class Compaction {
  readonly #state: LogState;
  readonly #cleaner: Cleaner;
  #running: Promise<void> | undefined;
  #retryAt = -Infinity;
  /** Until then, pressure starts no compaction for a few new bytes, such as the trickle of groups' commits. */
  #restsUntil = -Infinity;
  /** Whether pressure has closed a segment since the last compaction. */
  #rolled = false;
  #reclaimedBytes = 0;

  constructor(state: LogState, cleaner: Cleaner) {
    this.#state = state;
    this.#cleaner = cleaner;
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

  async idle(): Promise<void> {
    await this.#running;
  }

  /** What the compaction under way takes of the volume. */
  async scratchBytes(): Promise<number> {
    const { disk, path } = this.#state.context;
    return ((await disk.size(`${path}/${CLEANED_FILE}`)) ?? 0) + ((await disk.size(`${path}/${SPILL_FILE}`)) ?? 0);
  }

  get #mayRun(): boolean {
    const { context, settings, stopped } = this.#state;
    return compacts(settings) && !stopped && context.clock.elapsed() >= this.#retryAt;
  }

  get #pressure(): Pressure {
    const { context, identity, marks, segments } = this.#state;
    const { clock, space } = context;
    const full = space.refuses(identity.topic);
    if (!full && !space.pressed) return 'none';
    const few = dirtyBytesOf(segments.all, marks.compactedOffset) < space.minFreeBytes / 8;
    if (few && clock.elapsed() < this.#restsUntil) return 'none';
    return full ? 'full' : 'pressed';
  }

  #rollIsDue(): boolean {
    const { segments, marks } = this.#state;
    return this.#mayRun && !this.#rolled && rollsToCompact(segments.all, marks.compactedOffset, this.#pressure);
  }

  #roll(): Promise<void> {
    const state = this.#state;
    this.#rolled = true;
    return state.exclusively(() => {
      if (state.segments.active.size > 0) state.roll();
      return state.writer.sync();
    });
  }

  #plan(): CompactionPlan | undefined {
    const state = this.#state;
    const { context, settings, marks, segments } = state;
    if (!this.#mayRun) return undefined;
    const agedOffset = settings.minCompactionLagMs > 0 ? state.compactionLimit : Infinity;
    return planCompaction(segments.all, {
      ...marks,
      settings,
      pressure: this.#pressure,
      now: context.clock.now(),
      safeOffset: Math.min(marks.highWatermark, state.writer.syncedOffset, agedOffset),
      tombstoneLimit: Math.min(state.tombstoneLimit, state.cleanedOffset),
    });
  }

  /** Never rejects. */
  async #run(plan: CompactionPlan): Promise<void> {
    const state = this.#state;
    const { clock, disk, logger, meter, name, path, tunables } = state.context;
    const { signal } = (state.compaction = new AbortController());
    const started = clock.elapsed();
    const report = (outcome: 'done' | 'failed'): void =>
      meter.compacted(state.identity.topic, outcome, this.#reclaimedBytes, (clock.elapsed() - started) / 1000);
    this.#reclaimedBytes = 0;
    try {
      const swap = (cleaned: Cleaned): Promise<void> => state.exclusively(() => this.#swap(cleaned, plan, signal));
      const outcome = await this.#cleaner.run(this.#job(plan), { signal, swap });
      if (outcome.kind === 'damaged') await this.#checkDamage(outcome.baseOffset, signal);
      else await state.exclusively(() => this.#finish(plan, outcome, signal));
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
      for (const scratch of state.stopped ? [] : [CLEANED_FILE, SPILL_FILE]) {
        await disk.remove(`${path}/${scratch}`).catch((error: unknown) => state.fail(error));
      }
    } finally {
      state.compaction = undefined;
    }
  }

  #job({ segments, tombstonesBelow }: CompactionPlan): CleanJob {
    const state = this.#state;
    const { settings } = state;
    const { path, tunables } = state.context;
    const retentionMs = retentionMsOf(settings);
    return {
      path,
      segments: segments.map((segment) => ({ summary: { ...segment.summary }, old: state.isOld(segment) })),
      tombstonesBelow,
      segmentBytes: state.segmentBytes,
      // A segment expires by its newest record, so merging must not keep old ones much longer than rolling would.
      mergeMs: retentionMs === Infinity ? Infinity : Math.min(settings.segmentMs, retentionMs),
      indexIntervalBytes: tunables.indexIntervalBytes,
      memoryBytes: tunables.compactionMemoryBytes,
      bytesPerSecond: tunables.compactionBytesPerSecond,
    };
  }

  async #checkDamage(baseOffset: number, signal: AbortSignal): Promise<never> {
    signal.throwIfAborted();
    const { access, segments } = this.#state;
    await access.check(segments.at(baseOffset));
    throw new Error(`The segment at offset ${baseOffset} is damaged; the next compaction leaves it as it is`);
  }

  async #swap({ summary, index }: Cleaned, plan: CompactionPlan, signal: AbortSignal): Promise<void> {
    const state = this.#state;
    const { disk, path } = state.context;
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
    state.segments.replace(state.segments.indexOf(baseOffset), sources.length, [cleaned]);
    await state.change({ kind: 'swap', baseOffset, endOffset }, [cleaned]);
    this.#reclaimedBytes += Math.max(0, sources.reduce((sum, source) => sum + source.size, 0) - summary.size);
  }

  async #finish(plan: CompactionPlan, outcome: CleanOutcome & { kind: 'done' }, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const state = this.#state;
    const { marks, segments, settings } = state;
    for (const [baseOffset, tombstone] of outcome.tombstones)
      segments.at(baseOffset).summary.tombstoneOffset = tombstone;
    marks.compactedOffset = Math.max(marks.compactedOffset, plan.endOffset);
    const cleaning = {
      offset: Math.min(marks.compactedOffset, segments.uncleanedOffset),
      time: state.context.clock.now(),
    };
    marks.cleanings = addCleaning(marks.cleanings, cleaning, settings.tombstoneRetentionMs);
    await state.checkpoint('both');
  }
}
