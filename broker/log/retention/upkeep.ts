import { isOutOfSpace, SEGMENT_KINDS, segmentPath } from '../directory/layout.ts';
import type { SegmentKind } from '../directory/layout.ts';
import type { LogState } from '../state/log-state.ts';
import { isDueToRoll, startBySize } from './retention.ts';
import type { Segment } from '../segment/segment.ts';

/** One log's routine work: rolling by time, retention and checkpoints. */
export class Upkeep {
  readonly #state: LogState;
  /** Out of the log, but still on the disk. */
  #expired: Segment[] = [];

  constructor(state: LogState) {
    this.#state = state;
  }

  /** Costs little, since an idle log is asked at every tick. */
  isDue(): boolean {
    const { context, segments, settings, stopped } = this.#state;
    if (stopped) return false;
    if (this.#checkpointIsDue() || this.#expired.length > 0) return true;
    if (isDueToRoll(segments.active, settings, context.clock.now())) return true;
    return this.#start() >= (segments.all[1]?.baseOffset ?? Infinity);
  }

  /** Rejects with DISK_FULL if there is no room for a checkpoint. Any other failure also fails the log. */
  run(): Promise<void> {
    const state = this.#state;
    return state.exclusively(async () => {
      const { context, segments, marks } = state;
      if (isDueToRoll(segments.active, state.settings, context.clock.now())) state.roll();
      const start = this.#start();
      if (start > marks.startOffset) {
        marks.startOffset = start;
        segments.changed = true;
      }
      const count = segments.indexOf(start);
      // A compaction is still reading those files. It may finish, unless their space is needed now.
      if (count > 0 && context.space.full) state.compaction?.abort();
      if (count > 0 && (state.compaction?.signal.aborted ?? true)) {
        this.#expired = this.#expired.concat(segments.all.slice(0, count));
        segments.replace(0, count, []);
      }
      if (this.#expired.length > 0) await this.#removeExpired();
      else if (this.#checkpointIsDue()) await state.checkpoint('one');
    });
  }

  #checkpointIsDue(): boolean {
    const { segments, context, checkpointDueAt } = this.#state;
    return segments.changed && context.clock.elapsed() >= checkpointDueAt;
  }

  /** Age does not move it here: that takes a majority of the replicas, whose word comes through `advanceStart`. */
  #start(): number {
    const { segments, settings, marks } = this.#state;
    const { highWatermark, startOffset } = marks;
    return Math.max(startOffset, startBySize(segments.all, settings, highWatermark));
  }

  /** The checkpoint goes first: it holds these segments' producers, and tells their removal from their loss. */
  async #removeExpired(): Promise<void> {
    const state = this.#state;
    try {
      await state.checkpoint('both');
    } catch (error) {
      if (!isOutOfSpace(error) || state.stopped) throw error;
      await this.#remove(['index', 'timeindex']);
      await state.checkpoint('both');
    }
    await this.#remove(SEGMENT_KINDS);
    const bytes = this.#expired.splice(0).reduce((sum, segment) => sum + segment.size, 0);
    state.context.meter.expired(state.identity.topic, bytes);
    state.context.logger.debug({ log: state.context.name, startOffset: state.startOffset, bytes }, 'Expired segments');
  }

  async #remove(kinds: readonly SegmentKind[]): Promise<void> {
    const { disk, path } = this.#state.context;
    try {
      for (const { baseOffset, summary } of this.#expired) {
        for (const kind of kinds) {
          if (kind !== 'sparse' || summary.sparse) await disk.remove(segmentPath(path, baseOffset, kind));
        }
      }
    } catch (error) {
      throw this.#state.fail(error);
    }
  }
}
