import type { Given } from '../parts.ts';
import { isOutOfSpace, SEGMENT_KINDS, segmentPath } from '../directory/layout.ts';
import type { SegmentKind } from '../directory/layout.ts';
import type { Segment } from '../segment/segment.ts';
import { isDueToRoll, startBySize } from './retention.ts';

type Needs = Given<
  'clock' | 'disk' | 'identity' | 'logger' | 'meter' | 'name' | 'path' | 'settings' | 'space',
  {
    checkpointer: 'isDue' | 'save';
    hold: 'earlyStart' | 'limit';
    lifecycle: 'exclusively' | 'fail' | 'stopped';
    offsets: 'advanceStart' | 'stableOffset' | 'startOffset';
    progress: 'abort' | 'signal';
    segments: 'active' | 'all' | 'indexOf' | 'replace';
    writer: 'roll';
  }
>;

/** One log's routine work: rolling by time, retention and checkpoints. */
export class Upkeep {
  readonly #needs: Needs;
  /** Out of the log, but still on the disk. */
  #expired: Segment[] = [];

  constructor(needs: Needs) {
    this.#needs = needs;
  }

  /** Costs little, since an idle log is asked at every tick. */
  isDue(): boolean {
    const { checkpointer, clock, lifecycle, segments, settings } = this.#needs;
    if (lifecycle.stopped) return false;
    if (checkpointer.isDue() || this.#expired.length > 0) return true;
    if (isDueToRoll(segments.active, settings(), clock.now())) return true;
    return this.#start() >= (segments.all[1]?.baseOffset ?? Infinity);
  }

  /** Rejects with DISK_FULL if there is no room for a checkpoint. Any other failure also fails the log. */
  run(): Promise<void> {
    const { checkpointer, clock, lifecycle, offsets, progress, segments, settings, space, writer } = this.#needs;
    return lifecycle.exclusively(async () => {
      if (isDueToRoll(segments.active, settings(), clock.now())) writer.roll();
      offsets.advanceStart(this.#start());
      const count = segments.indexOf(offsets.startOffset);
      // A compaction is still reading those files. It may finish, unless their space is needed now.
      if (count > 0 && space.full) progress.abort();
      if (count > 0 && (progress.signal?.aborted ?? true)) {
        this.#expired = this.#expired.concat(segments.all.slice(0, count));
        segments.replace(0, count, []);
      }
      if (this.#expired.length > 0) await this.#removeExpired();
      else if (checkpointer.isDue()) await checkpointer.save('one');
    });
  }

  /** Age does not move it here: that takes a majority of the replicas, whose word comes through `advanceStart`. */
  #start(): number {
    const { hold, offsets, segments, settings } = this.#needs;
    const wanted = Math.max(hold.earlyStart, startBySize(segments.all, settings(), offsets.stableOffset));
    return Math.max(offsets.startOffset, hold.limit(wanted));
  }

  /** The checkpoint goes first: it holds these segments' producers, and tells their removal from their loss. */
  async #removeExpired(): Promise<void> {
    const { checkpointer, identity, lifecycle, logger, meter, name, offsets } = this.#needs;
    try {
      await checkpointer.save('both');
    } catch (error) {
      if (!isOutOfSpace(error) || lifecycle.stopped) throw error;
      await this.#remove(['index', 'timeindex']);
      await checkpointer.save('both');
    }
    await this.#remove(SEGMENT_KINDS);
    const bytes = this.#expired.splice(0).reduce((sum, segment) => sum + segment.size, 0);
    meter.expired(identity.topic, bytes);
    logger.debug({ log: name, startOffset: offsets.startOffset, bytes }, 'Expired segments');
  }

  async #remove(kinds: readonly SegmentKind[]): Promise<void> {
    const { disk, lifecycle, path } = this.#needs;
    try {
      for (const { baseOffset, summary } of this.#expired) {
        for (const kind of kinds) {
          if (kind !== 'sparse' || summary.sparse) await disk.remove(segmentPath(path, baseOffset, kind));
        }
      }
    } catch (error) {
      throw lifecycle.fail(error);
    }
  }
}
